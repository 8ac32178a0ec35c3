"""The REST endpoints for test sets and their cases."""

from collections.abc import Iterable, Set
from typing import Any
from uuid import UUID

from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from chat.evaluation import cases, csv_files
from chat.evaluation.checks import Check, CheckType
from chat.evaluation.real_turns import save_turn
from chat.models import Message, TestCase, TestSet
from chat.models.evaluation import CaseContent
from tenants.api.fields import IdField, RejectUnknownFieldsMixin, TenantSerializer
from tenants.api.parsers import JSONParser
from tenants.api.viewsets import ConfigurationViewSet, IgnoreAcceptNegotiation
from tenants.permissions import Scope, require_scopes


def require_access_to(rows: Iterable[CaseContent | None], held: Set[str]) -> None:
    """A case from a real turn holds a customer's words, so reading it needs `sessions:read`."""
    if any(row and row.source_session_id for row in rows):
        require_scopes([Scope.SESSIONS_READ], held)


def csv_download(test_set: TestSet, rows: list[TestCase]) -> HttpResponse:
    disposition = content_disposition_header(True, f"{' '.join(test_set.name.split())}.csv")
    headers = {"Content-Disposition": disposition}
    return HttpResponse(csv_files.write_cases(rows), "text/csv; charset=utf-8", headers=headers)


class TestSetSerializer(TenantSerializer):
    case_count = serializers.SerializerMethodField()

    class Meta:
        model = TestSet
        fields = [
            *("id", "name", "pipeline", "judge_provider", "judge_model"),
            *("calls_external_runners", "case_count", "created_at"),
        ]

    def get_case_count(self, test_set: TestSet) -> int:
        count = getattr(test_set, "case_count", None)
        return test_set.cases.count() if count is None else int(count)


class _CompleteSerializer(RejectUnknownFieldsMixin, serializers.Serializer):
    """An item of a list that is replaced whole, so its fields are required even in a PATCH."""

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name, field in self.fields.items():
            if field.required and name not in attrs:
                raise serializers.ValidationError({name: "This field is required."})
        return attrs


class EarlierTurnSerializer(_CompleteSerializer):
    role = serializers.ChoiceField(cases.ROLES)
    text = serializers.CharField()


class CheckSerializer(_CompleteSerializer):
    type = serializers.ChoiceField(CheckType.choices)
    value = serializers.CharField(required=False, allow_blank=True)
    model_judged = serializers.SerializerMethodField()

    def get_model_judged(self, check: Check) -> bool:
        return check["type"] == CheckType.RUBRIC


class TestCaseSerializer(RejectUnknownFieldsMixin, TenantSerializer):
    history = EarlierTurnSerializer(many=True, required=False)
    checks = CheckSerializer(many=True, required=False)
    source_session_id = serializers.UUIDField(
        read_only=True, allow_null=True, help_text="Set if the case was saved from a real turn."
    )

    class Meta:
        model = TestCase
        fields = [
            *("id", "position", "question", "history", "checks", "source_session_id", "created_at")
        ]


class SavedTurnSerializer(TestCaseSerializer):
    warnings = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="What was not copied."
    )

    class Meta(TestCaseSerializer.Meta):
        fields = [*TestCaseSerializer.Meta.fields, "warnings"]


class SaveTurnSerializer(RejectUnknownFieldsMixin, serializers.Serializer):
    message = IdField(queryset=Message.objects.all(), help_text="A question, or the reply to it.")
    checks = CheckSerializer(many=True, required=False)


class CaseFileSerializer(serializers.Serializer):
    file = serializers.FileField()
    replace = serializers.BooleanField(default=False, help_text="Delete the set's cases first.")


class ImportedCasesSerializer(serializers.Serializer):
    imported = serializers.IntegerField()
    warnings = serializers.ListField(child=serializers.CharField())


class TestSetViewSet(ConfigurationViewSet):
    """Questions with checks, which a pipeline answers in a test run."""

    queryset = TestSet.objects.all()
    serializer_class = TestSetSerializer

    def get_queryset(self) -> Any:
        rows = super().get_queryset()
        return rows.annotate(case_count=Count("cases")) if self.action == "list" else rows

    @extend_schema(request=CaseFileSerializer, responses={201: ImportedCasesSerializer})
    @action(["POST"], detail=True, url_path="import", parser_classes=[MultiPartParser, JSONParser])
    def import_csv(self, request: Request, pk: UUID) -> Response:
        """Add the cases of a CSV file. If any row is wrong, nothing is imported."""
        test_set, given = self.get_object(), CaseFileSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        content = given.validated_data["file"].read(csv_files.MAX_BYTES + 1)
        parsed = csv_files.import_cases(test_set, content, replace=given.validated_data["replace"])
        return Response({"imported": len(parsed.cases), "warnings": parsed.warnings}, 201)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR})
    @action(["GET"], detail=True, content_negotiation_class=IgnoreAcceptNegotiation)
    def export(self, request: Request, pk: UUID) -> HttpResponse:
        """Download the cases as CSV."""
        test_set = self.get_object()
        require_access_to(rows := list(test_set.cases.order_by("position")), self.caller_scopes)
        return csv_download(test_set, rows)


class TestCaseViewSet(ConfigurationViewSet):
    """The cases of a set. A case from a real turn also needs `sessions:read`."""

    queryset = TestCase.objects.all()
    serializer_class = TestCaseSerializer
    ordered_by = "position"

    def get_set(self) -> TestSet:
        return get_object_or_404(TestSet.objects.all(), id=self.kwargs["set_id"])

    def filter_queryset(self, queryset: Any) -> Any:
        return super().filter_queryset(queryset.filter(test_set=self.get_set()))

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        if args and (rows := args[0] if kwargs.get("many") else args):
            require_access_to(rows, self.caller_scopes)
        return super().get_serializer(*args, **kwargs)

    def create(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        self.get_set()
        return super().create(request, *args, **kwargs)

    def store(self, row: TestCase) -> None:
        row.test_set_id = self.kwargs["set_id"]
        cases.save_case(row)

    def perform_destroy(self, instance: TestCase) -> None:
        cases.delete_case(instance)

    @extend_schema(request=SaveTurnSerializer, responses={201: SavedTurnSerializer})
    @action(["POST"], detail=False, url_path="from-message")
    def from_message(self, request: Request, set_id: UUID) -> Response:
        """Save a real turn as a case, with its earlier turns. This also needs `sessions:read`."""
        test_set, given = self.get_set(), SaveTurnSerializer(data=request.data)
        require_scopes([Scope.SESSIONS_READ], self.caller_scopes)
        given.is_valid(raise_exception=True)
        case: Any
        case, case_warnings = save_turn(test_set, **given.validated_data)
        case.warnings = case_warnings
        return Response(SavedTurnSerializer(case).data, 201)
