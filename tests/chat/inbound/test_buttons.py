"""Offering buttons, and pressing them by token or by number."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from bots.adapters.buttons import present_buttons, with_numbered_list
from bots.adapters.http import HttpAdapter
from bots.adapters.matrix.dialect import MATRIX
from bots.markup import split
from bots.markup.blocks import text_of
from bots.markup.parsing import parse
from bots.messages import Button, Chat, Inbound, Sender
from chat.attempts.claim import claim_attempt
from chat.attempts.run import _offer_buttons
from chat.attempts.streaming import Draft
from chat.buttons.presses import resolve_press
from chat.inbound.from_network import accept_from_network
from chat.models import OutboundMessage, Receipt, Session
from pipelines.segments import ButtonsSegment, buttons_in, clean_buttons, parse_segments
from tenants.jobs.event_loop import run_on_loop
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.archives import import_as_tenant, workspace_command
from tests.support.networks.rigs.langbot import LangBotRig, plain
from tests.support.races import run_concurrently
from tests.support.servers import Server, call, status, streams

YES, NO = {"label": "Yes", "value": "order:1"}, {"label": "No", "value": "/reset"}
LINK = {"label": "Terms", "url": "https://example.com/a_b"}
STALE = "This button is no longer available."


def content(*buttons):
    return [{"type": "text", "text": "Sure?"}, {"type": "buttons", "buttons": list(buttons)}]


def tokens_of(message):
    return [each["token"] for each in message["segments"][-1]["buttons"] if "token" in each]


def offer(tenant, bot, chat_type="person", chat="7"):
    """Have the bot send buttons in a chat, and return the stored message."""
    session = tenant.say(bot, "hi", chat, chat_type=chat_type, respond=False)["session_id"]
    body = {"chat": {"type": chat_type, "id": chat}, "segments": content(YES, LINK, NO)}
    tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", body)
    return tenant.messages(session)[-1]


def press(tenant, bot, token, chat="7", chat_type="person", sender="7"):
    body = {"chat": {"type": chat_type, "id": chat}, "sender": {"id": sender}}
    return tenant.request("POST", f"/bots/{bot['id']}/messages", {**body, "button_token": token})


def is_stale(response):
    return (response.status_code, response.json().get("error", {}).get("code")) == (
        409,
        "stale_button",
    )


def test_invalid_buttons_are_refused_with_their_cause():
    urls = ["javascript:alert(1)", "data:text/html,x", "//a.b", "https://", "https://a b", "tel:x"]
    for given, cause in [
        *(([{"label": "a", "url": url}], "buttons.0.url") for url in [*urls, "https://a@b.c"]),
        ([YES, {"label": "a"}], "buttons.1: A button needs"),
        ([YES | LINK], "needs one"),
        ([YES | {"label": "a" * 76}], "75"),
        ([YES | {"label": " "}], "blank"),
        ([YES | {"value": "\0"}], "Null"),
        ([YES] * 11, "1 to 10"),
        ([], "1 to 10"),
        ([None], "null"),
        ("yes", "list"),
    ]:
        with pytest.raises(ValueError, match=cause):
            clean_buttons(given)
    links = [{"label": "a", "url": url} for url in ("mailto:a@b.c", "tel:+49-30-1", "http://a.b")]
    assert clean_buttons(links) == links
    assert clean_buttons([{"label": "a\n2. b", "value": "v", "token": "mine"}]) == [
        {"label": "a 2. b", "value": "v"}
    ]
    from_archive = content({"label": "a", "url": "javascript:alert(1)"})
    assert buttons_in(parse_segments(from_archive)) == []


def test_a_list_keeps_its_labels_and_numbers_in_markdown():
    labels = ["**a** _b_ `c`", "[x](http://a.b)", "<b>&amp;</b>", "# h", "1. one", "---", "a\\"]
    listed = with_numbered_list("Pick", [Button(each, "t") for each in labels])
    assert [text_of(block.runs) for block in parse(listed)] == ["Pick", *labels]
    (part,) = split(with_numbered_list("1. a\n2. b", [Button("Yes", "t")]), MATRIX)
    assert repr(part).count("<ol") == 2
    assert with_numbered_list("Pick", [Button("*a*", "t")], True) == "Pick\n\n1. *a*"


def test_an_adapter_gets_a_list_beyond_its_limits():
    class Native(HttpAdapter):
        has_buttons = True

        def can_show_buttons(self, buttons):
            return len(buttons) == 1

    one, two = ([ButtonsSegment([YES | {"token": "t"}] * count)] for count in (1, 2))
    assert present_buttons(Native(None), "Hi", one, False) == ("Hi", [Button("Yes", "t")])
    assert present_buttons(Native(None), "Hi", two, False) == ("Hi\n\n1. Yes\n2. Yes", [])


def test_a_model_offers_filtered_buttons_and_a_number_presses_one(tenant, model, callback):
    stages = [{"name": "output_filter", "words": ["darn"], "action": "mask"}]
    bot = tenant.new_bot(model, callback, tools=["offer_buttons"], stages=stages)
    bad_link = {"label": "Bad", "url": "https://example.com/darn"}
    buttons = [{"label": "darn it", "url": ""}, LINK, bad_link, YES]
    model.script.extend([streams("Sure?", call("offer_buttons", buttons=buttons)), streams("")])
    session = tenant.say(bot, "hi")["session_id"]
    tenant.work()
    reply = tenant.messages(session)[-1]
    assert reply["text"].strip() == "Sure?"
    assert callback.texts[0].endswith(f"Terms: <{LINK['url']}>\n\n1. \\*\\*\\*\\* it\n2. Yes")
    assert callback.taken[0]["buttons"] == reply["segments"][1]["buttons"]
    assert [w["code"] for w in tenant.attempts(session)[0]["warnings"]] == ["button_filtered"]

    tenant.say(bot, " 2. ")
    tenant.say(bot, "2", respond=False)
    tenant.work()
    pressed, typed = tenant.messages(session)[2:4]
    assert pressed["segments"] == [{"type": "button_press", **YES, "message_id": reply["id"]}]
    assert (pressed["text"], typed["text"], typed["segments"]) == ("Yes", "2", [])
    (_, offered), (_, question) = model.prompts[-1][-2:]
    assert (json.dumps(YES) in offered, question) == (True, "Yes [button value: order:1]")
    assert tokens_of(reply)[1] not in str(model.prompts[-1])
    assert is_stale(press(tenant, bot, tokens_of(reply)[0]))
    with tenant.unit():
        row = Session.objects.get(id=session)
        with CaptureQueriesContext(connection) as queries:
            assert resolve_press(row, Inbound("1"), uuid.uuid4()).text == "1"
    assert not queries

    staff = tenant.browser("owner")
    for path in (
        f"/admin/chat/session/{session}/change/",
        f"/admin/chat/message/{pressed['id']}/change/",
    ):
        assert "Yes → order:1" in staff.get(path).content.decode()


def test_offered_buttons_survive_a_crash(tenant):
    accepted = tenant.send(tenant.new_session(), "hi")
    with tenant.unit():
        run = claim_attempt(uuid.UUID(accepted["attempt_id"]))
    run_on_loop(_offer_buttons(run, Draft(run), [YES])).result(10)
    tenant.work_after(300)
    session = accepted["session_id"]
    assert tenant.steps(session) == ["buttons", "restart"]
    (token,) = tokens_of(tenant.messages(session)[-1])
    tenant.send(session, button_token=token)
    assert tenant.transcript(session)[-1] == "Yes"


def test_the_webhook_runner_offers_buttons_and_hears_of_a_press(tenant):
    answers, turns = [[YES], [], [{"label": "a", "url": "javascript:x"}]], []

    def answer(exchange):
        turns.append(json.loads(exchange.raw)["data"])
        status(200, json.dumps({"text": "Sure?", "buttons": answers.pop(0)}).encode())(exchange)

    with Server(answer) as server:
        session = tenant.new_session(runner="webhook", webhook_url=server.address)
        tenant.ask(session)
        reply = tenant.messages(session)[-1]
        tenant.send(session, button_token=tokens_of(reply)[0])
        tenant.work()
        tenant.ask(session)
    assert turns[1]["presses"] == [{**YES, "message_id": reply["id"]}]
    assert "buttons.0.url" in tenant.attempts(session)[-1]["error"]


def test_racing_presses_give_one_message(tenant):
    bot = tenant.new_bot()
    for chat, choices, statuses in [("7", (0, 0), [202, 202]), ("8", (0, 1), [202, 409])]:
        message = offer(tenant, bot, chat=chat)
        tokens = tokens_of(message)
        calls = (partial(press, tenant, bot, tokens[each], chat) for each in choices)
        responses = run_concurrently(*calls)
        assert sorted(each.status_code for each in responses) == statuses
        (stored,) = tenant.messages(message["session_id"])[2:]
        assert {r.json()["message_id"] for r in responses if r.status_code == 202} == {stored["id"]}
    with tenant.unit():
        Receipt.objects.update(created_at=F("created_at") - timedelta(seconds=11))
    assert all(is_stale(press(tenant, bot, token, "8")) for token in tokens)


def test_stale_and_forged_buttons_do_nothing(tenant, stranger):
    bot = tenant.new_bot(stages=[{"name": "commands"}])
    first = offer(tenant, bot)
    session, (token, _) = first["session_id"], tokens_of(first)
    # The other chats have their buttons at the same position.
    for owner, other, chat in [(tenant, bot, "8"), (stranger, stranger.new_bot(), "7")]:
        offer(owner, other, chat=chat)
        assert is_stale(press(owner, other, token, chat))
    for forged in ["x", "é", token[:-1], "9" * 17 + "-" + "a" * 22]:
        assert is_stale(press(tenant, bot, forged))
    old, deleted, last = (offer(tenant, bot) for _ in range(3))
    tenant.age_messages(31 * 86400, id=old["id"])
    tenant.expect(204, "DELETE", f"/sessions/{session}/messages/{deleted['id']}")
    assert all(is_stale(press(tenant, bot, tokens_of(each)[0])) for each in (old, deleted))
    assert press(tenant, bot, tokens_of(last)[1]).json()["unanswered"]["stage"] == "commands"
    assert is_stale(press(tenant, bot, token))  # That button's value was /reset.

    for body in [
        {"segments": content(YES)},
        {"segments": [{"type": "button_press", **YES}]},
        {"text": "a", "button_token": token},
    ]:
        tenant.refusal(400, "POST", f"/sessions/{session}/messages", body)


def test_each_person_in_a_group_presses_once_and_notices_are_limited(tenant, model):
    stages = [
        {"name": "access", "block_senders": ["eve"]},
        {"name": "trigger", "prefixes": ["bot"]},
    ]
    bot = tenant.new_bot(model, tools=["offer_buttons"], stages=stages)
    private = {"label": "Ann's order", "value": "ann:1"}
    model.script.extend([streams(call("offer_buttons", buttons=[private, NO])), streams("Sure?")])
    session = tenant.say(bot, "bot hi", "g", "ann", "group")["session_id"]
    tenant.work()
    token, other = tokens_of(tenant.messages(session)[-1])

    def receive(sender, press_id, text="", token=""):
        with tenant.unit():
            inbound = Inbound(text, sender=Sender(sender), id=press_id, button_token=token)
            accept_from_network(uuid.UUID(bot["id"]), Chat("group", "g"), inbound)

    receive("eve", "0", token="forged")
    for press_id in "112":  # The webhook is delivered twice, and then the click is repeated.
        receive("bob", press_id, token=token)
    receive("cy", "3", "nice")
    receive("cy", "4", "1")
    receive("dee", "5", "1")
    for press_id in "678":
        receive("bob", press_id, token=other)
    assert [(each["text"], bool(each["unanswered"])) for each in tenant.messages(session)[2:]] == [
        ("Ann's order", False),
        ("nice", True),
        ("1", True),
        ("Ann's order", False),
        (STALE, False),
    ]
    tenant.expect(200, "POST", "/erasures", {"sender_id": "ann"})
    left = json.dumps([tenant.messages(session), tenant.events(session)])
    assert "Ann's" not in left
    assert "ann:1" not in left


def test_scheduled_and_staff_buttons_work_after_an_import(tenant, tmp_path):
    bot = tenant.new_bot()
    session = tenant.say(bot, "hi", respond=False)["session_id"]
    send_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    body = {"chat": {"type": "person", "id": "7"}, "segments": content(YES), "send_at": send_at}
    tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", body)
    page = f"/admin/chat/outboundmessage/{tenant.rows(OutboundMessage)[0].id}/change/"
    assert "Yes → order:1" in tenant.browser("owner").get(page).content.decode()
    tenant.work_after(3700)
    tenant.expect(200, "POST", f"/sessions/{session}/takeover", {})
    tenant.refusal(400, "POST", f"/sessions/{session}/replies", {"segments": content(NO)[1:]})
    tenant.expect(202, "POST", f"/sessions/{session}/replies", {"segments": content(NO)})
    (used,), (unused,) = (tokens_of(m) for m in tenant.messages(session) if m["segments"])
    first = press(tenant, bot, used).json()

    workspace_command("export", tenant.slug, tmp_path / "archive")
    workspace_command("delete", tenant.slug, "--yes")
    copy = import_as_tenant(tmp_path / "archive", f"{tenant.slug}-copy")
    copy.change(f"/bots/{bot['id']}", enabled=True)
    again = press(copy, bot, used)
    assert is_stale(again) or again.json()["message_id"] == first["message_id"]
    assert press(copy, bot, unused).status_code == 202
    assert copy.transcript(session)[-2:] == ["Yes", "No"]


def test_openai_clients_get_a_list_and_answer_with_a_number(live, model):
    bot = live.new_bot(model, tools=["offer_buttons"])
    model.script.extend([streams(call("offer_buttons", buttons=[NO, YES])), streams("Sure?")])

    def ask(text, **more):
        body = {"model": bot["name"], "input": text, **more}
        response = live.expect(200, "POST", f"{live.address}/v1/responses", body)
        return response["id"], response["output"][0]["content"][0]["text"]

    first, text = ask("hi")
    assert text == "Sure?\n\n1. No\n2. Yes"
    assert ask("2", previous_response_id=first)[1] == "Re: Yes [button value: order:1]"


def test_a_buttons_value_reaches_the_rules_and_can_ask_for_a_person(tenant):
    bot = tenant.new_bot(stages=[{"name": "commands"}])
    tenant.change(f"/bots/{bot['id']}", rules=[{"text": "^order:", "discard": True}])
    first = offer(tenant, bot)
    assert press(tenant, bot, tokens_of(first)[0]).json()["unanswered"]["stage"] == "routing"
    body = {"chat": {"type": "person", "id": "7"}, "segments": content(NO | {"value": "/human"})}
    tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", body)
    press(tenant, bot, tokens_of(tenant.messages(first["session_id"])[-1])[0])
    assert tenant.get(f"/sessions/{first['session_id']}")["handling"] == "waiting"


@pytest.mark.parametrize("chat_type", ["person", "group"])
def test_a_press_that_was_stopped_can_be_made_again(tenant, chat_type):
    bot = tenant.new_bot(stages=[{"name": "rate_limit", "messages": 1, "seconds": 3600}])
    tenant.say(bot, "This uses up the limit.", "7", "7", chat_type)
    tenant.work()
    message = offer(tenant, bot, chat_type)
    token = tokens_of(message)[0]
    for choose in (
        lambda: press(tenant, bot, token, chat_type=chat_type).json(),
        lambda: tenant.say(bot, "1", "7", "7", chat_type),
    ) * 2:
        accepted = choose()
        assert (accepted["duplicate"], accepted["unanswered"]["stage"]) == (False, "rate_limit")
        assert tenant.transcript(message["session_id"])[-1] == "Yes"
        with tenant.unit():
            Receipt.objects.update(created_at=F("created_at") - timedelta(seconds=2))


def test_retention_removes_buttons_and_their_receipts(tenant):
    bot = tenant.new_bot()
    used, unused = (tokens_of(offer(tenant, bot))[0] for _ in range(2))
    press(tenant, bot, used)
    tenant.work()
    age(tenant, 2)
    tenant.say(bot, "recent")
    keep_for(tenant, 1)
    assert tenant.rows(Receipt, client_id__startswith="buttons:") == []
    assert all(is_stale(press(tenant, bot, token)) for token in (used, unused))


def test_a_langbot_client_gets_a_list_and_answers_with_a_number(live, model):
    model.script.extend([streams(call("offer_buttons", buttons=[NO, YES])), streams("Sure?")])
    with LangBotRig() as rig:
        rig.connect(live, model, tools=["offer_buttons"])
        answers = [
            rig.post({"session_id": "s", "message": [plain(text)]}, "/sync").json()["data"]
            for text in ("hi", "2")
        ]
    assert [each["message"] for each in answers] == [
        [plain("Sure?\n\n1. No\n2. Yes")],
        [plain("Re: Yes [button value: order:1]")],
    ]
