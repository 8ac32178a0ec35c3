"""The liveness (`/healthz`) and readiness (`/readyz`) probes."""

from functools import cache
from typing import Any

from django.conf import settings
from django.db import DatabaseError, OperationalError, connection
from django.http import HttpRequest, JsonResponse
from psycopg.errors import ConfigurationLimitExceeded, DiskFull
from redis import Redis, RedisError

from tenants.db.connections import borrowed_connection
from tenants.jobs.heartbeats import live_heartbeats
from tenants.lib.web import asgi
from tenants.models import Heartbeat

_REQUIRED_ROLES = (Heartbeat.Role.WORKER, Heartbeat.Role.SCHEDULER)
# These rows do not fit in the memory allowed, so about 280 KB go to disk. That needs no privilege
# and leaves nothing behind. The statements form one transaction, and the setting ends with it.
_WRITE_TEMPORARY_FILE = """
    SELECT set_config('work_mem', '64kB', true); SELECT count(*) FROM generate_series(1, 20000)
"""


class LivenessMiddleware:
    """Answers `/healthz` on the event loop, so that busy threads do not cause a restart."""

    def __init__(self, otherwise: Any) -> None:
        self.otherwise = otherwise

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["path"] != "/healthz":
            await self.otherwise(scope, receive, send)
            return
        await asgi.JsonResponse({"status": "ok"})(scope, receive, send)


def ready(request: HttpRequest) -> JsonResponse:
    missing = missing_services()
    status = "unavailable" if missing else "ok"
    response = JsonResponse({"status": status, "missing": missing}, status=503 if missing else 200)
    response._has_been_logged = True  # type: ignore[attr-defined]  # Probes would flood the log.
    return response


def missing_services() -> list[str]:
    """Return the names of the unavailable services that are needed to answer a message.

    The web role is not checked.
    """
    try:
        with borrowed_connection():
            missing = [role.value for role in _REQUIRED_ROLES if not live_heartbeats(role).exists()]
            missing += [] if _database_has_room() else ["disk"]
    except DatabaseError:
        missing = ["database"]
    try:
        broker().ping()
    except RedisError:
        missing.append("broker")
    return missing


def _database_has_room() -> bool:
    """Return whether PostgreSQL can still write a new file.

    Heartbeats do not show this, because they reuse their pages on a full disk.
    """
    try:
        with connection.cursor() as cursor:
            cursor.execute(_WRITE_TEMPORARY_FILE)
    except OperationalError as error:
        if isinstance(error.__cause__, DiskFull | ConfigurationLimitExceeded):
            return False
        raise
    return True


@cache
def broker() -> Redis:
    return Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2)
