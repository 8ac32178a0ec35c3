from typing import Any

from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from tenants.access import Access, access_by_header, access_by_login
from tenants.errors import Invalid


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[AnonymousUser, Access] | None:
        authorization = request.META.get("HTTP_AUTHORIZATION")
        return (AnonymousUser(), access_by_header(authorization)) if authorization else None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class CookieAuthentication(SessionAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Access] | None:
        if (login := super().authenticate(request)) is None:
            return None
        # An image or a link cannot send a header.
        slug = request.META.get("HTTP_X_WORKSPACE") or request.query_params.get("workspace")
        if not slug:
            raise Invalid("Name the workspace in the X-Workspace header.", field="X-Workspace")
        return login[0], access_by_login(login[0], request.session, slug)


class HasAccess(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        return isinstance(request.auth, Access)
