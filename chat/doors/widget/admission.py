"""Which pages may call a widget, and what a stranger is told of a refusal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from bots.adapters.widget import WidgetAdapter
from bots.models import Bot
from chat.accepting import require_enabled
from chat.doors.bots import bot_at
from chat.doors.exchange import Exchange, door
from chat.doors.widget.visitors import visitor_in
from tenants.errors import Forbidden, Refusal, Unavailable

_ALWAYS = {"vary": "Origin", "cache-control": "no-store", "x-content-type-options": "nosniff"}
_PREFLIGHT = {
    "access-control-allow-headers": "Authorization, Content-Type",
    "access-control-max-age": "3600",
}
# Any other refusal may tell of the workspace: its quotas, its pipelines or its state.
_FOR_VISITORS = {
    *("invalid", "malformed_json", "nested_too_deeply", "body_too_large", "method_not_allowed"),
    *("not_found", "origin_not_allowed", "unknown_visitor", "id_reused"),
    *("bot_disabled", "session_archived"),
}


class OriginNotAllowed(Forbidden):
    code = "origin_not_allowed"


@dataclass(frozen=True, slots=True)
class Call:
    """A request from a page that the bot allows."""

    exchange: Exchange
    workspace_id: UUID
    bot: Bot

    def visitor(self) -> str:
        return visitor_in(self.exchange.headers.get("authorization", ""), self.bot)

    async def check_again(self) -> None:
        """For a request that outlasts changes to its bot."""
        call = await _admit(self.exchange, self.bot.id)
        require_enabled(call.bot)
        call.visitor()


def widget_door(method: str, view: Callable[..., Awaitable[None]]) -> Any:
    async def guarded(exchange: Exchange, bot_id: UUID, **ids: UUID) -> None:
        exchange.reply_headers |= _ALWAYS
        call = await _admit(exchange, bot_id)
        exchange.reply_headers |= {
            "access-control-allow-origin": _origin_of(exchange),
            "access-control-expose-headers": "Retry-After",
        }
        exchange.require(method, "OPTIONS")
        if exchange.scope["method"] == "OPTIONS":
            exchange.reply_headers |= {**_PREFLIGHT, "access-control-allow-methods": method}
            await exchange.reply(200, {})
            return
        require_enabled(call.bot)  # Only now, so that the page may read why.
        await view(call, **ids)

    return door(guarded, word_error)


def word_error(refusal: Refusal) -> tuple[int, dict[str, Any]]:
    if refusal.code in _FOR_VISITORS:
        return refusal.status, {"error": refusal.describe()}
    if refusal.status == 429:
        return 429, {"error": {"code": "rate_limited", "message": "Wait, and try again."}}
    return 503, {"error": Unavailable("The chat is not available now.").describe()}


async def _admit(exchange: Exchange, bot_id: UUID) -> Call:
    workspace_id, bot = await bot_at(bot_id, WidgetAdapter, even_if_disabled=True)
    if not WidgetAdapter(bot).allows(_origin_of(exchange)):
        raise OriginNotAllowed("This site is not among the widget's allowed origins.")
    return Call(exchange, workspace_id, bot)


def _origin_of(exchange: Exchange) -> str:
    headers: dict[str, str] = exchange.headers
    if "origin" not in headers and headers.get("sec-fetch-site") == "same-origin":
        return f"{exchange.scope['scheme']}://{headers.get('host')}"  # Such a GET names none.
    return headers.get("origin", "")
