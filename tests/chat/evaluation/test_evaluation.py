"""Tests of test sets and their runs, through the API, the admin site and the command."""

import json
from io import StringIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from urllib3 import encode_multipart_formdata

from chat import models
from chat.evaluation.answering import SIMULATED_RESULT
from chat.evaluation.checks import Answer, apply_check
from chat.evaluation.worker import claim_case_job
from chat.management.commands import evaluate
from research.models import KnowledgeGap
from tenants.context import COMMAND_LINE
from tenants.models import AuditEntry
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.placement import move_workspace
from tests.support.admin_forms import filled_in
from tests.support.servers import Gate, Server, call, model_error, streams
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually


def case(question, history=(), **checks):
    listed = [{"type": kind, "value": value} for kind, value in checks.items()]
    return {"question": question, "history": list(history), "checks": listed}


def new_set(tenant, pipeline, *cases, **settings):
    set_id = tenant.create("/test-sets", name="Basics", pipeline=pipeline["id"], **settings)["id"]
    for each in cases:
        tenant.create(f"/test-sets/{set_id}/cases", **each)
    return set_id


def start(tenant, set_id, **body):
    started = tenant.expect(202, "POST", "/test-runs", {"test_set": set_id, **body})
    return f"/test-runs/{started['id']}"


def run(tenant, set_id, **body):
    path = start(tenant, set_id, **body)
    tenant.work()
    return path


def statuses(tenant, path):
    return [each["status"] for each in tenant.all(f"{path}/results")]


def test_a_run_catches_a_bad_prompt_before_it_is_saved_and_is_billed(tenant, model):
    stages = [
        {"name": name, "words": [word], "action": "mask"}
        for name, word in [("input_filter", "darn"), ("output_filter", "secret")]
    ]
    pipeline = tenant.new_pipeline(model, system_prompt="Good.", stages=stages)
    tenant.change(f"/providers/{pipeline['provider']}", prices={"m": {"input": 1, "output": 2}})
    history = [{"role": "user", "text": "darn"}, {"role": "assistant", "text": "Yes?"}]
    cases = case("secret", not_contains="secret"), case("price", history, contains="PRICE")
    set_id = new_set(tenant, pipeline, *cases, case("hello"))
    live = run(tenant, set_id)
    assert statuses(tenant, live) == ["passed", "passed", "unchecked"]
    assert model.prompts[1] == [
        *[("system", "Good."), ("user", "****"), ("assistant", "Yes?"), ("user", "price")]
    ]
    assert tenant.get(live)["totals"]["cost"] == "0.000075"

    model.script += [model.default, streams("No idea.")]
    changed = start(tenant, set_id, settings={"system_prompt": "Bad.", "model": "another"})
    tenant.change(f"/pipelines/{pipeline['id']}", system_prompt="Later.")
    first = tenant.all(f"/test-sets/{set_id}/cases")[0]["id"]
    tenant.change(f"/test-sets/{set_id}/cases/{first}", question="edited")
    tenant.work()
    assert model.prompts[3] == [("system", "Bad."), ("user", "secret")]
    compared = tenant.get(f"{changed}/comparison")
    assert [(each["change"], each["result"]["question"]) for each in compared["cases"]] == [
        *[("worse", "price"), ("same", "secret"), ("same", "hello")]
    ]
    assert (compared["baseline"]["passed"], compared["run"]["passed"]) == (True, False)
    assert compared["run"]["changed_settings"] == ["model", "system_prompt"]
    assert compared["run"]["totals"]["cost"] is None
    usage = {row["model"]: row for row in tenant.all("/usage")}["m"]
    assert (usage["attempts"], usage["input_tokens"], usage["cost"]) == (0, 33, "0.000075")

    change_workspace(tenant.workspace.id, COMMAND_LINE, monthly_tokens=6 * 18 + 1)
    stopped = run(tenant, set_id)
    assert statuses(tenant, stopped) == ["passed", "skipped", "skipped"]
    assert "monthly_tokens" in tenant.get(stopped)["error"]
    assert tenant.refusal(429, "POST", "/test-runs", {"test_set": set_id})


