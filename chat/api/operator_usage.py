"""The operator's REST endpoints for the usage and costs of all workspaces."""

import calendar
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.usage import DaysSerializer, UsageTotalsSerializer
from chat.usage.reports import COST_COLUMNS, TOKEN_COLUMNS, read_all_workspaces, sum_by_model
from tenants.api.fields import NoNextPage
from tenants.api.operators import OperatorViewSet
from tenants.api.viewsets import IgnoreAcceptNegotiation
from tenants.lib.csv import as_csv


class OperatorPeriodSerializer(DaysSerializer):
    month = serializers.RegexField(
        r"^[1-9][0-9]{3}-(0[1-9]|1[0-2])$",
        required=False,
        help_text="A calendar month, such as 2026-01, in place of `since` and `until`.",
        error_messages={"invalid": "Give a month such as 2026-01."},
    )

    def validate(self, period: dict[str, Any]) -> dict[str, Any]:
        if month := period.pop("month", None):
            if period.keys() & {"since", "until"}:
                raise serializers.ValidationError({"month": "Give a month or days, but not both."})
            first = self.fields["since"].to_internal_value(f"{month}-01")
            period["until"] = first.replace(day=calendar.monthrange(first.year, first.month)[1])
        return super().validate(period)


class OperatorSpreadsheetSerializer(OperatorPeriodSerializer):
    by = serializers.ChoiceField(
        ["workspace", "model"],
        default="workspace",
        help_text="Whether a row is a workspace, or one model in a workspace.",
    )


class ModelUsageSerializer(UsageTotalsSerializer):
    model = serializers.CharField()


class UsageByModelSerializer(UsageTotalsSerializer):
    models = ModelUsageSerializer(many=True)


class WorkspaceUsageSerializer(UsageByModelSerializer):
    workspace = serializers.CharField(help_text="The workspace's slug.")
    workspace_name = serializers.CharField()


@extend_schema_serializer(many=False)
class OperatorUsageSerializer(serializers.Serializer):
    since = serializers.DateField()
    until = serializers.DateField()
    total = UsageByModelSerializer()
    results = WorkspaceUsageSerializer(many=True)
    next = NoNextPage()


class OperatorUsageViewSet(OperatorViewSet):
    content_negotiation_class = IgnoreAcceptNegotiation
    pagination_class = None
    filter_backends = []

    @extend_schema(parameters=[OperatorPeriodSerializer], responses=OperatorUsageSerializer)
    def report(self, request: Request) -> Response:
        """Return the attempts, tokens and costs of every workspace, in all and by model."""
        period = OperatorPeriodSerializer().run_validation(request.query_params)
        report = read_all_workspaces(**period)
        results = [
            {"workspace": workspace.slug, "workspace_name": workspace.name, **usage.to_json()}
            for workspace, usage in report.items()
        ]
        total = sum_by_model(report.values()).to_json()
        return Response({**period, "total": total, "results": results, "next": None})

    @extend_schema(parameters=[OperatorSpreadsheetSerializer], responses={(200, "text/csv"): str})
    def spreadsheet(self, request: Request) -> HttpResponse:
        """Return the attempts, tokens and costs of every workspace, as CSV."""
        period = OperatorSpreadsheetSerializer().run_validation(request.query_params)
        by_model, since, until = period["by"] == "model", period["since"], period["until"]
        rows = [
            [since, until, workspace.slug, workspace.name, model, *totals.to_json().values()]
            for workspace, usage in read_all_workspaces(since, until).items()
            for model, totals in (usage.models if by_model else {"": usage.total}).items()
        ]
        columns = ["since", "until", "workspace", "workspace_name", "model"]
        text = "".join(as_csv([*columns, *TOKEN_COLUMNS, *COST_COLUMNS], rows))
        headers = {"Content-Disposition": f'attachment; filename="usage-{since}-{until}.csv"'}
        return HttpResponse(text, "text/csv; charset=utf-8", headers=headers)
