"""The models for event webhooks, their outbox, and the quota warnings that were sent."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from bots.models import SigningModel
from chat.models.messages import OutboxWork
from chat.models.sessions import Session
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.jobs.models import due_index, sweepable
from tenants.models import TenantModel
from tenants.outbound import validate_public_url
from tenants.scoping import TenantForeignKey

MAX_WEBHOOKS = 20
TEST_EVENT = "webhook.test"


class WebhookEvent(models.TextChoices):
    SESSION_CREATED = "session.created", "A session began"
    MESSAGE_CREATED = "message.created", "A message or a reply was stored"
    HANDOFF_REQUESTED = "handoff.requested", "A session waits for a person"
    SESSION_RESOLVED = "session.resolved", "A session was resolved"
    FEEDBACK_CREATED = "feedback.created", "A reply was rated"
    ATTEMPT_FAILED = "attempt.failed", "The bot could not answer"
    DELIVERY_FAILED = "delivery.failed", "A reply could not be delivered"
    QUOTA_WARNING = "quota.warning", "80% of a monthly quota is used"


class Webhook(SigningModel):
    """A URL that receives some of the workspace's events."""

    name = models.CharField(
        max_length=200, blank=True, help_text="If empty, the webhook is named after the URL's host."
    )
    url = EncryptedTextField("URL", validators=[validate_public_url])
    events = ArrayField(models.CharField(max_length=50, choices=WebhookEvent))
    enabled = models.BooleanField(
        default=True, help_text="Events that happen while a webhook is disabled are never sent."
    )
    error = models.TextField(blank=True, editable=False)
    """Why the latest try failed, or why Manyroom disabled the webhook."""
    failing_since = models.DateTimeField(null=True, editable=False)

    class Meta:
        constraints = [
            *tenant_constraints(target=True),
            # With a plain column, a rename would lock the row as a deletion does, and the events
            # of that moment would skip the webhook.
            models.UniqueConstraint("workspace", Lower("name"), name="webhook_name"),
        ]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        others = Webhook.objects.exclude(id=self.id)
        if others.filter(name__iexact=self.name).exists():
            raise ValidationError({"name": "This workspace already has a webhook with this name."})
        if self._state.adding and others.count() >= MAX_WEBHOOKS:
            raise ValidationError(f"A workspace can have at most {MAX_WEBHOOKS} webhooks.")


class WebhookDelivery(OutboxWork):
    """One event for one webhook. Each webhook has its own queue for each session.

    It holds no copy of anybody's words. Those are read from the session's log when they are needed,
    so whatever erases them there erases them here.
    """

    task_name = "chat.deliver_webhook"
    queue = "webhooks"
    capacity = 1000

    webhook = TenantForeignKey(Webhook, related_name="+")
    session = TenantForeignKey(Session, null=True, related_name="+")
    type = models.CharField("event", max_length=50)
    event_seq = models.PositiveBigIntegerField(null=True)
    """The number of the event in the session's log. If NULL, `data` describes the event."""
    data: "models.JSONField[Any]" = models.JSONField(default=dict)
    awaits_slot = models.BooleanField(default=False)
    """Whether it was due while the webhook had as many open requests as it may have."""

    class Meta:
        verbose_name_plural = "webhook deliveries"
        constraints = [
            *tenant_constraints(owned_by=["webhook", "session"]),
            sweepable(),
            models.UniqueConstraint(
                fields=["workspace", "session", "webhook"],
                condition=Q(due_at__isnull=False),
                name="one_webhook_delivery_at_a_time",
            ),
        ]
        indexes = [
            due_index(),
            models.Index(
                fields=["workspace", "session", "webhook", "position"], name="webhookdelivery_order"
            ),
            models.Index(
                fields=["workspace", "webhook", "status", "created_at"],
                name="webhookdelivery_status",
            ),
            models.Index(
                fields=["workspace", "webhook"],
                condition=Q(lease_token__isnull=False),
                name="webhookdelivery_open",
            ),
            models.Index(fields=["workspace", "created_at"], name="webhookdelivery_listing"),
        ]

    def __str__(self) -> str:
        return f"{self.type} {self.id.hex[:8]}"


class QuotaWarning(TenantModel):
    """The record that `quota.warning` was sent for one quota in one month."""

    quota = models.CharField(max_length=50)
    month = models.DateField()

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "quota", "month"], name="one_quota_warning"
            ),
        ]
