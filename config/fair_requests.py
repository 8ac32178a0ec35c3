import asyncio
from typing import Any
from weakref import WeakValueDictionary


class FairRequests:
    """Lets one key or login occupy only some of the threads, so that others do not wait."""

    def __init__(self, application: Any, threads_each: int) -> None:
        self.application = application
        self.threads_each = threads_each
        self._lanes: WeakValueDictionary[bytes, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"])
        caller = (headers.get(b"authorization") or headers.get(b"cookie", b"")).rpartition(b" ")[2]
        async with self._lanes.setdefault(caller, asyncio.Semaphore(self.threads_each)):
            await self.application(scope, receive, send)
