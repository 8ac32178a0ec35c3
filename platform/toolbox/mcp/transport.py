"""Carries the MCP SDK's requests through the outbound guard."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import aiohttp
import httpx2
from mcp.types import INTERNAL_ERROR

from tenants import outbound

MAX_RESPONSE_BYTES = 4 * 2**20
# A server can make the SDK send requests, by pinging it or by breaking off a stream.
MAX_REQUESTS = 1000
_TIMEOUT = aiohttp.ClientTimeout(total=90)
_FAREWELL_TIMEOUT = aiohttp.ClientTimeout(total=2)
# aiohttp frames and decompresses for itself.
_OF_THE_WIRE = {
    b"accept-encoding",
    b"connection",
    b"content-encoding",
    b"content-length",
    b"host",
    b"transfer-encoding",
    b"user-agent",
}


class TransportFailure(httpx2.TransportError):
    """Its message is our own, and safe to show."""


class GuardedTransport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._requests = 0

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)  # We have no use for what a server sends unasked.
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            raise TransportFailure(f"It took more than {MAX_REQUESTS:,} requests.")
        exchange = AsyncExitStack()
        asking = outbound.request(
            request.method,
            str(request.url),
            headers={k: v for k, v in request.headers.items() if k.encode() not in _OF_THE_WIRE},
            data=await request.aread() or None,
            timeout=_FAREWELL_TIMEOUT if request.method == "DELETE" else _TIMEOUT,
        )
        try:
            response = await exchange.enter_async_context(asking)
        except outbound.Unreachable as error:
            raise TransportFailure(str(error)) from None
        status = response.status
        if status in (401, 403) or (status >= 400 and response.content_type != "application/json"):
            await exchange.aclose()
            return _naming_the_status(status)
        headers = [pair for pair in response.raw_headers if pair[0].lower() not in _OF_THE_WIRE]
        return httpx2.Response(status, headers=headers, stream=_Body(response, exchange))


def _naming_the_status(status: int) -> httpx2.Response:
    """The SDK would say only that there was an error."""
    hint = " Check the token." if status in (401, 403) else ""
    error = {"code": INTERNAL_ERROR, "message": f"It answered HTTP {status}.{hint}"}
    return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error})


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: AsyncExitStack) -> None:
        self._response, self._exchange = response, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        while chunk := await self._read():
            size += len(chunk)
            if size > MAX_RESPONSE_BYTES:
                raise TransportFailure(f"Its answer is over {MAX_RESPONSE_BYTES // 2**20} MiB.")
            yield chunk

    async def _read(self) -> bytes:
        try:
            return await self._response.content.read(2**16)
        except (aiohttp.ClientError, TimeoutError):
            raise TransportFailure("The connection broke before the answer was complete.") from None

    async def aclose(self) -> None:
        self._response.release()  # Before any await, which a cancelled scope would refuse.
        await self._exchange.aclose()
