"""The REST API for the questions that the documents did not cover."""

from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from research.api.documents import DocumentResponseSerializer
from research.gaps import actions
from research.models import MAX_QUESTION_LENGTH, KnowledgeBase, KnowledgeGap
from tenants.api.fields import IdField
from tenants.api.pagination import CursorPagination
from tenants.api.viewsets import TenantViewSet
from tenants.errors import Forbidden, Invalid
from tenants.permissions import Scope

_ORDERINGS = {
    "count": ("-count", "-last_asked_at", "key"),
    "newest": ("-last_asked_at", "key"),
    "oldest": ("last_asked_at", "key"),
}


class KnowledgeGapSerializer(serializers.Serializer):
    id = serializers.UUIDField(source="key")
    question = serializers.CharField(help_text="The question, as it was first asked.")
    count = serializers.IntegerField()
    last_asked_at = serializers.DateTimeField()
    pipelines = serializers.SerializerMethodField(help_text="The pipelines that were asked.")
    knowledge_bases = serializers.SerializerMethodField(help_text="The bases that they search.")

    @cached_property
    def _bases(self) -> dict[UUID, list[UUID]]:
        return actions.bases_by_pipeline()

    def get_pipelines(self, gap: Any) -> list[UUID]:
        return gap.pipeline_ids or []

    def get_knowledge_bases(self, gap: Any) -> list[UUID]:
        return actions.base_ids_of(gap, self._bases)


class GapAnswerSerializer(serializers.Serializer):
    answer = serializers.CharField(max_length=actions.MAX_ANSWER_LENGTH, help_text="Markdown.")
    knowledge_base = IdField(
        queryset=KnowledgeBase.objects.all(),
        required=False,
        help_text="Required unless the gap has exactly one base.",
    )
    question = serializers.CharField(
        max_length=MAX_QUESTION_LENGTH,
        required=False,
        help_text="The document's heading. By default, it is the question as it was first asked.",
    )


class KnowledgeGapFilter(filters.FilterSet):
    pipeline = filters.UUIDFilter("attempt__pipeline_id")
    knowledge_base = filters.UUIDFilter(method="searched_in")
    since = filters.IsoDateTimeFilter("created_at", "gte")
    q = filters.CharFilter("question", "icontains", label="Part of the question.")

    def searched_in(self, askings: QuerySet, name: str, base_id: UUID) -> QuerySet:
        return askings.filter(attempt__pipeline__knowledge_bases__contains=[base_id])


class KnowledgeGapPagination(CursorPagination):
    # The cursor counts the rows that share its position, and many gaps have the same count.
    offset_cutoff = 10**6

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        if (order := request.query_params.get("order", "count")) not in _ORDERINGS:
            raise Invalid("order: Give `count`, `oldest` or `newest`.", field="order")
        return _ORDERINGS[order]

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        *others, order = super().get_schema_operation_parameters(view)
        schema = {"type": "string", "enum": list(_ORDERINGS), "default": "count"}
        return [*others, order | {"schema": schema}]


class KnowledgeGapViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, TenantViewSet
):
    """The questions that the documents did not cover, grouped and counted."""

    queryset = KnowledgeGap.objects.all()
    serializer_class = KnowledgeGapSerializer
    filterset_class = KnowledgeGapFilter
    pagination_class = KnowledgeGapPagination
    lookup_field, lookup_url_kwarg = "key", "pk"
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    scopes_by_action = {"answer": [Scope.CONFIG_WRITE]}

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return actions.group_gaps(super().filter_queryset(queryset))

    def perform_destroy(self, instance: KnowledgeGap) -> None:
        actions.dismiss_gap(instance)

    @extend_schema(request=GapAnswerSerializer, responses={202: DocumentResponseSerializer})
    @action(["POST"], detail=True)
    def answer(self, request: Request, pk: UUID) -> Response:
        """Save an answer as a document, and close the gap. This also needs `sessions:read`."""
        gap = self.get_object()
        if self.reads not in self.caller_scopes:
            raise Forbidden(f"This also needs the scope {self.reads}, to read the question.")
        body = GapAnswerSerializer().run_validation(request.data)
        document = actions.answer_gap(
            gap, body["answer"], body.get("knowledge_base"), body.get("question", "")
        )
        return Response(DocumentResponseSerializer(document).data, 202)
