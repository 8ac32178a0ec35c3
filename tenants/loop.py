"""One event loop per process does the network I/O, and a few threads do its database work."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import uvloop
from django.conf import settings

from tenants.context import ExecutionContext
from tenants.fair_threads import FairThreads
from tenants.unit_of_work import unit_of_work

T = TypeVar("T")

_database_threads = FairThreads(settings.DATABASE_THREADS, "database")
_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def use_running_loop() -> None:
    """Make the caller's loop the process's loop, in a server that has one already."""
    global _loop
    _loop = asyncio.get_running_loop()


def run_on_loop(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, process_loop())


def process_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _starting:
        if _loop is None:
            _loop = uvloop.new_event_loop()
            thread = threading.Thread(target=_loop.run_forever, name="loop", daemon=True)
            thread.start()
            atexit.register(_stop, _loop, thread)
    return _loop


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    """A timer or packet that woke it after the interpreter had gone would crash the process."""
    loop.call_soon_threadsafe(loop.stop)
    thread.join(timeout=5)


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_database_threads.submit(None, partial(work, *arguments)))


async def in_unit(scope: ExecutionContext | UUID, work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` in a unit of work of its own, on a thread. Workspaces take turns."""
    workspace_id = scope if isinstance(scope, UUID) else scope.workspace_id
    in_its_unit = partial(unit_of_work(scope)(work), *arguments)
    return await asyncio.wrap_future(_database_threads.submit(workspace_id, in_its_unit))
