"""The widget's endpoints, called as a page on another site would call them."""

import json
import uuid

import pytest
import requests
from redis.asyncio import ConnectionPool, Redis

from chat.attempts import streaming
from chat.endpoints.widget import limits, stream
from chat.sessions.events import append_message
from chat.sessions.locking import lock_session
from pipelines.runners import conversation
from tenants.context import COMMAND_LINE
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.placement import suspend_workspace
from tests.support.servers import Gate, call, delta, hang_up, model_error, streams
from tests.support.waiting import eventually

SHOP = "https://shop.example"


def new_widget(live, model=None, pipeline=None, **config):
    return live.create(
        "/bots",
        name=uuid.uuid4().hex,
        adapter="widget",
        pipeline=live.new_pipeline(model, **pipeline or {})["id"],
        config={"allowed_origins": [SHOP], **config},
    )


class Visitor:
    def __init__(self, live, bot, address="192.0.2.1"):
        """`address` is only sent in a header, which uvicorn trusts from a local proxy."""
        self.live, self.base = live, f"{live.address}/widget/{bot['id']}"
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.headers.update({"Origin": SHOP, "X-Forwarded-For": address})
        self.token = self.ask("POST", "/visitors").json()["token"]
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        self.id = self.token.partition(".")[0]

    def ask(self, method, path="", **options):
        return self.http.request(method, self.base + path, timeout=30, **options)

    def say(self, text="hi", **body):
        return self.ask("POST", "/messages", json={"id": uuid.uuid4().hex, "text": text, **body})

    def listen(self):
        return Stream(self.ask("GET", "/events", stream=True))

    @property
    def session(self):
        [session] = self.live.all(f"/sessions?chat_id={self.id}")
        return session["id"]


class Stream:
    def __init__(self, response):
        assert response.status_code == 200, response.content
        self.close, self._lines, self.frames = response.close, response.iter_lines(None), []
        self.snapshot = self.until("snapshot")

    def until(self, kind):
        for line in filter(None, self._lines):
            self.frames.append(json.loads(line.removeprefix(b"data: ")))
            if self.frames[-1]["type"] == kind:
                return self.frames[-1]
        pytest.fail(f"The stream ended without {kind}: {self.frames}")


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_only_allowed_origins_are_served(live):
    bot = new_widget(live, allowed_origins=["HTTPS://Shop.example:443/", "https://*.example.com"])
    assert bot["config"]["allowed_origins"] == [SHOP, "https://*.example.com"]
    script = f"{live.address}/static/manyroom/widget/main.js?bot={bot['id']}"
    assert bot["way_in"] == f'<script type="module" src="{script}"></script>'
    for wrong in ("*", "null", "https://*.com", "shop.example", f"{SHOP}/cart", "https://a*.b.c"):
        change = {"config": {"allowed_origins": [wrong]}}
        error = live.refusal(400, "PATCH", f"/bots/{bot['id']}", change)
        assert error["field"] == "config.allowed_origins"

    visitor = Visitor(live, bot)
    assert set(visitor.ask("GET").json()) == {
        *("title", "greeting", "color", "max_message_length"),
        *("language", "direction", "texts", "plural_forms"),
        *("logo_url", "position", "suggested_questions", "ratings", "handoff", "uploads"),
        "staff_names",
    }
    for origin in (SHOP, "https://a.b.example.com"):
        preflight = visitor.ask("OPTIONS", "/messages", headers={"Origin": origin})
        assert preflight.ok and preflight.headers["access-control-allow-origin"] == origin
        assert not {"access-control-allow-credentials", "set-cookie"} & set(preflight.headers)
    for origin in (
        *(None, "null", "http://shop.example", f"{SHOP}:8443", f"{SHOP}.test"),
        *("https://example.com", "https://notexample.com", "https://a.example.com.test"),
    ):
        answer = visitor.ask("POST", "/messages", headers={"Origin": origin})
        assert refusal(answer) == (403, "origin_not_allowed")
        assert "access-control-allow-origin" not in answer.headers

    own_page = {"Origin": None, "Sec-Fetch-Site": "same-origin"}
    assert visitor.ask("GET", headers=own_page).status_code == 403
    live.change(f"/bots/{bot['id']}", config={"allowed_origins": [live.address]})
    assert visitor.ask("GET", headers=own_page).ok
    visitor.base = f"{live.address}/widget/{live.new_bot()['id']}"
    assert refusal(visitor.ask("GET")) == (404, "not_found")

    # A page can read why it is refused, even when its origin cannot be checked.
    suspend_workspace(live.workspace)
    for bot_id, error in ((bot["id"], (503, "unavailable")), (uuid.uuid4(), (404, "not_found"))):
        visitor.base = f"{live.address}/widget/{bot_id}"
        assert visitor.ask("OPTIONS", "/messages").ok
        assert refusal(answer := visitor.say()) == error
        assert answer.headers["access-control-allow-origin"] == SHOP


