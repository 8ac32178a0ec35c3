"""The HTTP and websocket routes that a `Network` can list in its `routes`.

A route's `path` is fixed text with one parameter, `<uuid:bot_id>`. It has no leading slash. Its
methods are given by name, and are called on that bot's adapter. Anyone can send a request to a
route, so the adapter must authenticate it. Raise a `Refusal` to reject it.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, eq=False)
class HttpRoute:
    """A route for HTTP requests, such as a webhook."""

    path: str
    handler: str
    """An async method that takes a Starlette `Request` and an `Ingress`, and returns a `Response`.

    The body has already been read, up to the size limit.
    """
    methods: tuple[str, ...] = ("POST",)
    max_body_bytes: int | None = None
    """The size limit of a body, if the network needs more than the usual 1 MiB."""


@dataclass(frozen=True, slots=True, eq=False)
class SocketRoute:
    """A route for a websocket that the network opens. A new socket replaces the bot's older one."""

    path: str
    handler: str
    """An async method that takes a Starlette `WebSocket` and an `Ingress`, and accepts the socket.

    The socket is closed when the method returns. The method is cancelled if the bot changes.
    """
    authenticate: str
    """An async method that takes the `WebSocket`. It runs before an older socket is replaced."""


Route = HttpRoute | SocketRoute
