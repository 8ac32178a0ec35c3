"""Base models for durable work: a row with a due time, which any worker may do once it is due."""

from typing import Any, ClassVar

from django.apps import apps
from django.db import models

from tenants.constraints import OpenToLookups
from tenants.models import Heartbeat, TenantModel


class DueWork(TenantModel):
    """Work that is due at `due_at`. Its `Meta` must include `sweepable()` and `due_index()`."""

    due_at = models.DateTimeField(null=True, editable=False)
    """When a worker should next act, or NULL if none should. While leased, the lease's expiry."""

    task_name: ClassVar[str]
    role: ClassVar[str] = Heartbeat.Role.WORKER
    queue: ClassVar[str] = ""
    """A separate Celery queue for bulk work, so that it does not delay the wake-ups of chats."""
    runs_on_loop: ClassVar[bool] = False
    """If true, the handler only passes the work to the event loop, so wake-ups are batched."""

    class Meta:
        abstract = True


class LeasedWork(DueWork):
    """Work that takes longer than one transaction, so a worker holds a lease on it."""

    lease_token = models.UUIDField(null=True, editable=False)

    runs_on_loop = True
    capacity: ClassVar[int] = 0
    """How many of these a worker runs at once. 0 means `MANYROOM_WORKER_CAPACITY`."""
    is_finite: ClassVar[bool] = True
    """If false, shutdown does not wait for the work, and cancellation is polled less often."""
    still_wanted: ClassVar[str] = "true"
    """An SQL condition. When it becomes false, `wait_for_cancel()` stops the claim's holder."""

    class Meta:
        abstract = True


def sweepable() -> OpenToLookups:
    """Return the policy that lets the sweeper find pending rows in every workspace."""
    return OpenToLookups(name="%(class)s_lookups", where="due_at IS NOT NULL")


def due_index() -> models.Index:
    return models.Index(
        fields=["due_at"], condition=models.Q(due_at__isnull=False), name="%(class)s_due"
    )


def work_models() -> list[Any]:
    """Return every model that subclasses `DueWork`."""
    return [model for model in apps.get_models() if issubclass(model, DueWork)]
