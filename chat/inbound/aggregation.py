"""Collect a burst of messages in a buffer, so that one attempt answers them together.

A buffer is open while it has a `due_at`. Flushing it clears `due_at`, and it then waits in the
session's queue until `enqueue_next_attempt()` creates its attempt.
"""

from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from chat.attempts import queue
from chat.models import Buffer, Message, Session
from chat.outbound import deliveries
from chat.sessions.events import append_event, append_message
from chat.sessions.locking import lock_session
from chat.sessions.notices import notice_text
from chat.usage.activity import Outcome, count_activity
from pipelines.models import Pipeline, clamp_delay
from tenants.context import ExecutionContext
from tenants.errors import Fenced
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.queries.cross_workspace import find_workspaces_with
from tenants.unit_of_work import WrongWorkspace, current_workspace_id, database_now, unit_of_work

MAX_MESSAGES = 10
MAX_BUFFER_AGE = timedelta(seconds=30)
ALBUM_DELAY = timedelta(seconds=1.5)
LONG_TEXT = "manyroom:long-text"
"""The album of a message so long that it may be the first part of a text that a client split."""


def delay_of(pipeline: Pipeline | None) -> timedelta | None:
    """Return how long a pause ends a burst, or None if the pipeline does not aggregate."""
    if pipeline is None or not pipeline.aggregation_enabled:
        return None
    return timedelta(seconds=clamp_delay(pipeline.aggregation_delay))


def add_to_buffer(
    session: Session,
    pipeline: Pipeline | None,
    message: Message,
    *,
    at_once: bool = False,
    steers: bool = False,
    album: str = "",
) -> Buffer:
    """Add a message to its sender's open buffer, or to a new one, and return the buffer.

    A buffer that stays open has a wake-up, which runs `flush_when_due()`. One that is full or has
    no delay is flushed here, and the caller must then call `enqueue_next_attempt()`. The caller
    must hold the session's lock.
    """
    delay, now = None if at_once else delay_of(pipeline), database_now()
    pipeline_id = pipeline.id if pipeline else None
    buffer = None
    for other in _open_buffers(session):
        same_sender = other.sender_id == message.sender_id
        # Flush overdue buffers here, so that a late timer does not change which messages are
        # joined. Also flush a buffer that this message would otherwise overtake.
        continues_text = other.album == LONG_TEXT and not _is_due(other)
        if same_sender and (continues_text or (album and other.album == album)):
            buffer = other
        elif _is_due(other) or (same_sender and (delay is None or _is_full(other))):
            flush(other)
        elif same_sender and other.pipeline_id == pipeline_id:
            buffer = other

    is_new = buffer is None
    if buffer is None:
        buffer = Buffer(session_id=session.id, pipeline_id=pipeline_id, sender_id=message.sender_id)
        session.buffer_count += 1
    buffer.message_ids.append(message.id)
    buffer.position, buffer.steers, buffer.album = message.position, steers, album
    if album and len(buffer.message_ids) < 2 * MAX_MESSAGES:  # More of the album may follow.
        buffer.due_at = now + (delay or ALBUM_DELAY)
    elif delay is None or _is_full(buffer):
        buffer.due_at, buffer.flushed_at = None, None if is_new else now
    else:
        buffer.due_at = min(now + delay, buffer.created_at + MAX_BUFFER_AGE)
    buffer.save()
    if is_new and buffer.due_at:
        wake(buffer)
    return buffer


def merge_earlier_buffers(session: Session, buffer: Buffer) -> None:
    """Merge the sender's earlier buffers for the same pipeline into this buffer.

    The caller must hold the session's lock.
    """
    same_source = {"pipeline_id": buffer.pipeline_id, "sender_id": buffer.sender_id}
    earlier = Buffer.objects.filter(
        session_id=session.id, position__lt=buffer.position, **same_source
    )
    if ids := [each for other in earlier.order_by("position") for each in other.message_ids]:
        session.buffer_count -= earlier.delete()[0]
        buffer.message_ids = ids + buffer.message_ids
        buffer.save(update_fields=["message_ids"])


def flush(buffer: Buffer) -> None:
    """Close a buffer, so that it waits for an attempt. The caller must hold the session's lock."""
    if buffer.workspace_id != current_workspace_id():
        raise WrongWorkspace("A buffer can be flushed only under its own workspace's context.")
    Buffer.objects.filter(id=buffer.id).update(due_at=None, flushed_at=database_now())


def flush_when_due(context: ExecutionContext, buffer_id: UUID) -> None:
    """Handle a buffer's wake-up: flush the session's due buffers, and queue the next attempt.

    If later messages moved the buffer's deadline, send a new wake-up for it. This function opens
    its own unit of work and locks the session.
    """
    with unit_of_work(context), lock_session(buffers__id=buffer_id) as session:
        # Check every sender's buffer, so that the order does not depend on which timer fires first.
        for buffer in _open_buffers(session):
            if _is_due(buffer):
                flush(buffer)
            elif buffer.id == buffer_id:
                wake(buffer)
        queue.enqueue_next_attempt(session)


def give_up_buffer(buffer_id: UUID, reason: str) -> None:
    """Lock the session, delete the buffer, mark its messages as unanswered, and send a notice."""
    with lock_session(buffers__id=buffer_id) as session:
        if (buffer := lock_unclaimed(Buffer, buffer_id)) is None:
            return
        ids, stage = buffer.message_ids, "aggregation"
        Message.objects.filter(id__in=ids).update(stopped_by=stage, stop_reason=reason)
        data = {"message_ids": list(map(str, ids)), "stage": stage, "reason": reason}
        append_event(session, "messages.unanswered", data, about=None)
        count_activity(session, Outcome.STOPPED, messages=len(ids))
        buffer.delete()
        session.buffer_count -= 1
        if session.bot_id:
            text = notice_text(session, "failure")
            notice = append_message(session, role=Message.Role.NOTICE, text=text)
            deliveries.enqueue(session, notice, ids, in_worker=False)


def flush_all() -> int:
    """Flush every open buffer of every active workspace now, and return how many there were."""
    count = 0
    for workspace_id in find_workspaces_with(Buffer):
        with suppress(Fenced):
            with unit_of_work(workspace_id):
                waiting = Buffer.objects.filter(due_at__isnull=False)
                session_ids = set(waiting.values_list("session_id", flat=True))
            count += sum(_flush_session(workspace_id, session_id) for session_id in session_ids)
    return count


def _flush_session(workspace_id: UUID, session_id: UUID) -> int:
    """Lock a session in a new unit of work, flush its open buffers, and return their number."""
    buffers = []
    with suppress(Fenced), unit_of_work(workspace_id), lock_session(id=session_id) as session:
        buffers = _open_buffers(session)
        for buffer in buffers:
            flush(buffer)
        queue.enqueue_next_attempt(session)
    return len(buffers)


def _open_buffers(session: Session) -> list[Buffer]:
    if session.buffer_count == 0:
        return []
    return list(Buffer.objects.filter(session_id=session.id, due_at__isnull=False))


def _is_due(buffer: Buffer) -> bool:
    return buffer.due_at is not None and buffer.due_at <= database_now()


def _is_full(buffer: Buffer) -> bool:
    return len(buffer.message_ids) >= MAX_MESSAGES
