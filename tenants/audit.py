"""Who changed what. An entry commits with the change that it tells of."""

from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models.functions import Now
from django.utils.text import Truncator

from tenants.context import Actor
from tenants.encryption import ENCRYPTED_FIELDS
from tenants.models import ApiKey, AuditEntry
from tenants.unit_of_work import current_unit

VISIT_LASTS = timedelta(hours=1)
LONGEST_VALUE = 500
_UNTOLD = {"id", "workspace", "created_at", "digest", "last_used_at"}


def record(action: str, target: models.Model | None = None, **changes: Any) -> None:
    actor = current_unit().actor
    name = actor.name
    if actor.kind == Actor.KEY:
        name = ApiKey.objects.filter(id=actor.id).values_list("name", flat=True).first() or ""
    AuditEntry.objects.create(
        created_at=Now(),  # The unit's own time would leave its entries in no order.
        actor_kind=actor.kind,
        actor_id=actor.id,
        actor_name=name,
        action=action,
        target_id=target.pk if target else None,
        target_name=str(target or "")[:200],
        changes=changes,
    )


def record_change(before: models.Model | None, after: models.Model | None, verb: str = "") -> None:
    """Note that a row was made, changed or deleted. Secrets are named, and never shown."""
    row = after or before
    assert row is not None
    changes: dict[str, Any] = {}
    for field in row._meta.concrete_fields if after else ():
        old, new = getattr(before, field.attname, None), getattr(after, field.attname)
        if field.name not in _UNTOLD and old != new and (before or new):
            is_secret = isinstance(field, ENCRYPTED_FIELDS)
            told = {"secret": True} if is_secret else {"from": _short(old), "to": _short(new)}
            changes[field.name] = told
    if changes or not after:
        verb = verb or ("deleted" if not after else "changed" if before else "created")
        kind = str(row._meta.verbose_name).lower().replace(" ", "_")
        record(f"{kind}.{verb}", row, **changes)


def values_of(row: models.Model) -> dict[str, Any]:
    """For a row that has no secrets."""
    fields = (field for field in row._meta.concrete_fields if field.name not in _UNTOLD)
    return {field.name: _short(getattr(row, field.attname)) for field in fields}


def record_visit() -> None:
    """Note that an operator is in the workspace, unless that was noted within the hour."""
    unit = current_unit()
    recent = AuditEntry.objects.filter(created_at__gt=unit.now - VISIT_LASTS)
    if not recent.filter(action="operator.entered", actor_id=unit.actor.id).exists():
        record("operator.entered")


def _short(value: Any) -> Any:
    return Truncator(value).chars(LONGEST_VALUE) if isinstance(value, str) else value
