"""Who may enter a workspace, and whether they still may."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user
from django.contrib.sessions.backends.base import SessionBase
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest

from tenants import lookups
from tenants.errors import NotFound, Unauthenticated
from tenants.keys import digest_of
from tenants.models import ApiKey
from tenants.workspaces import chosen_workspace, workspaces_open_to


class AccessRevoked(Unauthenticated):
    code = "access_revoked"

    def __init__(self) -> None:
        super().__init__("This key or login no longer opens the workspace.")


@dataclass(frozen=True, slots=True)
class Access:
    """Proof that a caller may enter a workspace, by an API key or by a login's cookie."""

    workspace_id: UUID
    key_id: UUID | None = None
    login: str = field(default="", repr=False)


def access_by_header(authorization: str) -> Access:
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("Send the API key as `Authorization: Bearer KEY`.")
    if found := lookups.find_key(digest_of(secret.strip())):
        return Access(*found)
    raise Unauthenticated("This API key is not known.")


def access_by_login(user: Any, login: SessionBase, slug: str | None) -> Access:
    if not user.is_authenticated:
        raise Unauthenticated("Log in, or send an API key or a ticket.")
    workspace = chosen_workspace(user, login, slug)
    if workspace is None:
        raise NotFound("There is no such workspace.")
    return Access(workspace.id, login=login.session_key or "")


def read_login(cookie: str) -> tuple[Any, SessionBase]:
    request = HttpRequest()
    request.session = SessionStore(cookie)
    return get_user(request), request.session


def still_standing(accesses: set[Access]) -> set[Access]:
    """Those that have not been revoked. Needs their workspace's unit of work."""
    keys = ApiKey.objects.filter(id__in=[access.key_id for access in accesses if access.key_id])
    key_ids = set(keys.values_list("id", flat=True))
    return {each for each in accesses if each.key_id in key_ids or _login_stands(each)}


def _login_stands(access: Access) -> bool:
    if not access.login:
        return False
    user, _ = read_login(access.login)
    return workspaces_open_to(user).filter(id=access.workspace_id).exists()


def require_standing(access: Access) -> None:
    if not still_standing({access}):
        raise AccessRevoked
