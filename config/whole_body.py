import json
from typing import Any

from django.conf import settings


class WholeBody:
    """Reads a request's body, up to the limit, before the application sees the request.

    A slow sender then holds no thread, and a chunked body gets the length that WSGI needs.
    """

    def __init__(self, application: Any) -> None:
        self.application = application

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        limit = settings.MAX_BODY_BYTES
        size = int(dict(scope["headers"]).get(b"content-length", 0))
        body, more = bytearray(), True
        while more and size <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            size, more = max(size, len(body)), message.get("more_body", False)
        if size > limit:
            await _refuse(send, f"The body is larger than {limit // 2**20} MiB.")
            return

        async def replay() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        headers = [header for header in scope["headers"] if header[0] != b"content-length"]
        headers.append((b"content-length", b"%d" % len(body)))
        await self.application({**scope, "headers": headers}, replay, send)


async def _refuse(send: Any, message: str) -> None:
    body = json.dumps({"error": {"code": "body_too_large", "message": message}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": body})
