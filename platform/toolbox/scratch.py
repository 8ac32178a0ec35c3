"""When a worker takes a session's scratch directory, and when it lets go."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import Context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.db import OperationalError
from django.utils.crypto import salted_hmac

from tenants.context import ExecutionContext
from tenants.errors import Fenced
from tenants.loop import in_unit
from toolbox.directories import Directory, acquire, remove_leftovers, temporary_folder
from toolbox.protocol import Caller

T = TypeVar("T")

CHECK_SECONDS = 5
JANITOR_SECONDS = 300

still_wanted: Callable[[dict[UUID, int]], set[UUID]] = set
"""Of these sessions, each with its epoch, those whose directories should stay.

The app that knows sessions sets it. It is called in their workspace's unit of work.
"""

logger = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _Holding:
    directory: Directory
    placement: ExecutionContext
    session_id: UUID
    epoch: int
    used_at: float = 0
    calls: int = 0

    @property
    def key(self) -> tuple[UUID, UUID]:
        return self.placement.workspace_id, self.session_id


class Holder:
    """Holds the directories of the sessions whose tools one worker has run. Use it on the loop."""

    def __init__(self, base: Path | str | None) -> None:
        self._has_started = self._is_closed = False
        self.base = base
        self._held: dict[tuple[UUID, UUID], _Holding] = {}
        # Holdings change on this thread only, so in order and off the loop.
        self._thread = ThreadPoolExecutor(1, "scratch")
        self._chores: dict[Callable[[], Awaitable[None]], asyncio.Task[None]] = {}

    @property
    def base(self) -> Path | None:
        """None if the operator has opted out."""
        return self._base

    @base.setter
    def base(self, base: Path | str | None) -> None:
        if self._has_started:
            raise RuntimeError("The scratch base cannot change once the holder has started.")
        self._base = Path(base).absolute() if base else None

    async def start(self) -> None:
        """Fix the base, and run the janitor now and from time to time."""
        self._has_started = True
        if self._base:
            await self.remove_leftovers()
            self._repeat(self.remove_leftovers, JANITOR_SECONDS)

    async def close(self) -> None:
        """Let go of everything. A directory that is in use goes when its call ends."""
        self._is_closed = True
        for chore in self._chores.values():
            chore.cancel()
        await self._in_turn(lambda: self._let_go(*self._held.values()))

    @asynccontextmanager
    async def directory_for(self, caller: Caller) -> AsyncIterator[Path]:
        """The session's directory, which stays at least until the block ends."""
        self._has_started = True
        if self._base is None:
            yield temporary_folder()
            return
        self._repeat(self.check, CHECK_SECONDS)
        entering = self._thread.submit(self._enter, self._base, caller)
        try:
            yield (await asyncio.wrap_future(entering)).directory.path
        finally:
            self._thread.submit(self._leave, entering)  # Not awaited, so no cancel can skip it.

    async def check(self) -> None:
        """Let go of what is idle or no longer wanted, with one query for each workspace."""
        by_placement = defaultdict(list)
        for holding in await self._in_turn(self._without_the_idle):
            by_placement[holding.placement].append(holding)
        await asyncio.gather(*(self._check_workspace(*each) for each in by_placement.items()))

    async def remove_leftovers(self) -> None:
        """The janitor: remove what killed workers left on this host."""
        if self._base:
            for folder in {self._base, temporary_folder()}:
                await asyncio.to_thread(remove_leftovers, folder)

    async def _check_workspace(self, placement: ExecutionContext, held: list[_Holding]) -> None:
        epochs = {holding.session_id: holding.epoch for holding in held}
        try:
            wanted = await in_unit(placement, still_wanted, epochs)
        except Fenced:
            wanted = set()
        except OperationalError:
            return  # Nothing is known, so everything stays.
        await self._in_turn(self._let_go, *(each for each in held if each.session_id not in wanted))

    def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        async def forever() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await chore()
                except Exception:
                    logger.exception("Could not tend the scratch directories")

        if chore not in self._chores and not self._is_closed:
            self._chores[chore] = asyncio.create_task(forever(), context=Context())

    async def _in_turn(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _enter(self, base: Path, caller: Caller) -> _Holding:
        placement = replace(caller.claim.context, bot_id=None, pipeline_id=None)
        holding = self._held.get((placement.workspace_id, caller.session_id))
        version, is_overtaken = (placement.generation, caller.epoch), False
        if holding:
            held_version = (holding.placement.generation, holding.epoch)
            if version < held_version:
                holding, is_overtaken = None, True
            elif version > held_version or not holding.directory.is_in_place():
                self._let_go(holding)
                holding = None
        if holding is None:
            directory = acquire(base, caller.session_id, _stamp(placement, caller.epoch))
            holding = _Holding(directory, placement, caller.session_id, caller.epoch)
            if not (is_overtaken or self._is_closed):
                self._held[holding.key] = holding
        holding.calls += 1
        return holding

    def _leave(self, entering: Future[_Holding]) -> None:
        if entering.cancelled() or entering.exception():
            return
        holding = entering.result()
        holding.calls -= 1
        holding.used_at = time.monotonic()
        if not holding.calls and self._held.get(holding.key) is not holding:
            holding.directory.release()

    def _let_go(self, *holdings: _Holding) -> None:
        for holding in holdings:
            if self._held.get(holding.key) is holding:
                del self._held[holding.key]
                if not holding.calls:
                    holding.directory.release()

    def _without_the_idle(self) -> list[_Holding]:
        limit = time.monotonic() - settings.SCRATCH_IDLE_SECONDS
        self._let_go(*(h for h in self._held.values() if not h.calls and h.used_at <= limit))
        return list(self._held.values())


def _stamp(placement: ExecutionContext, epoch: int) -> str:
    # Keyed with the deployment's secret, since a copy of its database has the same ids.
    owner = f"{placement.workspace_id} {placement.generation} {epoch}"
    return salted_hmac(__name__, owner, algorithm="sha256").hexdigest()[:16]


holder = Holder(settings.SCRATCH_DIR)
