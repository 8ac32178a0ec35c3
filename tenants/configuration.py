"""Changes to what a workspace configures. The API and the admin site both come through here."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import ProtectedError

from tenants import audit
from tenants.errors import Refusal
from tenants.models import ApiKey, TenantModel


class InUse(Refusal):
    code = "in_use"


def save_configuration(row: TenantModel) -> None:
    _validate(row)
    before = None if row._state.adding else type(row).objects.get(id=row.id)
    row.save()
    audit.record_change(before, row)


def delete_configuration(row: TenantModel) -> None:
    for gone in (*ApiKey.objects.filter(bot_id=row.id), row):  # A bot's keys go with it.
        audit.record_change(gone, None)
    try:
        row.delete()
    except ProtectedError as error:
        user = next(iter(error.protected_objects))
        raise InUse(
            f"This {row._meta.verbose_name} is used by the {user._meta.verbose_name} “{user}”."
        ) from None


def replace_list(owner: TenantModel, name: str, rows: Sequence[Any]) -> None:
    """Put `rows` in place of an ordered list, such as a bot's `rules`.

    The owner's `has_NAME` spares a query for each message while the list is empty.
    """
    stored = getattr(owner, name)
    before = [audit.values_of(row) for row in stored.all()]
    stored.all().delete()
    for position, row in enumerate(rows, 1):
        setattr(row, stored.field.name, owner)
        row.position = position
        try:
            _validate(row)
        except ValidationError as error:
            problems = error.message_dict.items()
            raise ValidationError({f"{name}.{position - 1}.{k}": v for k, v in problems}) from None
        row.save()
    setattr(owner, f"has_{name}", bool(rows))
    owner.save(update_fields=[f"has_{name}"])
    getattr(owner, "_prefetched_objects_cache", {}).pop(name, None)
    if (after := [audit.values_of(row) for row in rows]) != before:
        audit.record(
            f"{owner._meta.model_name}.changed", owner, **{name: {"from": before, "to": after}}
        )


def _validate(row: TenantModel) -> None:
    row.full_clean(exclude=["workspace"], validate_unique=False, validate_constraints=False)
