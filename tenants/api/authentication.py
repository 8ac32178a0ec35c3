from typing import Any

from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from tenants.api.errors import Invalid
from tenants.errors import NotFound
from tenants.keys import Access, access_by_key
from tenants.workspaces import workspaces_open_to


def access_by_header(authorization: str) -> Access:
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise AuthenticationFailed("Send the API key as `Authorization: Bearer KEY`.")
    if access := access_by_key(secret.strip()):
        return access
    raise AuthenticationFailed("This API key is not known.")


def access_by_login(user: Any, slug: str | None) -> Access:
    if not slug:
        raise Invalid("Name the workspace in the X-Workspace header.", field="X-Workspace")
    workspace = workspaces_open_to(user).filter(slug=slug).first()
    if workspace is None:
        raise NotFound("There is no such workspace.")
    return Access(workspace.id)


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[AnonymousUser, Access] | None:
        authorization = request.META.get("HTTP_AUTHORIZATION")
        return (AnonymousUser(), access_by_header(authorization)) if authorization else None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class CookieAuthentication(SessionAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Access] | None:
        if login := super().authenticate(request):
            return login[0], access_by_login(login[0], request.META.get("HTTP_X_WORKSPACE"))
        return None


class HasAccess(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        return isinstance(request.auth, Access)
