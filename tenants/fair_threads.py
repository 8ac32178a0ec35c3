import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tenants.work_in_hand import carried_along

T = TypeVar("T")


class FairThreads:
    """A thread pool that serves its customers in turn, however much each has waiting."""

    def __init__(self, size: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(size, name)
        self._lines: dict[Hashable, deque[tuple[Future[Any], Callable[[], Any]]]] = {}
        self._lock = threading.Lock()

    def submit(self, customer: Hashable, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._lines.setdefault(customer, deque()).append((future, carried_along(work)))
        self._pool.submit(self._serve_next)
        return future

    def _serve_next(self) -> None:
        with self._lock:
            customer = next(iter(self._lines))
            line = self._lines.pop(customer)
            future, work = line.popleft()
            if line:
                self._lines[customer] = line
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:  # noqa: BLE001 - raised to whoever awaits it
                future.set_exception(error)
