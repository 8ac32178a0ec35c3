"""Mount the HTTP and websocket routes that the registered adapters declare."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import is_valid_path, path
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from bots.adapters import ADAPTERS
from bots.adapters.network import Ingress, Network
from bots.adapters.routes import HttpRoute, Route, SocketRoute
from bots.models import Bot
from chat.endpoints.bot_lookup import NO_SUCH_BOT, find_public_bot
from chat.endpoints.routing import endpoint, require_method
from chat.endpoints.webhooks import webhook_ingress
from chat.gateway.connections import record_refused_socket, run_incoming_connection
from chat.inbound.accept import find_bot
from chat.inbound.admission import RequestKind
from chat.sessions.actions import require_enabled
from tenants.api.errors import as_refusals
from tenants.errors import NotFound, Refusal, Unavailable
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import close_socket, limit_body, with_send_timeout

R = TypeVar("R", HttpRoute, SocketRoute)

_BOT_ID = "<uuid:bot_id>"
_VALID_PATH = re.compile(rf"(?:[^<>/]+/)+{_BOT_ID}(?:/[^<>]*)?")


def http_routes(taken: list[Any]) -> list[Any]:
    """Return the adapters' HTTP routes. None may clash with `taken`, or with Django's URLs."""
    routes: list[Any] = []
    for name, route in _declared(HttpRoute):
        _check_path_is_free(name, route, [*taken, *routes])
        routes.append(path(route.path, endpoint(partial(_handle_request, route))))
    return routes


def socket_routes(taken: list[Any]) -> list[Any]:
    """Return the adapters' websocket routes. None may clash with `taken`."""
    routes: list[Any] = []
    for name, route in _declared(SocketRoute):
        _check_path_is_free(name, route, [*taken, *routes])
        application: Any = partial(_handle_socket, route)
        routes.append(path(route.path, application))
    return routes


def _declared(kind: type[R]) -> Iterator[tuple[str, R]]:
    """Yield each route of this kind with its adapter's name. An inherited route is yielded once."""
    seen: set[Route] = set()
    for name, adapter in ADAPTERS.items():
        for route in adapter.routes if issubclass(adapter, Network) else ():
            if isinstance(route, kind) and route not in seen:
                _check_declaration(name, adapter, route)
                seen.add(route)
                yield name, route


def _check_declaration(name: str, adapter: type, route: Route) -> None:
    if not _VALID_PATH.fullmatch(route.path):
        raise _bad_route(
            name, route, f"must begin with a name, and have {_BOT_ID} as its only parameter"
        )
    for method in (
        route.handler,
        *([route.authenticate] if isinstance(route, SocketRoute) else []),
    ):
        if not callable(getattr(adapter, method, None)):
            raise _bad_route(name, route, f"needs the method {adapter.__name__}.{method}")


def _check_path_is_free(name: str, route: Route, taken: list[Any]) -> None:
    example = route.path.replace(_BOT_ID, str(UUID(int=0)))
    clashes = [str(each.pattern) for each in taken if each.pattern.match(example)]
    if isinstance(route, HttpRoute) and (match := is_valid_path(f"/{example}")):
        clashes.append(match.route)
    if clashes:
        raise _bad_route(name, route, f"clashes with the route “{clashes[0]}”")


def _bad_route(name: str, route: Route, problem: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"The route “{route.path}” of the adapter “{name}” {problem}.")


async def _find_bot(route: Route, bot_id: UUID, kind: RequestKind) -> tuple[UUID, Bot, Network]:
    """Return the workspace id, the bot and its adapter, which must have this route."""
    workspace_id, bot = await find_public_bot(
        bot_id, Network, even_if_disabled=True, request_kind=kind
    )
    network = bot.get_adapter()
    if not (isinstance(network, Network) and route in network.routes):
        raise NotFound(NO_SUCH_BOT)
    require_enabled(bot)
    return workspace_id, bot, network


async def _handle_request(route: HttpRoute, request: Request, bot_id: UUID) -> Response:
    require_method(request, *route.methods)
    request = limit_body(request, route.max_body_bytes or settings.MAX_BODY_BYTES)
    await request.body()
    kind = RequestKind.MESSAGE if request.method == "POST" else RequestKind.ORDINARY
    workspace_id, bot, network = await _find_bot(route, bot_id, kind)
    async with webhook_ingress(workspace_id, bot) as ingress:
        response: Response = await getattr(network, route.handler)(request, ingress)
    return response


async def _handle_socket(route: SocketRoute, scope: Scope, receive: Receive, send: Send) -> None:
    socket = WebSocket(scope, receive, with_send_timeout(send))
    await socket.receive()
    try:
        with as_refusals():
            await _run_socket(route, socket, scope["url_route"]["kwargs"]["bot_id"])
    except Refusal as refusal:
        await close_socket(socket, refusal)
    else:
        await close_socket(socket, Unavailable("The bot's connection has ended. Connect again."))


async def _run_socket(route: SocketRoute, socket: WebSocket, bot_id: UUID) -> None:
    """Authenticate the socket, and then run its handler under the lease of the bot's connection."""
    workspace_id, bot, network = await _find_bot(route, bot_id, RequestKind.ORDINARY)
    try:
        await getattr(network, route.authenticate)(socket)
    except Refusal as refusal:
        await record_refused_socket(workspace_id, bot_id, refusal)
        raise

    async def serve(ingress: Ingress) -> None:
        # The bot may have changed between the authentication and the lease, so check it again.
        if (await in_unit(workspace_id, find_bot, bot_id)).config == bot.config:
            with suppress(WebSocketDisconnect):
                await getattr(network, route.handler)(socket, ingress)

    await run_incoming_connection(workspace_id, bot_id, serve)
