"""The REST API for a pipeline's revisions."""

from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from pipelines.models import Pipeline
from pipelines.revisions.actions import restore_revision
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.settings import Settings, upgrade_settings
from tenants.api.viewsets import TenantViewSet
from tenants.permissions import Scope


class RevisionAuthorSerializer(serializers.Serializer):
    type = serializers.CharField(
        source="author_type", help_text="`member`, `key`, `operator` or `system`."
    )
    id = serializers.CharField(source="author_id", help_text="The id of the user or key, if any.")
    name = serializers.CharField(source="author_name")


class SettingsField(serializers.DictField):
    def get_attribute(self, revision: PipelineRevision) -> Settings:
        return upgrade_settings(revision.settings)


class PipelineRevisionSerializer(serializers.ModelSerializer):
    author = RevisionAuthorSerializer(source="*")
    settings = SettingsField(help_text="The pipeline's fields, without its id and its secrets.")

    class Meta:
        model = PipelineRevision
        fields = ["number", "created_at", "author", "settings", "changed_secrets", "restored_from"]


class PipelineRevisionViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, TenantViewSet):
    """Each change to a pipeline makes a revision, which never changes."""

    queryset = PipelineRevision.objects.all()
    serializer_class = PipelineRevisionSerializer
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE
    lookup_field = ordered_by = "number"
    lookup_value_converter = "int"

    def filter_queryset(self, queryset: Any) -> Any:
        pipeline = get_object_or_404(Pipeline.objects.only("id"), id=self.kwargs["pipeline_id"])
        return super().filter_queryset(queryset.filter(pipeline=pipeline))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restore(self, request: Request, pipeline_id: UUID, number: int) -> Response:
        """Give the pipeline this revision's settings, and return the new revision.

        If the pipeline has these settings already, this returns its latest revision instead.
        """
        return Response(self.get_serializer(restore_revision(self.get_object())).data)
