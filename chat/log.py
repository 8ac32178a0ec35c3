"""A session's lock and its event log. Every change to a session happens in `locked()`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from chat.live.notifications import announce
from chat.models import Event, Message, Session
from chat.shapes import describe_message
from tenants.errors import Fenced
from tenants.statements import Compiled, insert, save
from tenants.unit_of_work import current_unit, current_workspace_id

_KEPT_UNDER_LOCK = [
    *("title", "title_message_id", "status", "active_at", "active_attempt_id", "pipeline_id"),
    *("message_count", "text_bytes", "buffer_count", "last_seq"),
    *("reset_at_seq", "summary", "summary_until", "taken_over_by"),
]
_LOCKED = Compiled(
    Session.objects.select_for_update(of=["self"], no_key=True).select_related("bot")
)


class SessionGone(Fenced):
    status = 404
    code = "not_found"

    def __init__(self) -> None:
        super().__init__("There is no such session in this workspace.")


def lock_row(**lookup: Any) -> Session | None:
    return _LOCKED.find(**lookup)


@contextmanager
def locked(**lookup: Any) -> Iterator[Session]:
    """Lock the session that matches until the unit of work ends, and keep its log meanwhile."""
    session = lock_row(**lookup)
    if session is None:
        raise SessionGone
    with logging_events(session):
        yield session


@contextmanager
def logging_events(session: Session) -> Iterator[None]:
    """Write the block's events and counters at its end, and announce the events on commit."""
    before = {name: getattr(session, name) for name in _KEPT_UNDER_LOCK}
    events: list[Event] = []
    session.unsaved_events = events
    yield
    del session.unsaved_events
    save(session, *(name for name, value in before.items() if getattr(session, name) != value))
    if events:
        insert(*events)
        frames = [event.frame() for event in events]
        current_unit().after_commit.append(
            partial(announce, current_workspace_id(), session.id, events=frames)
        )


def next_seq(session: Session) -> int:
    return session.last_seq + 1


def record(session: Session, event_type: str, data: dict[str, Any], about: UUID | None) -> None:
    """Log an event `about` a message or an attempt. Needs the session's lock."""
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
    """Needs the session's lock."""
    message = insert(Message(session_id=session.id, position=next_seq(session), **fields))
    session.message_count += 1
    session.text_bytes += message.text_bytes
    data = {**describe_message(message), "message_id": str(message.id)}
    record(session, "message.created", data, about=message.id)
    return message


def redact(session: Session, subject_ids: list[UUID], since: int) -> None:
    """Blank the events about these messages and attempts. Their numbers stay, so no gap opens."""
    events = Event.objects.filter(session_id=session.id, seq__gte=since, subject_id__in=subject_ids)
    events.update(type="redacted", data={})
