"""Delete a workspace. Its own row is deleted last, so an interrupted deletion can be repeated."""

import logging
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from django.core.files.storage import default_storage
from django.db import connection
from django.db.models import F

from tenants.auth.members import record_ended_memberships
from tenants.context import Actor
from tenants.jobs.models import work_models
from tenants.models import Member, TenantModel, Workspace
from tenants.queries.tables import tenant_models
from tenants.unit_of_work import WorkspaceGone, unit_of_work

BATCH = 5000

CLEANUP_HOOKS: list[Callable[[UUID], None]] = []
"""Functions that other apps register to remove a workspace's data other than rows and files."""

logger = logging.getLogger(__name__)


def delete_workspace(workspace: Workspace, actor: Actor) -> None:
    """Delete a workspace with all its data, and log who did it.

    Call it outside any unit of work, because it opens many short ones and uses file storage.
    """
    purge_workspace(workspace.id)
    # The workspace's audit log is gone, so the deletion is recorded in the server's log.
    who = f"{actor.kind} {actor.name}".strip()
    logger.warning("The workspace %s (%s) was deleted by: %s", workspace.slug, workspace.id, who)


def purge_workspace(workspace_id: UUID) -> None:
    """Stop a workspace's work, and delete its rows, its files and finally its own row."""
    row = Workspace.objects.filter(id=workspace_id)
    with suppress(WorkspaceGone):  # A concurrent deletion has already finished.
        with unit_of_work(workspace_id, exclusive=True, even_if_unfinished=True) as unit:
            if unit.state != Workspace.State.DELETING:
                record_ended_memberships(Member.objects.all(), was_deleted=True)
            row.update(state=Workspace.State.DELETING, generation=F("generation") + 1)
            for kind in work_models():  # Clearing `due_at` makes workers drop their claims.
                kind.objects.filter(due_at__isnull=False).update(due_at=None)
        for kind in reversed(tenant_models()):
            while not kind.is_deleted_by_cascade and _delete_batch(workspace_id, kind) == BATCH:
                pass
    delete_folder(f"workspaces/{workspace_id}")
    for remove in CLEANUP_HOOKS:
        remove(workspace_id)
    with (
        suppress(WorkspaceGone),
        unit_of_work(workspace_id, exclusive=True, even_if_unfinished=True),
    ):
        row.delete()  # This cascades to audit entries that an operator's visit added meanwhile.


def _delete_batch(workspace_id: UUID, kind: type[TenantModel]) -> int:
    table = kind._meta.db_table
    with unit_of_work(workspace_id, even_if_unfinished=True), connection.cursor() as cursor:
        cursor.execute(
            f"DELETE FROM {table} WHERE id = ANY(ARRAY("
            f"SELECT id FROM {table} WHERE workspace_id = %s LIMIT %s FOR UPDATE))",
            [workspace_id, BATCH],
        )
        return int(cursor.rowcount)


def delete_folder(folder: str) -> None:
    with suppress(FileNotFoundError):
        folders, files = default_storage.listdir(folder)
        for name in folders:
            delete_folder(f"{folder}/{name}")
        for name in files:
            default_storage.delete(f"{folder}/{name}")
        default_storage.delete(folder)
