"""Socket Mode: events arrive in envelopes, on a websocket that Slack renews every few hours."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp

from bots.adapters.http_client import unreachable_error
from bots.adapters.network import commit_and_acknowledge
from bots.adapters.protocol import SendFailed
from bots.adapters.slack.web_api import Fields, WebApi
from tenants import outbound

OnConnected = Callable[[], Awaitable[None]]
OnEvent = Callable[[Any], Awaitable[None]]

PING_SECONDS = 30
MIN_RECONNECT_SECONDS = 2


async def listen(api: WebApi, on_connected: OnConnected, on_event: OnEvent) -> None:
    """Receive events until an error is raised. Acknowledge each one after `on_event` returns."""
    timeout = aiohttp.ClientWSTimeout(ws_close=1)  # Slack may not complete the closing handshake.
    while True:
        next_at = time.monotonic() + MIN_RECONNECT_SECONDS
        url = (await api.call("apps.connections.open"))["url"]
        try:
            async with outbound.websocket(url, heartbeat=PING_SECONDS, timeout=timeout) as socket:
                reason = await _until_disconnect(socket, on_connected, on_event)
        except outbound.Unreachable as error:
            raise unreachable_error("Slack", error) from None
        if reason == "link_disabled":
            raise SendFailed("Socket Mode was turned off for this Slack app.", retryable=False)
        if reason == "too_many_websockets":
            raise SendFailed("This Slack app has too many sockets open.")
        await asyncio.sleep(max(0, next_at - time.monotonic()))


async def _until_disconnect(
    socket: aiohttp.ClientWebSocketResponse, on_connected: OnConnected, on_event: OnEvent
) -> str:
    """Handle frames until Slack asks to disconnect, and return the reason that it gives."""
    async for received in socket:
        try:
            frame = Fields(json.loads(received.data))
        except (TypeError, ValueError, RecursionError):
            continue
        envelope_id = frame.get("envelope_id")
        acknowledge = partial(socket.send_json, {"envelope_id": envelope_id})
        match frame.get("type"):
            case "hello":
                await on_connected()
            case "disconnect":
                return frame.get("reason")
            case "events_api":
                await on_event(frame.within("payload").body)
            case "interactive":  # Slack never sends a press again, so waiting longer gains nothing.
                await commit_and_acknowledge(on_event(frame.within("payload").body), acknowledge)
                continue
        if envelope_id:
            await acknowledge()
    raise SendFailed("The connection to Slack was lost.")
