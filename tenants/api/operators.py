"""The operator API: workspaces, their quotas and placement, and cells."""

from dataclasses import asdict
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.authentication import IsOperator, OperatorCookie, OperatorKeyAuthentication
from tenants.api.fields import NoNextPage, RejectUnknownFieldsMixin
from tenants.api.ignored_fields import ReportIgnoredFieldsMixin
from tenants.context import Actor
from tenants.models import Workspace, validate_short_name
from tenants.unit_of_work import Quotas
from tenants.workspaces import placement
from tenants.workspaces.actions import change_workspace, create_workspace
from tenants.workspaces.cells import drain_cell, list_cells
from tenants.workspaces.deletion import delete_workspace


class QuotaLimitsSerializer(RejectUnknownFieldsMixin, serializers.ModelSerializer):
    class Meta:
        model = Workspace
        fields = Quotas._fields
        extra_kwargs = {"monthly_cost": {"normalize_output": True}}


class WorkspaceChangeSerializer(RejectUnknownFieldsMixin, serializers.ModelSerializer):
    quotas = QuotaLimitsSerializer(source="*", required=False, help_text="Null means no limit.")

    class Meta:
        model = Workspace
        fields = ["name", "quotas", "retention_days"]


class PlacedWorkspaceSerializer(WorkspaceChangeSerializer):
    class Meta(WorkspaceChangeSerializer.Meta):
        fields = [
            *("id", "slug", "cell", "state", "generation", "created_at"),
            *WorkspaceChangeSerializer.Meta.fields,
        ]
        read_only_fields = ["state"]


class NewWorkspaceSerializer(PlacedWorkspaceSerializer):
    api_key = serializers.CharField(read_only=True, help_text="Shown only in this response.")

    class Meta(PlacedWorkspaceSerializer.Meta):
        fields = [*PlacedWorkspaceSerializer.Meta.fields, "api_key"]


class MoveSerializer(serializers.Serializer):
    cell = serializers.CharField(validators=[validate_short_name], help_text="The target cell.")
    force = serializers.BooleanField(
        default=False, help_text="Move even if no worker serves the cell."
    )


class CellSerializer(serializers.Serializer):
    name = serializers.CharField()
    workers = serializers.IntegerField(help_text="The number of running workers.")
    workspaces = serializers.IntegerField()
    gateways = serializers.IntegerField(help_text="The number of running gateways.")
    oldest_due_seconds = serializers.FloatField(
        help_text="How long the oldest due work has waited, or 0 if no work is due."
    )


@extend_schema_serializer(many=False)
class CellsSerializer(serializers.Serializer):
    results = CellSerializer(many=True)
    next = NoNextPage()


class DrainedSerializer(serializers.Serializer):
    moved = serializers.ListField(
        child=serializers.CharField(), help_text="The slugs of the workspaces that were moved."
    )


class OperatorViewSet(ReportIgnoredFieldsMixin, viewsets.GenericViewSet):
    authentication_classes = [OperatorKeyAuthentication, OperatorCookie]
    permission_classes = [IsOperator]
    lookup_value_converter = "slug"

    @property
    def actor(self) -> Actor:
        assert isinstance(self.request.auth, Actor)
        return self.request.auth


class WorkspaceViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, OperatorViewSet):
    """Every workspace of the deployment."""

    queryset: QuerySet[Workspace] = Workspace.objects.all()
    serializer_class = PlacedWorkspaceSerializer
    filterset_fields = ["cell", "state"]
    lookup_field = "slug"
    ordered_by = "created_at"

    @extend_schema(responses={201: NewWorkspaceSerializer})
    def create(self, request: Request) -> Response:
        workspace = Workspace(**PlacedWorkspaceSerializer().run_validation(request.data))
        secret = create_workspace(workspace, self.actor)
        return Response({**PlacedWorkspaceSerializer(workspace).data, "api_key": secret}, 201)

    @extend_schema(request=WorkspaceChangeSerializer)
    def partial_update(self, request: Request, slug: str) -> Response:
        changes = WorkspaceChangeSerializer(partial=True).run_validation(request.data)
        return self.show(change_workspace(self.get_object().id, self.actor, **changes))

    def destroy(self, request: Request, slug: str) -> Response:
        """Delete the workspace with all its rows and files. If interrupted, repeat the request."""
        delete_workspace(self.get_object(), self.actor)
        return Response(status=204)

    @extend_schema(request=MoveSerializer)
    @action(["POST"], detail=True)
    def move(self, request: Request, slug: str) -> Response:
        """Move the workspace to a cell. Its generation increases even if the cell is the same."""
        body = MoveSerializer().run_validation(request.data)
        return self.show(placement.move_workspace(self.get_object(), actor=self.actor, **body))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def suspend(self, request: Request, slug: str) -> Response:
        """Suspend the workspace: reject its requests and pause its unfinished work."""
        return self.show(placement.suspend_workspace(self.get_object(), self.actor))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, slug: str) -> Response:
        return self.show(placement.resume_workspace(self.get_object(), self.actor))

    def show(self, workspace: Workspace) -> Response:
        return Response(PlacedWorkspaceSerializer(workspace).data)


class CellViewSet(OperatorViewSet):
    """The cells that have a live worker or a workspace."""

    lookup_url_kwarg = "name"
    pagination_class = None
    filter_backends = []

    @extend_schema(responses=CellsSerializer)
    def list(self, request: Request) -> Response:
        return Response({"results": [asdict(cell) for cell in list_cells()], "next": None})

    @extend_schema(request=MoveSerializer, responses=DrainedSerializer)
    @action(["POST"], detail=True)
    def drain(self, request: Request, name: str) -> Response:
        """Move all of this cell's workspaces to another cell."""
        body: dict[str, Any] = MoveSerializer().run_validation(request.data)
        moved = drain_cell(name, body["cell"], self.actor, force=body["force"])
        return Response({"moved": [workspace.slug for workspace in moved]})
