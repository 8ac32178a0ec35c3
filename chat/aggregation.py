"""Joining a burst of messages, so that it is answered once."""

from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from chat import turns
from chat.log import locked
from chat.models import Buffer, Message, Session
from pipelines.models import Pipeline, usable_delay
from tenants.context import ExecutionContext
from tenants.errors import Fenced
from tenants.lookups import find_workspaces_with
from tenants.unit_of_work import WrongWorkspace, current_workspace_id, database_now, unit_of_work
from tenants.work.wakeups import wake

MAX_MESSAGES = 10
LONGEST_WAIT = timedelta(seconds=30)
ALBUM_DELAY = timedelta(seconds=1.5)


def delay_of(pipeline: Pipeline | None) -> timedelta | None:
    """The quiet that ends a burst, or None if messages go straight on."""
    if pipeline is None or not pipeline.aggregation_enabled:
        return None
    return timedelta(seconds=usable_delay(pipeline.aggregation_delay))


def add(
    session: Session,
    pipeline: Pipeline | None,
    message: Message,
    *,
    at_once: bool = False,
    steers: bool = False,
    album: str = "",
) -> Buffer:
    """Put a message in its sender's buffer. Needs the session's lock."""
    delay, now = None if at_once else delay_of(pipeline), database_now()
    pipeline_id = pipeline.id if pipeline else None
    buffer = None
    for other in _open_buffers(session):
        same_sender = other.sender_id == message.sender_id
        # A late timer must not change who is joined, nor a message overtake its sender's last.
        if same_sender and album and other.album == album:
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
    if album and len(buffer.message_ids) < 2 * MAX_MESSAGES:  # The rest of it is on its way.
        buffer.due_at = now + (delay or ALBUM_DELAY)
    elif delay is None or _is_full(buffer):
        buffer.due_at, buffer.flushed_at = None, None if is_new else now
    else:
        buffer.due_at = min(now + delay, buffer.created_at + LONGEST_WAIT)
    buffer.save()
    if is_new and buffer.due_at:
        wake(buffer)
    return buffer


def join_waiting(session: Session, buffer: Buffer) -> None:
    """Fold in all else that the sender has waiting. Needs the session's lock."""
    alike = {"pipeline_id": buffer.pipeline_id, "sender_id": buffer.sender_id}
    earlier = Buffer.objects.filter(session_id=session.id, position__lt=buffer.position, **alike)
    if ids := [each for other in earlier.order_by("position") for each in other.message_ids]:
        session.buffer_count -= earlier.delete()[0]
        buffer.message_ids = ids + buffer.message_ids
        buffer.save(update_fields=["message_ids"])


def flush(buffer: Buffer) -> None:
    """Close a buffer, which then waits its turn. Needs its session's lock."""
    if buffer.workspace_id != current_workspace_id():
        raise WrongWorkspace("A buffer can be flushed only under its own workspace's context.")
    Buffer.objects.filter(id=buffer.id).update(due_at=None, flushed_at=database_now())


def flush_when_due(context: ExecutionContext, buffer_id: UUID) -> None:
    """A buffer's timer has rung. If later messages moved the deadline, set the timer again."""
    with unit_of_work(context), locked(buffers__id=buffer_id) as session:
        # Other senders' too, so that their order does not depend on whose timer rings first.
        for buffer in _open_buffers(session):
            if _is_due(buffer):
                flush(buffer)
            elif buffer.id == buffer_id:
                wake(buffer)
        turns.start_next(session)


def flush_all() -> int:
    """Flush every buffer of every active workspace now, and return how many there were."""
    count = 0
    for workspace_id in find_workspaces_with(Buffer):
        with suppress(Fenced):
            with unit_of_work(workspace_id):
                waiting = Buffer.objects.filter(due_at__isnull=False)
                session_ids = set(waiting.values_list("session_id", flat=True))
            count += sum(_flush_session(workspace_id, session_id) for session_id in session_ids)
    return count


def _flush_session(workspace_id: UUID, session_id: UUID) -> int:
    buffers = []
    with suppress(Fenced), unit_of_work(workspace_id), locked(id=session_id) as session:
        buffers = _open_buffers(session)
        for buffer in buffers:
            flush(buffer)
        turns.start_next(session)
    return len(buffers)


def _open_buffers(session: Session) -> list[Buffer]:
    if session.buffer_count == 0:
        return []
    return list(Buffer.objects.filter(session_id=session.id, due_at__isnull=False))


def _is_due(buffer: Buffer) -> bool:
    return buffer.due_at is not None and buffer.due_at <= database_now()


def _is_full(buffer: Buffer) -> bool:
    return len(buffer.message_ids) >= MAX_MESSAGES
