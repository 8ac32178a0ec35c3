"""What is particular to WhatsApp: batches, the 24-hour window, late failures and its requests."""

import json
from base64 import b64encode
from datetime import timedelta

import pytest
from django.db.models import F

from bots.adapters.whatsapp import outgoing
from bots.markup import split
from bots.messages import Button
from chat.models import Delivery, Session
from tests.support.networks.rigs.whatsapp import (
    NUMBER_ID,
    PHONE,
    TOKEN,
    USER_ID,
    GraphError,
    WhatsAppRig,
    batch,
    change,
)
from tests.support.servers import call, streams
from tests.support.waiting import eventually

DAY = 24 * 3600
FILE = {"type": "file", "name": "a.csv", "base64": b64encode(b"a,b\n").decode()}


@pytest.fixture
def rig(live):
    with WhatsAppRig() as rig:
        yield rig


def until(api, *statuses):
    eventually(lambda: tuple(each.status for each in api.rows(Delivery)) == statuses)
    return api.rows(Delivery)[-1]


def send_out(rig, **content):
    body = {"chat": {"type": "person", "id": USER_ID}, **content}
    rig.api.expect(202, "POST", f"/bots/{rig.bot['id']}/outbound-messages", body)


def test_a_batch_is_read_whole_despite_a_bad_item_and_other_numbers(live, rig):
    rig.connect(live)
    assert rig.verify("wrong").status_code == 401

    def text(body, **more):
        return rig.message("text", {"body": body}, **more)

    hidden = {k: v for k, v in text("no number", from_user_id="DE.7").items() if k != "from"}
    profile = {"user_id": "DE.7", "profile": {"username": "hidden"}}
    place = rig.message("location", {"latitude": 1.5, "longitude": 2, "name": "Pier"})
    event = batch(
        [change(messages=[text("one"), text(7), "junk", text("late", timestamp="x")]), None],
        [change("999", messages=[text("not ours")]), change(contacts=[profile], messages=[hidden])],
        [change(messages=[rig.message("reaction", {"emoji": "x"}), place])],
    )
    assert rig.offer_forged(event) == 401 and live.all("/sessions") == []
    rig.offer(event)
    rig.offer(event)
    until(live, *["delivered"] * 3)
    first, second, third = rig.heard()
    assert (first, second) == ("one", "no number") and "Pier" in third
    assert "cannot be read" in rig.connection()["error"]
    assert {each["recipient"] for each in rig.requests} == {USER_ID, "DE.7"}
    attributes = [each["attributes"] for each in live.all("/contacts")]
    assert sorted(attributes, key=str) == [{"phone": PHONE}, {"username": "hidden"}]

    live.change(f"/bots/{rig.bot['id']}", config={"phone_number_id": "1"})
    eventually(lambda: rig.connection()["status"] == "failed")
    rig.offer(rig.unknown_event())  # A webhook that works must not hide the failure.
    assert rig.connection()["status"] == "failed"
    assert "Check the phone number ID" in rig.connection()["error"]


def test_outside_the_window_a_reply_fails_at_once_or_uses_the_template(live, rig):
    rig.connect(live)
    rig.offer(rig.event("a webhook that came late", age=DAY + 60))
    failed = until(live, "failed")
    assert failed.tries == 1 and "24-hour window" in failed.error and rig.requests == []

    live.change(f"/bots/{rig.bot['id']}", config={"template": "update"})
    words = [f"w{n}" for n in range(400)]
    rig.script.extend([None, rig.too_many_requests(0.01)])
    send_out(rig, segments=[{"type": "text", "text": "\n\n".join(words)}, FILE])
    assert "a.csv was not sent" in until(live, "failed", "failed").error
    assert " ".join(rig.sent).split() == words
    assert {each["type"] for each in rig.requests} == {"template"}

    rig.say("back")
    until(live, "failed", "failed", "delivered")
    live.expect(202, "POST", f"/deliveries/{live.rows(Delivery)[1].id}/retry")
    until(live, "failed", "delivered", "delivered")
    assert [each["type"] for each in rig.requests[-2:]] == ["text", "document"]
    assert rig.media[rig.requests[-1]["document"]["id"]] == b"a,b\n"

    with live.unit():
        Session.objects.update(last_inbound_at=F("last_inbound_at") - timedelta(days=1))
    path = f"/sessions/{live.all('/sessions')[0]['id']}"
    live.expect(200, "POST", f"{path}/takeover", {})
    live.expect(202, "POST", f"{path}/replies", {"text": "Hello\nagain"})
    until(live, "failed", *["delivered"] * 3)
    assert (rig.requests[-1]["type"], rig.sent[-1]) == ("template", "Hello again")


