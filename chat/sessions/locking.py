"""The session's row lock. Every change to a session happens inside `lock_session()`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from chat.models import Event, Session
from chat.sessions.publish import publish
from chat.sessions.webhook_events import emit_logged_events
from tenants.errors import Fenced
from tenants.queries.compiled import CompiledQuery, insert, save
from tenants.unit_of_work import current_unit, current_workspace_id

# `saving_changes()` saves any of these fields that changed while the session was locked.
_AUTOSAVED_FIELDS = [
    *("title", "title_message_id", "status", "active_at", "active_attempt_id", "pipeline_id"),
    *("message_count", "text_bytes", "buffer_count", "last_seq"),
    *("reset_at_seq", "summary", "summary_until", "taken_over_by", "response_format"),
    *("scratch_clearings", "handling", "assignee_id", "waiting_since", "handoff_reason"),
    "buttons_position",
    "language",
    *("last_inbound_at", "reply_handle"),
]
_LOCKED = CompiledQuery(
    Session.objects.select_for_update(of=["self"], no_key=True).select_related("bot")
)


class SessionGone(Fenced):
    status = 404
    code = "not_found"

    def __init__(self) -> None:
        super().__init__("There is no such session in this workspace.")


def lock_session_row(**lookup: Any) -> Session | None:
    """Lock the matching session until the unit of work ends, and return it, or None.

    To change the session or append events, use it inside `saving_changes()`.
    """
    return _LOCKED.find(**lookup)


@contextmanager
def lock_session(**lookup: Any) -> Iterator[Session]:
    """Lock the matching session until the unit of work ends, or raise `SessionGone`.

    The session's changed fields and new events are saved when the block exits.
    """
    session = lock_session_row(**lookup)
    if session is None:
        raise SessionGone
    with saving_changes(session):
        yield session


@contextmanager
def saving_changes(session: Session) -> Iterator[None]:
    """Save the session's changed fields and new events when the block exits without an error.

    After the commit, `publish()` sends the events to the session's listeners. The caller must
    hold the session's lock.
    """
    before = {name: getattr(session, name) for name in _AUTOSAVED_FIELDS}
    events: list[Event] = []
    session.unsaved_events = events
    yield
    del session.unsaved_events
    save(session, *(name for name, value in before.items() if getattr(session, name) != value))
    if events:
        insert(*events)
        emit_logged_events(session.id, events)
        frames = [event.frame() for event in events]
        current_unit().after_commit.append(
            partial(publish, current_workspace_id(), session.id, events=frames)
        )
