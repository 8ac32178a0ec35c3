"""The guarantees that the drill checks. Each is a function that yields its violations."""

import json
from collections import Counter

from tests.drill import desk_checker
from tests.drill.observations import (
    HUMAN_COMMAND,
    MODEL_FLOODS,
    RUNNER_RAISES,
    STAGE_RAISES,
    asks_for_person,
    is_announcement,
    reply_to,
    workspaces_named_in,
)

RUNS_BEFORE_GIVING_UP = 3
QUIET_ANSWER_SECONDS = 5


def check(seen):
    return {guarantee: list(violations(seen)) for guarantee, violations in GUARANTEES.items()}


def cause_of_notice(notice, chat, forced_failures):
    """Return the valid reason why a notice replaced a reply, or None if there is none."""
    events = _events_of(notice, chat)
    code = next((e["data"]["error_code"] for e in events if e["type"] == "attempt.failed"), "")
    runs = 1 + _workers_lost(events)
    questions = {chat.acknowledged.get(each, "") for each in notice["reply_to"]}
    if is_announcement(notice):
        return "a person was asked for" if any(map(asks_for_person, questions)) else None
    if code == "internal_error" and any(each.endswith(RUNNER_RAISES) for each in questions):
        return "the runner was made to raise"
    if code == "reply_too_long" and any(each.endswith(MODEL_FLOODS) for each in questions):
        return "the model was made to flood"
    if code.startswith("model_") and forced_failures & questions:
        return "the model was made to fail"
    if code == "worker_lost" and runs == RUNS_BEFORE_GIVING_UP:
        return f"{RUNS_BEFORE_GIVING_UP} workers were lost"
    return None


def _unanswered(seen):
    for chat in seen.chats:
        answered = {*_answered_ids(chat), *desk_checker.stored_for_staff(chat)}
        for message_id, text in chat.acknowledged.items():
            if message_id not in answered and not text.endswith(STAGE_RAISES):
                yield f"{text} got no answer"
        for answer in _bots_answers(chat):
            question = "\n".join(chat.acknowledged.get(each, "?") for each in answer["reply_to"])
            if answer["role"] == "notice":
                if not cause_of_notice(answer, chat, seen.forced_failures):
                    yield f"{question!r} got a notice without cause"
            elif asks_for_person(question) or answer["text"] != reply_to(
                question, [chat.workspace]
            ):
                yield f"{question!r} got the wrong reply {answer['text']!r}"


def _repeated(seen):
    for chat in seen.chats:
        for message_id in _duplicates(_answered_ids(chat)):
            yield f"{chat.acknowledged.get(message_id)} was answered under two webhook-ids"
        for webhook_id in _duplicates(
            i for i, _ in {(i, json.dumps(d)) for i, d in chat.callbacks}
        ):
            yield f"{chat.name}: the callback {webhook_id} came again with other content"
        # Every question and reply has unique text, unlike notices, commands and cut-off replies.
        said = [
            e["text"] for e in chat.transcript if e["role"] != "notice" and not e.get("partial")
        ]
        for text in _duplicates(each for each in said if each != HUMAN_COMMAND):
            yield f"{text} is stored twice"
        if said.count(HUMAN_COMMAND) > [*chat.acknowledged.values()].count(HUMAN_COMMAND):
            yield f"{chat.name}: a command is stored twice"
        for attempt_id in _duplicates(
            filter(None, (e["attempt_id"] for e in _stored_answers(chat)))
        ):
            yield f"{chat.name}: the attempt {attempt_id} has two answers in the transcript"


def _out_of_order(seen):
    for chat in seen.chats:
        if not _keeps_order(_answered_ids(chat), chat.acknowledged):
            yield f"{chat.name}: the callbacks are not in the order of the messages"
        if not _keeps_order([each["id"] for each in _questions(chat)], chat.acknowledged):
            yield f"{chat.name}: the transcript is not in the order of sending"
        delivered = [each["message_id"] for each in chat.answers]
        if not _keeps_order([each["id"] for each in _stored_answers(chat)], delivered):
            yield f"{chat.name}: the transcript's answers are not in the order of the callbacks"


def _missing_from_transcript(seen):
    for chat in seen.chats:
        stored = {each["id"]: each["text"] for each in chat.transcript}
        expected = chat.acknowledged | {each["message_id"]: each["text"] for each in chat.answers}
        for message_id, text in expected.items():
            if stored.get(message_id) != text:
                yield f"{chat.name}: {text!r} is not in the transcript"


