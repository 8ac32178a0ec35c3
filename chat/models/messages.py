"""The models for messages, buffers, deliveries and attachments."""

import json
from collections.abc import Sequence
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from chat.models.attempts import Attempt
from chat.models.sessions import MAX_ID_LENGTH, Session
from pipelines.models import Pipeline
from pipelines.segments import (
    AttachmentSegment,
    ButtonPressSegment,
    FileSegment,
    ImageSegment,
    Segment,
    TextSegment,
    attachments_in,
    buttons_in,
    describe_buttons,
    parse_segments,
    press_in,
)
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.jobs.models import DueWork, LeasedWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now

# These stages mean "try again later", so a message that they stop does not use up any buttons.
TEMPORARY_STOPS = ("busy", "rate_limit", "quota")


class Message(TenantModel):
    """One entry in a session's transcript."""

    class Role(models.TextChoices):
        USER = "user"
        ASSISTANT = "assistant"
        PEER = "peer"
        NOTICE = "notice"
        SCHEDULE = "schedule"

    session = TenantForeignKey(Session, related_name="messages")
    attempt = TenantForeignKey(Attempt, null=True, related_name="messages")
    position = models.PositiveBigIntegerField()
    """The message's order in the transcript: the number of its `message.created` event."""
    turn = models.PositiveBigIntegerField(null=True)
    """The message's order in the model's history. NULL while it waits, or if it is excluded."""
    role = models.CharField(max_length=20, choices=Role)
    text = models.TextField()
    segments: "models.JSONField[Any]" = models.JSONField(default=list)
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    sender_name = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    outside_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """The message's id on its network, by which a reply can quote it."""
    routed_by_rule = models.BooleanField(default=False)
    pipeline_id = models.UUIDField(null=True)
    """The pipeline that the message was routed to."""
    rule = models.PositiveSmallIntegerField(default=0)
    """The number of the routing rule that chose the pipeline, or 0 if none did."""
    partial = models.BooleanField(default=False)
    """Whether the reply is incomplete, because it was cancelled or cut off."""
    stopped_by = models.CharField(max_length=50, blank=True)
    """The stage that left the message unanswered, if any."""
    stop_reason = models.TextField(blank=True)
    stop_detail = models.TextField(blank=True, default="")
    """The word or condition that matched. It reveals configuration, so only the trace shows it."""
    is_context = models.BooleanField(default=False)
    """Whether this is an unaddressed group message that the model may be shown."""
    envelope: "models.JSONField[Any]" = models.JSONField(null=True)
    """Set only on a peer message, a notice that a peer did not reply, and a schedule's prompt."""
    trail: "models.JSONField[Any]" = models.JSONField(default=list)
    """The tool history: the calls and results before a reply, or in a turn that has none."""
    is_indexed = models.BooleanField(default=False, db_default=False)
    """Whether the message has an `IndexEntry`. A trigger undoes both when `text` changes."""

    transcripts: Sequence[str] = ()
    """The words of the message's recordings. Only `with_transcripts()` loads them."""

    STOPPED_LATER = ("runner", "cancel")
    """The values of `stopped_by` for a message that was stopped after its attempt was created."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session", "attempt"], target=True),
            models.UniqueConstraint(
                fields=["workspace", "session", "position"], name="message_order"
            ),
        ]
        indexes = [
            models.Index(
                fields=["workspace", "session", "turn", "position"], name="message_history"
            ),
            models.Index(fields=["workspace", "attempt"], name="message_attempt"),
            models.Index(fields=["workspace", "created_at"], name="message_listing"),
            models.Index(
                fields=["workspace", "created_at"],
                condition=~Q(stopped_by=""),
                name="message_unanswered",
            ),
            models.Index(
                fields=["workspace", "sender_id", "session"],
                condition=Q(role="user"),
                name="message_sender",
            ),
            models.Index(
                fields=["workspace", "session", "outside_id"],
                condition=~Q(outside_id=""),
                name="message_external_id",
            ),
            models.Index(
                fields=["workspace", "created_at"],
                condition=Q(is_indexed=False),
                name="message_unindexed",
            ),
        ]

    def __str__(self) -> str:
        return f"Message {self.id.hex[:8]}"

    @property
    def unanswered(self) -> dict[str, str] | None:
        return {"stage": self.stopped_by, "reason": self.stop_reason} if self.stopped_by else None

    @property
    def can_be_answered_anyway(self) -> bool:
        """Whether the message was stopped before it reached an attempt or the model's history.

        A command has been run, so it is not a question.
        """
        is_stopped = self.stopped_by not in ("", "commands", "request", "takeover")
        return is_stopped and self.role == Message.Role.USER and self.attempt_id is None

    @property
    def is_staff_reply(self) -> bool:
        """Whether a person wrote this in the bot's place. Its text is then not Markdown."""
        return self.role == self.Role.ASSISTANT and bool(self.sender_id)

    @property
    def content(self) -> list[Segment]:
        """The typed segments. Plain text is stored without segments, and gives one."""
        return parse_segments(self.segments) or [TextSegment(self.text)]

    @property
    def files(self) -> list[AttachmentSegment]:
        return [
            each for each in attachments_in(parse_segments(self.segments)) if each.attachment_id
        ]

    @property
    def buttons(self) -> list[dict[str, str]]:
        return buttons_in(parse_segments(self.segments))

    @property
    def button_lines(self) -> list[str]:
        return describe_buttons(parse_segments(self.segments))

    @property
    def press(self) -> ButtonPressSegment | None:
        return press_in(parse_segments(self.segments))

    @property
    def text_bytes(self) -> int:
        return len(self.text.encode()) + (len(json.dumps(self.segments)) if self.segments else 0)


