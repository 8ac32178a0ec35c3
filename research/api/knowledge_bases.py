"""The REST API for managing and searching knowledge bases."""

from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from research.api.documents import DocumentWarningSerializer
from research.knowledge.bases import delete_base, save_base, summarize_documents
from research.knowledge.search import MAX_QUERY_LENGTH, search
from research.models import KnowledgeBase
from tenants.api.fields import NoNextPage, TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet
from tenants.jobs.event_loop import run_on_loop

MAX_RESULTS = 200


@extend_schema_serializer(component_name="CountsShape")
class CountsSerializer(serializers.Serializer):
    pending = serializers.IntegerField()
    ready = serializers.IntegerField()
    failed = serializers.IntegerField()

    def get_attribute(self, base: KnowledgeBase) -> dict[str, int]:
        return (getattr(base, "summary", None) or summarize_documents(base)).counts


class KnowledgeBaseSerializer(TenantSerializer):
    documents = CountsSerializer(read_only=True)
    documents_with_warnings = serializers.IntegerField(
        read_only=True, source="summary.with_warnings"
    )
    suggested_language = serializers.CharField(
        read_only=True,
        allow_null=True,
        source="summary.suggested_language",
        help_text="The documents' language, if it is clear and differs from `language`.",
    )

    class Meta:
        model = KnowledgeBase
        fields = [
            *("id", "name", "language", "embedding_provider", "embedding_model"),
            *("relevance_floor", "documents", "passage_count", "created_at"),
            *("documents_with_warnings", "suggested_language"),
        ]

    def to_representation(self, base: Any) -> dict[str, Any]:
        base.summary = summarize_documents(base)  # One query serves three fields.
        return super().to_representation(base)


class QuestionSerializer(serializers.Serializer):
    q = serializers.CharField(max_length=MAX_QUERY_LENGTH, help_text="A question, or keywords.")
    limit = serializers.IntegerField(default=10, min_value=1, max_value=MAX_RESULTS)


@extend_schema_serializer(component_name="MatchShape")
class MatchSerializer(serializers.Serializer):
    document_id = serializers.UUIDField(source="passage.document_id")
    title = serializers.CharField(source="passage.document.title")
    text = serializers.CharField(source="passage.text")
    score = serializers.FloatField(help_text="How well the passage matches, from 0 to 1.")
    relevant = serializers.BooleanField(
        source="is_relevant", help_text="Whether the passage passes the base's relevance floor."
    )
    passage_id = serializers.UUIDField(source="passage.id")
    heading = serializers.CharField(source="passage.heading")
    page = serializers.IntegerField(source="passage.page", allow_null=True)
    url = serializers.CharField(source="passage.document.url")
    document_warnings = DocumentWarningSerializer(many=True, source="passage.document.warnings")


@extend_schema_serializer(component_name="MatchesShape")
class MatchesSerializer(serializers.Serializer):
    results = MatchSerializer(many=True)
    next = NoNextPage()
    warning = serializers.CharField(
        allow_null=True, help_text="Set if only keywords could be searched."
    )


_validate_query = QuestionSerializer().run_validation
_serialize_matches = MatchesSerializer().to_representation


class KnowledgeBaseViewSet(ConfigurationViewSet):
    """Knowledge bases. Each is a set of documents that are searched together."""

    queryset = KnowledgeBase.objects.all()
    serializer_class = KnowledgeBaseSerializer
    non_atomic_actions = {"search"}

    def get_queryset(self) -> Any:
        rows = super().get_queryset()
        return rows.select_related("embedding_provider") if self.action == "search" else rows

    def store(self, row: KnowledgeBase) -> None:
        save_base(row)

    def perform_destroy(self, instance: KnowledgeBase) -> None:
        delete_base(instance)

    @extend_schema(parameters=[QuestionSerializer], responses=MatchesSerializer)
    @action(["GET"], detail=True)
    def search(self, request: Request, pk: UUID) -> Response:
        """Find the best passages by keywords, and by meaning if there is an embedding model."""
        base, params = self.get_object_in_unit(), _validate_query(request.query_params)
        coroutine = search(self.access.workspace_id, [base], params["q"], params["limit"])
        found = run_on_loop(coroutine).result()
        page = {"results": found.best, "next": None, "warning": found.warning or None}
        return Response(_serialize_matches(page))
