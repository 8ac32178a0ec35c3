"""All durable work is a row with a due time. Whoever finds it due may do it."""

from typing import Any, ClassVar

from django.apps import apps
from django.db import models

from tenants.constraints import OpenToLookups
from tenants.models import Heartbeat, TenantModel


class DueWork(TenantModel):
    """Its `Meta` must include `sweepable()` and `due_index()`."""

    due_at = models.DateTimeField(null=True, editable=False)
    """When a worker should next act, or NULL if none should. Under a lease, the lease's end."""

    task_name: ClassVar[str]
    role: ClassVar[str] = Heartbeat.Role.WORKER
    queue: ClassVar[str] = ""
    """Bulk work names a queue of its own, so that no wake-up for a chat stands behind it."""

    class Meta:
        abstract = True


class LeasedWork(DueWork):
    """Work that outlasts a transaction, and so is claimed for a time."""

    lease_token = models.UUIDField(null=True, editable=False)

    capacity: ClassVar[int] = 0
    """How many a worker holds at once, in place of `MANYROOM_WORKER_CAPACITY`."""
    ends_by_itself: ClassVar[bool] = True
    """If not, a shutdown does not wait for it, and whether to stop is asked less often."""
    still_wanted: ClassVar[str] = "true"
    """An SQL condition. Once it fails, `stops.until_unwanted()` tells the claim's holder."""

    class Meta:
        abstract = True


def sweepable() -> OpenToLookups:
    return OpenToLookups(name="%(class)s_lookups", where="due_at IS NOT NULL")


def due_index() -> models.Index:
    return models.Index(
        fields=["due_at"], condition=models.Q(due_at__isnull=False), name="%(class)s_due"
    )


def kinds_of_work() -> list[Any]:
    return [model for model in apps.get_models() if issubclass(model, DueWork)]
