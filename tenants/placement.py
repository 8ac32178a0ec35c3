"""Moving, suspending and resuming. Each raises the generation, which fences all older work."""

from dataclasses import replace
from uuid import UUID

from django.db.models import F

from tenants.errors import Refusal
from tenants.heartbeats import live_cells
from tenants.models import Workspace, validate_short_name
from tenants.unit_of_work import unit_of_work
from tenants.work.models import LeasedWork, kinds_of_work
from tenants.work.wakeups import wake


class NoLiveWorker(Refusal):
    code = "no_live_worker"


def move_workspace(workspace: Workspace, cell: str, *, force: bool = False) -> Workspace:
    validate_short_name(cell)
    if cell != workspace.cell and not force and cell not in live_cells():
        raise NoLiveWorker(
            f"No worker serves the cell “{cell}”, so nothing would be answered there. "
            f"Start one with `manyroom worker --cell {cell}`, or force the move."
        )
    return _change_placement(workspace.id, cell=cell)


def suspend_workspace(workspace: Workspace) -> Workspace:
    return _change_placement(workspace.id, state=Workspace.State.SUSPENDED)


def resume_workspace(workspace: Workspace) -> Workspace:
    return _change_placement(workspace.id, state=Workspace.State.ACTIVE)


def _change_placement(workspace_id: UUID, **changes: str) -> Workspace:
    """Takes the workspace's lock exclusively, so no older unit of work can commit after it."""
    with unit_of_work(workspace_id, exclusive=True, even_if_suspended=True) as unit:
        row = Workspace.objects.filter(id=workspace_id)
        row.update(generation=F("generation") + 1, **changes)
        workspace = row.get()
        unit.context = replace(unit.context, cell=workspace.cell, generation=workspace.generation)

        for kind in kinds_of_work():
            pending = kind.objects.filter(due_at__isnull=False)
            if issubclass(kind, LeasedWork):
                pending.filter(lease_token__isnull=False).update(lease_token=None, due_at=unit.now)
            if workspace.state == Workspace.State.ACTIVE:
                for work in pending.only("due_at"):
                    wake(work)
    return workspace
