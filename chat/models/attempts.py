"""The models for attempts and their steps."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from chat.models.sessions import MAX_ID_LENGTH, Session
from chat.models.usage import dollars_field
from pipelines.models import Pipeline
from tenants.constraints import tenant_constraints
from tenants.jobs.models import LeasedWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

LIVE_STATUSES = ["queued", "running", "cancelling"]


class Attempt(LeasedWork):
    """One run of a pipeline, to answer one or more messages."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        CANCELLING = "cancelling"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class FinishReason(models.TextChoices):
        STOP = "stop"
        LENGTH = "length"
        CONTENT_FILTER = "content_filter"

    task_name = "chat.run_attempt"
    still_wanted = "status <> 'cancelling'"

    session = TenantForeignKey(Session, related_name="attempts")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    pipeline_revision = models.PositiveIntegerField(
        null=True,
        help_text="The number of the pipeline's revision that the attempt ran, or last resumed "
        "with. It is null until the attempt starts.",
    )
    turn = models.PositiveBigIntegerField()
    """The attempt's order in its session.

    It comes from the event counter, so it is never reused.
    """
    message_ids = ArrayField(models.UUIDField())
    """The messages that the attempt answers, in order."""
    is_scheduled = models.BooleanField(default=False, db_default=False)
    """Whether a schedule started the attempt, so that nobody is waiting for it."""
    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    error_code = models.CharField(max_length=50, blank=True)
    error = models.TextField(blank=True)
    finish_reason = models.CharField(max_length=20, choices=FinishReason, blank=True)
    """Why the reply ended. It is empty unless the attempt is completed."""
    warnings: "models.JSONField[Any]" = models.JSONField(default=list)
    """How the attempt did less than was asked, as a list of `{code, message}`."""
    draft = models.PositiveBigIntegerField(default=0)
    """The number of the event at which `partial_text` was last reset."""
    partial_text = models.TextField(blank=True)
    preview_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """The external id of the preview message, which shows the text so far."""
    awaited_step_id = models.UUIDField(null=True)
    """The approval step that the attempt is waiting for. It holds no lease while it waits."""
    workers_lost = models.PositiveSmallIntegerField(default=0)
    model = models.CharField(max_length=200, blank=True)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    usage_estimated = models.BooleanField(default=False)
    """Whether the token counts include estimates, because a server reported none."""
    charges: "models.JSONField[Any]" = models.JSONField(default=list, db_default=[])
    """The model calls so far, by model. Steps and checkpoints save them, in case of a crash."""
    cost = dollars_field(null=True)
    """The dollars that the ended attempt cost, or None if any price is unknown."""
    known_cost = dollars_field()
    flushed_at = models.DateTimeField(null=True)
    """When the attempt's buffer was flushed, if its messages waited in an open buffer."""
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"], refers_to=["pipeline"], target=True),
            sweepable(),
            models.UniqueConstraint(fields=["workspace", "session", "turn"], name="attempt_order"),
            models.UniqueConstraint(
                fields=["workspace", "session"],
                condition=Q(status__in=LIVE_STATUSES),
                name="one_live_attempt",
            ),
        ]
        indexes = [
            due_index(),
            # `id` keeps this index as large as `attempt_order`. PostgreSQL would otherwise prefer
            # it when reading the attempts of a very large session.
            models.Index(fields=["workspace", "created_at", "id"], name="attempt_listing"),
            models.Index(
                fields=["workspace", "created_at"],
                condition=Q(status="failed"),
                name="attempt_failed",
            ),
            models.Index(
                fields=["workspace", "created_at"],
                condition=~Q(warnings=[]),
                name="attempt_warned",
            ),
            models.Index(
                fields=["workspace"],
                condition=Q(is_scheduled=True, finished_at__isnull=True),
                name="attempt_scheduled",
            ),
        ]

    def __str__(self) -> str:
        return f"Attempt {self.id.hex[:8]}"


class Step(TenantModel):
    """Something that happened during an attempt, such as a tool call or a restart."""

    attempt = TenantForeignKey(Attempt, related_name="steps")
    position = models.PositiveBigIntegerField()
    kind = models.CharField(max_length=50)
    text = models.TextField()
    data: "models.JSONField[Any]" = models.JSONField(default=dict)

    class Meta:
        ordering = ["position"]
        constraints = [
            *tenant_constraints(owned_by=["attempt"]),
            models.UniqueConstraint(fields=["workspace", "attempt", "position"], name="step_order"),
        ]
