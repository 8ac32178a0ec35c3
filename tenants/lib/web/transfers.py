"""Deadlines and shared budgets for the bodies that are on their way from or to clients."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from django.conf import settings

from tenants.errors import Overloaded

T = TypeVar("T")

FREE_BYTES = 2**14
"""A body of up to this size needs no budget, so stalled uploads cannot keep out a message."""


class Budget:
    """The bytes that all of a process's transfers may hold. Use it on the process's event loop."""

    def __init__(self, setting: str) -> None:
        self._setting = setting
        self.used = 0
        self.unfinished: dict[Transfer, None] = {}
        """The transfers that wait for their clients, from the longest silent to the latest."""

    def make_room(self, size: int) -> bool:
        """Abort the longest silent transfers to fit `size` more bytes. Return whether they fit.

        Nothing is aborted if that would not make enough room.
        """
        # One body alone may be as large as its own limit allows.
        excess = min(self.used + size - getattr(settings, self._setting), self.used)
        silent = []
        for transfer in self.unfinished:
            if excess <= 0:
                break
            silent.append(transfer)
            excess -= transfer.held
        if excess > 0:
            return False
        for transfer in silent:
            transfer.abort()
        return True


MEMORY, DISK = Budget("BODY_MEMORY_BYTES"), Budget("BODY_DISK_BYTES")


class Transfer:
    """One body's share of a budget. It ends with its request's task, or with `release()`."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self.held, self._is_aborted = budget, 0, False
        self._timeout: asyncio.Timeout | None = None

    def hold(self, size: int) -> bool:
        """Hold `size` bytes in all, and note that the client is active. Return whether they fit."""
        if size <= FREE_BYTES:
            return True
        if not self.held and (task := asyncio.current_task()):
            task.add_done_callback(lambda _: self.release())
        self.release()
        if not self._budget.make_room(size):
            return False
        self._budget.used += size
        self._budget.unfinished[self], self.held = None, size
        return True

    def finish(self) -> None:
        """Note that the client has done its part. The bytes stay held, but cannot be taken away."""
        self._budget.unfinished.pop(self, None)

    def release(self) -> None:
        self.finish()
        self._budget.used -= self.held
        self.held = 0

    def abort(self) -> None:
        self.release()
        self._is_aborted = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    async def wait_for_client(self, step: Awaitable[T], seconds: float) -> T:
        """Return the result of a read or a write.

        Raise `TimeoutError` after `seconds`, or `Overloaded` if another transfer takes the room.
        """
        try:
            async with asyncio.timeout(0 if self._is_aborted else seconds) as self._timeout:
                result = await step
        except TimeoutError:
            if not self._is_aborted:
                raise
        finally:
            self._timeout = None
        if self._is_aborted:
            raise no_room()
        return result


def no_room() -> Overloaded:
    return Overloaded("bodies", "The server is receiving too many large requests at once.", 5)
