"""Which processes are alive."""

import atexit
import logging
import threading
import uuid
from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError
from django.db.models import QuerySet
from django.db.models.functions import Now

from tenants.connections import borrowed_connection
from tenants.models import Heartbeat
from tenants.totals import save_totals

BEAT_SECONDS = 3
DEAD_AFTER = timedelta(seconds=10)

logger = logging.getLogger(__name__)


def alive(role: Heartbeat.Role, *others: Heartbeat.Role) -> QuerySet[Heartbeat]:
    return Heartbeat.objects.filter(role__in=[role, *others], seen_at__gt=Now() - DEAD_AFTER)


def live_cells() -> set[str]:
    return set(alive(Heartbeat.Role.WORKER).values_list("cell", flat=True))


def forget_the_dead() -> None:
    Heartbeat.objects.filter(seen_at__lte=Now() - DEAD_AFTER).delete()


def _save_last_totals() -> None:
    with suppress(OperationalError):
        save_totals()


class Pulse(threading.Thread):
    """From `start()` until `stop()`, says that this process lives and saves what it counted."""

    def __init__(self, role: Heartbeat.Role, cell: str = "") -> None:
        super().__init__(name="pulse", daemon=True)
        self._beat = Heartbeat(id=uuid.uuid4(), role=role, cell=cell)
        self._stopping = threading.Event()

    def run(self) -> None:
        atexit.register(_save_last_totals)  # A worker's pulse stops before its work has drained.
        while not self._stopping.is_set():
            try:
                with borrowed_connection():
                    self._beat.seen_at = Now()
                    self._beat.save()
                save_totals()
            except OperationalError as error:
                logger.warning("The database is unreachable: %s", error)
            self._stopping.wait(BEAT_SECONDS)
        with suppress(OperationalError), borrowed_connection():
            self._beat.delete()

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join(timeout=2)
