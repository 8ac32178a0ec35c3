"""The REST API for a workspace's providers, and for the operator's shared ones."""

from dataclasses import asdict
from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from providers import sharing
from providers.client import check_provider, list_models
from providers.models import READ_ONLY, Provider, SharedProvider
from providers.profiles import with_preset
from providers.protocol import ModelError
from tenants.api.fields import NoNextPage, RejectUnknownFieldsMixin, TenantSerializer
from tenants.api.operators import OperatorViewSet
from tenants.api.viewsets import ConfigurationViewSet
from tenants.errors import Forbidden, Refusal
from tenants.jobs.event_loop import run_on_loop
from tenants.models import Workspace
from tenants.workspaces.actions import get_workspace_by_slug


class ApiKeyServerSerializer(TenantSerializer):
    """An external server. Its API key is write-only."""

    has_api_key = serializers.SerializerMethodField()

    class Meta:
        fields = ["id", "name", "kind", "base_url", "api_key", "has_api_key", "created_at"]
        extra_kwargs = {"api_key": {"write_only": True}}

    def validate(self, changes: dict[str, Any]) -> dict[str, Any]:
        stored: Any = self.instance
        if stored and "api_key" not in changes:
            kind, base_url = (changes.get(n, getattr(stored, n)) for n in ("kind", "base_url"))
            stored.require_key_for(base_url, kind)
        return changes

    def get_has_api_key(self, server: Any) -> bool:
        return bool(server.api_key)


class ProviderSerializer(ApiKeyServerSerializer):
    shared = serializers.BooleanField(
        source="is_shared",
        read_only=True,
        help_text="Whether the operator shares this provider. If so, it is read-only, and its URL "
        "and key are hidden.",
    )
    allowed_models = serializers.SerializerMethodField(
        help_text="A shared provider's models, or none if it is no longer granted. Otherwise null."
    )

    class Meta(ApiKeyServerSerializer.Meta):
        model = Provider
        fields = [*ApiKeyServerSerializer.Meta.fields, "profile", "timeout_seconds", "prices"]
        fields += ["shared", "allowed_models"]

    def get_allowed_models(self, provider: Provider) -> list[str] | None:
        if provider.grant:
            return provider.grant.allowed_models
        return [] if provider.is_shared else None


@extend_schema_serializer(component_name="Provider")
class ProviderRequestSerializer(ProviderSerializer):
    """A new provider gets its profile's `base_url` and `kind`, unless it has its own."""

    class Meta(ProviderSerializer.Meta):
        extra_kwargs = ProviderSerializer.Meta.extra_kwargs | {"base_url": {"required": False}}

    def validate(self, changes: dict[str, Any]) -> dict[str, Any]:
        if not self.instance:
            changes = with_preset(changes)
        if not self.instance and "base_url" not in changes:
            problem = self.fields["base_url"].error_messages["required"]
            raise serializers.ValidationError({"base_url": problem}, code="required")
        return super().validate(changes)


class TestSerializer(serializers.Serializer):
    model = serializers.CharField(
        default="",
        max_length=200,
        help_text="The model to ask for a few tokens. If omitted, the test lists the models.",
    )


class VerdictSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    message = serializers.CharField()
    error_code = serializers.CharField(allow_null=True)


class ModelNameSerializer(serializers.Serializer):
    id = serializers.CharField()


class ModelListSerializer(serializers.Serializer):
    results = ModelNameSerializer(many=True)
    next = NoNextPage()


class ProviderFailed(Refusal):
    status = 424


_WRITE_ACTIONS = {"create": 201, "update": 200, "partial_update": 200}


@extend_schema_view(
    **{
        name: extend_schema(responses={status: ProviderSerializer})
        for name, status in _WRITE_ACTIONS.items()
    }
)
class ProviderViewSet(ConfigurationViewSet):
    """A provider is a server that runs models. Its API key is write-only."""

    queryset = Provider.objects.all()
    serializer_class = ProviderSerializer
    non_atomic_actions = {"test", "models"}

    def get_serializer_class(self) -> type[serializers.BaseSerializer]:
        return ProviderRequestSerializer if self.action in _WRITE_ACTIONS else ProviderSerializer

    def get_object(self) -> Any:
        provider = super().get_object()
        if provider.is_shared and self.action in _WRITE_ACTIONS:
            raise Forbidden(READ_ONLY)
        return provider

    @extend_schema(request=TestSerializer, responses=VerdictSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: UUID) -> Response:
        """Test the connection and the API key. The status is 200 even if the test fails."""
        return _test(self.get_object_in_unit(), request)

    @extend_schema(responses=ModelListSerializer)
    @action(["GET"], detail=True)
    def models(self, request: Request, pk: UUID) -> Response:
        """List the provider's models. If its server fails, the status is 424 with the reason."""
        try:
            names = run_on_loop(list_models(self.get_object_in_unit())).result()
        except ModelError as error:
            raise ProviderFailed(str(error), code=error.code) from None
        return Response({"results": [{"id": name} for name in names], "next": None})


