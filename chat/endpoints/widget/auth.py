"""Check who may call a widget: the page's origin, and the visitor's token."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from starlette.requests import Request
from starlette.responses import Response

from bots.adapters.widget import WidgetAdapter
from bots.languages import preferred_language
from bots.messages import ChatType, Sender
from bots.models import Bot
from chat.endpoints.bot_lookup import find_public_bot
from chat.endpoints.routing import View, endpoint, require_method, response_headers
from chat.endpoints.widget.tokens import sender_of_token
from chat.inbound.admission import RequestKind
from chat.models import Session
from chat.sessions.actions import require_enabled
from tenants.api.errors import as_refusals
from tenants.errors import Forbidden, Overloaded, Refusal, Unavailable
from tenants.lib.web.asgi import JsonResponse
from tenants.workspaces.quotas import LASTING_QUOTAS, OverQuota


def authenticate_visitor(authorization: str, bot: Bot) -> str:
    return sender_of_token(authorization, bot).id


def session_of(bot: Bot, visitor: str) -> Session | None:
    """Return the visitor's session, or None if they have not sent a message yet."""
    chat = {"chat_type": ChatType.PERSON, "chat_id": visitor}
    # A session that does not deliver belongs to OpenAI's endpoint, whatever its chat id is.
    return Session.objects.filter(bot_id=bot.id, delivers=True, **chat).first()


_RESPONSE_HEADERS = {
    "vary": "Origin",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
}
_PREFLIGHT_HEADERS = {
    "access-control-allow-headers": "Authorization, Content-Type",
    "access-control-max-age": "3600",
}
# Any other error could reveal the workspace's quotas, pipelines or state.
_PUBLIC_ERROR_CODES = {
    *("invalid", "malformed_json", "nested_too_deeply", "body_too_large", "method_not_allowed"),
    *("not_found", "origin_not_allowed", "unknown_visitor", "invalid_user_token", "id_reused"),
    *("bot_disabled", "session_archived", "body_timeout", "stale_button", "not_a_reply"),
    *("not_offered", "attachment_too_large", "too_many_files", "file_expired"),
}


class OriginNotAllowed(Forbidden):
    code = "origin_not_allowed"


class NotOffered(Forbidden):
    """The bot's settings do not offer this feature to this visitor."""

    code = "not_offered"


@dataclass(frozen=True, slots=True)
class WidgetRequest:
    """A widget request from an origin that the bot allows."""

    request: Request
    workspace_id: UUID
    bot: Bot

    @property
    def config(self) -> dict[str, Any]:
        return WidgetAdapter(self.bot).config

    def sender(self) -> Sender:
        """Return the person in the request's token, or raise `Unauthenticated`."""
        return sender_of_token(self.request.headers.get("authorization", ""), self.bot)

    def visitor(self) -> str:
        """Return the id of `sender()`, which is also the id of their chat."""
        return authenticate_visitor(self.request.headers.get("authorization", ""), self.bot)

    def language(self) -> str:
        """Return the visitor's language, or an empty string if we have none that they ask for."""
        return preferred_language(self.request.headers.get("accept-language", ""))

    async def check_again(self) -> "WidgetRequest":
        """Repeat the access checks, and return the request with the bot as it is now."""
        call = await _check_origin(self.request, self.bot.id, RequestKind.ESSENTIAL)
        require_enabled(call.bot)
        call.visitor()
        return call


def widget_endpoint(method: str, view: View, kind: RequestKind = RequestKind.ORDINARY) -> Any:
    return endpoint(with_widget_checks(method, view, kind), format_error)


def with_widget_checks(method: str, view: View, kind: RequestKind = RequestKind.ORDINARY) -> View:
    """Wrap a view with the origin check, the CORS headers and the preflight response."""

    async def checked(request: Request, bot_id: UUID, **ids: UUID) -> Response:
        headers = response_headers(request)
        headers |= _RESPONSE_HEADERS
        cors_headers = {
            "access-control-allow-origin": _origin_of(request),
            "access-control-expose-headers": "Retry-After",
        }
        is_preflight = request.method == "OPTIONS"
        try:
            with as_refusals():
                call = await _check_origin(
                    request, bot_id, RequestKind.ESSENTIAL if is_preflight else kind
                )
        except OriginNotAllowed:
            raise
        except Refusal:
            # The origin is unchecked, but these errors reveal nothing, and a page that cannot read
            # them blames the visitor's connection. No page can read the refusal of a preflight, so
            # the request after it is refused instead.
            if not is_preflight:
                headers |= cors_headers
                raise
        headers |= cors_headers
        require_method(request, method, "OPTIONS")
        if is_preflight:
            headers |= {**_PREFLIGHT_HEADERS, "access-control-allow-methods": method}
            return JsonResponse({})
        # Check this after the CORS headers are set, so that the page can read the error.
        require_enabled(call.bot)
        return await view(call, **ids)

    return checked


def format_error(refusal: Refusal) -> tuple[int, dict[str, Any]]:
    """Return the status and body of an error, hiding what visitors must not see."""
    if refusal.code in _PUBLIC_ERROR_CODES:
        return refusal.status, {"error": refusal.describe()}
    if refusal.status == 429:
        status, error = (
            429,
            {"code": "rate_limited", "message": "Too many requests. Try again later."},
        )
    else:
        status, error = 503, Unavailable("The chat is not available now.").describe()
    if isinstance(refusal, OverQuota) and refusal.quota in LASTING_QUOTAS:
        error |= {"reason": "usage_limit", "message": "This chat has reached its usage limit."}
    elif isinstance(refusal, OverQuota | Overloaded):
        error |= {"reason": "busy", "message": "The chat is busy. Try again later."}
    return status, {"error": error}


async def _check_origin(request: Request, bot_id: UUID, kind: RequestKind) -> WidgetRequest:
    workspace_id, bot = await find_public_bot(
        bot_id, WidgetAdapter, even_if_disabled=True, request_kind=kind
    )
    if not WidgetAdapter(bot).allows(_origin_of(request)):
        raise OriginNotAllowed("This site is not among the widget's allowed origins.")
    return WidgetRequest(request, workspace_id, bot)


def _origin_of(request: Request) -> str:
    headers = request.headers
    if "origin" not in headers and headers.get("sec-fetch-site") == "same-origin":
        # A same-origin GET request has no `Origin` header.
        return f"{request.scope['scheme']}://{headers.get('host')}"
    return headers.get("origin", "")
