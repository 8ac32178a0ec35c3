"""Keep a chat's reply window and reply handle, for adapters that set `needs_reply_context`."""

from datetime import datetime
from typing import Any

from bots.messages import Inbound, ReplyContext
from chat.models import Receipt, Session
from tenants.lib.text import sanitize_json_for_postgres
from tenants.unit_of_work import database_now


def record_reply_context(session: Session, inbound: Inbound) -> None:
    """Open the reply window, unless the message is a duplicate or a later one has arrived.

    The caller must hold the session's lock, and must not have accepted the message yet.
    """
    sent_at = min(inbound.sent_at or database_now(), database_now())
    if inbound.sent_at and session.last_inbound_at and sent_at < session.last_inbound_at:
        return
    if inbound.id and Receipt.objects.filter(session=session, client_id=inbound.id).exists():
        return
    session.last_inbound_at = sent_at
    if inbound.reply_handle:
        handle = sanitize_json_for_postgres(dict(inbound.reply_handle))
        session.reply_handle = {"handle": handle, "sender_id": inbound.sender.id}


def reply_context_of(session: Session) -> ReplyContext:
    """Return the context for a reply that is sent now. This needs a unit of work, but no query."""
    age = database_now() - session.last_inbound_at if session.last_inbound_at else None
    handle = _stored(session).get("handle")
    return ReplyContext(age, handle if isinstance(handle, dict) else {})


def close_reply_window(session: Session, refused_at: datetime | None) -> None:
    """Close the window, unless a message has opened it since the network refused a reply.

    The caller must hold the session's lock.
    """
    if not (refused_at and session.last_inbound_at and session.last_inbound_at > refused_at):
        session.last_inbound_at = None


def handle_sender_id(session: Session) -> str:
    """Return the id of the person whose message gave the session its reply handle."""
    return str(_stored(session).get("sender_id", ""))


def _stored(session: Session) -> dict[str, Any]:
    return session.reply_handle if isinstance(session.reply_handle, dict) else {}
