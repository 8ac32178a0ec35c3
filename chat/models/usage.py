"""The models for retention timers, usage totals and activity totals."""

from decimal import Decimal
from typing import Any

from django.db import models

from tenants.constraints import tenant_constraints
from tenants.jobs.models import DueWork, due_index, sweepable
from tenants.lib.money import DIGITS, PLACES
from tenants.models import TenantModel
from tenants.unit_of_work import Quotas


def dollars_field(**options: Any) -> Any:
    options = options or {"default": Decimal(0), "db_default": Decimal(0)}
    return models.DecimalField(max_digits=DIGITS, decimal_places=PLACES, **options)


class Retention(DueWork):
    """The timer that deletes old messages in a workspace with a retention period."""

    task_name = "chat.apply_retention"
    exported = False

    days = models.PositiveIntegerField()
    """The retention period when the current round began."""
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
    """One shard of a day's usage total for a bot and a model."""

    day = models.DateField()
    bot_id = models.UUIDField(null=True)
    bot_name = models.CharField(max_length=200, blank=True)
    model = models.CharField(max_length=200, blank=True)
    shard = models.PositiveSmallIntegerField()
    attempts = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()
    estimated_attempts = models.PositiveBigIntegerField(default=0)
    """The number of attempts whose token counts include estimates."""
    attempts_with_costs = models.PositiveBigIntegerField(default=0, db_default=0)
    """The number of attempts whose calls are in `DailyCost`. Earlier releases recorded none."""

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "day", "bot_id", "model", "shard"],
                nulls_distinct=False,
                name="one_usage_row",
            ),
        ]


class DailyCost(TenantModel):
    """One shard of what a day's calls to one model cost, for a bot or outside any."""

    day = models.DateField()
    bot_id = models.UUIDField(null=True)
    bot_name = models.CharField(max_length=200, blank=True)
    shard = models.PositiveSmallIntegerField()
    kind = models.CharField(max_length=20)
    provider_name = models.CharField(max_length=200, blank=True)
    is_shared = models.BooleanField()
    """Whether the operator's key paid for the calls."""
    model = models.CharField(max_length=200, blank=True)
    calls = models.PositiveBigIntegerField()
    unpriced_calls = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()
    cached_tokens = models.PositiveBigIntegerField()
    known_cost = dollars_field(default=Decimal(0))

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=[
                    *("workspace", "day", "bot_id", "shard"),
                    *("kind", "provider_name", "is_shared", "model"),
                ],
                nulls_distinct=False,
                name="one_cost_row",
            ),
        ]


class Activity(TenantModel):
    """One shard of an hour's total for one outcome."""

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        NO_REPLY = "no_reply", "Completed with no reply"
        FAILED = "failed"
        CANCELLED = "cancelled"
        STOPPED = "stopped", "Stopped before any attempt"
        UNDELIVERED = "undelivered", "A try to deliver failed"
        OTHER_CALLS = "other_calls", "Model calls outside any attempt"
        # These are the causes of refused messages. Each but the first is the name of a quota.
        OVERLOADED = "overloaded"
        MESSAGES_PER_MINUTE = "messages_per_minute"
        BACKLOG = "backlog"
        CONCURRENT_ATTEMPTS = "concurrent_attempts"
        MONTHLY_TOKENS = "monthly_tokens"
        STORED_BYTES = "stored_bytes"
        MONTHLY_COST = "monthly_cost"

    REFUSALS = (Outcome.OVERLOADED.value, *Quotas._fields)

    hour = models.DateTimeField()
    outcome = models.CharField(max_length=20, choices=Outcome)
    bot_id = models.UUIDField(null=True)
    speed = models.PositiveSmallIntegerField()
    """The histogram bucket of the reply times that this row counts."""
    shard = models.PositiveSmallIntegerField()
    count = models.PositiveBigIntegerField()
    messages = models.PositiveBigIntegerField()
    milliseconds = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()
    estimated_attempts = models.PositiveBigIntegerField(default=0)
    attempts_with_warnings = models.PositiveBigIntegerField(default=0)
    known_cost = dollars_field()
    priced = models.PositiveBigIntegerField(default=0, db_default=0)
    """The part of `count` whose whole cost is known."""

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "hour", "outcome", "bot_id", "speed", "shard"],
                nulls_distinct=False,
                name="one_activity_row",
            ),
        ]
