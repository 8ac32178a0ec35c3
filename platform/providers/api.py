from typing import Any

from rest_framework import serializers

from providers.models import Provider
from tenants.api.fields import TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet


class ProviderSerializer(TenantSerializer):
    has_api_key = serializers.SerializerMethodField()

    class Meta:
        model = Provider
        fields = [
            "id",
            "name",
            "kind",
            "base_url",
            "api_key",
            "has_api_key",
            "timeout_seconds",
            "created_at",
        ]
        extra_kwargs = {"api_key": {"write_only": True}}

    def validate(self, changes: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.instance, Provider) and "api_key" not in changes:
            self.instance.require_key_for(changes.get("base_url", self.instance.base_url))
        return changes

    def get_has_api_key(self, provider: Provider) -> bool:
        return bool(provider.api_key)


class ProviderViewSet(ConfigurationViewSet):
    """Servers that run models. Their keys are never read back."""

    queryset = Provider.objects.all()
    serializer_class = ProviderSerializer
