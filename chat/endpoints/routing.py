"""Route requests to async views. A view runs on the event loop, so waiting holds no thread."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from chat.inbound.admission import count_refusal
from tenants.api.errors import as_refusals
from tenants.errors import Refusal
from tenants.lib.web import asgi

View = Callable[..., Awaitable[Response]]
ErrorFormat = Callable[[Refusal], tuple[int, Mapping[str, Any]]]


class MethodNotAllowed(Refusal):
    status = 405
    code = "method_not_allowed"


class Crashed(Refusal):
    status = 500
    code = "internal_error"


def response_headers(request: Request) -> dict[str, str]:
    """Return the headers to add to this request's response, even if it is an error."""
    headers: dict[str, str] = request.scope.setdefault("response_headers", {})
    return headers


def require_method(request: Request, *methods: str) -> None:
    if request.method not in methods:
        response_headers(request)["allow"] = ", ".join(methods)
        raise MethodNotAllowed(f"Use {' or '.join(methods)}.")


def endpoint(view: View, format_error: ErrorFormat = asgi.format_error) -> Any:
    """Return an ASGI application that calls `view` with the request and its path's arguments.

    A `Refusal` or a crash becomes a response in the protocol's own error format.
    """

    def error_response(request: Request, refusal: Refusal) -> Response:
        count_refusal(refusal)
        response_headers(request).update(asgi.error_headers(refusal))
        status, body = format_error(refusal)
        return asgi.JsonResponse(body, status)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            with as_refusals():
                response = await view(request, **scope["url_route"]["kwargs"])
        except Refusal as refusal:
            response = error_response(request, refusal)
        except (ClientDisconnect, OSError):
            return
        except Exception:
            crashed = Crashed("The server's log says what went wrong.")
            await _respond(request, error_response(request, crashed), send)
            raise
        await _respond(request, response, send)

    return application


async def _respond(request: Request, response: Response, send: Send) -> None:
    asgi.release_body(request)
    # The client may leave or stop reading, and it is too late to report a `Refusal`.
    with suppress(ClientDisconnect, OSError, Refusal), as_refusals():
        await send_response(request, response, send)


async def send_response(request: Request, response: Response, send: Send) -> None:
    response.headers.update(response_headers(request))
    send = asgi.with_send_timeout(send, is_download="content-length" in response.headers)
    await response(request.scope, request.receive, send)


class EndpointRouter:
    """Passes a request to the first route that matches, or else to another ASGI application.

    Channels' router cannot be used, because it would trim the path of all other requests.
    """

    def __init__(self, routes: list[Any], otherwise: Any) -> None:
        self.routes, self.otherwise = routes, otherwise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self.routes:
            if match := route.pattern.match(scope["path"].removeprefix("/")):
                await route.callback({**scope, "url_route": {"kwargs": match[2]}}, receive, send)
                return
        await self.otherwise(scope, receive, send)
