"""The released style of view, which writes to an `Exchange`. Nothing in the project uses it.

New views take a Starlette request, return a response, and are mounted with `routing.endpoint`.
"""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any
from urllib.parse import parse_qsl

from django.conf import settings
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message

from chat.endpoints import routing
from chat.endpoints.langbot import views as langbot
from chat.endpoints.openai import completions
from chat.endpoints.openai import views as openai
from chat.endpoints.widget import auth, stream
from chat.endpoints.widget import views as widget
from tenants.lib.web import asgi


class Exchange(Request):
    """A request that also sends its own response."""

    headers: Any = None  # A plain dictionary, as released.

    def __init__(self, scope: Any, receive: Any, send: Any) -> None:
        super().__init__({**scope, "type": "http"}, receive)
        self.headers = dict(Headers(scope=scope).items())
        self.query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        self.scope, self.has_begun, self._send = scope, False, send

    @property
    def reply_headers(self) -> dict[str, str]:
        return routing.response_headers(self)

    @reply_headers.setter
    def reply_headers(self, headers: dict[str, str]) -> None:
        self.scope["response_headers"] = headers

    def require(self, *methods: str) -> None:
        routing.require_method(self, *methods)

    async def body(self, limit: int = settings.MAX_BODY_BYTES) -> bytes:
        try:
            return await asgi.limit_body(self, limit).body()
        except ClientDisconnect:
            raise ConnectionResetError from None

    async def reply(self, status: int, value: Any) -> None:
        await self.respond(asgi.JsonResponse(value, status))

    async def respond(self, response: Response) -> None:
        with suppress(ClientDisconnect):
            await routing.send_response(self, response, self._send_message)

    async def begin_events(self) -> None:
        self.reply_headers |= asgi.EVENT_STREAM_HEADERS
        await self.begin(200, self.reply_headers["content-type"])

    async def begin(self, status: int, content_type: str) -> None:
        headers = Headers({"content-type": content_type, **self.reply_headers}).raw
        start = {"type": "http.response.start", "status": status, "headers": headers}
        await self._send_message(start)

    async def write(self, piece: bytes, more: bool = True) -> None:
        message = {"type": "http.response.body", "body": piece, "more_body": more}
        await asgi.with_send_timeout(self._send)(message)

    async def while_connected(self, work: Coroutine[Any, Any, None]) -> None:
        with suppress(ClientDisconnect):
            await asgi.cancel_on_disconnect(self, work)

    async def _send_message(self, message: Message) -> None:
        self.has_begun = True
        await self._send(message)


def door(
    view: Callable[..., Awaitable[Any]], word_error: routing.ErrorFormat = asgi.format_error
) -> Any:
    """Return an ASGI application that calls `view` with an `Exchange`."""

    async def application(scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send)

        async def call_view(request: Request, **arguments: Any) -> Response:
            if isinstance(response := await view(exchange, **arguments), Response):
                return response
            raise ClientDisconnect  # The view has responded, so there is nothing left to send.

        async def send_unless_begun(message: Message) -> None:
            if not exchange.has_begun:
                await send(message)

        await routing.endpoint(call_view, word_error)(scope, receive, send_unless_begun)

    return application


def widget_door(method: str, view: Callable[..., Awaitable[Any]]) -> Any:
    return door(auth.with_widget_checks(method, view), auth.format_error)


async def send_whole(exchange: Exchange, request: Any, asked: Any) -> None:
    await exchange.respond(await completions.whole_response(exchange, request, asked))


async def send_chunks(exchange: Exchange, request: Any, asked: Any) -> None:
    await exchange.respond(completions.streamed_response(request, asked))


def _sending(view: routing.View) -> Callable[..., Awaitable[None]]:
    """Wrap a view so that it sends its response to the `Exchange`, and does not return it."""

    @wraps(view)
    async def released_view(*args: Any, **kwargs: Any) -> None:
        first, *others = args or [kwargs.pop("call", None) or kwargs.pop("exchange")]
        exchange: Any = first.request if isinstance(first, auth.WidgetRequest) else first
        with suppress(ClientDisconnect):
            await exchange.respond(await view(first, *others, **kwargs))

    vars(released_view)["old_arguments"] = {"exchange": "request"}
    return released_view


push, sync, reset = map(_sending, (langbot.push, langbot.sync, langbot.reset))
complete, list_models = _sending(openai.complete), _sending(openai.list_models)
show_model, follow = _sending(openai.show_model), _sending(stream.follow)
describe, new_visitor = _sending(widget.describe), _sending(widget.new_visitor)
send, stop, download = _sending(widget.send), _sending(widget.stop), _sending(widget.download)
