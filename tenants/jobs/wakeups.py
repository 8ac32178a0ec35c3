"""Wake-ups: Celery messages that only name a row to check, so a lost or repeated one is safe."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from celery import Task, shared_task
from redis import RedisError

from tenants.context import ExecutionContext
from tenants.jobs.broker import RUN_ON_RECEIPT, push_task
from tenants.jobs.failures import GIVE_UP, GiveUp, handle_failure
from tenants.jobs.log_context import log_context
from tenants.jobs.models import DueWork, work_models
from tenants.jobs.supervision import CRASHES
from tenants.unit_of_work import current_unit

# Workers keep a countdown in memory, so the sweeper handles longer waits.
MAX_COUNTDOWN_SECONDS = 60
MAX_ROWS_PER_MESSAGE = 100

logger = logging.getLogger(__name__)

_served_cell: str | None = None


def serve_only(cell: str) -> None:
    """Make this process ignore the wake-ups of every other cell."""
    global _served_cell
    _served_cell = cell


def queue_name(cell: str, queue: str = "") -> str:
    return f"manyroom.{cell}.{queue}" if queue else f"manyroom.{cell}"


def queue_names(cell: str, roles: Collection[str]) -> list[str]:
    return sorted({queue_name(cell, kind.queue) for kind in work_models() if kind.role in roles})


@dataclass(slots=True)
class _PendingWakeups:
    kind: type[DueWork]
    context: ExecutionContext
    wait: float
    work_ids: list[UUID]

    def __call__(self) -> None:
        send_wakeups(self.kind, self.context, self.work_ids, self.wait)


def wake(work: DueWork) -> None:
    """After this unit of work commits, send a wake-up that runs when the row is due."""
    assert work.due_at is not None
    unit = current_unit()
    wait = (work.due_at - unit.now).total_seconds()
    if wait > MAX_COUNTDOWN_SECONDS:
        return
    key, last = (type(work), unit.context, wait), unit.after_commit and unit.after_commit[-1]
    if isinstance(last, _PendingWakeups) and (last.kind, last.context, last.wait) == key:
        last.work_ids.append(work.id)
    else:
        unit.after_commit.append(_PendingWakeups(*key, [work.id]))


def send_wakeup(
    kind: type[DueWork], context: ExecutionContext, work_id: UUID, wait: float = 0
) -> bool:
    """Send a wake-up to the cell's queue. Return False if the broker is unavailable."""
    return send_wakeups(kind, context, [work_id], wait)


def send_wakeups(
    kind: type[DueWork], context: ExecutionContext, work_ids: list[UUID], wait: float = 0
) -> bool:
    """Like `send_wakeup()`, for several rows of one workspace.

    A worker takes one message at a time from the queue. Rows of leased work share a message, so
    that other workspaces do not wait behind hundreds.
    """
    queue, ids = queue_name(context.cell, kind.queue), [str(each) for each in work_ids]
    size = MAX_ROWS_PER_MESSAGE if kind.runs_on_loop else 1
    try:
        for start in range(0, len(ids), size):
            push_task(kind.task_name, [context.to_json(), *ids[start : start + size]], queue, wait)
    except (RedisError, OSError) as error:
        logger.warning("A wake-up could not be sent, so the sweeper will resend it: %s", error)
        return False
    return True


def task_for(
    kind: type[DueWork],
    handler: Callable[[ExecutionContext, UUID], object],
    give_up: GiveUp | None = None,
) -> Task:
    """Return the Celery task that calls `handler` for each wake-up of one kind of work.

    `give_up` ends a row whose work keeps failing. Without it, the row only stops being due.
    """
    if give_up:
        GIVE_UP[kind] = give_up

    # A handler that only hands its work to the event loop needs no thread of its own.
    options: dict[str, Any] = {"Strategy": RUN_ON_RECEIPT} if kind.runs_on_loop else {}

    @shared_task(name=kind.task_name, **options)
    def task(context: dict[str, Any], work_id: str, *more_ids: str) -> None:
        given = ExecutionContext.from_json(context)
        if _served_cell not in (None, given.cell):
            logger.warning(
                "Ignored work for the cell %s, which this worker does not serve.", given.cell
            )
            return
        for row_id in map(UUID, (work_id, *more_ids)):
            with log_context(given.workspace_id, kind, row_id):
                try:
                    handler(given, row_id)
                except CRASHES as error:
                    handle_failure(kind, given, row_id, error)

    return cast(Task, task)