def test_a_visitor_sees_only_their_own_messages_and_the_replies_to_them(live, model, scratch_base):
    bot = new_widget(live, model, {"tools": ["write_file", "send_file"]})
    visitor, other = Visitor(live, bot), Visitor(live, bot)
    assert visitor.listen().until("end")["code"] == "no_conversation"
    assert live.all("/sessions") == []
    other.say("theirs")
    live.wait_for_replies(other.session, 1)

    gate = Gate()
    writing = call("write_file", path="hidden/a.html", content="<p>Bill</p>")
    model.script.append(streams(gate, delta(reasoning_content="hidden thought"), writing))
    model.script.extend([streams(call("send_file", path="hidden/a.html")), streams("Here")])
    model.default = model_error(401, "hidden detail")
    visitor.say("My bill?")
    feed = visitor.listen()
    gate.open()
    reply = feed.until("message")["message"]
    visitor.say("And now?")
    feed.until("busy")
    feed.until("idle")
    live.send(visitor.session, "hidden note", respond=False)
    with live.unit(), lock_session(id=visitor.session) as session:
        append_message(session, role="peer", text="hidden peer", envelope={"hops": 1})
        append_message(session, role="notice", text="hidden wait", envelope={"hops": 1})
    live.expect(200, "POST", f"/sessions/{visitor.session}/takeover", {"name": "Desk"})
    live.expect(202, "POST", f"/sessions/{visitor.session}/replies", {"text": "Let me see"})
    assert feed.until("message")["message"]["name"] == "Desk"
    unasked = {"chat": {"type": "person", "id": visitor.id}, "text": "Shipped"}
    live.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", unasked)
    assert feed.until("message")["message"]["text"] == "Shipped"

    shown = [frame["message"] for frame in feed.frames if frame["type"] == "message"]
    again = visitor.listen().snapshot
    assert again["messages"] == feed.snapshot["messages"] + shown
    roles = [each["role"] for each in again["messages"]]
    assert roles == ["user", "assistant", "user", "notice", "assistant", "assistant"]
    assert "hidden" in json.dumps(live.events(visitor.session))
    assert not [word for word in ("hidden", "theirs", "usage") if word in json.dumps(feed.frames)]
    assert live.all("/deliveries") == []

    path = f"/files/{reply['files'][0]['id']}"
    file = visitor.ask("GET", path)
    assert (file.text, file.headers["content-type"]) == ("<p>Bill</p>", "application/octet-stream")
    for stranger in (other, Visitor(live, bot)):
        assert refusal(stranger.ask("GET", path)) == (404, "not_found")
    forged = f"{visitor.id}.{other.token.partition('.')[2]}"
    for token in ("", visitor.id, forged, Visitor(live, new_widget(live)).token, live.key):
        answer = other.ask("GET", path, headers={"Authorization": f"Bearer {token}".strip()})
        assert refusal(answer) == (401, "unknown_visitor")

    live.delete({"session_id": visitor.session, "attempt_id": reply["reply_id"]})
    assert reply["id"] in feed.until("deleted")["message_ids"]
    assert visitor.ask("GET", path).status_code == 404


