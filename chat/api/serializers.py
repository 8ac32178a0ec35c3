"""Serializers for the bodies of requests, and for the short responses that acknowledge them."""

from typing import Any

from rest_framework import serializers

from bots.messages import ChatType, is_plain, text_of
from chat.attempts.actions import Retried
from chat.contacts.attributes import AttributesField
from chat.inbound.accept import Accepted, AcceptOptions
from chat.models import MAX_ID_LENGTH, Session
from chat.sessions.serializers import UnansweredSerializer
from pipelines.models import Pipeline, WhenBusy
from pipelines.segments import (
    MAX_ATTACHMENTS,
    MAX_SEGMENTS,
    ButtonsSegment,
    QuoteSegment,
    SegmentSerializer,
    attachments_in,
)
from tenants.api.fields import ExternalIdField, IdField


class ChatSerializer(serializers.Serializer):
    type = serializers.ChoiceField(ChatType.choices)
    id = ExternalIdField()


class SenderSerializer(serializers.Serializer):
    id = ExternalIdField()
    name = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, max_length=MAX_ID_LENGTH
    )
    attributes = AttributesField(allow_null=True)


class QuotedSerializer(serializers.Serializer):
    message_id = ExternalIdField(
        default="",
        help_text="The quoted message's id: Manyroom's, or the `id` that you sent it with.",
    )
    sender_id = ExternalIdField(default="")


class ContentSerializer(serializers.Serializer):
    id = ExternalIdField(
        required=False,
        allow_null=True,
        help_text="Your id for the message, which makes it safe to send again.",
    )
    text = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, trim_whitespace=False
    )
    segments = serializers.ListField(
        child=SegmentSerializer(),
        required=False,
        help_text="The message's parts. Use this instead of `text`.",
    )

    def to_internal_value(self, data: Any) -> Any:
        # Check the count first, because DRF would validate every segment before counting them.
        if isinstance(data.get("segments"), list) and len(data["segments"]) > MAX_SEGMENTS:
            raise serializers.ValidationError({"segments": f"Send {MAX_SEGMENTS} at most."})
        return super().to_internal_value(data)

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        segments = body.setdefault("segments", [])
        if len(attachments_in(segments)) > MAX_ATTACHMENTS:
            raise serializers.ValidationError({"segments": f"Attach {MAX_ATTACHMENTS} at most."})
        if segments and body.get("text"):
            raise serializers.ValidationError({"segments": "Give `text` or `segments`, not both."})
        body["text"] = text_of(segments) if segments else body.get("text") or ""
        if body.get("button_token"):
            if segments or body["text"]:
                problem = "A press has no `text` or `segments`."
                raise serializers.ValidationError({"button_token": problem})
        elif not body["text"].strip() and is_plain(segments):
            raise serializers.ValidationError({"text": "The message is empty."})
        return body


class MessageSerializer(ContentSerializer):
    respond = serializers.BooleanField(
        default=True, help_text="If false, the message is added to the history but not answered."
    )
    when_busy = serializers.ChoiceField(
        WhenBusy.choices, required=False, help_text="Overrides the pipeline's setting."
    )
    unless_taken_over = serializers.BooleanField(
        default=False, help_text="If true, the message is refused during a takeover."
    )
    button_token = serializers.CharField(
        required=False,
        max_length=MAX_ID_LENGTH,
        help_text="The `token` of a button to press. Use this instead of `text`.",
    )

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(each, ButtonsSegment) for each in body.get("segments", ())):
            problem = "Only an outgoing message can have buttons."
            raise serializers.ValidationError({"segments": problem})
        return super().validate(body)


class ReplySerializer(ContentSerializer):
    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        segments = body.get("segments", ())
        if any(isinstance(each, QuoteSegment) for each in segments):
            problem = "An outgoing message cannot have a quote. Put the quoted words in its text."
            raise serializers.ValidationError({"segments": problem})
        if any(each.url for each in attachments_in(segments)):
            problem = "Give each outgoing file as `attachment_id` or `base64`, not as a URL."
            raise serializers.ValidationError({"segments": problem})
        sets = sum(isinstance(each, ButtonsSegment) for each in segments)
        if sets > 1 or (sets and not text_of(segments).strip()):
            problem = "Give one `buttons` segment, together with a `text` segment."
            raise serializers.ValidationError({"segments": problem})
        return super().validate(body)


class ChatMessageSerializer(MessageSerializer):
    chat = ChatSerializer()
    sender = SenderSerializer(required=False, help_text="Optional in a `person` chat.")
    reply_to = QuotedSerializer(required=False, allow_null=True)

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        if "sender" not in body and body["chat"]["type"] == ChatType.GROUP:
            raise serializers.ValidationError({"sender": "A message in a group needs a sender."})
        body.setdefault("sender", {"id": body["chat"]["id"]})
        return super().validate(body)


class AcceptedSerializer(serializers.Serializer):
    message_id = serializers.UUIDField()
    session_id = serializers.UUIDField()
    attempt_id = serializers.UUIDField(
        allow_null=True, help_text="Null while the message is buffered or queued."
    )
    duplicate = serializers.BooleanField()
    unanswered = UnansweredSerializer(
        allow_null=True, help_text="Why the message will not be answered, or null."
    )


class CancelledSerializer(serializers.Serializer):
    cancelled = serializers.BooleanField(help_text="False if the attempt had already ended.")
    attempt_id = serializers.UUIDField()


class NewSessionSerializer(serializers.Serializer):
    pipeline = IdField(queryset=Pipeline.objects.all())
    title = serializers.CharField(default="", allow_blank=True, max_length=200)
    idempotency_key = serializers.CharField(
        required=False,
        max_length=MAX_ID_LENGTH,
        help_text="A random text. Repeating the request with it returns the first session.",
    )


class SessionChangeSerializer(serializers.Serializer):
    title = serializers.CharField(required=False, allow_blank=True, max_length=200)
    status = serializers.ChoiceField(Session.Status.choices, required=False)
    pipeline = IdField(
        queryset=Pipeline.objects.all(),
        required=False,
        help_text="This cannot be changed in a bot's session.",
    )


def describe_retried(retried: Retried) -> dict[str, Any]:
    new = retried.attempt
    return describe_accepted(
        Accepted(retried.message_id, new.session_id, new.id, retried.duplicate)
    )


def accept_options_from(body: dict[str, Any]) -> AcceptOptions:
    return AcceptOptions(
        body["respond"],
        body.get("when_busy"),
        unless_taken_over=body.get("unless_taken_over", False),
    )


# These instances are shared, because building a serializer's fields costs far more than using them.
read_message = MessageSerializer().run_validation
read_chat_message = ChatMessageSerializer().run_validation
describe_accepted = AcceptedSerializer().to_representation
