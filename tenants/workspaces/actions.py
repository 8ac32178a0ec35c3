"""Create and change workspaces, and find the ones that a user can access."""

from collections.abc import Callable
from copy import copy
from typing import Any
from uuid import UUID

from tenants import audit
from tenants.auth.keys import issue_key
from tenants.context import COMMAND_LINE, Actor
from tenants.errors import NotFound
from tenants.models import ApiKey, Workspace
from tenants.unit_of_work import unit_of_work

CREATION_HOOKS: list[Callable[[], None]] = []
"""Functions that other apps register to add rows in a new workspace's first unit of work."""


def create_workspace(workspace: Workspace, actor: Actor = COMMAND_LINE) -> str:
    """Store a new workspace, and return the secret of its first API key."""
    workspace.full_clean()
    workspace.save()
    with unit_of_work(workspace.id, actor=actor):
        audit.record_change(None, workspace)
        for hook in CREATION_HOOKS:
            hook()
        return issue_key(ApiKey(name="First key"))


def change_workspace(workspace_id: UUID, actor: Actor, **changes: Any) -> Workspace:
    """Change a workspace's name, retention or quotas. Do not use it to change the placement."""
    with unit_of_work(workspace_id, even_if_suspended=True, actor=actor):
        before = Workspace.objects.select_for_update(no_key=True).get(id=workspace_id)
        after = copy(before)
        for name, value in changes.items():
            setattr(after, name, value)
        after.full_clean()
        after.save(update_fields=changes)
        audit.record_change(before, after)
    return after


def get_workspace_by_slug(slug: str) -> Workspace:
    try:
        return Workspace.objects.get(slug=slug)
    except Workspace.DoesNotExist:
        raise NotFound(f"There is no workspace “{slug}”.") from None
