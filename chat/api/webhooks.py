"""The REST endpoints for event webhooks and their log."""

from typing import Any
from uuid import UUID

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from bots.actions import rotate_signing_secret
from chat.api.base import ChatViewSet
from chat.models import Webhook, WebhookDelivery, WebhookEvent
from chat.models.webhooks import TEST_EVENT
from chat.sessions.serializers import BlankAsNullField
from chat.webhooks.actions import delete_webhook, save_webhook, send_test_event
from chat.webhooks.payloads import payload_of, payloads_of
from chat.webhooks.sending import retry_webhook_delivery
from tenants.api.fields import TenantSerializer
from tenants.api.keys import RotationSerializer, parse_grace_period
from tenants.api.viewsets import ConfigurationViewSet
from tenants.permissions import Scope, require_scopes


class WebhookSerializer(TenantSerializer):
    events = serializers.ListField(
        child=serializers.ChoiceField(WebhookEvent.choices), allow_empty=False, max_length=100
    )
    error = BlankAsNullField(help_text="Why the latest try failed, or why it was disabled.")

    class Meta:
        model = Webhook
        fields = ["id", "name", "url", "events", "enabled", "error", "failing_since", "created_at"]


class NewWebhookSerializer(WebhookSerializer):
    signing_secret = serializers.CharField(read_only=True, help_text="Shown only in this response.")

    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "signing_secret"]


class WebhookDeliverySerializer(serializers.ModelSerializer):
    webhook_id = serializers.UUIDField()
    session_id = serializers.UUIDField(allow_null=True)
    error = BlankAsNullField(help_text="Why the last try failed.")
    next_try_at = serializers.DateTimeField(source="due_at", allow_null=True)
    payload = serializers.SerializerMethodField(
        help_text="The request's body. Null if the event was deleted from its session."
    )

    class Meta:
        model = WebhookDelivery
        fields = [
            *("id", "webhook_id", "session_id", "type", "status", "tries", "error", "payload"),
            *("next_try_at", "tried_at", "created_at", "delivered_at"),
        ]

    @extend_schema_field(serializers.DictField(allow_null=True))
    def get_payload(self, delivery: WebhookDelivery) -> Any:
        loaded = self.context.get("payloads")
        return loaded[delivery.id] if loaded else payload_of(delivery)


@extend_schema_view(create=extend_schema(responses={201: NewWebhookSerializer}))
class WebhookViewSet(ConfigurationViewSet):
    """URLs that receive the workspace's events. Saving one also needs `sessions:read`."""

    queryset = Webhook.objects.all()

    def get_serializer_class(self) -> type[BaseSerializer]:
        return NewWebhookSerializer if self.action == "create" else WebhookSerializer

    def store(self, row: Webhook) -> None:
        require_scopes([Scope.SESSIONS_READ], self.caller_scopes)
        save_webhook(row)

    def perform_destroy(self, instance: Webhook) -> None:
        delete_webhook(instance)

    @extend_schema(request=RotationSerializer, responses=NewWebhookSerializer)
    @action(["POST"], detail=True, url_path="rotate-secret")
    def rotate_secret(self, request: Request, pk: UUID) -> Response:
        """Create a new signing secret. During the grace period, events are signed with both."""
        webhook = self.get_object()
        rotate_signing_secret(webhook, parse_grace_period(request))
        return Response(NewWebhookSerializer(webhook).data)

    @extend_schema(request=None, responses={202: WebhookDeliverySerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: UUID) -> Response:
        """Send a `webhook.test` event once. Its delivery shows the result."""
        return Response(WebhookDeliverySerializer(send_test_event(self.get_object())).data, 202)


class WebhookDeliveryFilter(filters.FilterSet):
    webhook = filters.UUIDFilter("webhook_id")
    session = filters.UUIDFilter("session_id")
    status = filters.ChoiceFilter(choices=WebhookDelivery.Status.choices)
    type = filters.ChoiceFilter(choices=[*WebhookEvent.choices, (TEST_EVENT, "A test")])


class WebhookDeliveryViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ChatViewSet):
    """The log of the events for webhooks. A delivery's id is its `webhook-id`."""

    queryset = WebhookDelivery.objects.prefetch_related("session")
    serializer_class = WebhookDeliverySerializer
    filterset_class = WebhookDeliveryFilter
    bot_lookup = None

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        if args and kwargs.get("many"):
            kwargs["context"] = {**self.get_serializer_context(), "payloads": payloads_of(args[0])}
        return super().get_serializer(*args, **kwargs)

    @extend_schema(request=None, responses={202: WebhookDeliverySerializer})
    @action(["POST"], detail=True)
    def retry(self, request: Request, pk: UUID) -> Response:
        """Send the event again with the same `webhook-id`, and retry it for up to a day."""
        return Response(self.get_serializer(retry_webhook_delivery(self.get_object())).data, 202)