def test_tools_with_side_effects_are_simulated_and_nothing_is_left(tenant, model, scratch_base):
    base = tenant.create("/knowledge-bases", name="Handbook")["id"]
    tenant.add_document(base, "The Falcon router costs 90 euros.", title="Falcon")
    requests = []
    with Server(lambda each: (requests.append(each.path), each.reply(200, b"real"))) as shop:
        http_tools = {"look": "GET", "guarded": "GET", "refund": "POST"}
        for name, method in http_tools.items():
            url = f"{shop.address}/{name}"
            tenant.create("/http-tools", name=name, description=name, method=method, url=url)
        tools = [*http_tools, "search_knowledge", "request_human"]
        pipeline = tenant.new_pipeline(model, tools=tools, tools_needing_approval=["guarded"])
        set_id = new_set(
            tenant,
            pipeline,
            case("Refund?", calls_tool="refund", not_hands_over=""),
            case("Falcon price?", cites="falcon"),
            case("Falcon price?", cites="Falcon"),
            case("A person!", hands_over=""),
            case("Unknown tool", calls_tool="missing"),
        )
        search = streams(call("search_knowledge", query="Falcon router"))
        model.script += [streams(*map(call, http_tools)), streams("Done.")]
        model.script += [search, streams("90 euros [1]."), search, streams("No. [NOT_COVERED]")]
        model.script += [streams(call("request_human", reason="Asked.")), streams(call("missing"))]
        tenant.work()
        path = run(tenant, set_id, settings={"knowledge_bases": [base]})
    assert statuses(tenant, path) == ["passed", "passed", "failed", "passed", "failed"]
    assert requests == ["/look"]
    assert [text for _, text in model.prompts[1][-2:]] == [SIMULATED_RESULT] * 2
    calls = tenant.all(f"{path}/results")[0]["tool_calls"]
    assert [each["simulated"] for each in calls] == [False, True, True]
    for kind in (models.Session, models.Contact, models.Handoff, models.Attempt, KnowledgeGap):
        assert tenant.rows(kind) == []


def test_a_webhook_runner_is_called_only_if_the_set_allows_it(tenant, callback):
    pipeline = tenant.new_pipeline(runner="webhook", webhook_url=callback.url)
    callback.secrets.append(pipeline["signing_secret"])
    set_id = new_set(tenant, pipeline, case("a"), case("b"))
    assert (
        "side effects" in tenant.refusal(400, "POST", "/test-runs", {"test_set": set_id})["message"]
    )
    tenant.change(f"/test-sets/{set_id}", calls_external_runners=True)
    path = run(tenant, set_id)
    assert [data["test"] for data in callback.taken] == [True, True]
    assert len(set(callback.tries)) == 2
    assert callback.url not in json.dumps(tenant.get(path))


def test_the_command_prints_failures_and_a_failing_judge_is_an_error(tenant, model, monkeypatch):
    new_set(tenant, tenant.new_pipeline(model), *(case(each, rubric="Kind") for each in "abcd"))
    with pytest.raises(CommandError, match="No worker is running"):
        call_command("evaluate", tenant.slug, "basics")
    monkeypatch.setattr(evaluate, "live_cells", lambda: {tenant.slug})
    with pytest.raises(CommandError, match="did not end in 0 seconds"):
        call_command("evaluate", tenant.slug, "basics", timeout=0, stdout=StringIO())

    verdicts = [
        streams(json.dumps({"verdict": each, "reason": "Hm."})) for each in ("pass", "fail")
    ]
    for judged in (*verdicts, streams("pass"), model_error(401)):
        model.script += [model.default, judged]
    waiting = evaluate._wait
    monkeypatch.setattr(evaluate, "_wait", lambda *args: tenant.work() or waiting(*args))
    with pytest.raises(SystemExit, match="1"):
        call_command("evaluate", tenant.slug, "basics", stdout=(out := StringIO()))
    assert "FAILED case 2: b\n  Rubric (model-judged) “Kind”: Hm." in out.getvalue()
    assert "1 passed, 1 failed, 2 with an error (4 model-judged)" in out.getvalue()
    assert json.loads(model.questions[1])["reply"] == "Re: a"
    model.script += [model.default, verdicts[0]] * 4
    call_command("evaluate", tenant.slug, "basics", stdout=StringIO())


def test_a_run_survives_lost_workers_and_a_move_and_can_be_cancelled(tenant, model):
    path = start(tenant, new_set(tenant, tenant.new_pipeline(model), *map(case, "abcd")))
    first = tenant.all(f"{path}/results")[0]["id"]
    for _ in range(3):
        with tenant.unit():
            assert claim_case_job(first)
        tenant.pass_time(600)
    model.script += [streams("Hm", moving := Gate()), model.default, streams("Hm", gate := Gate())]

    def work_until(arrived):
        eventually(lambda: tenant.sweep() or tenant.start_work() or arrived.arrivals)

    work_until(moving)
    for cell in (f"{tenant.slug}-b", tenant.slug):
        move_workspace(tenant.workspace, cell, force=True)
    work_until(gate)
    assert tenant.get(path)["totals"]["done"] == 2
    assert tenant.expect(200, "POST", f"{path}/cancel")["status"] == "cancelled"
    finish_running_work()
    eventually(lambda: gate.hang_ups)
    assert statuses(tenant, path) == ["error", "unchecked", "skipped", "skipped"]
    assert model.questions == ["b", "b", "c"]
    assert tenant.rows(models.TestResult, due_at__isnull=False) == []
    assert tenant.all("/usage")[0]["calls"] == 3


