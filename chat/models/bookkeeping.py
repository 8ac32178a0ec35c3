from django.db import models

from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.work.models import DueWork, due_index, sweepable


class Retention(DueWork):
    """The timer of a workspace that keeps messages for a limited time: see `chat.retention`."""

    task_name = "chat.apply_retention"
    travels = False

    days = models.PositiveIntegerField()
    """The setting that the current round began under."""
    done_up_to = models.UUIDField(null=True)
    """The last session that this round has finished."""
    removed_messages = models.PositiveBigIntegerField(default=0)
    removed_sessions = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [
            *tenant_constraints(),
            sweepable(),
            models.UniqueConstraint(fields=["workspace"], name="one_retention"),
        ]
        indexes = [due_index()]


class DailyUsage(TenantModel):
    """A part of one day's total for a bot and a model: see `chat.usage`."""

    day = models.DateField()
    bot_id = models.UUIDField(null=True)
    bot_name = models.CharField(max_length=200, blank=True)
    model = models.CharField(max_length=200, blank=True)
    shard = models.PositiveSmallIntegerField()
    attempts = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "day", "bot_id", "model", "shard"],
                nulls_distinct=False,
                name="one_usage_row",
            ),
        ]


class Activity(TenantModel):
    """A part of one hour's total for one outcome: see `chat.activity`."""

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"
        STOPPED = "stopped", "Stopped before any attempt"
        UNDELIVERED = "undelivered", "A try to deliver failed"

    hour = models.DateTimeField()
    outcome = models.CharField(max_length=20, choices=Outcome)
    bot_id = models.UUIDField(null=True)
    speed = models.PositiveSmallIntegerField()
    """The class of its replies' times."""
    shard = models.PositiveSmallIntegerField()
    count = models.PositiveBigIntegerField()
    messages = models.PositiveBigIntegerField()
    milliseconds = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "hour", "outcome", "bot_id", "speed", "shard"],
                nulls_distinct=False,
                name="one_activity_row",
            ),
        ]
