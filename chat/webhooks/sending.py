"""Send events to webhooks through the outbox, and keep one receiver from slowing any other."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.utils import timezone

from bots.adapters.http import Gone, post_signed
from bots.adapters.protocol import SendFailed
from chat.models import Webhook, WebhookDelivery
from chat.models.webhooks import TEST_EVENT
from chat.outbound.outbox import Outbox
from chat.sessions.locking import lock_session_row
from chat.webhooks.actions import (
    DISABLED,
    disable_failing_webhook,
    lock_enabled_webhook,
    lock_webhook,
    pending_deliveries,
)
from chat.webhooks.payloads import Payload, payload_of
from tenants.errors import NotFound, Refusal
from tenants.jobs.executor import Job
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, LeaseLost, is_due
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import save
from tenants.unit_of_work import database_now

# All of a workspace's webhooks together stay below its share of `WebhookDelivery.capacity`.
MAX_OPEN_REQUESTS = 8
# A request that ends wakes the next delivery. This covers one whose session was deleted meanwhile.
SLOT_RECHECK = timedelta(minutes=5)
MAX_BACKLOG = 10_000
MAX_LAG = timedelta(hours=1)
"""A receiver that works may exceed `MAX_BACKLOG`, until it is this far behind."""
EVENT_DELETED = "The event was deleted from its session, so it cannot be sent."


class EventDeleted(Refusal):
    code = "event_deleted"


class _NotSent(SendFailed):
    """No request was made, so the receiver is not at fault."""

    retryable = False


class _WebhookOutbox(Outbox[WebhookDelivery, Webhook]):
    def queue_of(self, row: WebhookDelivery) -> dict[str, Any]:
        if row.session_id is None:  # Such events have no order, so each is a queue of its own.
            return {"id": row.id}
        return {"session_id": row.session_id, "webhook_id": row.webhook_id}

    @contextmanager
    def lock_queue(self, row: WebhookDelivery) -> Iterator[Webhook]:
        if (webhook := lock_webhook(row.webhook_id)) is None:
            raise LeaseLost("The webhook was deleted.")
        if row.session_id:
            lock_session_row(id=row.session_id)
        yield webhook

    def after_try(self, owner: Webhook, row: WebhookDelivery, failure: SendFailed | None) -> None:
        if owner.enabled and not isinstance(failure, _NotSent):
            _record_health(owner, row, failure)
        waiting = pending_deliveries(owner).filter(awaits_slot=True, due_at__isnull=False)
        if first := waiting.select_for_update(no_key=True).order_by("created_at").first():
            first.awaits_slot, first.due_at = False, database_now()
            save(first, "awaits_slot", "due_at")
            wake(first)


_outbox = _WebhookOutbox(WebhookDelivery, "event")


def claim_webhook_job(delivery_id: UUID) -> Job | None:
    """Handle a wake-up: lock the webhook and the delivery, and claim the delivery if it is due.

    If the webhook has too many open requests, the delivery waits without occupying the worker.
    """
    rows = WebhookDelivery.objects.filter(id=delivery_id)
    due = rows.filter(due_at__lte=database_now()).values_list("webhook_id", flat=True).first()
    if due is None or (webhook := lock_webhook(due)) is None:
        return None
    delivery = rows.select_for_update(of=["self"], no_key=True).select_related("session").first()
    if delivery is None or not is_due(delivery):
        return None
    leased = WebhookDelivery.objects.filter(webhook=webhook, lease_token__isnull=False)
    if leased.filter(due_at__gt=database_now()).count() >= MAX_OPEN_REQUESTS:
        rows.update(awaits_slot=True, lease_token=None, due_at=database_now() + SLOT_RECHECK)
        return None
    delivery.awaits_slot = False
    send = partial(_post, webhook, delivery, payload_of(delivery))
    return _outbox.claim(delivery, send, "awaits_slot")


def give_up_webhook_delivery(delivery_id: UUID, reason: str) -> None:
    """Lock the delivery's queue, mark the delivery as failed, and advance the queue."""
    if found := WebhookDelivery.objects.filter(id=delivery_id).defer("data").first():
        with _outbox.lock_queue(found) as webhook:
            if delivery := lock_unclaimed(WebhookDelivery, delivery_id):
                _outbox.give_up(webhook, delivery, reason)


def retry_webhook_delivery(delivery: WebhookDelivery) -> WebhookDelivery:
    """Send a delivery again with the same id, or end its backoff. This function locks its queue."""
    lock_enabled_webhook(delivery.webhook_id)
    with _outbox.lock_queue(delivery):
        rows = WebhookDelivery.objects.select_for_update(no_key=True)
        if (locked := rows.filter(id=delivery.id).first()) is None:
            raise NotFound("This delivery was deleted.")
        if payload_of(locked) is None:
            raise EventDeleted(EVENT_DELETED)
        _outbox.send_again(locked)
    return locked


async def _post(
    webhook: Webhook, delivery: WebhookDelivery, payload: Payload | None, claim: Claim
) -> None:
    if not webhook.enabled:
        raise _NotSent(DISABLED)
    if payload is None:
        raise _NotSent(EVENT_DELETED)
    secrets = webhook.secrets_at(timezone.now())
    try:
        await post_signed(webhook.url, secrets, delivery.id, json.dumps(payload), "webhook")
    except SendFailed as failure:
        failure.max_tries = 1 if delivery.type == TEST_EVENT else None
        raise


def _record_health(webhook: Webhook, delivery: WebhookDelivery, failure: SendFailed | None) -> None:
    """Store whether the locked webhook works, and disable it if it is gone or cannot keep up."""
    is_struggling = failure is not None or database_now() - delivery.queued_at > MAX_LAG
    if isinstance(failure, Gone):
        disable_failing_webhook(webhook, "The receiver answered 410 Gone.")
    elif is_struggling and pending_deliveries(webhook)[MAX_BACKLOG:].exists():
        reason = f"More than {MAX_BACKLOG:,} events were waiting. {failure or ''}"
        disable_failing_webhook(webhook, reason.strip())
    elif (error := str(failure or "")) != webhook.error:
        webhook.error = error
        webhook.failing_since = (webhook.failing_since or database_now()) if failure else None
        save(webhook, "error", "failing_since")
