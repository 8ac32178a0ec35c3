"""Append events and messages to a session's log. The caller must hold the session's lock."""

import secrets
from typing import Any
from uuid import UUID

from bots.messages import ChatType
from chat.models import Event, Feedback, Message, Session
from chat.models.messages import TEMPORARY_STOPS
from chat.sessions.serializers import describe_message
from pipelines.segments import ButtonsSegment, parse_segments
from tenants.queries.compiled import insert


def next_seq(session: Session) -> int:
    """Return the number that the session's next event will get."""
    return session.last_seq + 1


def append_event(
    session: Session, event_type: str, data: dict[str, Any], about: UUID | None
) -> None:
    """Append an event to the session's log. The caller must hold the session's lock.

    `about` is the id of the message or attempt whose deletion redacts the event.
    """
    session.last_seq += 1
    session.unsaved_events.append(
        Event(
            session_id=session.id,
            seq=session.last_seq,
            type=event_type,
            data=data,
            subject_id=about,
        )
    )


def append_message(session: Session, **fields: Any) -> Message:
    """Store a message, update the session's counters, and append a `message.created` event.

    The caller must hold the session's lock.
    """
    message = Message(session_id=session.id, position=next_seq(session), **fields)
    if message.role == Message.Role.ASSISTANT:
        session.buttons_position = message.position if _add_button_tokens(message) else 0
    elif (
        message.role == Message.Role.USER
        and session.chat_type != ChatType.GROUP
        and message.stopped_by not in TEMPORARY_STOPS
    ):
        session.buttons_position = 0
    insert(message)
    session.message_count += 1
    session.text_bytes += message.text_bytes
    data = {**describe_message(message), "message_id": str(message.id)}
    data["feedback"] = dict.fromkeys(Feedback.Rating.values, 0)
    append_event(session, "message.created", data, about=message.id)
    return message


def _add_button_tokens(message: Message) -> bool:
    """Give a token to each button that has a value, and return whether there is such a button.

    A token is the message's position, by which a press finds the message, and 128 random bits.
    """

    def with_token(button: dict[str, str]) -> dict[str, str]:
        token = f"{message.position}-{secrets.token_urlsafe(16)}"
        return button | {"token": token} if "value" in button else button

    given = parse_segments(message.segments)
    message.segments = [
        each.replace(buttons=[with_token(button) for button in each.buttons])
        if isinstance(each, ButtonsSegment)
        else each
        for each in given
    ]
    return bool(message.segments != given)


def redact_events(session: Session, subject_ids: list[UUID], since: int) -> None:
    """Blank the events about these messages and attempts, from event number `since` onward.

    The events keep their numbers, so the log has no gaps. The caller must hold the session's lock.
    """
    events = Event.objects.filter(session_id=session.id, seq__gte=since, subject_id__in=subject_ids)
    events.update(type="redacted", data={})
