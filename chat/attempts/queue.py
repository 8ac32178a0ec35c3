"""Queue a session's attempts, so that they run one at a time and in order.

Every function here requires the caller to hold the session's lock.
"""

from datetime import datetime
from typing import Any
from uuid import UUID

from chat.models import Attempt, Buffer, Message, Session
from chat.sessions.events import append_event, append_message, next_seq
from chat.sessions.serializers import describe_attempt
from pipelines.models import WhenBusy
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import insert
from tenants.unit_of_work import database_now


def enqueue_attempt(
    session: Session,
    pipeline_id: UUID | None,
    *messages: dict[str, Any],
    attempt_id: UUID | None = None,
) -> Attempt:
    """Store messages and create the attempt that answers them. The session must be idle.

    After the commit, a wake-up runs `claim_attempt_job()` in a worker.
    """
    message_ids = [message["id"] for message in messages]
    is_scheduled = any(each.get("role") == Message.Role.SCHEDULE for each in messages)
    attempt = _create_attempt(
        session, pipeline_id, message_ids, attempt_id=attempt_id, is_scheduled=is_scheduled
    )
    for message in messages:
        append_message(session, attempt_id=attempt.id, turn=attempt.turn, **message)
    append_attempt_event(session, "attempt.queued", attempt)
    return attempt


def enqueue_next_attempt(session: Session) -> None:
    """Create an attempt for the oldest flushed buffer, if there is one and the session is idle.

    After the commit, a wake-up runs `claim_attempt_job()` in a worker.
    """
    if session.active_attempt_id or session.buffer_count == 0:
        return
    queued = Buffer.objects.filter(session_id=session.id, due_at=None).order_by("position")
    buffer = queued.first()
    if buffer is None:
        return
    attempt = _create_attempt(session, buffer.pipeline_id, buffer.message_ids, buffer.flushed_at)
    Message.objects.filter(id__in=buffer.message_ids).update(attempt=attempt, turn=attempt.turn)
    buffer.delete()
    session.buffer_count -= 1
    append_attempt_event(session, "attempt.queued", attempt)


def busy_policy(session: Session, wanted: str) -> str:
    """Return `wanted`, except that a message always queues behind a scheduled run."""
    if session.active_attempt_id is None or wanted == WhenBusy.QUEUE:
        return wanted
    is_scheduled = Attempt.objects.filter(id=session.active_attempt_id, is_scheduled=True).exists()
    return WhenBusy.QUEUE if is_scheduled else wanted


def append_attempt_event(session: Session, event_type: str, attempt: Attempt, **more: Any) -> None:
    """Append an event that carries the attempt's current state to the session's log."""
    data = {**describe_attempt(attempt), "attempt_id": str(attempt.id), **more}
    append_event(session, event_type, data, about=attempt.id)


def _create_attempt(
    session: Session,
    pipeline_id: UUID | None,
    message_ids: list[UUID],
    flushed_at: datetime | None = None,
    attempt_id: UUID | None = None,
    is_scheduled: bool = False,
) -> Attempt:
    """Insert a queued attempt, make it the session's active attempt, and schedule its wake-up."""
    attempt = Attempt(
        session_id=session.id,
        pipeline_id=pipeline_id,
        turn=next_seq(session),
        message_ids=message_ids,
        flushed_at=flushed_at,
        is_scheduled=is_scheduled,
        due_at=database_now(),
    )
    attempt.id = attempt_id or attempt.id
    session.active_attempt_id = insert(attempt).id
    wake(attempt)
    return attempt
