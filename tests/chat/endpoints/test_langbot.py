"""LangBot's HTTP bot protocol: messages, callbacks, /sync and /reset."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import ANY

import pytest

from chat.attempts.finish import FAILURE_NOTICE
from chat.endpoints.langbot import actions
from chat.models import Message
from tenants.lib.web.transfers import FREE_BYTES, MEMORY
from tests.chat.attachments.test_attachments import PNG
from tests.support.networks.rigs.langbot import LangBotRig, plain
from tests.support.servers import Gate, call, model_error, streams
from tests.support.waiting import eventually


@pytest.fixture
def rig(live):
    with LangBotRig() as rig:
        yield rig


def message_body(text, session="s", **more):
    return {"session_id": session, "message": [plain(text)], **more}


def code(response):
    return response.status_code, response.json()["code"]


def sync_reply(rig, text, **more):
    return rig.post(message_body(text, **more), "/sync").json()["data"]["message"]


def test_a_burst_gets_one_callback_that_names_its_first_message(live, rig):
    rig.trusted = rig.inbound_secret
    rig.connect(live, config={"outbound_secret": ""}, aggregation={"enabled": True, "delay": 10})
    first, _ = (rig.post(message_body(text, 7)) for text in ("one", "two"))
    data = {"session_id": "7", "accepted_message_id": ANY, "aggregating": True}
    assert (first.status_code, first.json()) == (202, {"code": 0, "msg": "accepted", "data": data})
    with ThreadPoolExecutor() as threads:
        buffered = threads.submit(sync_reply, rig, "alone", session=8)
        eventually(lambda: "alone" in rig.heard())
        live.hurry()
    assert buffered.result() == [plain("alone")]
    assert eventually(lambda: rig.callbacks) == [
        {
            "session_id": "7",
            "reply_to": first.json()["data"]["accepted_message_id"],
            "sequence": 1,
            "is_final": True,
            "stream": False,
            "timestamp": ANY,
            "message": [plain("one\ntwo")],
        }
    ]


def test_errors_have_langbots_codes_and_do_not_consume_the_idempotency_key(live, rig):
    rig.connect(live)
    stale = rig.post(message_body("hi"), key="k", timestamp=int(time.time()) - 400)
    assert stale.json() == {"code": 40101, "msg": "invalid signature: expired", "data": None}
    assert code(rig.post(message_body("hi"), "/reset", timestamp="inf")) == (401, 40101)
    assert code(rig.post(message_body("x" * 2**20), key="k")) == (413, 41301)
    for body in (
        b"{",
        {"message": [plain("hi")]},
        {"session_id": "s"},
        message_body("hi", sender="me"),
        message_body(None),
        {"session_id": "s", "message": [{"type": "File", "path": "notes.txt"}]},
        {"session_id": "s", "message": [{"type": "Image", "base64": "aGk="}]},
    ):
        assert code(rig.post(body, key="k")) == (400, 40001)
    assert code(rig.post(message_body("hi"), key="k")) == (202, 0)
    assert code(rig.post(message_body("other"), "/sync", key="k")) == (409, 40901)
    eventually(lambda: rig.sent)
    live.change(f"/sessions/{live.all('/sessions')[0]['id']}", status="archived")
    assert code(rig.post(message_body("hi"))) == (403, 40301)
    assert rig.heard() == ["hi"]
    rig.bot = live.new_bot()
    assert code(rig.post(message_body("hi"))) == (404, 40401)


def test_every_segment_type_in_a_group(live, rig, model):
    rig.connect(live, model, {"default_session_type": "group"}, stages=[{"name": "trigger"}])
    png = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    forwarded = [plain("fw"), {"type": "Image", "path": "a.png"}, {"type": "At", "target": 7}]
    chain = [
        {"type": "Source", "id": 1},
        {"type": "At", "target": "http_bot"},
        *[plain(" look "), {"type": "At", "target": 5, "display": "five"}, {"type": "AtAll"}],
        {"type": "Image", "url": "", "base64": png},
        {"type": "Voice", "base64": "aGk="},
        {"type": "File", "name": "a.txt", "url": "data:text/plain;base64,aGk="},
        {"type": "Face", "face_name": "smile"},
        {"type": "Forward", "node_list": [{"sender_name": "six", "message_chain": forwarded}]},
        {"type": "WeChatLink", "link_title": "Rain", "link_url": "https://news.test"},
        {"type": "Hologram"},
    ]
    rig.post({"session_id": "g", "sender": {"id": 3, "name": "three"}, "message": chain}, "/sync")
    (stored,) = live.rows(Message, role="user")
    assert "".join(each.as_prompt() for each in stored.content) == (
        "look @five@All[image: image][audio: voice][file: a.txt][emoji: smile]"
        "[forwarded: six: fw[image]@7][link: Rain; https://news.test]"
        "[unsupported content: Hologram]"
    )
    assert png in str(model.prompts[-1])
    assert live.all(f"/bots/{rig.bot['id']}/messages")[0]["sender"] == {"id": "3", "name": "three"}
    assert sync_reply(rig, "Not for the bot") == []
    quote = {"type": "Quote", "id": 1, "sender_id": "http_bot", "origin": [plain("Before")]}
    rig.post({"session_id": "g", "message": [quote, plain("Why?")]}, "/sync")
    assert model.questions[-1].endswith("]\n> Before\n\nWhy?")


def test_sync_returns_the_reply_instead_of_posting_the_callback(live, rig, model, scratch_base):
    rig.connect(live, model, tools=["write_file", "send_file"], stages=[{"name": "commands"}])
    sends = streams(call("write_file", path="a.txt", content="hi"), call("send_file", path="a.txt"))
    model.script.extend([sends, streams("Here."), model_error(401)])
    text, file = sync_reply(rig, "one")
    assert (text, file["type"], file["name"]) == (plain("Here."), "File", "a.txt")
    assert file["base64"] == "data:application/octet-stream;base64,aGk="
    assert sync_reply(rig, "two") == [plain(FAILURE_NOTICE)]
    assert sync_reply(rig, "/stop") == [plain("There is nothing to stop.")]
    model.script.append(streams("Not for the callback"))
    assert sync_reply(rig, "/retry") == [plain("Not for the callback")]
    rig.post(message_body("/retry"))
    assert eventually(lambda: rig.sent) == ["Re: two"]

    resets = [rig.post({"session_id": each}, "/reset").json() for each in ("s", "s", "new")]
    assert resets[0] == {"code": 0, "msg": "reset", "data": {"session_id": "s", "removed": True}}
    assert [each["data"]["removed"] for each in resets[1:]] == [False, False]
    sync_reply(rig, "three")
    assert [text for role, text in model.prompts[-1] if role != "system"] == ["three"]


def test_a_waiting_sync_holds_none_of_the_budget_for_bodies(live, rig, model):
    rig.connect(live, model)
    model.script.append(streams(gate := Gate(), "Done"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(rig.post, message_body("hi", padding=" " * FREE_BYTES), "/sync")
        try:
            eventually(lambda: gate.arrivals and not MEMORY.used)
        finally:
            gate.open()
    assert waiting.result().ok


def test_a_repeated_key_sends_the_reply_to_the_callback_unless_sync_returned_it(
    live, rig, monkeypatch
):
    rig.connect(live)
    assert rig.post(message_body("returned"), "/sync", key="1").ok
    # Simulate the death of the web process.
    monkeypatch.setattr(actions, "mark_reply_returned", lambda _: None)
    rig.post(message_body("lost"), "/sync", key="2")
    eventually(lambda: len(live.all("/deliveries?status=delivered")) == 2)
    for key in "122":
        assert code(rig.post(message_body("again"), "/sync", key=key)) == (409, 40901)
    rig.post(message_body("last"))
    eventually(lambda: "last" in rig.sent)
    assert rig.sent == ["lost", "last"]


def test_one_sync_at_a_time_and_an_unawaited_reply_goes_to_the_callback(
    live, rig, model, monkeypatch
):
    rig.connect(live, model)
    gate = Gate()
    model.script.append(streams(gate, "First"))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(sync_reply, rig, "one")
        try:
            eventually(lambda: gate.arrivals)
            assert code(rig.post(message_body("two"), "/sync")) == (409, 40901)
        finally:
            gate.open()
    assert first.result() == [plain("First")]

    model.script.append(streams(gate := Gate(), "Hung up"))
    with closing(HTTPConnection(live.address.removeprefix("http://"))) as connection:
        raw = json.dumps(message_body("gone")).encode()
        connection.request("POST", f"/bots/{rig.bot['id']}/sync", raw, rig.signed(raw))
        eventually(lambda: gate.arrivals)
    eventually(lambda: live.rows(Message, text="gone", outside_id=""))
    gate.open()
    assert eventually(lambda: rig.sent) == ["Hung up"]

    monkeypatch.setattr(actions, "SYNC_SECONDS", 0.05)
    model.script.append(streams(gate := Gate(), "Late"))
    late = rig.post(message_body("three"), "/sync").json()["data"]
    assert late["message"] == []
    gate.open()
    (callback,) = eventually(lambda: rig.callbacks[1:])
    assert (callback["reply_to"], callback["message"]) == (late["reply_to"], [plain("Late")])
