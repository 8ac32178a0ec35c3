"""Save, disable, delete and test webhooks. A change applies to the next unit of work.

The lock order is webhook, session, delivery. So nothing that waits for a webhook holds up a reply.
"""

from datetime import timedelta
from itertools import count
from urllib.parse import urlsplit
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from chat.models import Webhook, WebhookDelivery
from chat.models.webhooks import TEST_EVENT
from tenants import audit
from tenants.configuration import delete_configuration, save_configuration
from tenants.context import Actor
from tenants.errors import NotFound, Refusal
from tenants.jobs.wakeups import wake
from tenants.models import Workspace
from tenants.outbound import validate_http_url
from tenants.unit_of_work import current_unit, database_now

KEEP_LOG_FOR = timedelta(days=7)
DELETE_BATCH_SIZE = 5000
DISABLED = "The webhook was disabled before this event could be sent."
WEBHOOKS = Actor("webhooks")


class WebhookDisabled(Refusal):
    code = "webhook_disabled"

    def __init__(self) -> None:
        super().__init__("This webhook is disabled. Enable it first.")


def lock_webhook(webhook_id: UUID) -> Webhook | None:
    """Lock and return a webhook. Events can still be queued for it."""
    return Webhook.objects.select_for_update(no_key=True).filter(pk=webhook_id).first()


def lock_enabled_webhook(webhook_id: UUID) -> Webhook:
    if (webhook := lock_webhook(webhook_id)) is None:
        raise NotFound("This webhook was deleted.")
    if not webhook.enabled:
        raise WebhookDisabled
    return webhook


def save_webhook(webhook: Webhook) -> None:
    """Validate and save a webhook. Disabling it fails its pending deliveries.

    Events contain conversations, so the caller must have checked the scope `sessions:read`.
    """
    before = lock_webhook(webhook.id)
    webhook.name = webhook.name or _unused_name(webhook)
    webhook.events = sorted(set(webhook.events or ()))
    is_unchanged = before and (before.url, before.enabled) == (webhook.url, webhook.enabled)
    webhook.error = before.error if before and is_unchanged else ""
    webhook.failing_since = before.failing_since if before and is_unchanged else None
    save_configuration(webhook)
    if before and before.enabled and not webhook.enabled:
        _fail_pending(webhook, DISABLED)
    update_subscribed_events()


def delete_webhook(webhook: Webhook) -> None:
    """Delete a webhook with its log. Its pending events are never sent."""
    delete_configuration(webhook)
    update_subscribed_events()


def disable_failing_webhook(webhook: Webhook, reason: str) -> None:
    """Disable a locked webhook on Manyroom's own initiative, and record why."""
    _fail_pending(webhook, f"{DISABLED} {reason}")
    webhook.enabled, webhook.error = False, reason
    webhook.failing_since = webhook.failing_since or database_now()
    webhook.save(update_fields=["enabled", "error", "failing_since"])
    current_unit().actor = WEBHOOKS
    audit.record("webhook.disabled", webhook, reason=reason)
    update_subscribed_events()


def send_test_event(webhook: Webhook) -> WebhookDelivery:
    """Queue a `webhook.test` event, which is tried once."""
    webhook = lock_enabled_webhook(webhook.id)
    delivery = WebhookDelivery.objects.create(
        webhook=webhook,
        type=TEST_EVENT,
        data={"webhook_id": str(webhook.id)},
        position=1,
        due_at=database_now(),
    )
    wake(delivery)
    return delivery


def update_subscribed_events() -> None:
    """Copy the subscribed event types to the workspace's row, which every unit of work reads."""
    unit = current_unit()
    workspace = Workspace.objects.filter(id=unit.context.workspace_id)
    workspace.select_for_update(no_key=True).exists()  # Concurrent changes must see each other.
    lists = Webhook.objects.filter(enabled=True).values_list("events", flat=True)
    unit.webhook_events = sorted({event for events in lists for event in events})
    workspace.update(webhook_events=unit.webhook_events)


def failing_webhooks() -> QuerySet[Webhook]:
    """Return the webhooks whose latest try failed, and those that Manyroom has disabled."""
    return Webhook.objects.filter(failing_since__isnull=False).order_by("name")


def pending_deliveries(webhook: Webhook) -> QuerySet[WebhookDelivery]:
    return WebhookDelivery.objects.filter(webhook=webhook, status=WebhookDelivery.Status.PENDING)


def delete_old_deliveries() -> bool:
    """Delete a batch of old, finished deliveries. Return whether more may remain."""
    cutoff = database_now() - KEEP_LOG_FOR
    old = WebhookDelivery.objects.filter(created_at__lt=cutoff, queued_at__lt=cutoff).exclude(
        status=WebhookDelivery.Status.PENDING
    )
    return old.filter(id__in=old.values("id")[:DELETE_BATCH_SIZE]).delete()[0] == DELETE_BATCH_SIZE


def _fail_pending(webhook: Webhook, reason: str) -> None:
    # This lock waits for the transactions that are queuing events, and later ones skip the webhook.
    Webhook.objects.select_for_update().filter(id=webhook.id).exists()
    pending_deliveries(webhook).update(
        status=WebhookDelivery.Status.FAILED,
        error=reason,
        due_at=None,
        lease_token=None,
        awaits_slot=False,
    )


def _unused_name(webhook: Webhook) -> str:
    try:
        validate_http_url(webhook.url)
        host = (urlsplit(webhook.url).hostname or "")[:190]
    except (ValidationError, ValueError):  # Saving reports the URL's problem.
        return ""
    others = Webhook.objects.exclude(id=webhook.id)
    taken = {name.lower() for name in others.values_list("name", flat=True)}
    names = (f"{host} ({number})" if number > 1 else host for number in count(1))
    return next(name for name in names if name not in taken)
