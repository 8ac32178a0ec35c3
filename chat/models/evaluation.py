"""The models for test sets, their cases, their runs and the runs' results."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.functions import Lower

from chat.models.usage import dollars_field
from pipelines.models import Pipeline
from providers.models import Provider
from tenants.constraints import tenant_constraints
from tenants.jobs.models import LeasedWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

MAX_SETS = 100
MAX_CASES = 500
MAX_TEXT_LENGTH = 20_000


class TestSet(TenantModel):
    """Questions with checks, with which a pipeline is tested before customers see a change."""

    __test__ = False  # Otherwise pytest would collect a class with this name.

    name = models.CharField(max_length=200, help_text="The command finds the set by this name.")
    pipeline = TenantForeignKey(
        Pipeline,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The pipeline that answers, unless a run names another.",
    )
    judge_provider = TenantForeignKey(
        Provider,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The provider of the model that judges rubrics. Without one, the pipeline's "
        "saved model judges them.",
    )
    judge_model = models.CharField(
        max_length=200,
        blank=True,
        help_text="The judge's name at that provider. It needs the provider.",
    )
    calls_external_runners = models.BooleanField(
        "call external runners",
        default=False,
        help_text="A webhook's or a plugin's runner cannot be simulated. Allow this only if that "
        "service may get test questions.",
    )

    class Meta:
        constraints = [
            *tenant_constraints(refers_to=["pipeline", "judge_provider"], target=True),
            models.UniqueConstraint("workspace", Lower("name"), name="testset_name"),
        ]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        others = TestSet.objects.exclude(id=self.id)
        if others.filter(name__iexact=self.name).exists():
            raise ValidationError({"name": "This workspace already has a test set with this name."})
        if self._state.adding and others.count() >= MAX_SETS:
            raise ValidationError(f"A workspace can have at most {MAX_SETS} test sets.")
        if self.judge_provider_id and not self.judge_model:
            raise ValidationError({"judge_model": "Give the name of the model that judges."})
        if self.judge_provider and (
            problem := self.judge_provider.problem_with_model(self.judge_model)
        ):
            raise ValidationError({"judge_model": problem})


class CaseContent(TenantModel):
    """What a case asks and checks, and where it came from. Each result has a copy of it."""

    __test__ = False

    position = models.PositiveIntegerField("number", default=0, editable=False)
    question = models.TextField()
    history: "models.JSONField[Any]" = models.JSONField(default=list, editable=False)
    """The earlier turns, each with a `role` and a `text`."""
    checks: "models.JSONField[Any]" = models.JSONField(default=list, editable=False)
    """Each has a `type` and a `value`."""
    # These are not foreign keys, because an erasure must find a case that outlived its session.
    source_session_id = models.UUIDField(null=True, editable=False)
    source_bot_id = models.UUIDField(null=True, editable=False)
    source_sender_ids = ArrayField(models.TextField(), default=list, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"Case {self.position}"  # The audit log must not get a customer's words.


class TestCase(CaseContent):
    """One question of a set. Cases are added while their set is locked."""

    test_set = TenantForeignKey(TestSet, related_name="cases")

    class Meta:
        constraints = tenant_constraints(owned_by=["test_set"])
        indexes = [
            models.Index(fields=["workspace", "test_set", "position"], name="testcase_order")
        ]


class TestRun(TenantModel):
    """One pass over a set. Lock it before any of its results."""

    __test__ = False

    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        COMPLETED = "completed"
        CANCELLED = "cancelled"
        FAILED = "failed"

    test_set = TenantForeignKey(TestSet, related_name="runs")
    number = models.PositiveIntegerField(help_text="It counts from 1 for each set.")
    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    error = models.TextField(blank=True)
    pipeline_id = models.UUIDField()
    pipeline_name = models.CharField(max_length=200)
    pipeline_revision = models.PositiveIntegerField(
        help_text="The revision that was live when the run began."
    )
    changed_settings = ArrayField(
        models.TextField(),
        default=list,
        help_text="The names of the settings that differ from that revision.",
    )
    settings: "models.JSONField[Any]" = models.JSONField()
    judge_provider_id = models.UUIDField(null=True)
    judge_model = models.CharField(max_length=200, blank=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["test_set"], target=True),
            models.UniqueConstraint(
                fields=["workspace", "test_set", "number"], name="testrun_number"
            ),
        ]

    def __str__(self) -> str:
        return f"Run {self.number}"

    @property
    def tested(self) -> str:
        changes = f", with unsaved changes to {', '.join(self.changed_settings)}"
        live = f"{self.pipeline_name}, revision {self.pipeline_revision}"
        return live + changes * bool(self.changed_settings)


class TestResult(CaseContent, LeasedWork):
    """One case in one run. Only one result of a run is due at a time, and it wakes the next."""

    class Status(models.TextChoices):
        PENDING = "pending"
        PASSED = "passed"
        FAILED = "failed"
        ERROR = "error"
        UNCHECKED = "unchecked"
        SKIPPED = "skipped"

    task_name = "chat.run_test_case"
    capacity = 8
    still_wanted = "status = 'pending'"

    run = TenantForeignKey(TestRun, related_name="results")
    case_id = models.UUIDField()
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    workers_lost = models.PositiveSmallIntegerField(default=0)
    reply = models.TextField(blank=True)
    error = models.TextField(blank=True)
    verdicts: "models.JSONField[Any]" = models.JSONField(default=list)
    """Each check, with its `status` and its `reason`."""
    tool_calls: "models.JSONField[Any]" = models.JSONField(default=list)
    citations: "models.JSONField[Any]" = models.JSONField(default=list)
    warnings: "models.JSONField[Any]" = models.JSONField(default=list)
    handed_over = models.BooleanField(default=False)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    cost = dollars_field(null=True)
    """The cost of the answer. It is NULL before the case has run, or if a price is unknown."""
    judge_tokens = models.PositiveBigIntegerField(default=0)
    judge_cost = dollars_field(null=True)
    seconds = models.FloatField(null=True)
    """How long the answer took, without the judging. It is NULL if the case did not run."""

    class Meta:
        constraints = [*tenant_constraints(owned_by=["run"]), sweepable()]
        indexes = [
            due_index(),
            models.Index(fields=["workspace", "run", "position"], name="testresult_order"),
        ]
