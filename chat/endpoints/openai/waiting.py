"""Wait for a reply on behalf of a client of either protocol, whole or as a stream of events."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from django.conf import settings
from starlette.requests import Request
from starlette.responses import Response

from chat.endpoints.openai.errors import ReplyRestarted, ReplyTimeout
from chat.endpoints.wait_for_reply import PendingReply, Reply, await_reply, stream_reply
from tenants.errors import Refusal
from tenants.lib.web.asgi import EVENT_STREAM_HEADERS, ClosingStreamingResponse

SDK_TIMEOUT_SECONDS = 600


class StreamEncoder(ABC):
    """Encodes the parts of one reply as a protocol's server-sent events."""

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def delta(self, text: str) -> bytes: ...

    @abstractmethod
    def ending(self, reply: Reply) -> bytes: ...

    @abstractmethod
    def failure(self, refusal: Refusal) -> bytes: ...


async def await_whole_reply(request: Request, pending: PendingReply) -> Reply:
    try:
        # Time out before the client does, because an SDK that times out resends the message.
        async with asyncio.timeout(0.9 * _client_timeout(request)):
            return await await_reply(pending)
    except TimeoutError:
        raise ReplyTimeout from None


def event_stream(encoder: StreamEncoder, pending: PendingReply) -> Response:
    return ClosingStreamingResponse(_events(encoder, pending), EVENT_STREAM_HEADERS)


def warnings_field(reply: Reply) -> dict[str, Any]:
    """Return the attempt's warnings as an extra field of a response, if there are any."""
    return {"warnings": reply.warnings} if reply.warnings else {}


async def _events(encoder: StreamEncoder, pending: PendingReply) -> AsyncGenerator[bytes, None]:
    sent, written_at = "", time.monotonic()
    yield encoder.opening()
    try:
        async with aclosing(stream_reply(pending)) as updates:
            while not isinstance(latest := await anext(updates), Reply):
                # After a restart, nothing is sent until the draft passes what was already sent.
                if not sent.startswith(latest):
                    piece, sent = _rest_of(latest, sent, encoder), latest
                elif time.monotonic() - written_at > settings.HEARTBEAT_SECONDS / 2:
                    piece = b": keep-alive\n\n"
                else:
                    continue
                written_at = time.monotonic()
                yield piece
        ending = _rest_of(latest.text, sent, encoder) + encoder.ending(latest)
    except Refusal as refusal:
        ending = encoder.failure(refusal)
    yield ending


def _rest_of(text: str, sent: str, encoder: StreamEncoder) -> bytes:
    if not text.startswith(sent):
        raise ReplyRestarted
    return encoder.delta(rest) if (rest := text[len(sent) :]) else b""


def _client_timeout(request: Request) -> float:
    """Return the client's read timeout in seconds, which OpenAI's SDKs send in a header."""
    try:
        seconds = float(request.headers["x-stainless-read-timeout"])
    except (KeyError, ValueError):
        return SDK_TIMEOUT_SECONDS
    return seconds if 0 < seconds < 86_400 else SDK_TIMEOUT_SECONDS
