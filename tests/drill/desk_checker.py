"""The guarantees of handoffs and event webhooks. Each is a function that yields its violations."""

from tests.drill.observations import handoffs_in, is_announcement, left_to_staff


def stored_for_staff(chat):
    """Return the ids of the messages that a handoff took, and that the transcript marks so."""
    partly_answered = {each["attempt_id"] for each in chat.transcript if each.get("partial")}
    return left_to_staff(chat.events) & {
        each["id"]
        for each in chat.transcript
        if (each.get("unanswered") or {}).get("stage") in ("takeover", "cancel")
        or each.get("attempt_id") in partly_answered
    }


def misannounced_handoffs(seen):
    for chat in seen.chats:
        announced = []
        for handoff in handoffs_in(chat.events):
            requests = sum(event["type"] == "handoff.requested" for event in handoff)
            notices = [each["id"] for each in _messages(handoff) if is_announcement(each)]
            if (requests, len(notices)) != (1, 1):
                yield f"{_name(chat, handoff)} has {requests} requests and {len(notices)} notices"
            announced += notices
        delivered = [each["message_id"] for each in chat.answers if is_announcement(each)]
        if delivered != announced:
            yield f"{chat.name}: handoffs stored the notices {announced}, but {delivered} came"


def bot_speaking_in_handoffs(seen):
    for chat in seen.chats:
        delivered = {each["message_id"] for each in chat.answers}
        for handoff in handoffs_in(chat.events):
            if any(event["type"] == "attempt.queued" for event in handoff):
                yield f"{_name(chat, handoff)} did not keep an attempt from being queued"
            for each in _messages(handoff):
                # A cancelled attempt's text is kept for the staff, and must not be delivered.
                is_withheld = each.get("partial") and each["id"] not in delivered
                is_by_person = each["role"] == "user" or each["id"] in chat.staff_replies
                if not (is_by_person or is_withheld or is_announcement(each)):
                    yield f"During {_name(chat, handoff)}, the bot said {each['text']!r}"
        answered = {message_id for each in chat.answers for message_id in each["reply_to"]}
        for message_id in sorted(answered & left_to_staff(chat.events)):
            yield f"{chat.acknowledged[message_id]} was left to the staff, but the bot answered it"


def lost_staff_replies(seen):
    for chat in seen.chats:
        sent = list(chat.staff_replies.items())
        came = [
            (each["message_id"], each["text"])
            for each in chat.answers
            if not (each["reply_to"] or is_announcement(each))
        ]
        if came != sent:
            yield f"{chat.name}: the staff sent {sent}, but {came} came"


def missing_events(seen):
    for chat in seen.chats:
        came = _first_arrivals(chat)
        for event in _expected_events(chat):
            if (match := next((each for each in came if _matches(each, event)), None)) is None:
                yield f"{chat.name}: the subscriber never got {event}"
            else:
                came.remove(match)


def unstable_ids(seen):
    for chat in seen.chats:
        bodies = {}
        for webhook_id, body in chat.webhook_events + chat.refused_events:
            if bodies.setdefault(webhook_id, body) != body:
                yield f"{chat.name}: the event {webhook_id} came again with other content"
        came = _first_arrivals(chat)
        for webhook_id, body in chat.refused_events:
            if body in came and (webhook_id, body) not in chat.webhook_events:
                yield f"{chat.name}: the event {webhook_id} was tried again under another id"
        expected = _expected_events(chat)
        for body in came:
            if (match := next((each for each in expected if _matches(body, each)), None)) is None:
                yield f"{chat.name}: {body} came under two ids, or is not in the log"
            else:
                expected.remove(match)


def events_out_of_order(seen):
    for chat in seen.chats:
        expected, came = _expected_events(chat), _first_arrivals(chat)
        # Missing and surplus events belong to the other guarantees, and have no order to check.
        if len(came) == len(expected) and not all(map(_matches, came, expected)):
            body, event = next(x for x in zip(came, expected, strict=True) if not _matches(*x))
            yield f"{chat.name}: the subscriber got {body} in place of {event}"


def has_all_events(chat):
    return len(dict(chat.webhook_events)) >= len(_expected_events(chat))


def _expected_events(chat):
    """Return the events that the subscriber must get. The first one is in no session's log."""
    created = {"type": "session.created", "data": {"session_id": chat.session_id}}
    events = [created, *chat.events] if chat.session_id else []
    return [event for event in events if event["type"] in chat.subscribed]


def _first_arrivals(chat):
    """Return the events' bodies, deduplicated by `webhook-id` as a subscriber would do."""
    first = {}
    for webhook_id, body in chat.webhook_events:
        first.setdefault(webhook_id, body)
    return list(first.values())


def _matches(body, event):
    return body["type"] == event["type"] and event["data"].items() <= body["data"].items()


def _messages(events):
    return [event["data"] for event in events if event["type"] == "message.created"]


def _name(chat, handoff):
    return f"the handoff at event {handoff[0]['seq']} of {chat.name}"


GUARANTEES = {
    "Each handoff is announced once": misannounced_handoffs,
    "The bot is silent until a handoff is resolved": bot_speaking_in_handoffs,
    "Each reply of the staff is delivered once": lost_staff_replies,
    "Every subscribed event arrives": missing_events,
    "An event keeps its webhook-id": unstable_ids,
    "Every event is validly signed": lambda seen: seen.unsigned_events,
    "A session's events arrive in order": events_out_of_order,
}
