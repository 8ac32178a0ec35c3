"""The REST endpoints for a message's trace, for answering it anyway, and for a transcript."""

from tempfile import SpooledTemporaryFile
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.http import FileResponse
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.attachments import SANDBOX_HEADERS
from chat.api.base import ChatViewSet
from chat.api.serializers import AcceptedSerializer, describe_accepted
from chat.inbound.answer_anyway import answer_anyway
from chat.inspection import traces, transcripts
from chat.models import Message, Session
from tenants.api.viewsets import IgnoreAcceptNegotiation
from tenants.permissions import Scope


@extend_schema_serializer(component_name="StationShape")
class SpanSerializer(serializers.Serializer):
    kind = serializers.CharField()
    title = serializers.CharField()
    at = serializers.DateTimeField(allow_null=True)
    detail = serializers.CharField()
    state = serializers.ChoiceField(traces.STATES)
    attempt_id = serializers.UUIDField(
        allow_null=True, help_text="Set if the attempt can be retried."
    )
    delivery_id = serializers.UUIDField(
        allow_null=True, help_text="Set if the delivery can be sent again."
    )
    warning = serializers.CharField(
        allow_null=True, help_text="The code of the warning that this step gave."
    )
    live_attempt_id = serializers.UUIDField(
        allow_null=True, help_text="Set if the attempt can be cancelled."
    )
    stopped_message_id = serializers.UUIDField(
        allow_null=True, help_text="Set if the message can be answered anyway."
    )
    stage = serializers.CharField(
        allow_null=True, help_text="The pipeline's stage that stopped the message or its reply."
    )
    pipeline_revision = serializers.IntegerField(
        allow_null=True, help_text="The pipeline's revision, on the entry for the attempt's start."
    )
    rule = serializers.IntegerField(
        allow_null=True, help_text="The number of the rule that routed or discarded the message."
    )


@extend_schema_serializer(component_name="TraceShape")
class TraceSerializer(serializers.Serializer):
    results = SpanSerializer(many=True)


class TraceViewSet(ChatViewSet):
    queryset = Message.objects.select_related("attempt", "session__bot")
    # Without this list, the HTTP method TRACE would call `trace()`.
    http_method_names = ["get", "post", "head", "options"]

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(session_id=self.kwargs["session_id"]))

    @extend_schema(responses=TraceSerializer)
    @action(["GET"], detail=True)
    def trace(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """Return each step of the message's processing with its time, or what stopped it.

        The word or condition that matched is named only to a caller who has `config:read`.
        """
        message = self.get_object()
        show_matches = bool(message.stopped_by) and Scope.CONFIG_READ in self.caller_scopes
        spans = traces.trace(message, show_matches=show_matches)
        return Response(TraceSerializer({"results": spans}).data)

    @extend_schema(request=None, responses={202: AcceptedSerializer})
    @action(["POST"], detail=True)
    def answer(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """Answer a message that a rule or a stage stopped. It moves to the end of the session.

        A repeated request returns the first result, with `duplicate` set.
        """
        return Response(describe_accepted(answer_anyway(session_id, pk)), 202)


class TranscriptFormatSerializer(serializers.Serializer):
    format = serializers.ChoiceField(list(transcripts.FORMATS), default="txt")


class TranscriptViewSet(ChatViewSet):
    queryset = Session.objects.all()
    bot_lookup = "bot_id"

    @extend_schema(parameters=[TranscriptFormatSerializer], responses={(200, "text/plain"): str})
    @action(["GET"], detail=True, content_negotiation_class=IgnoreAcceptNegotiation)
    def transcript(self, request: Request, pk: UUID) -> FileResponse:
        """Download all of the session's messages as a file."""
        session = self.get_object()
        extension = TranscriptFormatSerializer().run_validation(request.query_params)["format"]
        file_format = transcripts.FORMATS[extension]
        file = SpooledTemporaryFile(settings.MAX_BODY_BYTES)  # noqa: SIM115 - the response closes it
        for chunk in file_format.write(transcripts.messages_of(session)):
            file.write(chunk.encode())
        file.seek(0)
        name = f"transcript-{session.handle_name}.{extension}"
        return FileResponse(
            file,
            as_attachment=True,
            filename=name,
            content_type=file_format.content_type,
            headers=SANDBOX_HEADERS,
        )
