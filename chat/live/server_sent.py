"""A session's frames as server-sent events, for a client that accepts `text/event-stream`."""

import asyncio
import json
import re
from contextlib import aclosing, suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from django.urls.converters import UUIDConverter

from chat.live.admission import deny, open_feed
from chat.live.feed import Feed, Frame
from tenants.api.errors import as_refusals
from tenants.errors import Refusal
from tenants.loop import in_thread

_ROUTE = re.compile(f"/api/v1/sessions/({UUIDConverter.regex})/events")
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class ServerSentEvents:
    """Streams on the loop, where a waiting client holds no thread. Other requests pass through."""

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
            await deny(send, refusal)
            return
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        async with asyncio.TaskGroup() as tasks:
            pump = tasks.create_task(_send_feed(feed, send))
            watcher = tasks.create_task(_until_disconnect(receive))
            pump.add_done_callback(lambda _: watcher.cancel())
            watcher.add_done_callback(lambda _: pump.cancel())


async def _until_disconnect(receive: Any) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _send_feed(feed: Feed, send: Any) -> None:
    async def write(text: str, more: bool = True) -> None:
        async with asyncio.timeout(settings.SLOW_READER_SECONDS):
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    with suppress(OSError):  # The client has gone, or has stopped reading.
        last = ""
        try:
            async with aclosing(feed.frames()) as frames:
                async for frame in frames:
                    await write(_encode(frame))
        except Refusal as refusal:
            last = _encode({"type": "error", "error": refusal.describe()})
        await write(last, more=False)


def _encode(frame: Frame) -> str:
    number = f"id: {frame['seq']}\n" if "seq" in frame else ""
    return f"{number}event: {frame['type']}\ndata: {json.dumps(frame)}\n\n"
