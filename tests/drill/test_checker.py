"""Each guarantee's check fails, and no other does, on observations that violate it."""

from copy import deepcopy

import pytest

from tests.bench.studies.overload import Offer
from tests.drill.checker import check
from tests.drill.observations import (
    ANNOUNCEMENT,
    ASKS_FOR_PERSON,
    HUMAN_COMMAND,
    MODEL_FLOODS,
    RUNNER_RAISES,
    STAGE_RAISES,
    Chat,
    Observations,
    reply_to,
)


@pytest.fixture
def seen():
    """Return observations of one chat with two messages, each with its reply."""
    chat = Chat("space-0", "space-0.plain.0")
    for n in (1, 2):
        text = chat.acknowledged[f"m{n}"] = f"{chat.name} says {n}"
        reply = {"role": "assistant", "text": reply_to(text, ["space-0"]), "attempt_id": f"a{n}"}
        chat.callbacks.append((f"w{n}", {**reply, "message_id": f"r{n}", "reply_to": [f"m{n}"]}))
        chat.transcript += [{"id": f"m{n}", "role": "user", "text": text}, {**reply, "id": f"r{n}"}]
        log(chat, "attempt.completed")
    return Observations([chat])


def log(chat, event_type, **data):
    chat.events.append({"seq": len(chat.events) + 1, "type": event_type, "data": data})
    chat.frames += [{"type": "heartbeat"}, deepcopy(chat.events[-1])]


def broken(seen):
    return "; ".join(guarantee for guarantee, violations in check(seen).items() if violations)


def repeat(chat, webhook_id, **changes):
    chat.callbacks.append((webhook_id, chat.callbacks[0][1] | changes))


def reword(chat):
    chat.callbacks[0][1]["text"] = chat.transcript[1]["text"] = "Re: something else"


def swap(rows, first, second):
    rows[first], rows[second] = rows[second], rows[first]


def test_a_callback_may_repeat_under_its_id(seen):
    repeat(seen.chats[0], "w1")
    assert broken(seen) == ""


CORRUPTIONS = {
    "Every acknowledged message is answered": [lambda chat: chat.callbacks.pop(), reword],
    "None is answered or stored twice": [
        lambda chat: repeat(chat, "w1", text="Other words"),
        lambda chat: chat.callbacks.append(("w3", chat.callbacks[1][1])),
        lambda chat: chat.transcript.append(chat.transcript[0] | {"id": "m3"}),
        lambda chat: chat.transcript.append(chat.transcript[1] | {"id": "r3"}),
        lambda chat: chat.transcript.append(chat.transcript[1] | {"id": "r3", "attempt_id": "a3"}),
    ],
    "Order is kept": [
        lambda chat: (swap(chat.callbacks, 0, 1), swap(chat.transcript, 1, 3)),
        lambda chat: swap(chat.transcript, 0, 2),
        lambda chat: swap(chat.transcript, 1, 3),
    ],
    "Transcripts hold all that was acknowledged or delivered": [
        lambda chat: chat.transcript.pop(0),
        lambda chat: chat.transcript.pop(1),
    ],
    "Nothing crosses workspaces": [
        lambda chat: chat.frames.append({"type": "attempt.delta", "data": {"text": "\nspace-1"}}),
        lambda chat: chat.transcript.append({"id": "x", "role": "user", "text": "space-1 says"}),
    ],
    "No websocket's events have a gap": [
        lambda chat: chat.frames.pop(1),
        lambda chat: chat.frames.pop(),
        lambda chat: chat.frames.append(chat.frames[-1]),
        lambda chat: chat.frames[-1].update(type="attempt.failed"),
        lambda chat: (chat.frames.pop(1), chat.events.pop(0)),
    ],
}


@pytest.mark.parametrize("guarantee", CORRUPTIONS)
def test_a_corrupted_chat_breaks_exactly_one_guarantee(seen, guarantee):
    for corrupt in CORRUPTIONS[guarantee]:
        corrupted = deepcopy(seen)
        corrupt(corrupted.chats[0])
        assert broken(corrupted) == guarantee


@pytest.mark.parametrize(
    ("finding", "guarantee"),
    [
        ("misrouted_callbacks", "Nothing crosses workspaces"),
        ("unsigned_events", "Every event is validly signed"),
        ("endless_streams", "A flooding stream is cut off"),
        ("scratch_left", "No scratch directory is left"),
        ("unexpected_responses", "No request is refused, except with 503"),
    ],
)
def test_a_recorded_problem_breaks_exactly_one_guarantee(seen, finding, guarantee):
    getattr(seen, finding).append("Something")
    assert broken(seen) == guarantee


