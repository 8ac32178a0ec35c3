"""Changes to what a workspace configures. The API and the admin site both come through here."""

from django.db.models import ProtectedError

from tenants import audit
from tenants.errors import Refusal
from tenants.models import TenantModel


class InUse(Refusal):
    code = "in_use"


def save_configuration(row: TenantModel) -> None:
    row.full_clean(exclude=["workspace"], validate_unique=False, validate_constraints=False)
    before = None if row._state.adding else type(row).objects.get(id=row.id)
    row.save()
    audit.record_change(before, row)


def delete_configuration(row: TenantModel) -> None:
    audit.record_change(row, None)
    try:
        row.delete()
    except ProtectedError as error:
        user = next(iter(error.protected_objects))
        raise InUse(
            f"This {row._meta.verbose_name} is used by the {user._meta.verbose_name} “{user}”."
        ) from None
