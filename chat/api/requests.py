"""What clients send."""

from typing import Any

from rest_framework import serializers

from bots.messages import Inbound, Sender, text_of
from bots.segments import MAX_SEGMENTS, OutsideId, SegmentSerializer
from chat.models import MAX_ID_LENGTH, ChatType


class ChatSerializer(serializers.Serializer):
    type = serializers.ChoiceField(ChatType.choices)
    id = OutsideId()


class SenderSerializer(serializers.Serializer):
    id = OutsideId()
    name = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, max_length=MAX_ID_LENGTH
    )


class ContentSerializer(serializers.Serializer):
    id = OutsideId(
        required=False, allow_null=True, help_text="Your id for it, so that a repeat is harmless."
    )
    text = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, trim_whitespace=False
    )
    segments = serializers.ListField(
        child=SegmentSerializer(), required=False, help_text="In place of `text`."
    )

    def to_internal_value(self, data: Any) -> Any:
        # DRF would validate every segment before it counts them.
        if isinstance(data.get("segments"), list) and len(data["segments"]) > MAX_SEGMENTS:
            raise serializers.ValidationError({"segments": f"Send {MAX_SEGMENTS} at most."})
        return super().to_internal_value(data)

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        segments = body.setdefault("segments", [])
        if segments and body.get("text"):
            raise serializers.ValidationError({"segments": "Give `text` or `segments`, not both."})
        body["text"] = text_of(segments) if segments else body.get("text") or ""
        if not body["text"].strip() and all(segment["type"] == "text" for segment in segments):
            raise serializers.ValidationError({"text": "The message is empty."})
        return body


class ChatMessageSerializer(ContentSerializer):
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


def inbound_from(body: dict[str, Any]) -> Inbound:
    sender = body.get("sender", {})
    return Inbound(
        text=body["text"],
        segments=body["segments"],
        sender=Sender(sender.get("id", ""), sender.get("name") or ""),
        id=body.get("id"),
    )


# Shared instances: building a serializer's fields costs far more than using them.
read_chat_message = ChatMessageSerializer().run_validation
describe_accepted = AcceptedSerializer().to_representation
