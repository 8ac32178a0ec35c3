"""Authenticate a request for a session's stream, over a websocket or server-sent events."""

from typing import Any
from urllib.parse import parse_qsl
from uuid import UUID

from django.conf import settings
from django.http import parse_cookie
from starlette.requests import empty_receive

from chat.models import Session
from chat.realtime.feed import Feed
from chat.sessions.locking import SessionGone
from chat.sessions.tickets import redeem_ticket
from tenants.auth.access import Access, authenticate_key, authorize_login, load_login, require_scope
from tenants.db.connections import borrowed_connection
from tenants.errors import Forbidden, Refusal
from tenants.lib.web.asgi import error_response
from tenants.permissions import Scope
from tenants.unit_of_work import unit_of_work


def open_feed(scope: Any, session_id: UUID) -> Feed:
    """Authenticate an ASGI request and return its feed, or raise a `Refusal`.

    This function blocks, so call it in a thread.
    """
    headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
    query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
    if "authorization" in headers:
        access = authenticate_key(headers["authorization"], [Scope.SESSIONS_READ])
    elif "ticket" in query:
        access = redeem_ticket(query["ticket"], session_id)
    else:
        access = _access_by_cookie(scope, headers, query)
    with unit_of_work(access.workspace_id):
        require_scope(access, Scope.SESSIONS_READ)
        session = Session.objects.filter(id=session_id).first()
        if session is None or not access.can_access_bot(session.bot_id):
            raise SessionGone

    after = headers.get("last-event-id") or query.get("after", "0")
    return Feed(access, session_id, int(after) if after.isdecimal() and len(after) < 19 else -1)


async def send_error(send: Any, refusal: Refusal, prefix: str = "") -> None:
    """Send an error in the REST API's format. For a websocket, `prefix` is `websocket.`."""
    scope = {"type": "websocket" if prefix else "http"}
    await error_response(refusal)(scope, empty_receive, send)


def _access_by_cookie(scope: Any, headers: dict[str, str], query: dict[str, str]) -> Access:
    cookie = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
    with borrowed_connection():
        slug = headers.get("x-workspace") or query.get("workspace")
        access = authorize_login(*load_login(cookie), slug, [Scope.SESSIONS_READ])
    # CORS protects HTTP responses, but any site can open a websocket with the user's cookie.
    own_origins = {f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")}
    if scope["type"] == "websocket" and headers.get("origin") not in own_origins:
        raise Forbidden("A login cookie can open a websocket only from this site's own pages.")
    return access
