"""The backstop: finds overdue work, whatever became of its wake-up or its worker."""

import time
from datetime import timedelta
from uuid import UUID

from tenants.connections import borrowed_connection
from tenants.heartbeats import forget_the_dead, live_cells
from tenants.lookups import find_overdue
from tenants.work.models import kinds_of_work
from tenants.work.wakeups import send_wakeup

BATCH = 500
# A wake-up that is on its way gets this long to arrive.
GRACE = timedelta(seconds=1)
# Workers that are merely behind should not be buried in repeats.
REPEAT_AFTER_SECONDS = 5


class Sweeper:
    def __init__(self) -> None:
        self._woken_at: dict[UUID, float] = {}

    def sweep(self) -> None:
        with borrowed_connection():
            forget_the_dead()
            cells = live_cells()  # In a cell with no worker, wake-ups would only pile up.
        for cell in cells:
            self.sweep_cell(cell)

    def sweep_cell(self, cell: str) -> None:
        now = time.monotonic()
        self._woken_at = {
            work_id: at for work_id, at in self._woken_at.items() if now - at < REPEAT_AFTER_SECONDS
        }
        for kind in kinds_of_work():
            for context, work_id in find_overdue(kind, cell, GRACE, BATCH):
                if work_id in self._woken_at:
                    continue
                if not send_wakeup(kind, context, work_id):
                    return
                self._woken_at[work_id] = now