def test_a_reply_is_restarted_and_resumed_and_only_its_visitor_can_stop_it(
    live, model, monkeypatch
):
    monkeypatch.setattr(conversation, "FIRST_RETRY_SECONDS", 0.001)
    monkeypatch.setattr(streaming, "CHECKPOINT_SECONDS", 0.05)
    bot, broken = new_widget(live, model), Gate()
    visitor, other = Visitor(live, bot), Visitor(live, bot)
    other.say()
    live.wait_for_replies(other.session, 1)
    model.script.extend([streams("False", broken, hang_up), streams("So far", Gate())])
    answers = [visitor.say("Go", id="1").json() for _ in range(2)]
    assert answers[1] == {**answers[0], "duplicate": True}
    assert refusal(visitor.say("Else", id="1")) == (409, "id_reused")

    first = visitor.listen()
    assert first.until("delta")["text"] == "False"
    broken.open()
    assert [first.until("delta")["text"] for _ in range(2)] == ["", "So far"]
    first.close()
    second = visitor.listen()
    assert second.until("delta") == {"type": "delta", "offset": 0, "text": "So far"}
    stop = f"/replies/{second.snapshot['reply_id']}/stop"
    for stranger in (other, Visitor(live, bot)):
        assert refusal(stranger.ask("POST", stop)) == (404, "not_found")
    assert visitor.ask("POST", stop).json() == {"stopped": True}
    assert second.until("message")["message"]["partial"]
    assert live.transcript(visitor.session) == ["Go", "So far"]


@pytest.mark.parametrize("valkey", ["up", "down"])
def test_messages_are_limited_by_visitor_address_and_bot(live, monkeypatch, tmp_path, valkey):
    if valkey == "down":
        nowhere = ConnectionPool.from_url(f"unix://{tmp_path}/none")
        monkeypatch.setattr(limits, "valkey_client", lambda: Redis(connection_pool=nowhere))
    most = {"visitor_messages_per_minute": 1, "address_messages_per_hour": 2}
    bot = new_widget(live, **most, bot_messages_per_hour=3, max_message_length=5)
    first, second, third = (Visitor(live, bot, f"2001:db8::{n}") for n in (1, 2, 3))
    assert [first.say(text).status_code for text in ("123456", " ", ["a"])] == [400] * 3
    assert first.say("12345", id="1").ok
    refused = first.say()
    assert refusal(refused) == (429, "rate_limited")
    assert 0 < int(refused.headers["retry-after"]) <= 60
    assert first.say("12345", id="1").json()["duplicate"]
    assert second.say().ok
    assert int(third.say().headers["retry-after"]) > 60
    assert Visitor(live, bot, "192.0.2.1").say().ok
    assert Visitor(live, bot, "192.0.2.2").say().status_code == 429
    assert len(live.all("/sessions")) == 3

    visitor = Visitor(live, new_widget(live))
    change_workspace(live.workspace.id, COMMAND_LINE, stored_bytes=1)
    # The error does not blame the visitor, and reveals neither the quota's name nor its size.
    message = "This chat has reached its usage limit."
    error = {"code": "rate_limited", "reason": "usage_limit", "message": message}
    assert visitor.say().json()["error"] == error
    assert "reason" not in refused.json()["error"]
    change_workspace(live.workspace.id, COMMAND_LINE, stored_bytes=None, messages_per_minute=1)
    assert visitor.say().ok
    assert visitor.say().json()["error"]["reason"] == "busy"


def test_streams_are_bounded_and_end_when_the_bot_changes(live, monkeypatch):
    monkeypatch.setattr(stream, "CHECK_SECONDS", 0.1)
    bot = new_widget(live, visitor_streams=1, address_streams=2)
    visitors = [Visitor(live, bot) for _ in range(3)]
    for each in visitors:
        assert each.say().ok
    first = visitors[0].listen()
    assert refusal(visitors[0].ask("GET", "/events", stream=True)) == (429, "rate_limited")
    second = visitors[1].listen()
    assert refusal(visitors[2].ask("GET", "/events", stream=True)) == (429, "rate_limited")
    first.close()
    third = Stream(eventually(lambda: visitors[2].ask("GET", "/events", stream=True)))
    for each in (second, third):
        each.until("heartbeat")
    with monkeypatch.context() as patch:
        # While the bot is unchanged, no stream reads it again.
        patch.delattr("chat.endpoints.widget.auth.find_public_bot")
        for _ in range(2):
            assert third.until("heartbeat")

    live.change(f"/bots/{bot['id']}", enabled=False)
    assert [each.until("end")["code"] for each in (second, third)] == ["bot_disabled"] * 2
    refused = visitors[0].say()
    assert refusal(refused) == (409, "bot_disabled")
    assert refused.headers["access-control-allow-origin"] == SHOP
    live.change(f"/bots/{bot['id']}", enabled=True)
    fourth = visitors[0].listen()
    live.change(f"/bots/{bot['id']}", config={"allowed_origins": []})
    assert fourth.until("end")["code"] == "origin_not_allowed"
