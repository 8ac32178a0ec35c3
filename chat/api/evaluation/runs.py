"""The REST endpoints for test runs, their results and their comparison."""

from typing import Any
from uuid import UUID

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.evaluation.sets import CheckSerializer, EarlierTurnSerializer, require_access_to
from chat.evaluation import comparison, runs
from chat.evaluation.checks import VerdictStatus
from chat.models import TestResult, TestRun, TestSet
from chat.sessions.serializers import BlankAsNullField
from pipelines.models import Pipeline
from tenants.api.fields import IdField, NoNextPage, RejectUnknownFieldsMixin, cost_field
from tenants.api.viewsets import TenantViewSet
from tenants.permissions import Scope


class StartTestRunSerializer(RejectUnknownFieldsMixin, serializers.Serializer):
    test_set = IdField(queryset=TestSet.objects.all())
    pipeline = IdField(
        queryset=Pipeline.objects.all(), required=False, help_text="The default is the set's."
    )
    settings = serializers.DictField(
        source="changes",
        required=False,
        help_text="Changes to test without saving them, in the form of a revision's settings.",
    )


class TestTotalsSerializer(serializers.Serializer):
    cases = serializers.IntegerField()
    done = serializers.IntegerField()
    passed = serializers.IntegerField()
    failed = serializers.IntegerField()
    error = serializers.IntegerField()
    unchecked = serializers.IntegerField()
    skipped = serializers.IntegerField()
    model_judged = serializers.IntegerField(help_text="The cases in which a rubric was judged.")
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost = cost_field()
    judge_tokens = serializers.IntegerField()
    judge_cost = cost_field()
    seconds = serializers.FloatField(help_text="The time of all answers, without the judging.")


class TestRunSerializer(serializers.ModelSerializer):
    test_set = serializers.UUIDField(source="test_set_id")
    pipeline = serializers.UUIDField(source="pipeline_id")
    settings = serializers.DictField(help_text="All the tested settings, without secrets.")
    judge_model = BlankAsNullField()
    error = BlankAsNullField(help_text="Why the run ended early.")
    passed = serializers.SerializerMethodField(
        help_text="Whether the run completed, a case passed, and none failed or had an error. "
        "Null until it ends."
    )
    totals = serializers.SerializerMethodField()

    class Meta:
        model = TestRun
        fields = [
            *("id", "test_set", "number", "status", "passed", "error", "totals", "pipeline"),
            *("pipeline_name", "pipeline_revision", "changed_settings", "settings", "judge_model"),
            *("created_at", "finished_at"),
        ]

    def get_passed(self, run: TestRun) -> bool | None:
        return comparison.has_passed(run, comparison.totals_of(run)) if run.finished_at else None

    @extend_schema_field(TestTotalsSerializer)
    def get_totals(self, run: TestRun) -> Any:
        return TestTotalsSerializer(comparison.totals_of(run)).data


class CheckVerdictSerializer(CheckSerializer):
    status = serializers.ChoiceField(VerdictStatus.choices)
    reason = serializers.CharField()


class TestToolCallSerializer(serializers.Serializer):
    tool = serializers.CharField()
    arguments = serializers.CharField(help_text="The start of the arguments, as JSON.")
    simulated = serializers.BooleanField()


class TestResultSerializer(serializers.ModelSerializer):
    history = EarlierTurnSerializer(many=True)
    checks = CheckSerializer(many=True)
    verdicts = CheckVerdictSerializer(many=True)
    tool_calls = TestToolCallSerializer(many=True)
    citations = serializers.ListField(child=serializers.DictField(child=serializers.CharField()))
    warnings = serializers.ListField(child=serializers.DictField(child=serializers.CharField()))
    error = BlankAsNullField()
    cost = cost_field()
    judge_cost = cost_field()

    class Meta:
        model = TestResult
        fields = [
            *("id", "case_id", "position", "status", "question", "history", "checks", "reply"),
            *("error", "verdicts", "tool_calls", "citations", "handed_over", "warnings"),
            *("input_tokens", "output_tokens", "cost", "judge_tokens", "judge_cost", "seconds"),
        ]


class TestResultListSerializer(serializers.Serializer):
    results = TestResultSerializer(many=True)
    next = NoNextPage()


class ComparedCaseSerializer(serializers.Serializer):
    change = serializers.ChoiceField(comparison.Change.choices)
    case_edited = serializers.BooleanField(help_text="Whether the case changed between the runs.")
    result = TestResultSerializer(allow_null=True)
    baseline = TestResultSerializer(allow_null=True)


class ComparisonSerializer(serializers.Serializer):
    run = TestRunSerializer()
    baseline = TestRunSerializer(allow_null=True)
    cases = ComparedCaseSerializer(many=True, help_text="What got worse comes first.")


class BaselineSerializer(serializers.Serializer):
    baseline = IdField(
        queryset=TestRun.objects.all(),
        required=False,
        help_text="The default is the set's latest earlier completed run of saved settings.",
    )


class TestRunFilter(filters.FilterSet):
    test_set = filters.UUIDFilter("test_set_id")
    pipeline = filters.UUIDFilter("pipeline_id")


class TestRunViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, TenantViewSet
):
    """A run answers a test set. The results of real turns also need `sessions:read`."""

    queryset = comparison.with_totals(TestRun.objects.all())
    serializer_class = TestRunSerializer
    filterset_class = TestRunFilter
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE

    @extend_schema(request=StartTestRunSerializer, responses={202: TestRunSerializer})
    def create(self, request: Request) -> Response:
        """Start a run. Read it again until it has `finished_at`."""
        given = StartTestRunSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        return Response(TestRunSerializer(runs.start_run(**given.validated_data)).data, 202)

    def perform_destroy(self, instance: TestRun) -> None:
        runs.delete_run(instance)

    @extend_schema(request=None, responses=TestRunSerializer)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, pk: UUID) -> Response:
        """Stop the run, and keep its results so far."""
        return Response(TestRunSerializer(runs.cancel_run(self.get_object().id)).data)

    @extend_schema(responses=TestResultListSerializer)
    @action(["GET"], detail=True)
    def results(self, request: Request, pk: UUID) -> Response:
        """List the result of each case, in the set's order."""
        rows = list(self.get_object().results.order_by("position"))
        require_access_to(rows, self.caller_scopes)
        return Response(TestResultListSerializer({"results": rows, "next": None}).data)

    @extend_schema(parameters=[BaselineSerializer], responses=ComparisonSerializer)
    @action(["GET"], detail=True, url_path="comparison")
    def compare(self, request: Request, pk: UUID) -> Response:
        """Show this run beside another."""
        run, given = self.get_object(), BaselineSerializer(data=request.query_params)
        given.is_valid(raise_exception=True)
        baseline = given.validated_data.get("baseline") or comparison.default_baseline(run)
        pairs = comparison.compare_runs(run, baseline)
        shown = (each for pair in pairs for each in (pair.result, pair.baseline))
        require_access_to(shown, self.caller_scopes)
        compared = {"run": run, "baseline": baseline, "cases": pairs}
        return Response(ComparisonSerializer(compared).data)
