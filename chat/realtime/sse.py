"""Stream a session's frames as server-sent events, for clients that accept `text/event-stream`."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any
from uuid import UUID

from django.urls.converters import UUIDConverter
from starlette.requests import ClientDisconnect

from chat.realtime.auth import open_feed
from chat.realtime.feed import Feed, Frame
from tenants.api.errors import as_refusals
from tenants.errors import Refusal
from tenants.jobs.event_loop import in_thread
from tenants.lib.web.asgi import (
    EVENT_STREAM_HEADERS,
    ClosingStreamingResponse,
    error_response,
    with_send_timeout,
)

_ROUTE = re.compile(f"/api/v1/sessions/({UUIDConverter.regex})/events")


class ServerSentEvents:
    """ASGI middleware that serves event streams on the event loop, so that they hold no thread.

    Every other request goes to the wrapped application.
    """

    def __init__(self, otherwise: Any) -> None:
        self.otherwise = otherwise

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        route = _ROUTE.fullmatch(scope["path"]) if scope["method"] == "GET" else None
        if not (route and b"text/event-stream" in dict(scope["headers"]).get(b"accept", b"")):
            await self.otherwise(scope, receive, send)
            return
        try:
            with as_refusals():
                feed = await in_thread(open_feed, scope, UUID(route[1]))
        except Refusal as refusal:
            await error_response(refusal)(scope, receive, send)
            return
        response = ClosingStreamingResponse(_events(feed), EVENT_STREAM_HEADERS)
        with suppress(ClientDisconnect, OSError):  # The client left or stopped reading.
            await response(scope, receive, with_send_timeout(send))


async def _events(feed: Feed) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(feed.frames()) as frames:
            async for frame in frames:
                yield _encode(frame)
    except Refusal as refusal:
        yield _encode({"type": "error", "error": refusal.describe()})


def _encode(frame: Frame) -> bytes:
    number = f"id: {frame['seq']}\n" if "seq" in frame else ""
    return f"{number}event: {frame['type']}\ndata: {json.dumps(frame)}\n\n".encode()
