from functools import cache
from typing import Any

from django.conf import settings
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from redis import Redis, RedisError

from tenants.connections import borrowed_connection
from tenants.heartbeats import alive
from tenants.models import Heartbeat

_NEEDED = (Heartbeat.Role.WORKER, Heartbeat.Role.SCHEDULER)


class Liveness:
    """Answers `/healthz` on the loop, so that busy threads do not get the process restarted."""

    def __init__(self, otherwise: Any) -> None:
        self.otherwise = otherwise

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["path"] != "/healthz":
            await self.otherwise(scope, receive, send)
            return
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b'{"status": "ok"}'})


def ready(request: HttpRequest) -> JsonResponse:
    missing = what_is_missing()
    status = "unavailable" if missing else "ok"
    response = JsonResponse({"status": status, "missing": missing}, status=503 if missing else 200)
    response._has_been_logged = True  # type: ignore[attr-defined]  # Probes would flood the log.
    return response


def what_is_missing() -> list[str]:
    """The parts, other than the web role, without which a message would not be answered."""
    try:
        with borrowed_connection():
            missing = [role.value for role in _NEEDED if not alive(role).exists()]
    except DatabaseError:
        missing = ["database"]
    try:
        broker().ping()
    except RedisError:
        missing.append("broker")
    return missing


@cache
def broker() -> Redis:
    return Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2)
