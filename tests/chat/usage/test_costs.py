"""What attempts and other model calls cost, the quota for that, and the operator's report."""

import csv
import io
from base64 import b64encode
from copy import copy
from decimal import Decimal
from functools import partial

from django.core.management import call_command

from chat.models import Attempt, DailyUsage
from providers.models import Provider, SharedProvider
from providers.protocol import Usage
from tenants.permissions import Role
from tests.support.admin_forms import submit
from tests.support.servers import Gate, call, model_error, streams
from tests.support.services.transcription import TranscriptionServer, recording
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually

# The fake model reports 11 tokens in and 7 out, so a reply costs 25 cents.
PRICES = {"m": {"input": 10_000, "output": 20_000}}


def priced(tenant, model, prices=PRICES):
    return {"provider": tenant.new_provider(model, prices=prices), "runner": "agent"}


def new_session(tenant, **settings):
    pipeline = tenant.create("/pipelines", name="Priced", model="m", **settings)
    return tenant.create("/sessions", pipeline=pipeline["id"])["id"]


def last_cost(tenant, session):
    attempt = tenant.attempts(session)[-1]
    return attempt["cost"], attempt["known_cost"]


def command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def known_usage(tenant):
    return sum(Decimal(row["known_cost"]) for row in tenant.all("/usage"))


def test_each_call_has_the_price_of_the_model_that_served_it(tenant, model):
    settings = priced(tenant, model)
    fallbacks = [{"provider": tenant.new_provider(model), "model": "other"}]
    session, echo = new_session(tenant, **settings, fallbacks=fallbacks), tenant.new_session()
    tenant.ask(session), tenant.ask(echo)
    assert [last_cost(tenant, each) for each in (session, echo)] == [("0.25", "0.25"), ("0", "0")]
    assert tenant.get("/activity")["total"]["cost"] == "0.25"

    owner, page = tenant.browser(Role.OWNER), f"/admin/providers/provider/{settings['provider']}"
    submit(owner, f"{page}/change/", prices="m input=0 output=10000")
    model.script.append(model_error(500))
    tenant.ask(session)
    assert last_cost(tenant, session) == (None, "0")
    model.script.append(streams("x" * 40, finish=False))
    tenant.ask(session)
    assert last_cost(tenant, session) == (None, "0.1")

    costs = {row["model"]: (row["cost"], row["calls"]) for row in tenant.all("/usage")}
    assert costs == {"": ("0", 0), "m": ("0.35", 2), "other": (None, 2)}
    question = tenant.messages(session)[-2]["id"]
    assert b"$0.10 + unknown" in owner.get(f"/admin/trace/{question}/").content
    for page in ("/admin/", "/admin/usage/"):
        assert b"$0.35 + unknown" in owner.get(page).content

    # A runner that has its own client reports tokens, but nobody knows their price.
    tenant.finish(tenant.claim(tenant.send(echo, "hi")), "Hello", Usage(5, 5))
    assert last_cost(tenant, echo) == (None, "0")


def test_a_stream_counts_if_it_is_cancelled_restarted_or_deleted(tenant, model):
    settings = priced(tenant, model, {"m": {"input": 0, "output": 10_000}})

    def start():
        model.script.append(streams("x" * 40, Gate()))
        accepted = tenant.send(new_session(tenant, **settings), "hi")
        tenant.start_work()
        eventually(lambda: tenant.rows(Attempt, id=accepted["attempt_id"])[0].partial_text)
        return accepted

    tenant.cancel(accepted := start())
    finish_running_work()
    assert last_cost(tenant, accepted["session_id"]) == ("0.1", "0.1")

    accepted = start()
    tenant.pass_time(3600)  # The lease expires, so this run can save nothing more.
    finish_running_work()
    tenant.work_after(3600)
    assert last_cost(tenant, accepted["session_id"]) == ("0.17", "0.17")

    tenant.expect(204, "DELETE", f"/sessions/{start()['session_id']}")
    finish_running_work()
    assert known_usage(tenant) == Decimal("0.37")


def test_deleting_an_attempt_before_it_ends_does_not_lower_the_bill(tenant, model, scratch_base):
    tools = {"tools": ["list_files"], "tools_needing_approval": ["list_files"]}
    bot = tenant.new_bot(model, provider=priced(tenant, model)["provider"], **tools)
    erase = partial(tenant.expect, 200, "POST", "/erasures", {"sender_id": "ann"})

    for chat_type, total in [("person", "0.25"), ("group", "0.5")]:  # Each waits for an approval.
        model.script.append(streams(call("list_files")))
        tenant.say(bot, "hi", "ann", chat_type=chat_type)
        tenant.work()
        erase()
        assert known_usage(tenant) == Decimal(total)

    model.script.append(streams(gate := Gate(), "Hello"))
    tenant.say(bot, "hi", "ann", chat_type="group")
    tenant.start_work()
    eventually(lambda: gate.arrivals)
    erase()
    gate.open()
    finish_running_work()
    assert sum(row["calls"] for row in tenant.all("/usage")) == 3
    assert known_usage(tenant) > Decimal("0.5")


