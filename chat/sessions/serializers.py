"""Serializers for sessions and their contents, used in both REST responses and events."""

from datetime import UTC, datetime
from typing import Any

from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers

from bots.messages import ChatType
from chat.models import Attachment, Attempt, Delivery, Feedback, Message, Session, Step
from chat.sessions.handles import COLOR_SLOTS, Handle, handle_of
from pipelines.segments import SegmentSerializer
from tenants.api.fields import cost_field, known_cost_field
from tenants.lib.money import dollars_to_json


class BlankAsNullField(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(read_only=True, allow_null=True, **options)

    def to_representation(self, value: str) -> Any:
        return value or None


@extend_schema_serializer(component_name="ChatShape")
class SessionChatSerializer(serializers.Serializer):
    type = serializers.ChoiceField(ChatType.choices, source="chat_type")
    id = serializers.CharField(source="chat_id")

    def get_attribute(self, session: Session) -> Session | None:
        return session if session.chat_id else None


@extend_schema_serializer(component_name="SenderShape")
class MessageSenderSerializer(serializers.Serializer):
    id = serializers.CharField(source="sender_id")
    name = serializers.CharField(source="sender_name")

    def get_attribute(self, message: Message) -> Message | None:
        return message if message.sender_id else None


@extend_schema_serializer(component_name="UnansweredShape")
class UnansweredSerializer(serializers.Serializer):
    stage = serializers.CharField()
    reason = serializers.CharField()


@extend_schema_serializer(component_name="UsageShape")
class TokenUsageSerializer(serializers.Serializer):
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()


@extend_schema_serializer(component_name="HandleShape")
class HandleSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    name = serializers.CharField()
    color_slot = serializers.IntegerField(min_value=0, max_value=COLOR_SLOTS - 1)

    def get_attribute(self, session: Session) -> Handle:
        return handle_of(session)


@extend_schema_serializer(component_name="SessionShape")
class SessionSerializer(serializers.ModelSerializer):
    bot = serializers.UUIDField(source="bot_id", allow_null=True)
    pipeline = serializers.UUIDField(source="pipeline_id", allow_null=True)
    chat = SessionChatSerializer(allow_null=True)
    handle = HandleSerializer()
    taken_over_by = BlankAsNullField(help_text="The person who answers while the bot is paused.")
    assignee = serializers.IntegerField(
        source="assignee_id", allow_null=True, help_text="The user id of the member who answers."
    )
    handoff_reason = BlankAsNullField(help_text="Why a person was asked for.")

    class Meta:
        model = Session
        fields = [
            "id",
            "handle",
            "title",
            "status",
            "taken_over_by",
            "handling",
            "assignee",
            "waiting_since",
            "handoff_reason",
            "bot",
            "pipeline",
            "chat",
            "message_count",
            "active_attempt_id",
            "last_seq",
            "active_at",
            "created_at",
        ]


class RatingCountsSerializer(serializers.Serializer):
    up = serializers.IntegerField()
    down = serializers.IntegerField()


@extend_schema_serializer(component_name="MessageShape")
class StoredMessageSerializer(serializers.ModelSerializer):
    session_id = serializers.UUIDField()
    attempt_id = serializers.UUIDField(allow_null=True)
    sender = MessageSenderSerializer(allow_null=True)
    segments = SegmentSerializer(many=True)
    unanswered = UnansweredSerializer(allow_null=True)
    envelope = serializers.JSONField(
        allow_null=True, help_text="Set only on a message from another session or a schedule."
    )
    feedback = RatingCountsSerializer(
        read_only=True,
        help_text="The message's ratings. Only a session's transcript and events have this.",
    )
    optional_fields = ["feedback"]

    class Meta:
        model = Message
        fields = [
            "id",
            "session_id",
            "position",
            "role",
            "text",
            "segments",
            "sender",
            "attempt_id",
            "partial",
            "unanswered",
            "envelope",
            "feedback",
            "created_at",
        ]


@extend_schema_serializer(component_name="StepShape")
class StepSerializer(serializers.ModelSerializer):
    class Meta:
        model = Step
        fields = ["id", "kind", "text", "data", "created_at"]

    def to_representation(self, step: Step) -> Any:
        representation = super().to_representation(step)
        # Hide the data that is kept only for resuming. It includes unfiltered model output.
        representation["data"] = {
            k: v for k, v in step.data.items() if k != "turn" and k[:1] != "_"
        }
        return representation


class AttemptWarningSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


class AttemptStateSerializer(serializers.ModelSerializer):
    error = BlankAsNullField()
    error_code = BlankAsNullField()
    finish_reason = BlankAsNullField(
        help_text="Why a completed attempt's reply ended: `stop`, `length` or `content_filter`."
    )
    warnings = AttemptWarningSerializer(
        many=True, help_text="How the attempt did less than was asked."
    )
    usage = TokenUsageSerializer(source="*")
    usage_estimated = serializers.BooleanField(
        help_text="Whether `usage` includes estimates, because a server reported no token counts."
    )
    cost, known_cost = cost_field(), known_cost_field()

    class Meta:
        model = Attempt
        fields = [
            "id",
            "status",
            "message_ids",
            "error",
            "error_code",
            "finish_reason",
            "warnings",
            "pipeline_revision",
            "model",
            "usage",
            "usage_estimated",
            "cost",
            "known_cost",
            "created_at",
            "started_at",
            "finished_at",
        ]


@extend_schema_serializer(component_name="AttemptShape")
class AttemptSerializer(AttemptStateSerializer):
    steps = StepSerializer(many=True)

    class Meta(AttemptStateSerializer.Meta):
        fields = [*AttemptStateSerializer.Meta.fields, "steps"]


@extend_schema_serializer(component_name="EventShape")
class EventSerializer(serializers.Serializer):
    seq = serializers.IntegerField()
    type = serializers.CharField()
    data = serializers.JSONField()  # type: ignore[assignment]


@extend_schema_serializer(component_name="DeliveryShape")
class DeliverySerializer(serializers.ModelSerializer):
    session_id = serializers.UUIDField()
    message_id = serializers.UUIDField()
    error = BlankAsNullField(help_text="Why the last try failed.")
    next_try_at = serializers.DateTimeField(source="due_at", allow_null=True)

    class Meta:
        model = Delivery
        fields = [
            "id",
            "session_id",
            "message_id",
            "status",
            "tries",
            "error",
            "next_try_at",
            "created_at",
            "delivered_at",
        ]


class FeedbackSerializer(serializers.ModelSerializer):
    session_id = serializers.UUIDField()
    message_id = serializers.UUIDField()
    sender_id = BlankAsNullField(help_text="Who rated the reply.")
    rating = serializers.ChoiceField(Feedback.Rating.values)
    comment = BlankAsNullField()

    class Meta:
        model = Feedback
        fields = [
            "id",
            "session_id",
            "message_id",
            "sender_id",
            "rating",
            "comment",
            "rated_at",
            "created_at",
        ]


@extend_schema_serializer(component_name="AttachmentShape")
class AttachmentSerializer(serializers.ModelSerializer):
    session_id = serializers.UUIDField(allow_null=True)
    message_id = serializers.UUIDField(allow_null=True)
    error = BlankAsNullField(help_text="Why the download failed.")
    text_length = serializers.IntegerField(help_text="The characters that were read from the file.")
    text_error = BlankAsNullField(help_text="Why the model does not get the file's text.")

    class Meta:
        model = Attachment
        fields = [
            "id",
            "name",
            "content_type",
            "size",
            "status",
            "error",
            "text_length",
            "text_error",
            "session_id",
            "message_id",
            "created_at",
        ]


# These instances are shared, because building a serializer's fields costs far more than using them.
describe_step = StepSerializer().to_representation
_describe_segments = SegmentSerializer(many=True).to_representation


def describe_message(message: Message) -> dict[str, Any]:
    """Return what `StoredMessageSerializer` does, at a fraction of its cost, for an event."""
    sender = {"id": message.sender_id, "name": message.sender_name}
    return {
        "id": str(message.id),
        "session_id": str(message.session_id),
        "position": message.position,
        "role": str(message.role),
        "text": message.text,
        "segments": _describe_segments(message.segments) if message.segments else [],
        "sender": sender if message.sender_id else None,
        "attempt_id": message.attempt_id and str(message.attempt_id),
        "partial": message.partial,
        "unanswered": message.unanswered,
        "envelope": message.envelope,
        "created_at": _describe_time(message.created_at),
    }


def describe_attempt(attempt: Attempt) -> dict[str, Any]:
    """Return what `AttemptStateSerializer` does, at a fraction of its cost, for an event."""
    return {
        "id": str(attempt.id),
        "status": str(attempt.status),
        "message_ids": [str(each) for each in attempt.message_ids],
        "error": attempt.error or None,
        "error_code": attempt.error_code or None,
        "finish_reason": attempt.finish_reason or None,
        "warnings": [{"code": w["code"], "message": w["message"]} for w in attempt.warnings],
        "pipeline_revision": attempt.pipeline_revision,
        "model": attempt.model,
        "usage": {"input_tokens": attempt.input_tokens, "output_tokens": attempt.output_tokens},
        "usage_estimated": attempt.usage_estimated,
        "cost": dollars_to_json(attempt.cost),
        "known_cost": dollars_to_json(attempt.known_cost),
        "created_at": _describe_time(attempt.created_at),
        "started_at": _describe_time(attempt.started_at),
        "finished_at": _describe_time(attempt.finished_at),
    }


def describe_handling(session: Session) -> dict[str, Any]:
    """Return the fields of `SessionSerializer` that say who handles the session, for an event."""
    return {
        "taken_over_by": session.taken_over_by or None,
        "handling": str(session.handling),
        "assignee": session.assignee_id,
        "waiting_since": _describe_time(session.waiting_since),
        "handoff_reason": session.handoff_reason or None,
    }


def _describe_time(time: datetime | None) -> str | None:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z") if time else None
