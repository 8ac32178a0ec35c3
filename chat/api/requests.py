"""What clients send, and the short replies that they get."""

import hashlib
import json
from typing import Any
from uuid import UUID

from rest_framework import serializers

from bots.messages import Inbound, Sender, text_of
from bots.segments import (
    ATTACHMENT_TYPES,
    MAX_ATTACHMENTS,
    MAX_SEGMENTS,
    OutsideId,
    SegmentSerializer,
)
from chat.accepting import Handling
from chat.attachments.storing import store_inline
from chat.models import MAX_ID_LENGTH, ChatType, Session
from pipelines.models import Pipeline, WhenBusy
from tenants.api.fields import IdField


class ChatSerializer(serializers.Serializer):
    type = serializers.ChoiceField(ChatType.choices)
    id = OutsideId()


class SenderSerializer(serializers.Serializer):
    id = OutsideId()
    name = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, max_length=MAX_ID_LENGTH
    )


class MessageSerializer(serializers.Serializer):
    id = OutsideId(
        required=False, allow_null=True, help_text="Your id for it, so that a repeat is harmless."
    )
    text = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, trim_whitespace=False
    )
    segments = serializers.ListField(
        child=SegmentSerializer(), required=False, help_text="In place of `text`."
    )
    respond = serializers.BooleanField(
        default=True, help_text="If false, it enters the history but is not answered."
    )
    when_busy = serializers.ChoiceField(
        WhenBusy.choices, required=False, help_text="In place of the pipeline's setting."
    )

    def to_internal_value(self, data: Any) -> Any:
        # DRF would validate every segment before it counts them.
        if isinstance(data.get("segments"), list) and len(data["segments"]) > MAX_SEGMENTS:
            raise serializers.ValidationError({"segments": f"Send {MAX_SEGMENTS} at most."})
        return super().to_internal_value(data)

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        segments = body.setdefault("segments", [])
        if sum(segment["type"] in ATTACHMENT_TYPES for segment in segments) > MAX_ATTACHMENTS:
            raise serializers.ValidationError({"segments": f"Attach {MAX_ATTACHMENTS} at most."})
        if segments and body.get("text"):
            raise serializers.ValidationError({"segments": "Give `text` or `segments`, not both."})
        body["text"] = text_of(segments) if segments else body.get("text") or ""
        if not body["text"].strip() and all(segment["type"] == "text" for segment in segments):
            raise serializers.ValidationError({"text": "The message is empty."})
        return body


class ChatMessageSerializer(MessageSerializer):
    chat = ChatSerializer()
    sender = SenderSerializer(required=False, help_text="May be left out in a `person` chat.")

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        if "sender" not in body and body["chat"]["type"] == ChatType.GROUP:
            raise serializers.ValidationError({"sender": "A group's message needs its sender."})
        body.setdefault("sender", {"id": body["chat"]["id"]})
        return super().validate(body)


class AcceptedSerializer(serializers.Serializer):
    message_id = serializers.UUIDField()
    session_id = serializers.UUIDField()
    attempt_id = serializers.UUIDField(allow_null=True, help_text="Null while buffered or waiting.")
    duplicate = serializers.BooleanField()


class CancelledSerializer(serializers.Serializer):
    cancelled = serializers.BooleanField(help_text="False if the attempt had already ended.")
    attempt_id = serializers.UUIDField()


class NewSessionSerializer(serializers.Serializer):
    pipeline = IdField(queryset=Pipeline.objects.all())
    title = serializers.CharField(default="", allow_blank=True, max_length=200)


class SessionChangeSerializer(serializers.Serializer):
    title = serializers.CharField(required=False, allow_blank=True, max_length=200)
    status = serializers.ChoiceField(Session.Status.choices, required=False)


def inbound_from(body: dict[str, Any], workspace_id: UUID) -> Inbound:
    """Stores any base64 content, so call it outside a unit of work."""
    sender = body.get("sender", {})
    content = [sender.get("id"), body["text"], body["segments"]]
    return Inbound(
        text=body["text"],
        segments=[store_inline(workspace_id, segment) for segment in body["segments"]],
        sender=Sender(sender.get("id", ""), sender.get("name") or ""),
        id=body.get("id"),
        digest=hashlib.sha256(json.dumps(content, default=bytes.hex).encode()).hexdigest(),
    )


def handling_from(body: dict[str, Any]) -> Handling:
    return Handling(body["respond"], body.get("when_busy"))


# Shared instances: building a serializer's fields costs far more than using them.
read_message = MessageSerializer().run_validation
read_chat_message = ChatMessageSerializer().run_validation
describe_accepted = AcceptedSerializer().to_representation
