"""The REST API for bots."""

from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from bots.actions import (
    base_url_of,
    config_without_secrets,
    merge_config,
    reconnect,
    rotate_signing_secret,
    save_bot,
    setup_text_of,
)
from bots.models import MAX_RULES, Bot, Connection, Rule
from tenants.api.fields import ListOf, RejectUnknownFieldsMixin, TenantSerializer
from tenants.api.keys import RotationSerializer, parse_grace_period
from tenants.api.viewsets import ConfigurationViewSet


class RuleSerializer(RejectUnknownFieldsMixin, TenantSerializer):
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


@extend_schema_serializer(component_name="ConnectionShape")
class ConnectionSerializer(serializers.Serializer):
    status = serializers.ChoiceField(Connection.Status.choices, source="display_status")
    error = serializers.CharField(help_text="The last error in connecting or sending.")
    error_at = serializers.DateTimeField(allow_null=True)


class BotSerializer(TenantSerializer):
    rules = ListOf(RuleSerializer(), most=MAX_RULES)
    config = serializers.DictField(
        required=False,
        help_text="The adapter's settings. An update keeps the settings that it omits. "
        "Secrets are never returned.",
    )
    connection = ConnectionSerializer(read_only=True, allow_null=True)
    way_in = serializers.SerializerMethodField(
        help_text="The URL to enter in the other system, or the widget's script tag."
    )

    class Meta:
        model = Bot
        fields = [
            *("id", "name", "adapter", "pipeline", "enabled", "rules", "config"),
            *("language", "notices", "connection", "way_in", "created_at"),
        ]

    def to_representation(self, bot: Bot) -> Any:
        return super().to_representation(bot) | {"config": config_without_secrets(bot)}

    def get_way_in(self, bot: Bot) -> str:
        return setup_text_of(bot, base_url_of(self.context["request"]))


class NewBotSerializer(BotSerializer):
    signing_secret = serializers.CharField(read_only=True, help_text="Shown only in this response.")

    class Meta(BotSerializer.Meta):
        fields = [*BotSerializer.Meta.fields, "signing_secret"]


@extend_schema_view(create=extend_schema(responses={201: NewBotSerializer}))
class BotViewSet(ConfigurationViewSet):
    """Bots, each on one chat network. Deleting a bot keeps its sessions."""

    queryset = Bot.objects.prefetch_related("rules", "connections")
    lists = ["rules"]

    def get_serializer_class(self) -> type[BaseSerializer]:
        return NewBotSerializer if self.action == "create" else BotSerializer

    def perform_update(self, serializer: BaseSerializer) -> None:
        bot: Any = serializer.instance
        changes = serializer.validated_data
        adapter = changes.get("adapter", bot.adapter)
        changes["config"] = merge_config(bot, adapter, changes.get("config", {}))
        super().perform_update(serializer)

    def store(self, row: Bot) -> None:
        save_bot(row, base_url_of(self.request))

    @extend_schema(request=None, responses={202: BotSerializer})
    @action(["POST"], detail=True)
    def reconnect(self, request: Request, pk: UUID) -> Response:
        """Reconnect the bot to its network, for example after fixing a problem there."""
        reconnect(bot := self.get_object(), base_url_of(request))
        return Response(self.get_serializer(bot).data, 202)

    @extend_schema(request=RotationSerializer, responses=NewBotSerializer)
    @action(["POST"], detail=True, url_path="rotate-secret")
    def rotate_secret(self, request: Request, pk: UUID) -> Response:
        """Create a new signing secret. During the grace period, callbacks are signed with both."""
        bot = self.get_object()
        rotate_signing_secret(bot, parse_grace_period(request))
        return Response(NewBotSerializer(bot, context={"request": request}).data)
