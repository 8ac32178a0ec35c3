from typing import Any

from django.contrib.sessions.backends.base import SessionBase
from django.db.models import QuerySet

from tenants.errors import NotFound
from tenants.keys import issue_key
from tenants.models import ApiKey, Workspace
from tenants.text import storable
from tenants.unit_of_work import unit_of_work

ENTERED = "workspace"
"""Where a login keeps the slug of the workspace that it last entered."""


def create_workspace(workspace: Workspace) -> str:
    """Store a new workspace, and return the secret of its first API key."""
    workspace.full_clean()
    workspace.save()
    with unit_of_work(workspace.id):
        return issue_key(ApiKey(name="First key"))


def workspace_named(slug: str) -> Workspace:
    try:
        return Workspace.objects.get(slug=slug)
    except Workspace.DoesNotExist:
        raise NotFound(f"There is no workspace “{slug}”.") from None


def workspaces_open_to(user: Any) -> QuerySet[Workspace]:
    """The workspaces that a logged-in user may enter: all of them, for an operator."""
    is_operator = user.is_active and user.is_superuser
    return Workspace.objects.all() if is_operator else Workspace.objects.none()


def chosen_workspace(user: Any, login: SessionBase, slug: str | None) -> Workspace | None:
    """The workspace that a user names or, failing a name, the one that they last entered."""
    allowed = workspaces_open_to(user).order_by("created_at")
    if slug:
        return allowed.filter(slug=storable(slug)).first()
    return allowed.filter(slug=login.get(ENTERED, "")).first() or allowed.first()