class WorkspaceSlugsField(serializers.ListField):
    """Workspaces, which the API names by slug and the model by id."""

    child = serializers.SlugField()

    def to_representation(self, ids: Any) -> list[Any]:
        return list(Workspace.objects.filter(id__in=ids).values_list("slug", flat=True))

    def to_internal_value(self, data: Any) -> list[Any]:
        slugs = super().to_internal_value(data)
        ids = dict(Workspace.objects.filter(slug__in=slugs).values_list("slug", "id"))
        if unknown := set(slugs) - ids.keys():
            raise serializers.ValidationError(f"There is no workspace “{min(unknown):.100}”.")
        return list(ids.values())


class SharedProviderSerializer(RejectUnknownFieldsMixin, ApiKeyServerSerializer):
    """A new provider gets its profile's `base_url` and `kind`, unless it has its own."""

    workspaces = WorkspaceSlugsField(
        source="workspace_ids", required=False, help_text="The slugs that it is granted to."
    )

    class Meta(ApiKeyServerSerializer.Meta):
        model = SharedProvider
        fields = [
            *ApiKeyServerSerializer.Meta.fields,
            *("profile", "timeout_seconds", "allowed_models", "prices", "extra_body_keys"),
            *("workspaces", "all_workspaces"),
        ]
        extra_kwargs = ProviderRequestSerializer.Meta.extra_kwargs


class SavedSharedProviderSerializer(SharedProviderSerializer):
    notes = serializers.ListField(
        child=serializers.CharField(),
        read_only=True,
        help_text="Names each workspace in which the provider has another name.",
    )

    class Meta(SharedProviderSerializer.Meta):
        fields = [*SharedProviderSerializer.Meta.fields, "notes"]


class ForceSerializer(serializers.Serializer):
    force = serializers.BooleanField(
        default=False, help_text="Do it even if a workspace loses a model that it uses."
    )


class ProviderUseSerializer(serializers.Serializer):
    workspace = serializers.CharField()
    type = serializers.CharField(help_text="Such as `pipeline`, `fallback` or `knowledge_base`.")
    id = serializers.UUIDField()
    name = serializers.CharField()
    model = serializers.CharField()


class ProviderUsesSerializer(serializers.Serializer):
    results = ProviderUseSerializer(many=True)
    next = NoNextPage()


class SharedProviderViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, OperatorViewSet):
    """A provider that the operator defines once, and grants to workspaces."""

    queryset = SharedProvider.objects.all()
    serializer_class = SharedProviderSerializer
    lookup_value_converter = "uuid"
    ordered_by = "created_at"

    @property
    def force(self) -> bool:
        return bool(ForceSerializer().run_validation(self.request.query_params.dict())["force"])

    @extend_schema(responses={201: SavedSharedProviderSerializer})
    def create(self, request: Request) -> Response:
        settings = SharedProviderSerializer().run_validation(request.data)
        shared = SharedProvider(**with_preset(settings))
        return self.show(shared, sharing.create_shared_provider(shared, self.actor), 201)

    @extend_schema(parameters=[ForceSerializer], responses=SavedSharedProviderSerializer)
    def partial_update(self, request: Request, pk: UUID) -> Response:
        """Change it for all its workspaces. The status is 409 if one would lose a model in use."""
        serializer = SharedProviderSerializer(self.get_object(), partial=True)
        return self.change(pk, **serializer.run_validation(request.data))

    @extend_schema(parameters=[ForceSerializer])
    def destroy(self, request: Request, pk: UUID) -> Response:
        """Delete it. The status is 409 if a workspace uses it."""
        sharing.delete_shared_provider(self.get_object(), self.actor, force=self.force)
        return Response(status=204)

    @extend_schema(request=None, responses=SavedSharedProviderSerializer)
    @action(["PUT"], detail=True, url_path="grants/<slug:slug>")
    def grant(self, request: Request, pk: UUID, slug: str) -> Response:
        """Grant it to one workspace."""
        return self.change(pk, grant=[get_workspace_by_slug(slug).id])

    @extend_schema(parameters=[ForceSerializer])
    @grant.mapping.delete
    def revoke(self, request: Request, pk: UUID, slug: str) -> Response:
        """Revoke one workspace's grant. The status is 409 if the workspace uses it."""
        self.change(pk, revoke=[get_workspace_by_slug(slug).id])
        return Response(status=204)

    @extend_schema(responses=ProviderUsesSerializer)
    @action(["GET"], detail=True)
    def uses(self, request: Request, pk: UUID) -> Response:
        """List what uses it, in the workspaces that it is granted to."""
        uses = sharing.find_uses(self.get_object())
        return Response({"results": [asdict(use) for use in uses], "next": None})

    @extend_schema(request=TestSerializer, responses=VerdictSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: UUID) -> Response:
        """Test the connection and the API key. The status is 200 even if the test fails."""
        return _test(sharing.as_operators_provider(self.get_object()), request)

    def change(self, pk: UUID, **changes: Any) -> Response:
        result = sharing.change_shared_provider(pk, self.actor, force=self.force, **changes)
        return self.show(*result)

    def show(self, shared: SharedProvider, notes: list[str], status: int = 200) -> Response:
        return Response({**SharedProviderSerializer(shared).data, "notes": notes}, status)


def _test(provider: Provider, request: Request) -> Response:
    model = TestSerializer().run_validation(request.data)["model"]
    return Response(asdict(run_on_loop(check_provider(provider, model)).result()))
