"""The REST API for a knowledge base's sources."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.sessions.serializers import BlankAsNullField
from research.models import KnowledgeBase, SitePage, SiteSource
from research.sites.actions import delete_source, save_source, sync_source, visible_sources
from research.sites.pages import count_pages, pages_of
from tenants.api.fields import IdField, TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet


class PageCountsSerializer(serializers.Serializer):
    queued = serializers.IntegerField()
    stored = serializers.IntegerField()
    skipped = serializers.IntegerField()
    failed = serializers.IntegerField()

    def get_attribute(self, source: SiteSource) -> dict[str, int]:
        return count_pages(source)


class SyncWarningSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


class SiteSourceSerializer(TenantSerializer):
    error = BlankAsNullField(help_text="Why the latest sync failed.")
    warnings = SyncWarningSerializer(many=True, read_only=True)
    pages = PageCountsSerializer(read_only=True)
    next_sync_at = serializers.DateTimeField(read_only=True, allow_null=True)

    class Meta:
        model = SiteSource
        fields = [
            *("id", "url", "refresh_hours", "max_pages", "status", "error", "warnings", "pages"),
            *("synced_at", "next_sync_at", "created_at"),
        ]


class SitePageSerializer(serializers.ModelSerializer):
    document = IdField(read_only=True, allow_null=True)
    reason = BlankAsNullField(help_text="Why the page failed or was left out.")

    class Meta:
        model = SitePage
        fields = ["url", "state", "reason", "document"]


class SitePageQuerySerializer(serializers.Serializer):
    state = serializers.ChoiceField(SitePage.State.choices, required=False)


class SiteSourceViewSet(ConfigurationViewSet):
    """The web sites that a knowledge base stays in sync with. Deleting one deletes its pages."""

    queryset = visible_sources().defer("robots_text")
    serializer_class = SiteSourceSerializer

    def get_queryset(self) -> Any:
        return self.queryset.all()  # The actions lock the row, after its base.

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(base=self._base()))

    def create(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        self._base()  # An unknown base is reported before an invalid body.
        return super().create(request, *args, **kwargs)

    def store(self, row: SiteSource) -> None:
        row.base = self._base()
        save_source(row)

    def perform_destroy(self, instance: SiteSource) -> None:
        delete_source(instance)

    @extend_schema(request=None, responses={202: SiteSourceSerializer})
    @action(["POST"], detail=True)
    def sync(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        """Start a sync now, unless one is running."""
        return Response(SiteSourceSerializer(sync_source(self.get_object())).data, 202)

    @extend_schema(parameters=[SitePageQuerySerializer], responses=SitePageSerializer(many=True))
    @action(["GET"], detail=True)
    def pages(self, request: Request, base_id: UUID, pk: UUID) -> Response:
        """List the URLs of the latest sync, each with what became of it."""
        rows = pages_of(self.get_object()).defer("version", "new_version")
        wanted = SitePageQuerySerializer().run_validation(request.query_params.dict())
        page = self.paginate_queryset(rows.filter(**wanted))
        return self.get_paginated_response(SitePageSerializer(page, many=True).data)

    def _base(self) -> KnowledgeBase:
        bases = KnowledgeBase.objects.all()
        if self.request.method != "GET":
            bases = bases.select_for_update(no_key=True)
        return get_object_or_404(bases, id=self.kwargs["base_id"])