def test_summaries_and_research_count_towards_their_attempt(tenant, model):
    base = tenant.create("/knowledge-bases", name="A")["id"]
    tenant.add_document(base, "Otters eat fish.", title="Otters")
    tenant.work()
    research = {"runner": "research", "knowledge_bases": [base], "research": {"mode": "deep"}}
    for settings, questions in [
        (research, ["otters"]),
        ({"summarise": True, "context_tokens": 2000}, ["word " * 500] * 3),
    ]:
        session = new_session(tenant, **priced(tenant, model) | settings)
        for question in questions:
            model.exchanges.clear()
            tenant.ask(session, question)
        assert len(model.exchanges) > 1, settings
        assert Decimal(last_cost(tenant, session)[0]) == Decimal("0.25") * len(model.exchanges)


def test_transcription_and_embeddings_cost_money_but_no_monthly_tokens(tenant, model):
    with TranscriptionServer() as server:
        server.script.append(lambda it: it.reply(200, {"text": "Hi", "usage": {"seconds": 30}}))
        provider = tenant.new_provider(server, prices={server.model: {"audio_minute": 2}})
        listening = {"transcription_provider": provider, "transcription_model": server.model}
        session = new_session(tenant, **priced(tenant, model), **listening)
        audio = tenant.request(
            "POST", "/attachments", {"base64": b64encode(recording("Hi")).decode()}
        ).json()
        tenant.send(session, segments=[{"type": "audio", "attachment_id": audio["id"]}])
        tenant.work()
    assert last_cost(tenant, session) == ("1.25", "1.25")

    answer = {"data": [{"embedding": [1, 2]}], "usage": {"prompt_tokens": 100}}
    model.embed = lambda exchange: exchange.reply(200, answer)
    embedding = {"embedding_provider": priced(tenant, model)["provider"], "embedding_model": "m"}
    tenant.add_document(
        tenant.create("/knowledge-bases", name="A", **embedding)["id"], "Hi", title="A"
    )
    tenant.work()
    used = {quota["name"]: quota["used"] for quota in tenant.all("/quotas")}
    assert (used["monthly_cost"], used["monthly_tokens"]) == ("2.25", 18)
    assert tenant.get("/activity")["total"]["cost"] == "2.25"


def test_the_cost_quota_warns_once_and_then_refuses(tenant, model, callback):
    assert "monthly_cost: 0.6\n" in command("workspace", "quotas", tenant.slug, "--monthly-cost=.6")
    hook = tenant.create("/webhooks", url=callback.url, events=["quota.warning"])
    callback.secrets.append(hook["signing_secret"])
    session, viewer = new_session(tenant, **priced(tenant, model)), tenant.browser(Role.VIEWER)
    tenant.ask(tenant.new_session(model)), tenant.ask(session)
    assert callback.taken == []
    tenant.ask(session)
    home = viewer.get("/admin/").content.decode()
    assert "83% used: $0.50 of $0.60" in home and "leaves out 1 model call " in home
    tenant.ask(session)
    assert [(w["quota"], w["used"], w["limit"]) for w in callback.taken] == [
        ("monthly_cost", "0.5", "0.6")
    ]
    refusal = tenant.refusal(429, "POST", f"/sessions/{session}/messages", {"text": "hi"})
    assert refusal["limit"] == "monthly_cost" and "$0.60" in refusal["message"]
    assert "“Monthly cost” is used up" in viewer.get("/admin/").content.decode()


def test_the_operator_sees_shared_and_own_costs_apart(tenant, stranger, model, operator):
    server = {"base_url": model.url, "api_key": model.key, "allowed_models": ["m"]}
    grant = {"name": tenant.slug, "workspace_ids": [tenant.workspace.id]}
    SharedProvider.objects.create(**server, **grant, prices=PRICES)
    with tenant.unit():
        shared = str(Provider.objects.create(name=tenant.slug, shared_name=tenant.slug).id)
    tenant.ask(new_session(tenant, runner="agent", provider=shared))
    tenant.ask(tenant.new_session(model))
    stranger.ask(new_session(stranger, **priced(stranger, model)))
    control = copy(tenant)
    control.key = command("operator_key", tenant.slug).strip()
    changes = {"name": "=1+1", "quotas": {"monthly_cost": "10.50"}}
    changed = control.change(f"/operator/workspaces/{tenant.slug}", **changes)
    assert changed["quotas"]["monthly_cost"] == "10.5"

    rows = {row["workspace"]: row for row in control.all("/operator/usage")}
    names = ("cost", "known_cost", "shared_cost", "own_cost")
    assert [rows[tenant.slug][name] for name in names] == [None, "0.25", "0.25", None]
    assert [rows[stranger.slug]["models"][0][name] for name in names] == [
        "0.25",
        "0.25",
        "0",
        "0.25",
    ]

    with stranger.unit():  # This is how the previous release left its rows.
        DailyUsage.objects.update(attempts_with_costs=0)
    month = f"{tenant.rows(DailyUsage)[0].day:%Y-%m}"
    sheet = operator.get(f"/api/v1/operator/usage.csv?month={month}&by=model").content
    rows = {row["workspace"]: row for row in csv.DictReader(io.StringIO(sheet.decode("utf-8-sig")))}
    assert (rows[tenant.slug]["workspace_name"], rows[stranger.slug]["cost"]) == ("'=1+1", "")
    assert b"$0.25 + unknown" in operator.get("/admin/costs/").content
    for query in ("month=2026-13", "month=2026-01&since=2026-01-01", "since=2020-01-01"):
        control.refusal(400, "GET", f"/operator/usage?{query}")
    tenant.expect(401, "GET", "/operator/usage")
