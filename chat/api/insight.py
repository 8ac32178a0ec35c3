"""What the admin site's dashboard, trace and inbox show."""

from tempfile import SpooledTemporaryFile
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.http import FileResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat import activity, tracing, transcripts
from chat.api.attachments import INERT
from chat.api.viewsets import ChatViewSet
from chat.models import Message, Session
from tenants.api.viewsets import AnyAccept, TenantViewSet
from tenants.scopes import Scope


class ActivityPeriodSerializer(serializers.Serializer):
    period = serializers.ChoiceField(list(activity.PERIODS), default="day")


class SpanShape(serializers.Serializer):
    start = serializers.DateTimeField()
    messages = serializers.IntegerField()
    unanswered_messages = serializers.IntegerField()
    replies = serializers.IntegerField()
    failed_attempts = serializers.IntegerField()
    failed_deliveries = serializers.IntegerField(help_text="Each try counts.")
    median_ms = serializers.IntegerField(allow_null=True)
    p95_ms = serializers.IntegerField(allow_null=True)
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()


class ActivityShape(serializers.Serializer):
    total = SpanShape()
    results = SpanShape(many=True)


class ActivityViewSet(TenantViewSet):
    reads = writes = Scope.USAGE_READ

    @extend_schema(parameters=[ActivityPeriodSerializer], responses=ActivityShape)
    def report(self, request: Request) -> Response:
        """Messages, latency, failures and tokens over time."""
        asked = ActivityPeriodSerializer().run_validation(request.query_params)
        total, spans = activity.read_activity(asked["period"])
        return Response(ActivityShape({"total": total, "results": spans}).data)


class StationShape(serializers.Serializer):
    kind = serializers.CharField()
    title = serializers.CharField()
    at = serializers.DateTimeField(allow_null=True)
    detail = serializers.CharField()
    state = serializers.ChoiceField(tracing.STATES)
    attempt_id = serializers.UUIDField(allow_null=True, help_text="If it can be retried.")
    delivery_id = serializers.UUIDField(allow_null=True, help_text="If it can be sent again.")


class TraceShape(serializers.Serializer):
    results = StationShape(many=True)


class TraceViewSet(ChatViewSet):
    queryset = Message.objects.select_related("attempt", "session__bot")
    http_method_names = ["get", "head", "options"]  # Or HTTP's TRACE would call `trace`.

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(session_id=self.kwargs["session_id"]))

    @extend_schema(responses=TraceShape)
    @action(["GET"], detail=True)
    def trace(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """The message's way with its times, or what stopped it."""
        return Response(TraceShape({"results": tracing.trace(self.get_object())}).data)


class TranscriptFormatSerializer(serializers.Serializer):
    format = serializers.ChoiceField(list(transcripts.FORMATS), default="txt")


class TranscriptViewSet(ChatViewSet):
    queryset = Session.objects.all()
    path_to_bot = "bot_id"

    @extend_schema(parameters=[TranscriptFormatSerializer], responses={(200, "text/plain"): str})
    @action(["GET"], detail=True, content_negotiation_class=AnyAccept)
    def transcript(self, request: Request, pk: UUID) -> FileResponse:
        """All of its messages, as a file."""
        session = self.get_object()
        ending = TranscriptFormatSerializer().run_validation(request.query_params)["format"]
        kind = transcripts.FORMATS[ending]
        file = SpooledTemporaryFile(settings.MAX_BODY_BYTES)  # noqa: SIM115 - the response closes it
        for piece in kind.write(transcripts.messages_of(session)):
            file.write(piece.encode())
        file.seek(0)
        name = f"transcript-{session.handle_name}.{ending}"
        return FileResponse(
            file, as_attachment=True, filename=name, content_type=kind.content_type, headers=INERT
        )
