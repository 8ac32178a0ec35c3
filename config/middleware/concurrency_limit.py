"""ASGI middleware that shares the request threads between callers, and sheds overload."""

import re
from collections.abc import Hashable
from typing import Any

from django.conf import settings
from django.http import parse_cookie

from chat.inbound.admission import RequestKind, admitted, count_refusal
from config.views.errors import refusal_response
from tenants.auth.access import key_digest
from tenants.errors import Overloaded
from tenants.lib.web.request_queue import SHED_AFTER_SECONDS, RequestQueue

_MESSAGE_PATHS = re.compile(
    r"/api/v1/(bots|sessions)/[^/]+/messages"
    r"|/api/v1/sessions/[^/]+/(attempts/[^/]+/retry|messages/[^/]+/answer)"
)
_ESSENTIAL_PATHS = re.compile(
    r"/(admin|static|api/v1/operator)(/.*)?|/readyz|/metrics"
    r"|/api/v1/sessions/[^/]+/attempts/[^/]+/cancel"
)


class ConcurrencyLimitMiddleware:
    """Limits the concurrent requests of one login, or of all of one workspace's keys together."""

    def __init__(self, application: Any, threads_each: int) -> None:
        self.application = application
        self.threads_each = threads_each
        self.queue = RequestQueue(2 * threads_each, threads_each)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            async with admitted(_kind_of(scope), _credential_of(scope), queue=self.queue) as waited:
                # Requests that their clients have given up would delay those clients' retries.
                if waited < SHED_AFTER_SECONDS or not await _has_left(scope):
                    await self.application(scope, receive, send)
        except Overloaded as refusal:
            count_refusal(refusal)
            await refusal_response(scope.get("path", ""), refusal)(scope, receive, send)


def _kind_of(scope: Any) -> RequestKind:
    path = scope.get("path", "")
    if scope.get("method") == "POST" and _MESSAGE_PATHS.fullmatch(path):
        return RequestKind.MESSAGE
    return RequestKind.ESSENTIAL if _ESSENTIAL_PATHS.fullmatch(path) else RequestKind.ORDINARY


def _credential_of(scope: Any) -> Hashable:
    headers = dict(scope["headers"])
    if b"authorization" in headers:
        return key_digest(headers[b"authorization"].decode("latin-1"))
    cookies = parse_cookie(headers.get(b"cookie", b"").decode("latin-1"))
    return "login", cookies.get(settings.SESSION_COOKIE_NAME)


async def _has_left(scope: Any) -> bool:
    """Ask `BufferingMiddleware`, which has the real connection, whether the client has left."""
    return "is_disconnected" in scope and bool(await scope["is_disconnected"]())
