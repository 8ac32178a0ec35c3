from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.fields import TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet
from tenants.loop import run_on_loop
from toolbox.mcp.servers import probe
from toolbox.models import McpServer


class McpServerSerializer(TenantSerializer):
    has_token = serializers.SerializerMethodField()

    class Meta:
        model = McpServer
        fields = ["id", "name", "url", "token", "has_token", "created_at"]
        extra_kwargs = {"token": {"write_only": True}}

    def validate(self, changes: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.instance, McpServer) and "token" not in changes:
            self.instance.require_token_for(changes.get("url", self.instance.url))
        return changes

    def get_has_token(self, server: McpServer) -> bool:
        return bool(server.token)


class McpToolSerializer(serializers.Serializer):
    name = serializers.CharField(help_text="As a pipeline names it: SERVER/TOOL.")
    description = serializers.CharField()
    parameters = serializers.DictField()


class McpListingSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    error = serializers.CharField(allow_null=True)
    tools = McpToolSerializer(many=True)


class McpServerViewSet(ConfigurationViewSet):
    """Servers that offer tools over MCP. Their tokens are never read back."""

    queryset = McpServer.objects.all()
    serializer_class = McpServerSerializer
    opens_own_units = {"tools"}

    @extend_schema(responses=McpListingSerializer)
    @action(detail=True)
    def tools(self, request: Request, pk: Any) -> Response:
        """Connect and list its tools. If that fails, `ok` is false and `error` says why."""
        return Response(McpListingSerializer(run_on_loop(probe(self.stored())).result()).data)