@pytest.mark.parametrize(
    ("code", "is_forced", "restarts", "has_cause"),
    [
        ("model_error", True, 0, True),
        ("model_error", False, 0, False),
        ("internal_error", True, 2, False),
        ("reply_too_long", False, 0, False),
        ("worker_lost", False, 2, True),
        ("worker_lost", False, 1, False),
    ],
)
def test_a_failure_notice_needs_a_cause(seen, code, is_forced, restarts, has_cause):
    (chat,) = seen.chats
    chat.callbacks[1][1]["role"] = "notice"
    seen.forced_failures = {chat.acknowledged["m2" if is_forced else "m1"]}
    for _ in range(restarts):
        log(chat, "attempt.step", attempt_id="a2", text="The previous worker stopped responding.")
    log(chat, "attempt.failed", attempt_id="a2", error_code=code)
    assert broken(seen) == ("" if has_cause else "Every acknowledged message is answered")


def end_with(chat, ending):
    """Make the second message one that triggers a fault. Its reply still matches it."""
    text = chat.transcript[2]["text"] = chat.acknowledged["m2"] = chat.acknowledged["m2"] + ending
    chat.callbacks[1][1]["text"] = chat.transcript[3]["text"] = reply_to(text, ["space-0"])


@pytest.mark.parametrize(
    ("ending", "code"), [(RUNNER_RAISES, "internal_error"), (MODEL_FLOODS, "reply_too_long")]
)
def test_a_crash_or_a_flood_explains_a_notice(seen, ending, code):
    end_with(chat := seen.chats[0], ending)
    assert ("crash" in broken(seen)) == (ending == RUNNER_RAISES)
    chat.callbacks[1][1]["role"] = "notice"
    log(chat, "attempt.failed", attempt_id="a2", error_code=code)
    assert broken(seen) == ""


def test_a_message_must_name_the_stage_that_crashed(seen):
    end_with(chat := seen.chats[0], STAGE_RAISES)
    del chat.callbacks[1], chat.transcript[3]
    assert broken(seen) == "A plugin's crash ends its message visibly"
    chat.transcript[2]["unanswered"] = {"stage": "fragile"}
    assert broken(seen) == ""


@pytest.mark.parametrize(
    ("status", "retry_after", "replies", "is_right"),
    [
        *[(202, "", replies, replies == 1) for replies in (0, 1, 2)],
        *[(503, "1", 0, True), (503, "", 0, False), (503, "1", 1, False)],
        *[(0, "", 0, False), (500, "", 0, False)],
    ],
)
def test_overload_is_answered_once_or_refused(seen, status, retry_after, replies, is_right):
    callbacks = [(n, {"text": reply_to("hi", ["space-0"])}) for n in range(replies)]
    seen.overload = [
        (Offer("hi", status, 0, retry_after), Chat("space-0", "", callbacks=callbacks))
    ]
    assert broken(seen) == ("" if is_right else "Overload is accepted or refused in time")


def test_a_quiet_workspace_must_be_answered_soon_and_keep_its_lease(seen):
    slow = deepcopy(seen)
    slow.beside_overload, seen.beside_overload = [6], [1]
    log(
        seen.chats[0],
        "attempt.step",
        attempt_id="a1",
        text="The previous worker stopped responding.",
    )
    assert broken(seen) == ""
    seen.undisturbed = set(seen.chats[0].acknowledged.values())
    assert broken(seen) == broken(slow) == "Overload and floods spare other workspaces"


def say(chat, role, text, *, reply_to=None, **more):
    """Store and log a message. With `reply_to`, it is delivered too."""
    message = {"id": f"x{len(chat.transcript)}", "role": role, "text": text, "attempt_id": None}
    chat.transcript.append(message | more)
    log(chat, "message.created", **chat.transcript[-1])
    if role == "user":
        chat.acknowledged[message["id"]] = text
    elif reply_to is not None:
        data = message | more | {"message_id": message["id"], "reply_to": reply_to}
        chat.callbacks.append((f"w{message['id']}", data))
    return message["id"]


def hand_over(chat, meanwhile=lambda chat: None, request=HUMAN_COMMAND):
    """Add a handoff that cancels an attempt, stores a message, and gets a reply from the staff."""
    running = say(chat, "user", f"{chat.name} says 3", attempt_id="a3")
    asked = say(chat, "user", request)
    log(chat, "handoff.requested", source="command")
    say(chat, "notice", ANNOUNCEMENT, reply_to=[asked])
    say(chat, "assistant", "Re: spa", attempt_id="a3", partial=True)
    log(chat, "attempt.cancelled", attempt_id="a3", message_ids=[running])
    say(chat, "user", f"{chat.name} says 4", unanswered={"stage": "takeover"})
    meanwhile(chat)
    chat.staff_replies[say(chat, "assistant", "Hello", reply_to=[])] = "Hello"
    log(chat, "session.resolved")


