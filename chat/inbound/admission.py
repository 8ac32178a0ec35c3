"""Admit a request or refuse it as overload, before it does any database work."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from enum import Enum, auto
from uuid import UUID

from django.conf import settings

from chat.inbound.backlog import admit_to_backlog, freeze_backlog
from chat.usage.activity import Outcome
from chat.usage.refusals import count_refused_message
from tenants.auth.callers import known_workspace, queue_name_of
from tenants.errors import Overloaded, Refusal
from tenants.jobs.counters import increment_counters
from tenants.lib.web.request_queue import Caller, RequestQueue


class RequestKind(Enum):
    MESSAGE = auto()
    """It adds work for the workers, so it is also refused while the backlog is full."""
    ORDINARY = auto()
    ESSENTIAL = auto()
    """It is needed to see or to end an overload, so it is not shed."""


_database_queue = RequestQueue(2 * settings.DATABASE_THREADS, settings.DATABASE_THREADS)
"""The queue of the async views and websockets, which share the process's database threads."""


@asynccontextmanager
async def admitted(
    kind: RequestKind,
    credential: Hashable = None,
    *,
    workspace_id: UUID | None = None,
    queue: RequestQueue = _database_queue,
) -> AsyncIterator[float]:
    """Hold one of the queue's slots and yield the seconds waited for it, or raise `Overloaded`.

    Give the workspace's id if it is known, or else a key's digest or a bot's id. Do not wait for a
    client or a model inside the block.
    """
    caller = Caller(workspace_id or queue_name_of(credential), kind is RequestKind.ESSENTIAL)
    try:
        waited = await queue.acquire(caller)
    except Overloaded:
        if workspace_id := workspace_id or known_workspace(credential):
            freeze_backlog(workspace_id)
            if kind is RequestKind.MESSAGE:
                count_refused_message(workspace_id, None, Outcome.OVERLOADED)
        raise
    try:
        # An earlier request may have made the credential known while this one waited.
        workspace_id = workspace_id or known_workspace(credential)
        if kind is RequestKind.MESSAGE and workspace_id:
            await _admit_message(workspace_id)
        yield waited
    finally:
        queue.release(caller)


async def _admit_message(workspace_id: UUID) -> None:
    try:
        await admit_to_backlog(workspace_id)
    except Overloaded:
        count_refused_message(workspace_id, None, Outcome.OVERLOADED)
        raise


def count_refusal(refusal: Refusal) -> None:
    """Count a refusal in the metrics if it is due to overload. It is not logged."""
    if isinstance(refusal, Overloaded):
        increment_counters({f"refusals.{refusal.details['limit']}": 1})
