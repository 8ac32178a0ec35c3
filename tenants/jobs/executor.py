"""Run leased work on the process's event loop, so a slow model or callback occupies no thread.

Each workspace waits in its own queue, and may use no more of a worker's slots than remain free.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from uuid import UUID
from weakref import WeakValueDictionary

from django.conf import settings
from django.db import OperationalError

from tenants.context import ExecutionContext
from tenants.jobs.commit_once import CommitOnce
from tenants.jobs.event_loop import in_thread, in_unit, run_on_loop
from tenants.jobs.failures import handle_failure, is_outage
from tenants.jobs.leases import Claim, keep_renewed
from tenants.jobs.log_context import log_context
from tenants.jobs.models import DueWork, LeasedWork
from tenants.jobs.supervision import CRASHES

T = TypeVar("T")
Kind = type[LeasedWork]

# With more, a workspace's claims would be queued ahead of the commits that finish its work.
MAX_CONCURRENT_CLAIMS = 2
RETRY_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Job:
    claim: Claim
    run: Callable[[], Coroutine[Any, Any, None]]


class AtCapacity(Exception):
    """The work is due, but its workspace may not run any more work of this kind right now."""


_tasks: dict[asyncio.Task[Any], type[DueWork]] = {}
_waiting: set[tuple[UUID, int]] = set()
_claim_semaphores: WeakValueDictionary[tuple[Kind, UUID], asyncio.Semaphore] = WeakValueDictionary()
_slots_in_use: Counter[Kind | tuple[Kind, UUID]] = Counter()
_slot_freed = asyncio.Event()
_draining = False


def has_capacity(kind: Kind, workspace_id: UUID) -> bool:
    """Return whether the workspace uses fewer of this worker's slots than remain free."""
    return (
        _slots_in_use[kind, workspace_id]
        < (kind.capacity or settings.WORKER_CAPACITY) - _slots_in_use[kind]
    )


def claim_and_run(
    kind: Kind, claim: Callable[[UUID], Job | None], context: ExecutionContext, work_id: UUID
) -> None:
    """When a slot is free, call `claim` in a unit of work, and run the job that it returns."""
    with log_context(context.workspace_id, kind, work_id):
        work = _claim_when_free(kind, claim, context, work_id)
        run_on_loop(_run_tracked(kind, context, work_id, work))


def run_claimed(job: Job) -> None:
    """Run a job that has already been claimed, in the transaction of some other work."""
    claim = job.claim
    with log_context(claim.context.workspace_id, claim.kind, claim.work_id):
        run_on_loop(_run_tracked(claim.kind, claim.context, claim.work_id, _run_job(job)))


def run_unleased(
    kind: type[DueWork], context: ExecutionContext, work_id: UUID, work: Coroutine[Any, Any, None]
) -> None:
    """Run work that needs no lease on the event loop. It must end early if `is_draining()`."""
    with log_context(context.workspace_id, kind, work_id):
        run_on_loop(_run_tracked(kind, context, work_id, work))


def is_draining() -> bool:
    return _draining


async def run_in_transaction(
    claim: Claim, write: Callable[..., T], *arguments: Any, ends_lease: bool = False
) -> T:
    """Call `write` in a unit of work with the claim's context, and return its result.

    If the database is unreachable, retry for up to the length of a lease. `write` commits at most
    once, even if the answer to a COMMIT is lost. A write that `ends_lease` cannot commit twice
    anyway, so it saves the statement that this needs.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + settings.LEASE_SECONDS
    work = partial(write, *arguments) if ends_lease else CommitOnce(partial(write, *arguments))
    while True:
        try:
            return await in_unit(claim.context, work)
        except OperationalError as error:
            if loop.time() > deadline or not is_outage(error):
                raise
            await asyncio.sleep(RETRY_SECONDS)


async def until_idle(*, even_endless: bool = False) -> None:
    while busy := [task for task, kind in _tasks.items() if even_endless or _is_finite(kind)]:
        await asyncio.wait(busy)


def _is_finite(kind: type[DueWork]) -> bool:
    return not issubclass(kind, LeasedWork) or kind.is_finite


async def drain(seconds: float) -> None:
    """Stop claiming work, wait up to `seconds` for running work, and requeue what is unfinished."""
    global _draining
    _draining = True
    with suppress(TimeoutError):
        await asyncio.wait_for(until_idle(), seconds)
    for task in _tasks:
        task.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(until_idle(even_endless=True), 5)


async def _run_tracked(
    kind: type[DueWork], context: ExecutionContext, work_id: UUID, work: Coroutine[Any, Any, None]
) -> None:
    task = asyncio.current_task()
    assert task is not None
    _tasks[task] = kind
    try:
        await work
    except CRASHES as error:
        await in_thread(handle_failure, kind, context, work_id, error)
    finally:
        del _tasks[task]


async def _claim_when_free(
    kind: Kind, claim: Callable[[UUID], Job | None], context: ExecutionContext, work_id: UUID
) -> None:
    workspace_id, wakeup = context.workspace_id, (work_id, context.generation)
    if wakeup in _waiting:
        return
    _waiting.add(wakeup)
    job = None
    async with _claim_semaphores.setdefault(
        (kind, workspace_id), asyncio.Semaphore(MAX_CONCURRENT_CLAIMS)
    ):
        _waiting.remove(wakeup)
        while not _draining:
            if has_capacity(kind, workspace_id):
                with suppress(AtCapacity), _slot(kind, workspace_id):
                    job = await in_unit(context, claim, work_id)
                    break
            # Poll as well, because work on another worker may be what has to finish.
            with suppress(TimeoutError):
                await asyncio.wait_for(_slot_freed.wait(), RETRY_SECONDS)
    if job:
        await _run_job(job)


async def _run_job(job: Job) -> None:
    claim = job.claim
    try:
        with _slot(claim.kind, claim.context.workspace_id), keep_renewed(claim):
            await job.run()
    except (*CRASHES, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        # A plugin can raise `CancelledError` too. Requeuing its work would repeat that for ever.
        if task and task.cancelling():
            await in_unit(claim.context, claim.requeue)
        else:
            await in_thread(
                handle_failure, claim.kind, claim.context, claim.work_id, error, claim.token
            )
    finally:
        _slot_freed.set()
        _slot_freed.clear()


@contextmanager
def _slot(kind: Kind, workspace_id: UUID) -> Iterator[None]:
    keys: list[Any] = [kind, (kind, workspace_id)]
    _slots_in_use.update(keys)
    try:
        yield
    finally:
        _slots_in_use.subtract(keys)
        if not _slots_in_use[kind, workspace_id]:
            del _slots_in_use[kind, workspace_id]
