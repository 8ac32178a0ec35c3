"""Additions to Starlette's requests and responses: limits, JSON errors and event streams."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import ExitStack, aclosing, suppress
from typing import Any, TypeVar

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from tenants.errors import Refusal
from tenants.lib.web.transfers import MEMORY, Budget, Transfer, no_room

T = TypeVar("T")

MIN_BYTES_PER_SECOND = 1024


class BodyTooLarge(Refusal):
    status = 413
    code = "body_too_large"


class BodyTimeout(Refusal):
    status = 408
    code = "body_timeout"


def limit_body(
    request: Request, limit: int = settings.MAX_BODY_BYTES, budget: Budget = MEMORY
) -> Request:
    """Return a copy of the request whose body is limited in size, in time and by a shared budget.

    Reading it raises `BodyTooLarge`, `BodyTimeout` or `Overloaded`. Starlette's own limit cannot be
    used, because it always responds in plain text.
    """
    size, is_complete, seconds_left = 0, False, float(settings.SLOW_SENDER_SECONDS)
    transfer = request.scope["transfer"] = Transfer(budget)

    def check(length: int) -> None:
        if length > limit:
            raise BodyTooLarge(f"The body is larger than {limit / 2**20:g} MiB.")

    async def receive() -> Message:
        nonlocal size, is_complete, seconds_left
        if is_complete:
            return await request.receive()
        began = time.monotonic()
        try:
            message = await transfer.wait_for_client(request.receive(), seconds_left)
        except TimeoutError:
            raise BodyTimeout("The body stopped arriving, or arrived too slowly.") from None
        received = len(message.get("body", b""))
        check(size := size + received)
        # Each byte earns time, but time cannot be saved up for a long stall.
        seconds_left += received / MIN_BYTES_PER_SECOND - (time.monotonic() - began)
        seconds_left = min(seconds_left, settings.SLOW_SENDER_SECONDS)
        if not transfer.hold(size):
            raise no_room()
        if is_complete := not message.get("more_body"):
            transfer.finish()
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def release_body(request: Request) -> None:
    """Return the bytes of a body from `limit_body()` to its budget, before a long wait."""
    if transfer := request.scope.get("transfer"):
        transfer.release()


def download_pause_seconds() -> float:
    """Return how long a download may pause, which is longer than a stream of events may.

    The kernel takes more data only when much of its buffer is free, and a download fills it.
    """
    return float(3 * settings.SLOW_READER_SECONDS)


def with_send_timeout(send: Send, *, is_download: bool = False) -> Send:
    """Wrap `send` so that it raises `TimeoutError` if the client has stopped reading."""

    async def send_in_time(message: Message) -> None:
        seconds = download_pause_seconds() if is_download else settings.SLOW_READER_SECONDS
        async with asyncio.timeout(seconds):
            await send(message)

    return send_in_time


async def cancel_on_disconnect(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Return the result of `work`. If the client leaves, cancel it and raise `ClientDisconnect`.

    Read the request's body first, because this discards it.
    """

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    task, watcher = asyncio.create_task(work), asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        watcher.cancel()


class JsonResponse(JSONResponse):
    """A JSON response that can also encode UUIDs and times."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, cls=DjangoJSONEncoder).encode()


def format_error(refusal: Refusal) -> tuple[int, Mapping[str, Any]]:
    """Return the status and body of an error in the REST API's format."""
    return refusal.status, {"error": refusal.describe()}


def error_headers(refusal: Refusal) -> dict[str, str]:
    if refusal.status in (429, 503):
        return {"retry-after": str(refusal.details.get("retry_after", 1))}
    return {"connection": "close"} if isinstance(refusal, BodyTimeout) else {}


def error_response(refusal: Refusal) -> JsonResponse:
    status, body = format_error(refusal)
    return JsonResponse(body, status, error_headers(refusal))


class ClosingStreamingResponse(StreamingResponse):
    """A streaming response that closes its generator and `resources`, however it ends."""

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        resources: ExitStack | None = None,
    ) -> None:
        super().__init__(chunks, headers=headers)
        self._chunks, self._resources = chunks, resources or ExitStack()

    async def stream_response(self, send: Send) -> None:
        async with aclosing(self._chunks):
            await super().stream_response(send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette's version cancels every later `await` too, which would interrupt the clean-up
        # of a generator that must unsubscribe from the broker.
        with self._resources:
            await cancel_on_disconnect(Request(scope, receive), self.stream_response(send))


EVENT_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}


async def close_socket(socket: WebSocket, reason: Refusal) -> None:
    """Close a websocket with 4000 plus the status, or reject its handshake with an HTTP error."""
    # The server raises `RuntimeError` if it has begun to close the socket itself.
    with suppress(OSError, RuntimeError, WebSocketDisconnect):
        if socket.application_state == WebSocketState.CONNECTING:
            await error_response(reason)(socket.scope, socket.receive, socket.send)
        elif socket.client_state == WebSocketState.CONNECTED:
            await socket.close(4000 + reason.status, reason.code)
