"""The REST endpoints for usage, quotas and activity over time."""

from datetime import date
from typing import Any

from django.http import HttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from chat.usage import activity, tokens
from chat.usage.costs import cost_this_month
from chat.usage.desk import read_desk_figures
from chat.usage.quotas import amount_to_json, quota_usage
from tenants.api.fields import NoNextPage, cost_field, known_cost_field
from tenants.api.viewsets import IgnoreAcceptNegotiation, TenantViewSet
from tenants.permissions import Scope
from tenants.unit_of_work import current_unit

MAX_DAYS = 366
_ESTIMATED = "The number of attempts whose token counts include estimates."


class DaysSerializer(serializers.Serializer):
    since = serializers.DateField(
        required=False, help_text="The first day. The default is the first of the month."
    )
    until = serializers.DateField(
        required=False, help_text="The last day, inclusive. The default is today, in UTC."
    )

    def validate(self, period: dict[str, Any]) -> dict[str, Any]:
        until: date = period.setdefault("until", timezone.now().date())
        if not 0 <= (until - period.setdefault("since", until.replace(day=1))).days < MAX_DAYS:
            problem = f"Ask for 1 to {MAX_DAYS} days, ending at `until`."
            raise serializers.ValidationError({"since": problem})
        return period


class PeriodSerializer(DaysSerializer):
    bot = serializers.UUIDField(required=False)


class UsageTotalsSerializer(serializers.Serializer):
    attempts = serializers.IntegerField()
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    estimated_attempts = serializers.IntegerField(help_text=_ESTIMATED)
    cost, known_cost = cost_field(), known_cost_field()
    shared_cost, known_shared_cost = cost_field(), known_cost_field()
    own_cost, known_own_cost = cost_field(), known_cost_field()
    calls = serializers.IntegerField(help_text="The number of model calls, of every kind.")
    unpriced_calls = serializers.IntegerField()
    unpriced_attempts = serializers.IntegerField(
        help_text="The number of attempts from before costs were recorded."
    )
    billed_input_tokens = serializers.IntegerField(help_text="The input tokens of all the calls.")
    billed_output_tokens = serializers.IntegerField(help_text="The output tokens of all the calls.")
    cached_tokens = serializers.IntegerField(help_text="The billed input that a cache supplied.")


class UsageRowSerializer(UsageTotalsSerializer):
    day = serializers.DateField()
    bot = serializers.UUIDField(allow_null=True)
    bot_name = serializers.CharField()
    model = serializers.CharField()


@extend_schema_serializer(many=False)
class UsageReportSerializer(serializers.Serializer):
    results = UsageRowSerializer(many=True)
    next = NoNextPage()


@extend_schema_field({"oneOf": [{"type": "integer"}, {"type": "string", "format": "decimal"}]})
class QuotaAmountField(serializers.Field):
    """An integer, except that `monthly_cost` has dollars as a string."""

    def to_representation(self, amount: Any) -> int | str | None:
        return amount_to_json(amount)


class QuotaSerializer(serializers.Serializer):
    name = serializers.CharField()
    limit = QuotaAmountField(allow_null=True)
    used = QuotaAmountField(allow_null=True)
    unpriced_calls = serializers.IntegerField(
        required=False,
        help_text="For `monthly_cost`, the calls that `used` omits, as their price is unknown.",
    )


@extend_schema_serializer(many=False)
class QuotasSerializer(serializers.Serializer):
    results = QuotaSerializer(many=True)
    next = NoNextPage()


def describe_quotas() -> list[dict[str, Any]]:
    used, limits = quota_usage(), current_unit().quotas._asdict()
    rows = {n: {"name": n, "limit": limit, "used": used.get(n)} for n, limit in limits.items()}
    cost = cost_this_month()
    rows["monthly_cost"] |= {"used": cost.known, "unpriced_calls": cost.unpriced_calls}
    return list(rows.values())


class UsageViewSet(TenantViewSet):
    reads = writes = Scope.USAGE_READ
    content_negotiation_class = IgnoreAcceptNegotiation
    pagination_class = None

    @extend_schema(parameters=[PeriodSerializer], responses=UsageReportSerializer)
    def report(self, request: Request) -> Response:
        """Return attempts, tokens and costs by day, bot and model."""
        return Response({"results": self.rows(), "next": None})

    @extend_schema(parameters=[PeriodSerializer], responses={(200, "text/csv"): str})
    def spreadsheet(self, request: Request) -> HttpResponse:
        """Return attempts, tokens and costs by day, bot and model, as CSV."""
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return HttpResponse(tokens.as_csv(self.rows()), "text/csv; charset=utf-8", headers=headers)

    @extend_schema(responses=QuotasSerializer)
    def quotas(self, request: Request) -> Response:
        """Return each quota's limit and current use. The limit is null if there is none."""
        return Response(
            {"results": QuotaSerializer(describe_quotas(), many=True).data, "next": None}
        )

    def rows(self) -> list[dict[str, Any]]:
        return tokens.read_usage(**PeriodSerializer().run_validation(self.request.query_params))


class ActivityPeriodSerializer(serializers.Serializer):
    period = serializers.ChoiceField(list(activity.PERIODS), default="day")


@extend_schema_serializer(component_name="SpanShape")
class ActivityIntervalSerializer(serializers.Serializer):
    start = serializers.DateTimeField()
    messages = serializers.IntegerField()
    unanswered_messages = serializers.IntegerField()
    refused_messages = serializers.IntegerField(
        help_text="The number of messages that a quota or an overload refused."
    )
    replies = serializers.IntegerField()
    failed_attempts = serializers.IntegerField()
    attempts_with_warnings = serializers.IntegerField()
    failed_deliveries = serializers.IntegerField(help_text="The number of failed tries.")
    median_ms = serializers.IntegerField(allow_null=True)
    p95_ms = serializers.IntegerField(allow_null=True)
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    estimated_attempts = serializers.IntegerField(help_text=_ESTIMATED)
    cost, known_cost = cost_field(), known_cost_field()


class DeskFiguresSerializer(serializers.Serializer):
    since = serializers.DateTimeField(
        help_text="The period's start, or a later time if the period has too many rows to read."
    )
    conversations = serializers.IntegerField(help_text="The sessions that needed an answer.")
    settled_by_bot = serializers.IntegerField()
    settled_share = serializers.FloatField(allow_null=True)
    handoffs = serializers.IntegerField(help_text="The number of requests for a person.")
    answered_handoffs = serializers.IntegerField()
    median_first_reply_seconds = serializers.FloatField(allow_null=True)
    ratings = serializers.IntegerField()
    good_ratings = serializers.IntegerField()
    good_share = serializers.FloatField(allow_null=True)
    waiting_sessions = serializers.IntegerField(help_text="The sessions that wait right now.")


@extend_schema_serializer(component_name="ActivityShape")
class ActivitySerializer(serializers.Serializer):
    total = ActivityIntervalSerializer()
    results = ActivityIntervalSerializer(many=True)
    desk = DeskFiguresSerializer()


class ActivityViewSet(TenantViewSet):
    reads = writes = Scope.USAGE_READ

    @extend_schema(parameters=[ActivityPeriodSerializer], responses=ActivitySerializer)
    def report(self, request: Request) -> Response:
        """Return message counts, latency, failures and tokens over time, and the desk's figures."""
        query = ActivityPeriodSerializer().run_validation(request.query_params)
        total, spans = activity.read_activity(query["period"])
        report = {"total": total, "results": spans, "desk": read_desk_figures(total.start)}
        return Response(ActivitySerializer(report).data)
