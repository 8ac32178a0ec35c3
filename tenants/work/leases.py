import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models.functions import Now

from tenants.context import ExecutionContext
from tenants.errors import Fenced
from tenants.statements import insert, save, update
from tenants.unit_of_work import current_unit, database_now
from tenants.work.models import LeasedWork
from tenants.work.wakeups import wake


class LeaseLost(Fenced):
    code = "lease_lost"


def is_due(work: LeasedWork) -> bool:
    """Whether the work may be claimed: it waits for a worker, or its lease has run out."""
    return work.due_at is not None and work.due_at <= database_now()


@dataclass(frozen=True, slots=True)
class Claim:
    """One worker's right to one piece of work. Use it in `unit_of_work(claim.context)`."""

    context: ExecutionContext
    kind: type[LeasedWork]
    work_id: UUID
    token: UUID

    def renew(self, *, only_if_wanted: bool = False, **changes: Any) -> None:
        """Extend the lease and write `changes`, or raise `LeaseLost`."""
        self._write(only_if_wanted, due_at=_end_of_lease(), **changes)

    def settle(self, *, only_if_wanted: bool = False, **changes: Any) -> None:
        """End the lease and write `changes`, or raise `LeaseLost`."""
        self._write(only_if_wanted, **{"lease_token": None, "due_at": None, **changes})

    def hand_back(self) -> None:
        """Let another worker begin at once. This spends no retry."""
        self.settle(due_at=database_now())
        wake(self.kind(id=self.work_id, due_at=database_now()))

    def _write(self, only_if_wanted: bool, **changes: Any) -> None:
        condition = self.kind.still_wanted if only_if_wanted else "true"
        ours = {"id": self.work_id, "lease_token": self.token}
        if not update(self.kind, ours, f"due_at > clock_timestamp() AND {condition}", **changes):
            raise LeaseLost("The lease has run out, or the work was taken over.")


def take(work: LeasedWork, *changed_fields: str) -> Claim:
    """Claim due work, and save `changed_fields` with it. Needs a lock that covers the row.

    Work that is not stored yet is stored, already claimed.
    """
    work.lease_token, work.due_at = uuid.uuid4(), _end_of_lease()
    if work._state.adding:
        insert(work)
    else:
        save(work, "lease_token", "due_at", *changed_fields)
    return Claim(current_unit().context, type(work), work.id, work.lease_token)


def renew_all(claims: list[Claim]) -> None:
    """Extend the leases that still hold. One whose row is locked is left for the next time."""
    for kind in {claim.kind for claim in claims}:
        ours = [claim for claim in claims if claim.kind is kind]
        held = kind.objects.select_for_update(no_key=True, skip_locked=True).filter(
            id__in=[claim.work_id for claim in ours],
            lease_token__in=[claim.token for claim in ours],
            due_at__gt=Now(),
        )
        # As a subquery, it may be run again for every row.
        kind.objects.filter(id__in=list(held.values_list("id", flat=True))).update(
            due_at=_end_of_lease()
        )


def _end_of_lease() -> datetime:
    return database_now() + timedelta(seconds=settings.LEASE_SECONDS)
