"""Whatever people do to a session, a snapshot plus the later events equals a fresh snapshot."""

import json
import random
from collections import Counter
from contextlib import aclosing, suppress
from copy import deepcopy
from uuid import UUID

import pytest

from chat.attempts.steps import add_step, take_steering_messages
from chat.models import Attempt, Message
from chat.realtime.feed import Feed
from pipelines.runners.protocol import RunFailed, Step
from providers.protocol import Usage
from tenants.auth.access import authenticate_key
from tenants.jobs.event_loop import run_on_loop
from tenants.jobs.leases import LeaseLost
from tests.support.api import attempt_path

# The test continues until each of these outcomes has occurred three times.
WANTED = Counter([("send", 202), ("/cancel", 200), ("/retry", 202), ("delete", 204)] * 3)
SHOWN = ("title", "status", "message_count", "active_attempt_id", "last_seq")


def snapshot(tenant, session):
    state = tenant.get(f"/sessions/{session}")
    return {
        **{name: state[name] for name in SHOWN},
        "messages": {each["id"]: each for each in tenant.messages(session)},
        "attempts": {each["id"]: each for each in tenant.attempts(session)},
    }


def apply(state, event):
    """Apply an event to a client's state, as the manual describes."""
    assert event["seq"] == state["last_seq"] + 1
    state["last_seq"], data = event["seq"], dict(event["data"])
    match event["type"].split("."):
        case ["session", "updated"]:
            state.update({name: data[name] for name in data.keys() & SHOWN})
        case ["message", "created"]:
            state["messages"][data.pop("message_id")] = data
            state["message_count"] += 1
        case ["feedback", "created" | "deleted"]:
            state["messages"][data["message_id"]]["feedback"] = data["feedback"]
        case ["quotes", "deleted"]:
            for index in data["indexes"]:
                state["messages"][data["message_id"]]["segments"][index] = {
                    "type": "quote",
                    "text": "",
                }
        case ["quotes", "relinked"]:
            for segment in state["messages"][data["message_id"]]["segments"]:
                if segment.get("message_id") in data["new_ids"]:
                    segment["message_id"] = data["new_ids"][segment["message_id"]]
        case ["attempt", "step"]:
            state["attempts"][data.pop("attempt_id")]["steps"].append(data)
        case ["attempt" | "messages", "deleted"]:
            state["attempts"].pop(data.get("attempt_id"), None)
            for message_id in data["message_ids"]:
                state["messages"].pop(message_id, None)
            state["message_count"] = data["message_count"]
            if state["active_attempt_id"] == data.get("attempt_id"):
                state["active_attempt_id"] = None
        case ["attempt", stage]:
            attempt = state["attempts"].setdefault(data["id"], {"steps": []})
            extras = {"attempt_id", "message_id", "text", "notice", "unanswered"}
            attempt.update({name: data[name] for name in data.keys() - extras})
            for message_id in data["message_ids"]:
                state["messages"][message_id]["attempt_id"] = data["id"]
                state["messages"][message_id]["unanswered"] = data.get("unanswered")
            live = stage in ("queued", "started", "steered", "cancelling")
            state["active_attempt_id"] = data["id"] if live else None
        case other:
            assert (other, data) == (["redacted"], {})


def reconnect(tenant, session, state, head):
    """Read the feed as a websocket would, from the client's cursor to the end of the log."""
    feed = Feed(
        authenticate_key(f"Bearer {tenant.key}", ["sessions:read"]),
        UUID(session),
        state["last_seq"],
    )

    async def read():
        async with aclosing(feed.frames()) as frames:
            while state["last_seq"] < head:
                if "seq" in (frame := await anext(frames)):
                    apply(state, json.loads(json.dumps(frame)))

    run_on_loop(read()).result()


def assert_catches_up(tenant, session, state):
    fresh = snapshot(tenant, session)
    reconnect(tenant, session, state, fresh["last_seq"])
    assert state == fresh


class RandomActor:
    """Acts randomly as the users and the workers. Each move returns its outcome."""

    def __init__(self, tenant, session, rng):
        self.tenant, self.session, self.rng = tenant, session, rng
        self.runs = []

    def move(self, state):
        moves = {self.send: 3, self.revise: 7, self.work: 8, self.wait: 1, self.rename: 1}
        return self.rng.choices(list(moves), list(moves.values()))[0](state)

    def send(self, state):
        body = {
            "text": f"Question {state['last_seq']}",
            "respond": self.rng.random() > 0.1,
            "when_busy": self.rng.choice(["queue", "reject", "interrupt", "steer"]),
        }
        return "send", self.request("POST", f"/sessions/{self.session}/messages", body)

    def revise(self, state):
        if not state["attempts"]:
            return self.send(state)
        ids = list(state["attempts"])
        chosen = self.rng.choice([ids[-1], self.rng.choice(ids)])
        path = attempt_path({"session_id": self.session, "attempt_id": chosen})
        method, suffix = self.rng.choice([("POST", "/cancel"), ("POST", "/retry"), ("DELETE", "")])
        return suffix or "delete", self.request(method, path + suffix)

    def work(self, state):
        if state["active_attempt_id"] and (
            run := self.tenant.claim({"attempt_id": state["active_attempt_id"]})
        ):
            self.runs.append(run)
            with self.tenant.unit():
                add_step(run, Step("note", "Thinking"))
        if self.runs and self.rng.random() < 0.7:
            outcome = self.rng.choice([Usage(1, 2), Usage(3, 4), RunFailed("model_error", "No.")])
            run = self.runs.pop()
            with suppress(LeaseLost), self.tenant.unit():
                take_steering_messages(run)
            with suppress(LeaseLost):
                self.tenant.finish(run, f"Answer {state['last_seq']}", outcome)
        return "work", None

    def wait(self, state):
        with self.tenant.unit() as unit:  # Expire every lease.
            Attempt.objects.filter(due_at__isnull=False).update(due_at=unit.now)
        return "wait", None

    def rename(self, state):
        title = self.rng.choice(["", "Named"])
        return "rename", self.request("PATCH", f"/sessions/{self.session}", {"title": title})

    def request(self, *arguments):
        status = self.tenant.request(*arguments).status_code
        assert status in (200, 202, 204, 409)
        return status


@pytest.mark.parametrize("seed", [1, 2])
def test_a_snapshot_plus_events_equals_a_fresh_snapshot(tenant, seed):
    rng, session = random.Random(seed), tenant.new_session()
    actor, outcomes = RandomActor(tenant, session, rng), Counter()
    fresh = snapshot(tenant, session)
    attentive, occasional, absent = (deepcopy(fresh) for _ in range(3))
    while WANTED - outcomes:
        outcomes[actor.move(fresh)] += 1
        fresh = snapshot(tenant, session)
        assert fresh["message_count"] == len(tenant.rows(Message))
        for client, chance in [(attentive, 1), (occasional, 0.15), (absent, 0)]:
            if not WANTED - outcomes or rng.random() < chance:
                reconnect(tenant, session, client, fresh["last_seq"])
                assert client == fresh