def deliver_partial_reply(chat):
    partial = chat.transcript[-2]
    chat.callbacks.append(("w9", partial | {"message_id": partial["id"], "reply_to": []}))


def answer_last_message(chat):
    last = chat.transcript[-2]
    say(chat, "assistant", reply_to(last["text"], ["space-0"]), reply_to=[last["id"]])


ANSWERED, ANNOUNCED = "Every acknowledged message is answered", "Each handoff is announced once"
SILENT = "The bot is silent until a handoff is resolved"
STAFF_REPLIES = "Each reply of the staff is delivered once"


@pytest.mark.parametrize(
    ("meanwhile", "guarantee"),
    [
        (lambda chat: None, ""),
        (lambda chat: say(chat, "user", "Not marked as left to the staff"), ANSWERED),
        (lambda chat: chat.transcript[-2].update(partial=False), ANSWERED),
        (lambda chat: log(chat, "handoff.requested"), ANNOUNCED),
        (lambda chat: say(chat, "notice", ANNOUNCEMENT, reply_to=[]), ANNOUNCED),
        (lambda chat: chat.callbacks.pop(), f"{ANSWERED}; {ANNOUNCED}"),
        (lambda chat: say(chat, "assistant", "I am still here"), SILENT),
        (lambda chat: say(chat, "notice", "Sorry"), SILENT),
        (lambda chat: log(chat, "attempt.queued"), SILENT),
        (deliver_partial_reply, f"{SILENT}; {STAFF_REPLIES}"),
    ],
)
def test_what_may_happen_during_a_handoff(seen, meanwhile, guarantee):
    hand_over(seen.chats[0], meanwhile)
    assert broken(seen) == guarantee


@pytest.mark.parametrize(
    ("afterwards", "guarantee"),
    [
        (lambda chat: say(chat, "user", "Late", unanswered={"stage": "takeover"}), ANSWERED),
        (answer_last_message, SILENT),
        (lambda chat: chat.callbacks.pop(), STAFF_REPLIES),
        (lambda chat: chat.callbacks.append(("w9", chat.callbacks[-1][1])), STAFF_REPLIES),
    ],
)
def test_what_may_not_happen_after_a_handoff(seen, afterwards, guarantee):
    hand_over(seen.chats[0])
    afterwards(seen.chats[0])
    assert broken(seen) == guarantee


def test_only_a_request_for_a_person_is_answered_by_a_handoff(seen):
    by_tool, unasked = deepcopy(seen), deepcopy(seen)
    hand_over(by_tool.chats[0], request=f"Help{ASKS_FOR_PERSON}")
    hand_over(unasked.chats[0], request="Help")
    end_with(seen.chats[0], ASKS_FOR_PERSON)
    assert [broken(each) for each in (by_tool, unasked, seen)] == ["", ANSWERED, ANSWERED]


def repeat_event(arrivals, webhook_id, chat, **changes):
    arrivals.append((webhook_id, chat.webhook_events[1][1] | changes))


STABLE = "An event keeps its webhook-id"


@pytest.mark.parametrize(
    ("corrupt", "guarantee"),
    [
        (lambda chat: repeat_event(chat.webhook_events, "e1", chat), ""),
        (lambda chat: repeat_event(chat.refused_events, "e1", chat), ""),
        (lambda chat: chat.webhook_events.pop(0), "Every subscribed event arrives"),
        (lambda chat: chat.webhook_events.pop(), "Every subscribed event arrives"),
        (lambda chat: repeat_event(chat.webhook_events, "e9", chat), STABLE),
        (lambda chat: repeat_event(chat.refused_events, "e9", chat), STABLE),
        (lambda chat: repeat_event(chat.webhook_events, "e1", chat, timestamp="later"), STABLE),
        (lambda chat: swap(chat.webhook_events, 1, 2), "A session's events arrive in order"),
        (
            lambda chat: chat.webhook_events[1][1]["data"].update(more="space-1"),
            "Nothing crosses workspaces",
        ),
    ],
)
def test_a_subscriber_gets_each_event_in_order_under_one_id(seen, corrupt, guarantee):
    hand_over(chat := seen.chats[0])
    chat.session_id, chat.subscribed = "s", ("session.created", "message.created")
    logged = [each for each in chat.events if each["type"] == "message.created"]
    for number, event in enumerate([{"type": "session.created", "data": {}}, *logged]):
        body = {"type": event["type"], "data": event["data"] | {"session_id": "s"}}
        chat.webhook_events.append((f"e{number}", body))
    corrupt(chat)
    assert broken(seen) == guarantee
