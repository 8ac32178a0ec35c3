"""The REST API for a knowledge base's documents."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from chat.sessions.serializers import BlankAsNullField
from research.api.downloads import download
from research.knowledge import documents
from research.models import MAX_TITLE_LENGTH, Document, KnowledgeBase, Passage
from tenants.api.parsers import JSONParser
from tenants.api.viewsets import IgnoreAcceptNegotiation, TenantViewSet
from tenants.errors import Refusal
from tenants.outbound import validate_public_url
from tenants.permissions import Scope

_CONTENT_FIELDS = {"text", "file", "url"}


class NotFetched(Refusal):
    code = "document_not_fetched"


class DocumentWarningSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


@extend_schema_serializer(component_name="DocumentShape")
class DocumentResponseSerializer(serializers.ModelSerializer):
    warnings = DocumentWarningSerializer(
        many=True, read_only=True, help_text="The parts of the file that were not read."
    )
    language = BlankAsNullField(help_text="The detected language. Null if it is not clear.")
    error = BlankAsNullField(help_text="Why indexing, or its most recent try, failed.")
    stage = BlankAsNullField(
        help_text="The next indexing stage: `fetch`, `read` or `embed`. Null when it is ready."
    )

    class Meta:
        model = Document
        fields = [
            *("id", "title", "status", "stage", "error", "name", "url", "size"),
            *("passage_count", "created_at", "indexed_at", "warnings", "language"),
        ]


@extend_schema_serializer(component_name="PassageShape")
class PassageSerializer(serializers.ModelSerializer):
    class Meta:
        model = Passage
        fields = ["id", "heading", "page", "text"]


class DocumentSerializer(serializers.Serializer):
    title = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=MAX_TITLE_LENGTH,
        help_text="Defaults to the title in the content, or else to the file name.",
    )
    text = serializers.CharField(required=False, trim_whitespace=False)
    file = serializers.FileField(
        required=False, allow_empty_file=True, help_text="The file, sent in a multipart body."
    )
    url = serializers.CharField(required=False, validators=[validate_public_url])

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        given = len(_CONTENT_FIELDS & body.keys())
        if given > 1 or not (given or self.partial):
            raise serializers.ValidationError({"text": "Give one of `text`, `file` and `url`."})
        if "file" in body:
            body["file"] = documents.file_from_upload(body["file"])
        elif "text" in body:
            body["file"] = documents.file_from_text(body.pop("text"))
        return body


class DocumentFilter(filters.FilterSet):
    status = filters.ChoiceFilter(choices=Document.Status.choices)
    title = filters.CharFilter(lookup_expr="icontains", label="Part of the title.")
    name = filters.CharFilter(label="The whole file name.")
    has_warnings = filters.BooleanFilter(
        method="filter_warnings", label="Whether a part of the file was not read."
    )

    def filter_warnings(self, rows: QuerySet, name: str, is_wanted: bool) -> QuerySet:
        return rows.exclude(warnings=[]) if is_wanted else rows.filter(warnings=[])


_accepted = extend_schema(request=DocumentSerializer, responses={202: DocumentResponseSerializer})


class DocumentViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, TenantViewSet
):
    """A knowledge base's documents. Each is indexed in the background, independently of others."""

    queryset = Document.objects.all()
    serializer_class = DocumentResponseSerializer
    filterset_class = DocumentFilter
    parser_classes = [JSONParser, MultiPartParser]
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(base=self._base()))

    @_accepted
    def create(self, request: Request, base_id: UUID) -> Response:
        return self._put(Document(base=self._base()), DocumentSerializer())

    @_accepted
    def update(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        """Replace a document's content. Searches return the old content until it is reindexed."""
        return self._put(self.get_object(), DocumentSerializer())

    @_accepted
    def partial_update(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        return self._put(self.get_object(), DocumentSerializer(partial=True))

    def perform_destroy(self, instance: Document) -> None:
        documents.delete_document(instance)

    @extend_schema(request=None, responses={202: DocumentResponseSerializer})
    @action(["POST"], detail=True)
    def reindex(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        """Index a document again. A document with a URL is fetched again first."""
        return Response(
            DocumentResponseSerializer(documents.reindex_document(self.get_object())).data, 202
        )

    @extend_schema(responses=PassageSerializer(many=True), filters=False)
    @action(["GET"], detail=True)
    def passages(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        """List the passages that were extracted from a document, in order."""
        self.ordered_by = "number"
        page = self.paginate_queryset(self.get_object().current_passages)
        return self.get_paginated_response(PassageSerializer(page, many=True).data)

    @extend_schema(responses={(200, "application/octet-stream"): bytes})
    @action(["GET"], detail=True, content_negotiation_class=IgnoreAcceptNegotiation)
    def content(self, request: Request, base_id: UUID, pk: UUID) -> HttpResponse:
        """Download the original file that was uploaded or fetched."""
        document = self.get_object()
        if not document.digest:
            raise NotFetched(document.error or "The document is still being fetched.")
        name = document.name.rpartition("/")[2] or document.title
        return download(documents.content_of(document), name, "application/octet-stream")

    def _base(self) -> KnowledgeBase:
        return get_object_or_404(KnowledgeBase, id=self.kwargs["base_id"])

    def _put(self, document: Document, serializer: DocumentSerializer) -> Response:
        stored = documents.save_document(document, **serializer.run_validation(self.request.data))
        return Response(DocumentResponseSerializer(stored).data, 202)
