"""The REST API for providers."""

from dataclasses import asdict
from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from providers.client import check_provider, list_models
from providers.models import Provider
from providers.profiles import PROFILES
from providers.protocol import ModelError
from tenants.api.fields import NoNextPage, TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet
from tenants.errors import Refusal
from tenants.jobs.event_loop import run_on_loop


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
    class Meta(ApiKeyServerSerializer.Meta):
        model = Provider
        fields = [*ApiKeyServerSerializer.Meta.fields, "profile", "timeout_seconds", "prices"]


@extend_schema_serializer(component_name="Provider")
class ProviderRequestSerializer(ProviderSerializer):
    """A new provider gets its profile's `base_url` and `kind`, unless it has its own."""

    class Meta(ProviderSerializer.Meta):
        extra_kwargs = ProviderSerializer.Meta.extra_kwargs | {"base_url": {"required": False}}

    def validate(self, changes: dict[str, Any]) -> dict[str, Any]:
        if not self.instance and (preset := PROFILES.get(changes.get("profile", ""))):
            changes = {"base_url": preset.base_url, "kind": preset.kind} | changes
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

    @extend_schema(request=TestSerializer, responses=VerdictSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: UUID) -> Response:
        """Test the connection and the API key. The status is 200 even if the test fails."""
        provider, body = self.get_object_in_unit(), TestSerializer().run_validation(request.data)
        return Response(asdict(run_on_loop(check_provider(provider, body["model"])).result()))

    @extend_schema(responses=ModelListSerializer)
    @action(["GET"], detail=True)
    def models(self, request: Request, pk: UUID) -> Response:
        """List the provider's models. If its server fails, the status is 424 with the reason."""
        try:
            names = run_on_loop(list_models(self.get_object_in_unit())).result()
        except ModelError as error:
            raise ProviderFailed(str(error), code=error.code) from None
        return Response({"results": [{"id": name} for name in names], "next": None})