class Buffer(DueWork):
    """Messages that one attempt will answer. It is open until `due_at`, and then queued."""

    task_name = "chat.flush_buffer"

    session = TenantForeignKey(Session, related_name="buffers")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    message_ids = ArrayField(models.UUIDField(), default=list)
    position = models.PositiveBigIntegerField()
    """The buffer's order in the session's queue: the position of its last message."""
    steers = models.BooleanField(default=False)
    """Whether the running attempt may take these messages as steering."""
    flushed_at = models.DateTimeField(null=True)
    """When the buffer was flushed. NULL if it is still open, or was never open."""
    album = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """The album id of the buffer's last message."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"], refers_to=["pipeline"]),
            sweepable(),
            models.UniqueConstraint(
                fields=["workspace", "session", "position"], name="buffer_order"
            ),
            models.UniqueConstraint(
                fields=["workspace", "session", "pipeline", "sender_id"],
                condition=Q(due_at__isnull=False),
                name="one_open_buffer",
            ),
        ]
        indexes = [due_index()]


class OutboxWork(LeasedWork):
    """A row that the outbox sends. Only the head of a queue's pending rows has a `due_at`."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    position = models.PositiveBigIntegerField()
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    tries = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    queued_at = models.DateTimeField(default=database_now)
    tried_at = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Delivery(OutboxWork):
    """A message in the outbox. Each session has one queue."""

    task_name = "chat.deliver"

    session = TenantForeignKey(Session, related_name="deliveries")
    message = TenantForeignKey(Message, related_name="deliveries")
    reply_to = ArrayField(models.UUIDField())
    parts_sent = models.PositiveIntegerField(default=0)
    part_ids: "models.JSONField[Any]" = models.JSONField(default=dict)
    """The index of each part that was sent, by its id on the network."""
    preview_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """The external id of the preview message, which the delivery's first part replaces."""
    reported_failure: "models.JSONField[Any]" = models.JSONField(null=True)
    """A failure that the network reported while the delivery was still pending."""

    class Meta:
        verbose_name_plural = "deliveries"
        constraints = [
            *tenant_constraints(owned_by=["session", "message"]),
            sweepable(),
            models.UniqueConstraint(
                fields=["workspace", "session"],
                condition=Q(due_at__isnull=False),
                name="one_delivery_at_a_time",
            ),
        ]
        indexes = [
            due_index(),
            models.Index(
                fields=["workspace", "session", "status", "position"], name="delivery_order"
            ),
            models.Index(fields=["workspace", "message"], name="delivery_message"),
            models.Index(fields=["workspace", "created_at"], name="delivery_listing"),
            models.Index(
                fields=["workspace", "created_at"],
                condition=Q(status="failed"),
                name="delivery_failed",
            ),
        ]

    def __str__(self) -> str:
        return f"Delivery {self.id.hex[:8]}"


def attachment_path(workspace_id: object, attachment_id: object) -> str:
    return f"workspaces/{workspace_id}/attachments/{attachment_id}"


class Attachment(LeasedWork):
    """A stored file.

    When it is due, a pending attachment is downloaded and any other is deleted.
    """

    class Status(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"
        DISCARDED = "discarded"

    task_name = "chat.tend_attachment"
    capacity = 64  # Each download keeps up to 2 MiB in memory.

    # Deleting the session or message does not cascade: the row must stay until its file is deleted.
    session = TenantForeignKey(Session, null=True, related_name="+")
    message = TenantForeignKey(Message, null=True, related_name="+")
    name = models.CharField(max_length=MAX_ID_LENGTH)
    content_type = models.CharField(max_length=100, default="application/octet-stream")
    """The type detected from the content. A client's value is never used."""
    size = models.PositiveBigIntegerField(default=0)
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    source_url = EncryptedTextField(blank=True)
    tries = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True)
    text = models.TextField(blank=True, default="")
    """The document's text or the audio's transcript. It can be megabytes long, so defer it."""
    text_length = models.PositiveIntegerField(default=0)
    text_error = models.TextField(blank=True, default="")
    """Why the model does not get the text."""
    is_transcript = models.BooleanField(default=False)

    class Meta:
        constraints = [
            *tenant_constraints(refers_to=["session", "message"]),
            sweepable(),
        ]
        indexes = [
            due_index(),
            models.Index(fields=["workspace", "session"], name="attachment_session"),
            models.Index(fields=["workspace", "message"], name="attachment_message"),
            models.Index(fields=["workspace", "created_at"], name="attachment_listing"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return attachment_path(self.workspace_id, self.id)

    @property
    def is_image(self) -> bool:
        """Whether this is an image that browsers, chat networks and models all accept."""
        return self.content_type.startswith("image/") and not self.is_heic

    @property
    def is_heic(self) -> bool:
        return self.content_type == "image/heic"

    @property
    def is_photo(self) -> bool:
        """Whether this is an image of any type that can be prepared for a model."""
        return self.content_type.startswith("image/")

    @property
    def was_read(self) -> bool:
        return bool(self.text_length or self.text_error)

    def as_segment(self) -> AttachmentSegment:
        return (ImageSegment if self.is_image else FileSegment)(self.name, str(self.id))