def test_a_failure_that_is_reported_later_or_sooner_fails_the_delivery(live, rig, callback):
    def report_before_responding(exchange):
        response = rig.accept(request := json.loads(exchange.raw))
        rig.offer(rig.failure_event(request, 131026))
        exchange.reply(200, response)

    live.create("/webhooks", name="Failures", url=callback.url, events=["delivery.failed"])
    rig.connect(live, config={"template": "update"})
    rig.say("one")
    until(live, "delivered")
    for _ in range(2):
        rig.offer(report := rig.failure_event(rig.requests[0], 131026))
    failed = until(live, "failed")
    assert "error 131026" in failed.error and failed.delivered_at is None
    assert "131026" in rig.connection()["error"]
    assert "131026" in live.browser("owner").get("/admin/").text
    trace = f"/sessions/{failed.session_id}/messages/{failed.reply_to[0]}/trace"
    assert "131026" in str(live.get(trace))
    assert len(live.all("/webhook-deliveries")) == 1

    live.expect(202, "POST", f"/deliveries/{failed.id}/retry")
    until(live, "delivered")
    rig.offer(report)  # This is about the first send.
    rig.script.append(report_before_responding)
    rig.say("two")
    assert "error 131026" in until(live, "delivered", "failed").error
    assert len(live.all("/webhook-deliveries")) == 2

    rig.script.append(GraphError(131047))
    rig.say("three")
    until(live, "delivered", "failed", "delivered")
    rig.say("four")
    until(live, "delivered", "failed", "delivered", "delivered")
    rig.offer(rig.failure_event(rig.requests[-1], 131047))
    until(live, "delivered", "failed", "delivered", "delivered")
    sent = [(each["type"], text) for each, text in zip(rig.requests, rig.sent, strict=True)]
    assert sent[-3:] == [("template", "three"), ("text", "four"), ("template", "four")]
    rig.offer(rig.failure_event(rig.requests[-1], 131047))  # A template is not sent once more.
    until(live, "delivered", "failed", "delivered", "failed")


def test_requests_equal_those_that_pywa_builds(live, rig, model, eager_previews):
    from pywa import WhatsApp, types
    from pywa.types.templates import BodyText, TemplateLanguage

    def offer(*buttons):
        return [streams(call("offer_buttons", buttons=list(buttons))), streams("Which?")]

    def once_typing(exchange):
        eventually(lambda: rig.typing)
        return "**Hi**"

    choices = [{"label": label, "value": label} for label in "abcd"]
    link = {"label": "Terms", "url": "https://example.com/terms"}
    model.script.extend(
        [streams(once_typing), *offer(*choices[:3]), *offer(*choices), *offer(link)]
    )
    config = {"template": "update", "template_variable": "reply"}
    rig.connect(live, model, config=config, tools=["offer_buttons"])
    for count in range(1, 4):
        rig.offer(rig.event("hello", context={"id": "wamid.sent0"}))
        until(live, *["delivered"] * count)
    assert "> Hi\n" in model.questions[1].replace("*", "")
    rig.offer(rig.press_event(dict(rig.buttons[2])["d"], kind="list_reply"))
    until(live, *["delivered"] * 4)
    assert rig.heard()[-1] == "d"
    send_out(rig, segments=[FILE])
    until(live, *["delivered"] * 5)
    rig.offer(rig.failure_event(rig.requests[3], 131047))
    until(live, *["delivered"] * 5)

    ours, typing = list(rig.requests), rig.typing[0]
    keys = iter(each["biz_opaque_callback_data"] for each in ours)
    pywa = WhatsApp(NUMBER_ID, TOKEN)
    pywa.api._session.base_url = rig.config()["api_base"]
    assert str(pywa.api._session.base_url).startswith(rig.server.address)
    rows = [types.SectionRow(*each) for each in rig.buttons[2]]
    pywa.send_message(USER_ID, "*Hi*", tracker=next(keys))
    for buttons in (
        [types.Button(*each) for each in rig.buttons[1]],
        types.SectionList("Choose", [types.Section("Choose", rows)]),
        types.URLButton("Terms", link["url"]),
    ):
        pywa.send_message(USER_ID, "Which?", buttons=buttons, tracker=next(keys))
    pywa.send_document(USER_ID, ours[4]["document"]["id"], "a.csv", tracker=next(keys))
    body = BodyText.params(reply=f"Which? Terms: {link['url']}").to_dict()
    variables = [body | {"type": body["type"].lower()}]  # Meta's examples use lower case.
    pywa.send_template(
        USER_ID, "update", TemplateLanguage.ENGLISH_US, variables, tracker=next(keys)
    )
    pywa.indicate_typing(typing["message_id"])
    assert rig.requests[len(ours) :] == ours and rig.typing[-1] == typing


def test_markdown_becomes_whatsapps_markup():
    (part,) = split(
        "**a** *b* ~~c~~ `d` [e](https://example.com)\n\n```py\nf\n```", outgoing.WHATSAPP
    )
    assert part.text == "*a* _b_ ~c~ `d` e (https://example.com)\n\n```f```"


def test_buttons_beyond_the_limits_become_a_numbered_list():
    def fits(*labels):
        return outgoing.can_show([Button(label, "token") for label in labels])

    assert fits(*"abcdefghij") and fits("x" * 24)
    assert not (fits(*"abcdefghijk") or fits("x" * 25) or fits("a", "a"))
    assert not outgoing.can_show([Button("Call", url="tel:+15550001111")])
