"""The REST endpoints for handoffs, takeovers, assignments and the staff's replies."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.base import ChatViewSet
from chat.api.serializers import AcceptedSerializer, ReplySerializer, describe_accepted
from chat.desk import handoff, takeover
from chat.inbound.uploads import store_uploads
from chat.models import Session
from chat.models.sessions import MAX_REASON_LENGTH
from chat.sessions.serializers import SessionSerializer
from tenants.models import Member


class ForceSerializer(serializers.Serializer):
    force = serializers.BooleanField(
        default=False, help_text="Act even if the session is assigned to a colleague."
    )
    expected_assignee = serializers.IntegerField(
        default=None,
        allow_null=True,
        min_value=1,
        help_text="With `force`, the user id of the only colleague who may be displaced.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        force, expected_assignee = attrs.pop("force"), attrs.pop("expected_assignee")
        if expected_assignee and not force:
            raise serializers.ValidationError({"expected_assignee": "This needs `force`."})
        return attrs | {"force": takeover.Force(expected_assignee) if force else None}


class HandBackSerializer(ForceSerializer):
    last_seq = serializers.IntegerField(
        default=None,
        allow_null=True,
        min_value=0,
        max_value=2**53,
        help_text="The last event that you have seen. A later message from the customer gives 409.",
    )


class AssignmentSerializer(ForceSerializer):
    assignee = serializers.IntegerField(
        allow_null=True,
        min_value=1,
        max_value=2**31 - 1,
        help_text="A user id from `/assignees`, or null to put the session back in `waiting`.",
    )


class HandoffSerializer(serializers.Serializer):
    reason = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=MAX_REASON_LENGTH,
        help_text="Why a person is needed. The customer does not see it.",
    )


class TakeoverSerializer(ForceSerializer):
    name = serializers.CharField(
        required=False,
        max_length=100,
        help_text="The name shown beside the person's replies, including in the widget.",
    )


class TakeoverViewSet(ChatViewSet):
    """Let a person answer instead of the bot."""

    queryset = Session.objects.all()
    bot_lookup = "bot_id"
    non_atomic_actions = {"replies"}

    @extend_schema(request=TakeoverSerializer, responses=SessionSerializer)
    def take_over(self, request: Request, pk: UUID) -> Response:
        """Pause the bot in this session. Messages are then stored, but not answered."""
        body = TakeoverSerializer().run_validation(request.data)
        name = body.get("name") or takeover.name_of(request.user)
        return Response(SessionSerializer(takeover.take_over(pk, name, body["force"])).data)

    @extend_schema(request=HandoffSerializer, responses=SessionSerializer)
    @action(["POST"], detail=True, url_path="handoff")
    def hand_over(self, request: Request, pk: UUID) -> Response:
        """Ask for a person. Nothing changes if a person is already awaited or present."""
        body = HandoffSerializer().run_validation(request.data)
        return Response(SessionSerializer(handoff.hand_over(pk, body["reason"])).data)

    @extend_schema(request=AssignmentSerializer, responses=SessionSerializer)
    @action(["POST"], detail=True)
    def assign(self, request: Request, pk: UUID) -> Response:
        """Take the session over for a member, or put it back in the queue."""
        self.get_object()  # Return 404 for an unknown session before validating the body.
        body = AssignmentSerializer().run_validation(request.data)
        session = takeover.assign(pk, body["assignee"], body["force"])
        return Response(SessionSerializer(session).data)

    @extend_schema(request=HandBackSerializer, responses=SessionSerializer)
    @action(["POST"], detail=True)
    def resolve(self, request: Request, pk: UUID) -> Response:
        """Hand the session back as resolved. The bot answers the customer's next message."""
        body = HandBackSerializer().run_validation(request.data)
        return Response(SessionSerializer(takeover.resolve(pk, **body)).data)

    @extend_schema(parameters=[HandBackSerializer], responses={204: None})
    def hand_back(self, request: Request, pk: UUID) -> Response:
        """Let the bot answer again, starting with the next message."""
        takeover.hand_back(pk, **HandBackSerializer().run_validation(request.query_params))
        return Response(status=204)

    @extend_schema(request=ReplySerializer, responses={202: AcceptedSerializer})
    @action(["POST"], detail=True)
    def replies(self, request: Request, pk: UUID) -> Response:
        """Reply instead of the bot. The reply is delivered in the same way as the bot's."""
        body = ReplySerializer().run_validation(request.data)
        with store_uploads(body, self.access.workspace_id, self.actor) as reply:
            accepted = takeover.reply_as_operator(pk, reply)
        return Response(describe_accepted(accepted), 202)


class AssigneeSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="user_id", help_text="The member's user id.")
    name = serializers.SerializerMethodField()

    def get_name(self, member: Member) -> str:
        return member.user.first_name or member.user.username


class AssigneeViewSet(mixins.ListModelMixin, ChatViewSet):
    """The members to whom a session can be assigned."""

    queryset = Member.objects.all()
    serializer_class = AssigneeSerializer
    reads = ChatViewSet.writes
    bot_lookup = None

    def get_queryset(self) -> QuerySet[Member]:
        return takeover.assignable_members()
