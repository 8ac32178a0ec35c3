from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.viewsets import ConfigurationViewSet
from tenants.keys import issue_key
from tenants.models import ApiKey


class KeySerializer(serializers.ModelSerializer):
    class Meta:
        model = ApiKey
        fields = ["id", "name", "prefix", "created_at"]


class NewKeySerializer(KeySerializer):
    api_key = serializers.CharField(read_only=True, help_text="Shown only in this reply.")

    class Meta(KeySerializer.Meta):
        fields = [*KeySerializer.Meta.fields, "api_key"]


class KeyViewSet(ConfigurationViewSet):
    """The workspace's API keys. Deleting one revokes it."""

    queryset = ApiKey.objects.all()
    serializer_class = KeySerializer

    @extend_schema(responses={201: NewKeySerializer})
    def create(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        serializer = KeySerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        key = ApiKey(**serializer.validated_data)
        secret = issue_key(key)
        return Response({**KeySerializer(key).data, "api_key": secret}, 201)