def _cross_workspace_leaks(seen):
    yield from seen.misrouted_callbacks
    for chat in seen.chats:
        for place in ("callbacks", "frames", "transcript", "events", "webhook_events"):
            # In JSON, an escaped newline would join the name after it and hide the word boundary.
            text = json.dumps(getattr(chat, place)).replace("\\n", " ")
            for other in sorted(workspaces_named_in(text) - {chat.workspace}):
                yield f"{chat.name} has words of {other} in its {place}"


def _gaps(seen):
    for chat in seen.chats:
        frames = chat.numbered_frames
        wrong = [(n, frame["seq"]) for n, frame in enumerate(frames, 1) if frame["seq"] != n]
        if wrong:
            yield f"{chat.name}: event {wrong[0][1]} came in place of {wrong[0][0]}"
        elif len(frames) != len(chat.events):
            yield f"{chat.name}: {len(frames)} events came, and the log has {len(chat.events)}"
        elif frames != chat.events:
            came, logged = next(x for x in zip(frames, chat.events, strict=True) if x[0] != x[1])
            yield f"{chat.name}: the event {came} came, but the log has {logged}"


def _hidden_crashes(seen):
    for chat in seen.chats:
        stopped_by = {
            each["id"]: (each.get("unanswered") or {}).get("stage") for each in chat.transcript
        }
        answers = {i: answer["role"] for answer in chat.answers for i in answer["reply_to"]}
        for message_id, text in chat.acknowledged.items():
            outcome = stopped_by.get(message_id), answers.get(message_id)
            if text.endswith(STAGE_RAISES) and outcome != ("fragile", None):
                yield f"{text} was answered, or does not name the stage that stopped it"
            elif text.endswith(RUNNER_RAISES) and outcome[1] == "assistant":
                yield f"{text} got a reply"


def _mishandled_overload(seen):
    for offer, chat in seen.overload:
        answers = [each["text"] for each in chat.answers]
        if offer.status == 202 and answers != [reply_to(offer.text, [chat.workspace])]:
            yield f"{offer.text} was accepted, and its answers are {answers}"
        elif offer.status == 503 and (answers or not offer.retry_after):
            yield f"{offer.text} was refused without Retry-After, or was answered all the same"
        elif offer.status not in (202, 503):
            yield f"{offer.text} got {offer.status or 'no response in time'}"


def _disturbed_neighbours(seen):
    for seconds in seen.beside_overload:
        if seconds > QUIET_ANSWER_SECONDS:
            yield f"A quiet workspace waited {seconds:.0f} s for an answer"
    for chat in seen.chats:
        for answer in _bots_answers(chat):
            text = chat.acknowledged.get(answer["reply_to"][0])
            if text in seen.undisturbed and _workers_lost(_events_of(answer, chat)):
                yield f"{text} lost its lease, although no process was disturbed"


def _events_of(answer, chat):
    return [e for e in chat.events if e["data"].get("attempt_id") == answer["attempt_id"]]


def _workers_lost(events):
    return sum(e["data"].get("text") == "The previous worker stopped responding." for e in events)


def _bots_answers(chat):
    """Return the callbacks without the staff's replies, which answer no message in particular."""
    return [answer for answer in chat.answers if answer["reply_to"]]


def _answered_ids(chat):
    return [message_id for answer in chat.answers for message_id in answer["reply_to"]]


def _questions(chat):
    return [each for each in chat.transcript if each["role"] == "user"]


def _stored_answers(chat):
    return [each for each in chat.transcript if each["role"] != "user"]


def _duplicates(values):
    return [value for value, count in Counter(values).items() if count > 1]


def _keeps_order(values, reference):
    """Return whether `values` follow the order of `reference`, ignoring gaps and duplicates."""
    rank = {value: number for number, value in enumerate(reference)}
    ranks = [rank[value] for value in dict.fromkeys(values) if value in rank]
    return ranks == sorted(ranks)


GUARANTEES = {
    "Every acknowledged message is answered": _unanswered,
    "None is answered or stored twice": _repeated,
    "Order is kept": _out_of_order,
    "Transcripts hold all that was acknowledged or delivered": _missing_from_transcript,
    "Nothing crosses workspaces": _cross_workspace_leaks,
    "No websocket's events have a gap": _gaps,
    "A plugin's crash ends its message visibly": _hidden_crashes,
    "A flooding stream is cut off": lambda seen: seen.endless_streams,
    "Overload is accepted or refused in time": _mishandled_overload,
    "Overload and floods spare other workspaces": _disturbed_neighbours,
    "No scratch directory is left": lambda seen: seen.scratch_left,
    "No request is refused, except with 503": lambda seen: seen.unexpected_responses,
    **desk_checker.GUARANTEES,
}
