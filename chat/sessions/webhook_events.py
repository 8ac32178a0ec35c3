"""Put events into the webhooks' outbox, in the transaction in which they happen.

The unit of work knows which types have a subscriber, so any other event costs no statement.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from chat.models import Event, WebhookDelivery
from tenants.db import prepared
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import insert
from tenants.unit_of_work import current_unit

# Only a webhook that is being deleted or disabled has a lock that conflicts with this one. It is
# skipped, so that a reply neither waits for it nor fails on its foreign key.
_SUBSCRIBERS = """
    SELECT id, array_to_string(events, ' '),
        (SELECT coalesce(max(position), 0) FROM chat_webhookdelivery
            WHERE workspace_id = hook.workspace_id AND session_id = %s AND webhook_id = hook.id),
        EXISTS (SELECT FROM chat_webhookdelivery
            WHERE workspace_id = hook.workspace_id AND session_id = %s AND webhook_id = hook.id
            AND due_at IS NOT NULL)
    FROM chat_webhook hook WHERE workspace_id = %s AND enabled FOR KEY SHARE SKIP LOCKED
"""


class _NewEvent(NamedTuple):
    type: str
    seq: int | None
    data: dict[str, Any]


def has_subscriber(event_type: str) -> bool:
    return event_type in current_unit().webhook_events


def emit_logged_events(session_id: UUID, events: Sequence[Event]) -> None:
    """Queue new events of a session's log. The caller must hold the session's lock."""
    if wanted := [_NewEvent(e.type, e.seq, {}) for e in events if has_subscriber(e.type)]:
        _enqueue(session_id, wanted)


def emit_event(event_type: str, data: dict[str, Any], session_id: UUID | None = None) -> None:
    """Queue an event that is in no session's log. The caller must hold the session's lock, if any.

    `data` is kept when a message is deleted, so it must not contain anybody's words.
    """
    if has_subscriber(event_type):
        _enqueue(session_id, [_NewEvent(str(event_type), None, data)])


def _enqueue(session_id: UUID | None, events: list[_NewEvent]) -> None:
    """Insert a delivery for each event and subscriber, and wake those that head their queues."""
    unit = current_unit()
    subscribers = prepared.run(_SUBSCRIBERS, [session_id, session_id, unit.context.workspace_id])
    deliveries: list[WebhookDelivery] = []
    for webhook_id, types, last_position, has_head in subscribers.rows:
        wanted = [event for event in events if event.type in types.split()]
        deliveries += [
            WebhookDelivery(
                webhook_id=webhook_id,
                session_id=session_id,
                type=event.type,
                event_seq=event.seq,
                data=event.data,
                position=last_position + number,
                due_at=unit.now if number == 1 and not has_head else None,
            )
            for number, event in enumerate(wanted, 1)
        ]
    if deliveries:
        insert(*deliveries)
    for delivery in deliveries:
        if delivery.due_at:
            wake(delivery)
