"""The REST endpoints for the support desk's queues and unread marks."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from drf_spectacular.utils import (
    OpenApiParameter,
    extend_schema,
    extend_schema_serializer,
    extend_schema_view,
)
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.base import ChatViewSet
from chat.desk import queues
from chat.models import Session
from chat.sessions.serializers import SessionSerializer
from tenants.api.pagination import CursorPagination
from tenants.errors import Invalid
from tenants.permissions import Scope


class QueueSerializer(serializers.Serializer):
    count = serializers.IntegerField(help_text=f"Counting stops at {queues.MAX_COUNTED:,}.")
    version = serializers.CharField(help_text="It changes when the counted sessions do.")


class QueuesSerializer(serializers.Serializer):
    waiting = QueueSerializer()
    mine = QueueSerializer()
    all = QueueSerializer()
    approvals = QueueSerializer()


class ArrivalSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    title = serializers.CharField()
    waiting_since = serializers.DateTimeField()


class UnreadSessionSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    title = serializers.CharField()
    unread_position = serializers.IntegerField()


class DeskSerializer(serializers.Serializer):
    now = serializers.DateTimeField(help_text="The server's time.")
    queues = QueuesSerializer()
    arrivals = ArrivalSerializer(many=True, help_text="The sessions that began to wait last.")
    unread = UnreadSessionSerializer(many=True, help_text="The caller's unread sessions.")


@extend_schema_serializer(component_name="DeskSession")
class DeskSessionSerializer(SessionSerializer):
    assignee_name = serializers.CharField(allow_null=True)
    awaits_approval = serializers.BooleanField()
    unread_position = serializers.IntegerField(
        allow_null=True, help_text="The customer's last message, if the caller has not read it."
    )

    class Meta(SessionSerializer.Meta):
        fields = [
            *SessionSerializer.Meta.fields,
            *("assignee_name", "awaits_approval", "unread_position"),
        ]


class ReadSerializer(serializers.Serializer):
    position = serializers.IntegerField(min_value=0, help_text="The last message that was read.")


class QueuePagination(CursorPagination):
    """Each queue has its own order, so there is no `order` parameter."""

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return tuple(queryset.query.order_by)

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        parameters = super().get_schema_operation_parameters(view)
        return [each for each in parameters if each["name"] != "order"]


@extend_schema_view(
    list=extend_schema(parameters=[OpenApiParameter("queue", enum=list(queues.QUEUE_ORDERS))])
)
class DeskViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ChatViewSet):
    """Sessions as the support desk shows them to the caller."""

    queryset = Session.objects.all()
    serializer_class = DeskSessionSerializer
    pagination_class = QueuePagination
    scopes_by_action = {"read": [Scope.SESSIONS_READ]}
    bot_lookup = None

    @property
    def user_id(self) -> int | None:
        return None if self.access.key_id else self.request.user.pk

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        if self.action == "list":
            queue = self.request.query_params.get("queue", "all")
            if queue not in queues.QUEUE_ORDERS:
                names = ", ".join(f"`{name}`" for name in queues.QUEUE_ORDERS)
                raise Invalid(f"queue: Give one of {names}.", field="queue")
            queryset = queues.sessions_in(queue, self.user_id)
        return queues.with_desk_state(super().filter_queryset(queryset), self.user_id)

    @extend_schema(operation_id="desk_summary", responses=DeskSerializer)
    def summary(self, request: Request) -> Response:
        """Count the queues. Poll this, and read a queue again when its `version` changes."""
        return Response(DeskSerializer(queues.summarize(self.user_id)).data)

    @extend_schema(request=ReadSerializer, responses={204: None})
    @action(["POST"], detail=True)
    def read(self, request: Request, pk: UUID) -> Response:
        """Mark the session as read by the user who is logged in."""
        self.get_object()  # Return 404 for an unknown session before validating the body.
        position = ReadSerializer().run_validation(request.data)["position"]
        if self.user_id is None:
            raise Invalid("An API key has no unread marks. Log in as a member.")
        queues.mark_read(pk, self.user_id, position)
        return Response(status=204)
