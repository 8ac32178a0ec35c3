from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from bots.models import MAX_RULES, Bot, Rule, checked_config
from bots.signing import rotate_signing_secret
from tenants.api.fields import ListOf, RefusesUnknownFields, TenantSerializer
from tenants.api.keys import RotationSerializer, grace_in
from tenants.api.viewsets import ConfigurationViewSet


class RuleSerializer(RefusesUnknownFields, TenantSerializer):
    class Meta:
        model = Rule
        fields = [
            "chat_type",
            "chat_id",
            "sender_id",
            "text",
            "segment_type",
            "pipeline",
            "discard",
        ]
        extra_kwargs = {"text": {"trim_whitespace": False}}


class BotSerializer(TenantSerializer):
    rules = ListOf(RuleSerializer(), most=MAX_RULES)
    config = serializers.DictField(
        required=False,
        help_text="The adapter's settings: `callback_url` for `http`. A change keeps the rest.",
    )

    class Meta:
        model = Bot
        fields = ["id", "name", "adapter", "pipeline", "rules", "config", "created_at"]


class NewBotSerializer(BotSerializer):
    signing_secret = serializers.CharField(read_only=True, help_text="Shown only in this reply.")

    class Meta(BotSerializer.Meta):
        fields = [*BotSerializer.Meta.fields, "signing_secret"]


@extend_schema_view(create=extend_schema(responses={201: NewBotSerializer}))
class BotViewSet(ConfigurationViewSet):
    """Presences on chat networks. Deleting a bot keeps its sessions."""

    queryset = Bot.objects.prefetch_related("rules")
    lists = ["rules"]

    def get_serializer_class(self) -> type[BaseSerializer]:
        return NewBotSerializer if self.action == "create" else BotSerializer

    def perform_update(self, serializer: BaseSerializer) -> None:
        bot: Any = serializer.instance
        changes = serializer.validated_data
        adapter = changes.get("adapter", bot.adapter)
        kept = bot.config if adapter == bot.adapter else {}
        changes["config"] = checked_config(adapter, kept | changes.get("config", {}))
        super().perform_update(serializer)

    @extend_schema(request=RotationSerializer, responses=NewBotSerializer)
    @action(["POST"], detail=True, url_path="rotate-secret")
    def rotate_secret(self, request: Request, pk: UUID) -> Response:
        """Get a new signing secret. During the grace, callbacks are signed with both."""
        bot = self.get_object()
        rotate_signing_secret(bot, grace_in(request))
        return Response(NewBotSerializer(bot).data)
