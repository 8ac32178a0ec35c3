"""Encrypt every stored secret again with the newest encryption key."""

from django.apps import apps
from django.db import transaction
from django.db.models import Model

from tenants.encryption import ENCRYPTED_FIELDS
from tenants.models import TenantModel, Workspace
from tenants.queries.compiled import save
from tenants.queries.tables import tenant_models
from tenants.unit_of_work import WorkspaceGone, unit_of_work

BATCH = 200


def reencrypt_workspace(workspace: Workspace) -> int:
    """Encrypt a workspace's secrets again, and return the number of rows rewritten.

    Each batch is a short transaction, so the workspace keeps serving traffic.
    """
    try:
        # Wait for the open units of work, which may have encrypted values with the old key.
        with unit_of_work(workspace.id, exclusive=True, even_if_unfinished=True):
            pass
        return sum(_reencrypt(workspace, kind) for kind in tenant_models())
    except WorkspaceGone:
        return 0


def reencrypt_deployment() -> int:
    """Encrypt the secrets that belong to no workspace again, and return the number of rows."""
    count = 0
    for kind in set(apps.get_models()) - set(tenant_models()):
        if names := _encrypted_names(kind):
            with transaction.atomic():
                for row in kind._default_manager.select_for_update():
                    row.save(update_fields=names)
                    count += 1
    return count


def _encrypted_names(kind: type[Model]) -> list[str]:
    return [field.name for field in kind._meta.fields if isinstance(field, ENCRYPTED_FIELDS)]


def _reencrypt(workspace: Workspace, kind: type[TenantModel]) -> int:
    names = _encrypted_names(kind)
    rows, count = kind.objects.select_for_update(no_key=True).only(*names).order_by("id"), 0
    remaining = rows
    while names:
        with unit_of_work(workspace.id, even_if_unfinished=True):
            batch = list(remaining[:BATCH])
            for row in batch:
                save(row, *names)
        if not batch:
            break
        count, remaining = count + len(batch), rows.filter(id__gt=batch[-1].id)
    return count
