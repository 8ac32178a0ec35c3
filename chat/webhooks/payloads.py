"""Build the bodies of webhook deliveries, for sending and for the log."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Q

from chat.models import Event, WebhookDelivery
from chat.sessions.serializers import SessionChatSerializer

Payload = dict[str, Any]


def payloads_of(deliveries: Sequence[WebhookDelivery]) -> dict[UUID, Payload | None]:
    """Return each delivery's body by its id, or None if its event was deleted from the log.

    The deliveries' sessions should be loaded already.
    """
    wanted = [Q(session_id=d.session_id, seq=d.event_seq) for d in deliveries if d.event_seq]
    events = Event.objects.filter(Q(*wanted, _connector=Q.OR)) if wanted else ()
    # A redacted event has another type, so it is not found.
    logged: dict[Any, Any] = {(e.session_id, e.seq, e.type): e.data for e in events}
    return {
        each.id: _payload(
            each,
            logged.get((each.session_id, each.event_seq, each.type))
            if each.event_seq
            else each.data,
        )
        for each in deliveries
    }


def payload_of(delivery: WebhookDelivery) -> Payload | None:
    return payloads_of([delivery])[delivery.id]


def _payload(delivery: WebhookDelivery, data: dict[str, Any] | None) -> Payload | None:
    if data is None:
        return None
    if session := delivery.session:
        data = {
            **data,
            "session_id": str(session.id),
            "bot_id": session.bot_id and str(session.bot_id),
            "chat": dict(SessionChatSerializer(session).data) if session.chat_id else None,
        }
    timestamp = delivery.created_at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"type": delivery.type, "timestamp": timestamp, "data": data}
