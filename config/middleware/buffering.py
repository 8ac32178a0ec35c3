"""ASGI middleware that buffers request and response bodies, within limits of size and time."""

import re
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Any

from django.conf import settings
from starlette.requests import ClientDisconnect, Request

from chat.inbound.admission import count_refusal
from config.views.errors import refusal_response
from tenants.errors import Overloaded, Refusal, Unavailable
from tenants.lib.web.asgi import download_pause_seconds, limit_body, release_body
from tenants.lib.web.transfers import DISK, FREE_BYTES, MEMORY, Transfer

CHUNK_BYTES = 2**16
_DOCUMENT_PATHS = re.compile(
    r"/api/v1/knowledge-bases/[^/]+/documents.*|/admin/research/document/.*"
)


class BufferingMiddleware:
    """Buffers the whole request, up to the size limit, and then the whole response.

    A slow client then occupies no thread, and a chunked body gets the length that WSGI needs.
    """

    def __init__(self, application: Any) -> None:
        self.application = application

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with SpooledTemporaryFile(settings.MAX_BODY_BYTES) as response:
            start: dict[str, Any] = {}

            async def buffer(message: dict[str, Any]) -> None:
                if message["type"] == "http.response.start":
                    start.update(message)
                response.write(message.get("body", b""))

            try:
                await self._call_with_whole_body(Request(scope, receive), buffer)
            except ClientDisconnect:
                return
            except Refusal as refusal:
                count_refusal(refusal)
                await refusal_response(scope["path"], refusal)(scope, receive, send)
                return
            if start:  # There is no response if the client left while its request waited.
                with suppress(TimeoutError, Overloaded):  # Returning closes the connection.
                    await _send_response(start, response, send)

    async def _call_with_whole_body(self, request: Request, send: Any) -> None:
        limit = _limit_for(request.scope["path"])
        budget = DISK if limit > settings.MAX_BODY_BYTES else MEMORY
        with SpooledTemporaryFile(FREE_BYTES if budget is DISK else limit) as body:
            try:
                async for chunk in limit_body(request, limit, budget).stream():
                    body.write(chunk)
                size = body.tell()
                body.seek(0)
            except OSError:
                with suppress(OSError):  # Closing flushes, which fails in the same way.
                    body.close()
                raise Unavailable("The server has no room for the upload.") from None

            async def replay() -> dict[str, Any]:
                chunk = body.read(CHUNK_BYTES)
                return {"type": "http.request", "body": chunk, "more_body": body.tell() < size}

            headers = [each for each in request.scope["headers"] if each[0] != b"content-length"]
            headers.append((b"content-length", b"%d" % size))
            changes = {"headers": headers, "is_disconnected": request.is_disconnected}
            await self.application({**request.scope, **changes}, replay, send)
        release_body(request)


async def _send_response(start: dict[str, Any], body: Any, send: Any) -> None:
    size, more = body.tell(), True
    body.seek(0)
    transfer = Transfer(DISK if size > settings.MAX_BODY_BYTES else MEMORY)
    seconds = download_pause_seconds()
    await transfer.wait_for_client(send(start), seconds)
    while more:
        transfer.hold(size)  # The request has had its effect, so respond even without room.
        chunk, more = body.read(CHUNK_BYTES), body.tell() < size
        message = {"type": "http.response.body", "body": chunk, "more_body": more}
        await transfer.wait_for_client(send(message), seconds)


def _limit_for(path: str) -> int:
    if path == "/api/v1/attachments":  # Allow for base64 encoding.
        return settings.MAX_ATTACHMENT_BYTES * 3 // 2
    if path == "/admin/research/document/add/":  # This form takes several files.
        return settings.MAX_UPLOAD_BYTES + settings.MAX_BODY_BYTES
    if _DOCUMENT_PATHS.fullmatch(path):  # Allow for the form's other fields.
        return settings.MAX_DOCUMENT_BYTES + settings.MAX_BODY_BYTES
    return settings.MAX_BODY_BYTES
