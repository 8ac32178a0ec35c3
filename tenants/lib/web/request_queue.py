"""A queue for requests that wait for a thread. It absorbs a burst, and sheds a lasting overload.

A burst and an overload begin alike, so the queue first only waits. It starts to shed when more than
`MANYROOM_REQUEST_BURST` requests wait, one of them has waited a second, and more are still
arriving. It then refuses every request that has waited a second, until none has had to for a while.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from django.conf import settings

from tenants.errors import Overloaded

SHED_AFTER_SECONDS = 1.0
SHEDDING_LASTS_SECONDS = 3
MAX_WAIT_SECONDS = 60
MAX_BURSTS = 4
"""Beyond this many times the burst, a caller who is already waiting is refused at once."""
CHECK_SECONDS = 0.2


class Caller(NamedTuple):
    """Whose turn a request takes."""

    name: Hashable
    is_essential: bool = False
    """Essential requests have their own turns, and are refused only after `MAX_WAIT_SECONDS`."""


class _Waiter(NamedTuple):
    since: float
    admitted: asyncio.Future[bool]


class RequestQueue:
    """Gives `slots` to callers in turn, and at most `slots_each` to one. Use it on one loop."""

    def __init__(self, slots: int, slots_each: int) -> None:
        self._free, self._slots_each = slots, slots_each
        self._running: Counter[Caller] = Counter()
        self._queues: dict[Caller, deque[_Waiter]] = {}
        self.waiting = 0
        """The number of waiting requests that are not essential."""
        self._last_arrival = self._shedding_until = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    async def acquire(self, caller: Caller) -> float:
        """Wait for a slot and return the seconds waited, or raise `Overloaded`."""
        if self._free and self._running[caller] < self._slots_each:
            self._take_slot(caller)
            return 0
        now, loop = time.monotonic(), asyncio.get_running_loop()
        if not caller.is_essential:
            self._last_arrival = now
            if self.waiting >= MAX_BURSTS * settings.REQUEST_BURST and caller in self._queues:
                raise _too_many_requests()
            self.waiting += 1
        admitted: asyncio.Future[bool] = loop.create_future()
        self._queues.setdefault(caller, deque()).append(_Waiter(now, admitted))
        self._timer = self._timer or loop.call_later(CHECK_SECONDS, self._check)
        try:
            if not await admitted:
                raise _too_many_requests()
        except asyncio.CancelledError:
            if not admitted.cancelled() and admitted.result():
                self.release(caller)
            raise
        return time.monotonic() - now

    def release(self, caller: Caller) -> None:
        self._free += 1
        self._running[caller] -= 1
        if not self._running[caller]:
            del self._running[caller]
        while self._free and (chosen := self._next_in_turn()):
            if self._answer_oldest(chosen, admit=True):
                self._take_slot(chosen)
            if chosen in self._queues:
                self._queues[chosen] = self._queues.pop(chosen)

    def shed(self, now: float) -> None:
        """Refuse the requests that have waited too long at this time."""
        is_growing = now - self._last_arrival <= 2 * CHECK_SECONDS
        is_shedding = now < self._shedding_until or (
            is_growing and self.waiting > settings.REQUEST_BURST
        )
        for caller, queue in list(self._queues.items()):
            is_shed = is_shedding and not caller.is_essential
            patience = SHED_AFTER_SECONDS if is_shed else MAX_WAIT_SECONDS
            while queue and now - queue[0].since >= patience:
                self._answer_oldest(caller, admit=False)
                if is_shed:
                    self._shedding_until = now + SHEDDING_LASTS_SECONDS

    def _check(self) -> None:
        self.shed(time.monotonic())
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(CHECK_SECONDS, self._check) if self._queues else None

    def _next_in_turn(self) -> Caller | None:
        return next((c for c in self._queues if self._running[c] < self._slots_each), None)

    def _take_slot(self, caller: Caller) -> None:
        self._free -= 1
        self._running[caller] += 1

    def _answer_oldest(self, caller: Caller, *, admit: bool) -> bool:
        """Admit or refuse a caller's oldest request. Return False if it was cancelled."""
        waiter = self._queues[caller].popleft()
        self.waiting -= not caller.is_essential
        if not self._queues[caller]:
            del self._queues[caller]
        if waiter.admitted.cancelled():
            return False
        waiter.admitted.set_result(admit)
        return True


def _too_many_requests() -> Overloaded:
    return Overloaded("requests", "More requests are arriving than the server can handle.", 1)
