"""Claimed work runs on the process's loop, so a slow model or callback occupies no thread."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from django.conf import settings
from django.db import OperationalError

from tenants.errors import Fenced
from tenants.loop import in_unit, run_on_loop
from tenants.work.leases import Claim
from tenants.work.models import LeasedWork

T = TypeVar("T")

logger = logging.getLogger(__name__)

_running: dict[type[LeasedWork], set[asyncio.Task[None]]] = {}


def has_room_for(kind: type[LeasedWork]) -> bool:
    """Past its capacity a worker claims nothing, and the sweeper offers the work again."""
    return len(_running.get(kind, ())) < settings.WORKER_CAPACITY


def carry_out(claim: Claim, work: Coroutine[Any, Any, None]) -> Future[None]:
    """Run `work` while renewing its lease, and stop it if the lease is lost."""
    return run_on_loop(_hold(claim, work))


async def commit(claim: Claim, write: Callable[..., T], *arguments: Any) -> T:
    """Call `write` under the claim's context, riding out a short loss of the database."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + settings.LEASE_SECONDS
    while True:
        try:
            return await in_unit(claim.context, write, *arguments)
        except OperationalError:
            if loop.time() > deadline:
                raise
            await asyncio.sleep(0.5)


async def drain(seconds: float) -> None:
    """Give the running work some time to end, and hand back whatever does not."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while tasks := _all_running():  # An attempt that ends may begin its delivery.
                await asyncio.wait(tasks)
    if tasks := _all_running():
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=5)


def _all_running() -> set[asyncio.Task[None]]:
    return set().union(*_running.values())


async def _hold(claim: Claim, work: Coroutine[Any, Any, None]) -> None:
    holder = asyncio.current_task()
    assert holder is not None
    running = _running.setdefault(claim.kind, set())
    running.add(holder)
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=settings.LEASE_SECONDS / 3))[0]:
            await commit(claim, claim.renew)
        task.result()
    except Fenced as reason:
        logger.info("Stopped %s %s: %s", claim.kind._meta.model_name, claim.work_id, reason)
    except asyncio.CancelledError:
        task.cancel()
        with suppress(Fenced, OperationalError):
            await in_unit(claim.context, claim.hand_back)
    except Exception:
        logger.exception("Left %s %s to its lease", claim.kind._meta.model_name, claim.work_id)
    finally:
        task.cancel()
        running.discard(holder)
