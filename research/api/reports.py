"""The REST API for a research attempt's sources and its downloadable report."""

from dataclasses import asdict
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.text import slugify
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.base import ChatViewSet
from chat.models import Attempt, Message
from chat.sessions.notices import notice_text
from research import subprocesses
from research.api.downloads import download
from research.reports.formats import FORMATS, Report
from research.sources import sources_from_steps
from tenants.api.fields import NoNextPage
from tenants.api.viewsets import IgnoreAcceptNegotiation
from tenants.errors import Refusal
from tenants.jobs.event_loop import run_on_loop
from tenants.unit_of_work import unit_of_work


class NoReport(Refusal):
    code = "no_report"


@extend_schema_serializer(component_name="ExcerptShape")
class ExcerptSerializer(serializers.Serializer):
    text = serializers.CharField()
    place = serializers.CharField(help_text="The passage's heading or page, if known.")
    passage_id = serializers.CharField(help_text="Set only for a passage from a knowledge base.")


@extend_schema_serializer(component_name="SourceShape")
class SourceSerializer(serializers.Serializer):
    number = serializers.IntegerField()
    title = serializers.CharField()
    url = serializers.CharField()
    engine = serializers.CharField()
    document_id = serializers.CharField()
    authors = serializers.ListField(child=serializers.CharField())
    published = serializers.CharField()
    passages = ExcerptSerializer(many=True)


@extend_schema_serializer(component_name="SourcesShape")
class SourcesSerializer(serializers.Serializer):
    results = SourceSerializer(many=True)
    next = NoNextPage()


class ReportFormatSerializer(serializers.Serializer):
    format = serializers.ChoiceField(list(FORMATS), default="md")


class ReportViewSet(ChatViewSet):
    """The sources and the report of a research attempt."""

    queryset = Attempt.objects.all()
    non_atomic_actions = {"report"}

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(session_id=self.kwargs["session_id"]))

    @extend_schema(responses=SourcesSerializer)
    @action(["GET"], detail=True)
    def sources(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """List all sources that the attempt has read so far, whether or not it cited them."""
        sources = sources_from_steps(self.get_object().steps.all())
        return Response({"results": list(map(asdict, sources.values())), "next": None})

    @extend_schema(
        parameters=[ReportFormatSerializer], responses={(200, "application/octet-stream"): bytes}
    )
    @action(["GET"], detail=True, content_negotiation_class=IgnoreAcceptNegotiation)
    def report(self, request: Request, session_id: UUID, pk: UUID) -> HttpResponse:
        """Download the reply and its sources as Markdown, HTML or PDF, or the sources as RIS."""
        with unit_of_work(self.access.workspace_id):
            report = _build_report(self.get_object())
        extension = ReportFormatSerializer().run_validation(request.query_params)["format"]
        try:
            content = run_on_loop(
                subprocesses.answering_pool.call(FORMATS[extension].render, report)
            ).result()
        except subprocesses.SubprocessFailed as error:
            raise NoReport(f"The report could not be rendered. {error}") from None
        name = slugify(report.question[:60], allow_unicode=True) or "report"
        return download(content, f"{name}.{extension}", FORMATS[extension].content_type)


def _build_report(attempt: Attempt) -> Report:
    messages = list(attempt.messages.order_by("position"))
    reply = next((each for each in messages if each.role == Message.Role.ASSISTANT), None)
    if reply is None:
        raise NoReport("This attempt has no reply.")
    question = "\n".join(each.text for each in messages if each.id in attempt.message_ids)
    sources = list(sources_from_steps(attempt.steps.all()).values())
    heading = notice_text(attempt.session, "sources")
    return Report(question, reply.text, sources, reply.created_at.date(), heading)
