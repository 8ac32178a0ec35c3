"""The models for schedules and their runs."""

from datetime import datetime

from django.db import models
from django.db.models import Q
from django.utils.text import Truncator

from chat.models.attempts import Attempt
from chat.models.sessions import MAX_ID_LENGTH, Session
from tenants.constraints import tenant_constraints
from tenants.jobs.models import DueWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now

MAX_PROMPT_LENGTH = 4000
MAX_CRON_LENGTH = 200


class Schedule(DueWork):
    """A prompt that a chat's pipeline answers at a set time. A change needs the session's lock."""

    class Status(models.TextChoices):
        ACTIVE = "active"
        PAUSED = "paused"
        FINISHED = "finished"

    class Context(models.TextChoices):
        SHORT = "short", "The latest few messages"
        FULL = "full", "The whole conversation"

    task_name = "chat.fire_schedule"
    queue = "schedules"
    runs_on_loop = True

    session = TenantForeignKey(Session, related_name="schedules")
    prompt = models.TextField(max_length=MAX_PROMPT_LENGTH)
    run_at = models.DateTimeField(null=True, blank=True)
    cron = models.CharField(max_length=MAX_CRON_LENGTH, blank=True)
    time_zone = models.CharField(max_length=64, blank=True)
    context = models.CharField(max_length=10, choices=Context, default=Context.SHORT)
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """The person who asked for the schedule. It is empty if staff created it."""
    sender_verified = models.BooleanField(default=False)
    routed_pipeline_id = models.UUIDField(null=True)
    """The pipeline to which a rule routed the person's request, if one did."""
    source_attempt_id = models.UUIDField(null=True)
    """The attempt whose tool call created the schedule."""
    status = models.CharField(max_length=20, choices=Status, default=Status.ACTIVE)
    next_run_at = models.DateTimeField(null=True)
    """When the next run is planned. `due_at` is later than this while the run has to wait."""
    has_extra_run = models.BooleanField(default=False)
    """Whether one run is owed outside the plan, as after "Run now"."""
    waiting_reason = models.TextField(blank=True)
    error = models.TextField(blank=True)
    """Why Manyroom paused the schedule."""
    run_count = models.PositiveIntegerField(default=0)
    resumed_after_run = models.PositiveIntegerField(default=0)
    """Runs up to this number do not count towards a pause."""

    class Meta:
        constraints = [*tenant_constraints(owned_by=["session"], target=True), sweepable()]
        indexes = [
            due_index(),
            models.Index(fields=["workspace", "session"], name="schedule_session"),
            models.Index(fields=["workspace", "created_at"], name="schedule_listing"),
            models.Index(
                fields=["workspace", "created_at"], condition=~Q(error=""), name="schedule_failed"
            ),
        ]

    def __str__(self) -> str:
        return f"Schedule {self.id.hex[:8]}"

    @property
    def excerpt(self) -> str:
        return Truncator(self.prompt[:200]).chars(50)

    def plan(self, next_run_at: datetime | None) -> None:
        """Set the next planned run, and derive `due_at`. The caller must save the row."""
        self.next_run_at, self.waiting_reason = next_run_at, ""
        self.due_at = database_now() if self.has_extra_run else next_run_at

    def pause(self, error: str = "") -> None:
        """Stop all runs until the schedule is resumed. The caller must save the row."""
        self.status, self.error, self.has_extra_run = self.Status.PAUSED, error, False
        self.plan(None)


class ScheduleRun(TenantModel):
    """One firing of a schedule, and how it ended. It is deleted with its attempt."""

    class Outcome(models.TextChoices):
        RUNNING = "running"
        REPLIED = "replied"
        SILENT = "silent", "Nothing to say"
        FAILED = "failed"
        CANCELLED = "cancelled"

    schedule = TenantForeignKey(Schedule, related_name="runs")
    number = models.PositiveIntegerField()
    attempt = TenantForeignKey(Attempt, null=True, related_name="+")
    """NULL if a quota refused the run."""
    message_id = models.UUIDField(null=True)
    """The message that holds the prompt, and whose trace shows the run."""
    planned_at = models.DateTimeField()
    outcome = models.CharField(max_length=20, choices=Outcome, default=Outcome.RUNNING)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["-number"]
        constraints = [
            *tenant_constraints(owned_by=["schedule", "attempt"]),
            models.UniqueConstraint(
                fields=["workspace", "schedule", "number"], name="schedule_run_order"
            ),
        ]
        indexes = [models.Index(fields=["workspace", "attempt"], name="schedule_run_attempt")]
