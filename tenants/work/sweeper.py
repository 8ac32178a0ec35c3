"""The backstop: finds overdue work, whatever became of its wake-up or its worker."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from tenants.connections import borrowed_connection
from tenants.heartbeats import alive, forget_the_dead
from tenants.lookups import find_overdue
from tenants.models import Heartbeat
from tenants.work.models import kinds_of_work
from tenants.work.wakeups import send_wakeup

BATCH = 500
# A wake-up that is on its way gets this long to arrive.
GRACE = timedelta(seconds=1)
# Workers that are merely behind should not be buried in repeats, so the pause doubles.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 5, 30
_CELL_ROLES = (Heartbeat.Role.WORKER, Heartbeat.Role.GATEWAY)


@dataclass(frozen=True, slots=True)
class _Woken:
    at: float
    pause: float


class Sweeper:
    def __init__(self) -> None:
        self._workers: set[tuple[str, str, UUID]] = set()
        self._woken: dict[str, dict[UUID, _Woken]] = defaultdict(dict)

    def sweep(self) -> None:
        with borrowed_connection():
            forget_the_dead()
            workers = set(alive(*_CELL_ROLES).values_list("cell", "role", "id"))
        if workers != self._workers:  # A new worker has heard of nothing.
            self._workers = workers
            self._woken.clear()
        for cell in {cell for cell, *_ in workers}:  # With no taker, wake-ups would only pile up.
            self.sweep_cell(cell, {role for where, role, _ in workers if where == cell})

    def sweep_cell(self, cell: str, roles: Collection[str] = _CELL_ROLES) -> None:
        now, before, still_overdue = time.monotonic(), self._woken[cell], {}
        for kind in (kind for kind in kinds_of_work() if kind.role in roles):
            for context, work_id in find_overdue(kind, cell, GRACE, BATCH):
                woken = before.get(work_id)
                if woken is None or now - woken.at >= woken.pause:
                    if not send_wakeup(kind, context, work_id):
                        return
                    pause = 2 * woken.pause if woken else FIRST_PAUSE_SECONDS
                    woken = _Woken(now, min(pause, LONGEST_PAUSE_SECONDS))
                still_overdue[work_id] = woken
        self._woken[cell] = still_overdue