def test_a_real_turn_becomes_a_case_that_an_erasure_reaches(tenant):
    bot = tenant.new_bot()
    for text in ("I am Kim", "My order?", "Later"):
        accepted = tenant.say(bot, text, chat="kim")
        tenant.work()
    session, set_id = accepted["session_id"], new_set(tenant, {"id": bot["pipeline"]})
    cases = f"/test-sets/{set_id}/cases"
    saved = tenant.create(f"{cases}/from-message", message=tenant.messages(session)[3]["id"])
    assert saved["question"] == "My order?"
    assert [tuple(turn.values()) for turn in saved["history"]] == [
        *[("user", "I am Kim"), ("assistant", "I am Kim")]
    ]
    tenant.create(cases, question="Typed")
    path, limited = start(tenant, set_id), tenant.with_key(scopes=["config:read"])
    for each in (cases, f"{cases}/{saved['id']}", f"{path}/results", f"/test-sets/{set_id}/export"):
        assert limited.refusal(403, "GET", each)["code"] == "missing_scope"

    tenant.expect(204, "DELETE", f"/sessions/{session}")
    assert tenant.request("POST", "/erasures", {"sender_id": "kim"}).status_code < 300
    tenant.work()
    assert [each["question"] for each in tenant.all(cases)] == ["Typed"]
    assert [each["reply"] for each in tenant.all(f"{path}/results")] == ["Typed"]
    assert tenant.get(path)["status"] == "completed"
    assert "order" not in str([vars(each) for each in tenant.rows(AuditEntry)])


def test_the_admin_site_imports_cases_and_tests_what_is_typed_without_saving(tenant, model):
    pipeline = tenant.new_pipeline(model, system_prompt="Saved.")
    set_id, browser = new_set(tenant, pipeline, case("old")), tenant.browser("admin")
    body, kind = encode_multipart_formdata(
        {"file": ("a.csv", b"question;cites\na;\n;b"), "replace": "true"}
    )
    refused = tenant.request("POST", f"/test-sets/{set_id}/import", body, {"Content-Type": kind})
    assert (refused.status_code, "Row 3" in refused.text) == (400, True)
    file = SimpleUploadedFile("a.csv", b"question;contains\nnew;<b>")
    browser.post(f"/admin/chat/testset/{set_id}/import/", {"file": file})
    assert [each["question"] for each in tenant.all(f"/test-sets/{set_id}/cases")] == ["old", "new"]

    url = f"/admin/pipelines/pipeline/{pipeline['id']}/change/"
    fallback = {"fallbacks-0-provider": pipeline["provider"], "fallbacks-0-model": "another"}
    typed = filled_in(browser, url, system_prompt="Typed.", _test="1") | fallback
    started = browser.post(url, typed | {"fallbacks-TOTAL_FORMS": 1})
    model.script.append(model_error(401))
    tenant.work()
    assert model.prompts[0][0] == ("system", "Typed.")
    assert model.exchanges[1].body["model"] == "another"
    assert tenant.get(f"/pipelines/{pipeline['id']}") | {"signing_secret": ""} == pipeline
    page = browser.get(started.url).text
    assert "unsaved changes to fallbacks, system_prompt" in page
    assert "Contains “&lt;b&gt;”" in page
    refused = browser.post(url, typed | {"webhook_url": model.url}).text
    assert "stores no secret" in refused
    assert "Typed." in refused


def test_formatting_does_not_hide_a_text_from_a_check():
    def status(kind, value, reply):
        return apply_check({"type": kind, "value": value}, Answer(reply))["status"]

    for value, reply in [
        *[("50% off", "**50%** off"), ("two years", "_two_ `years`"), ("****", "a ****")],
        *[("30-day", "30\u2011day"), ("a_b", "**a\\_b**"), ("$5 fee", "\\$5 __fee__")],
    ]:
        assert status("contains", value, reply) == "passed"
        assert status("not_contains", value, reply) == "failed"
    assert status("contains", "ab", "a_b") == "failed"


def test_checks_see_filtered_buttons_and_a_silenced_case_is_worse(tenant, model):
    stages = [{"name": "output_filter", "words": ["secret"], "action": "mask"}]
    pipeline = tenant.new_pipeline(model, tools=["offer_buttons"], stages=stages)
    set_id = new_set(
        tenant, pipeline, case("a", not_contains="refund"), case("b", not_contains="x")
    )
    buttons = [{"label": "Refund secret"}, {"label": "Go", "url": "https://example.com/secret"}]
    model.script += [streams(call("offer_buttons", buttons=buttons)), streams("Choose.")]
    result = tenant.all(f"{run(tenant, set_id)}/results")[0]
    assert (result["status"], result["reply"]) == ("failed", "Choose.\n\nButton: Refund ******")
    assert [each["code"] for each in result["warnings"]] == ["button_filtered"]

    silent = run(tenant, set_id, settings={"stages": [{"name": "ignore", "patterns": ["."]}]})
    compared = tenant.get(f"{silent}/comparison")["cases"]
    assert [(each["change"], each["result"]["question"]) for each in compared] == [
        *[("worse", "b"), ("better", "a")]
    ]


def test_a_run_that_checks_nothing_does_not_pass(tenant):
    path = run(tenant, new_set(tenant, tenant.new_pipeline(), case("a")))
    assert (statuses(tenant, path), tenant.get(path)["passed"]) == (["unchecked"], False)
