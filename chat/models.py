from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from bots.models import Bot
from pipelines.models import Pipeline
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now
from tenants.work.models import DueWork, LeasedWork, due_index, sweepable

MAX_ID_LENGTH = 255
LIVE_STATUSES = ["queued", "running", "cancelling"]


class ChatType(models.TextChoices):
    PERSON = "person"
    GROUP = "group"


class Session(TenantModel):
    """One conversation. Its row is the lock for everything in it: see `chat.log`."""

    class Status(models.TextChoices):
        ACTIVE = "active"
        ARCHIVED = "archived"

    bot = TenantForeignKey(Bot, models.SET_NULL, null=True, related_name="+")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    chat_type = models.CharField(max_length=20, choices=ChatType, blank=True)
    chat_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    handle_name = models.CharField(max_length=20)
    title = models.CharField(max_length=200, blank=True)
    title_message_id = models.UUIDField(null=True)
    """The question that the title was taken from, unless someone chose it."""
    status = models.CharField(max_length=20, choices=Status, default=Status.ACTIVE)
    active_attempt_id = models.UUIDField(null=True)
    message_count = models.PositiveIntegerField(default=0)
    text_bytes = models.PositiveBigIntegerField(default=0)
    buffer_count = models.PositiveIntegerField(default=0)
    last_seq = models.PositiveBigIntegerField(default=0)
    active_at = models.DateTimeField(default=database_now)
    """When it last took in a message."""

    unsaved_events: list["Event"]
    """Present only while the session is locked."""

    class Meta:
        constraints = [
            *tenant_constraints(refers_to=["bot", "pipeline"], target=True),
            models.UniqueConstraint(
                fields=["workspace", "bot", "chat_type", "chat_id"], name="one_session_per_chat"
            ),
            models.UniqueConstraint(fields=["workspace", "handle_name"], name="session_handle"),
        ]
        indexes = [
            models.Index(fields=["workspace", "created_at"], name="session_listing"),
            models.Index(fields=["workspace", "active_at"], name="session_activity"),
        ]

    def __str__(self) -> str:
        return self.title or self.chat_id or "Untitled session"


class Attempt(LeasedWork):
    """One run of a pipeline, to answer one or more messages."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        CANCELLING = "cancelling"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    task_name = "chat.run_attempt"
    still_wanted = "status <> 'cancelling'"

    session = TenantForeignKey(Session, related_name="attempts")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    turn = models.PositiveBigIntegerField()
    """Orders a session's attempts. Taken from the event counter, so never reused."""
    message_ids = ArrayField(models.UUIDField())
    """The messages that it answers, in order."""
    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    error_code = models.CharField(max_length=50, blank=True)
    error = models.TextField(blank=True)
    draft = models.PositiveBigIntegerField(default=0)
    """The number of the event at which `partial_text` last began afresh."""
    partial_text = models.TextField(blank=True)
    workers_lost = models.PositiveSmallIntegerField(default=0)
    model = models.CharField(max_length=200, blank=True)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"], refers_to=["pipeline"], target=True),
            sweepable(),
            models.UniqueConstraint(fields=["workspace", "session", "turn"], name="attempt_order"),
            models.UniqueConstraint(
                fields=["workspace", "session"],
                condition=Q(status__in=LIVE_STATUSES),
                name="one_live_attempt",
            ),
        ]
        indexes = [due_index()]

    def __str__(self) -> str:
        return f"Attempt {self.id.hex[:8]}"


class Step(TenantModel):
    """Something that happened on the way to an answer."""

    attempt = TenantForeignKey(Attempt, related_name="steps")
    position = models.PositiveBigIntegerField()
    kind = models.CharField(max_length=50)
    text = models.TextField()

    class Meta:
        ordering = ["position"]
        constraints = [
            *tenant_constraints(owned_by=["attempt"]),
            models.UniqueConstraint(fields=["workspace", "attempt", "position"], name="step_order"),
        ]


class Message(TenantModel):
    class Role(models.TextChoices):
        USER = "user"
        ASSISTANT = "assistant"
        PEER = "peer"
        NOTICE = "notice"

    session = TenantForeignKey(Session, related_name="messages")
    attempt = TenantForeignKey(Attempt, null=True, related_name="messages")
    position = models.PositiveBigIntegerField()
    """Its place in the transcript: the number of its `message.created` event."""
    turn = models.PositiveBigIntegerField(null=True)
    """Its place in the model's history. NULL while it waits, and if it is kept out."""
    role = models.CharField(max_length=20, choices=Role)
    text = models.TextField()
    segments: "models.JSONField[Any]" = models.JSONField(default=list)
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    sender_name = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    routed_by_rule = models.BooleanField(default=False)
    partial = models.BooleanField(default=False)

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
        ]

    def __str__(self) -> str:
        return f"Message {self.id.hex[:8]}"

    @property
    def text_bytes(self) -> int:
        return len(self.text.encode())


class Receipt(TenantModel):
    """That a sender's id was acknowledged. It outlives the message, so a repeat stays a repeat."""

    session = TenantForeignKey(Session, related_name="+")
    client_id = models.CharField(max_length=MAX_ID_LENGTH)
    digest = models.CharField(max_length=64)
    message_id = models.UUIDField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            models.UniqueConstraint(
                fields=["workspace", "session", "client_id"], name="one_receipt_per_id"
            ),
        ]


class Buffer(DueWork):
    """Messages that one attempt will answer. It is open until `due_at`, then waits its turn."""

    task_name = "chat.flush_buffer"

    session = TenantForeignKey(Session, related_name="buffers")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    message_ids = ArrayField(models.UUIDField(), default=list)
    position = models.PositiveBigIntegerField()
    """Its place in line: that of its last message."""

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


class Event(TenantModel):
    session = TenantForeignKey(Session, related_name="events")
    seq = models.PositiveBigIntegerField()
    type = models.CharField(max_length=50)
    data: "models.JSONField[Any]" = models.JSONField()
    subject_id = models.UUIDField(null=True)
    """The message or attempt whose deletion redacts this event."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            models.UniqueConstraint(fields=["workspace", "session", "seq"], name="event_order"),
        ]

    def frame(self) -> dict[str, Any]:
        return {"seq": self.seq, "type": self.type, "data": self.data}


class Delivery(LeasedWork):
    """The outbox. Of a session's pending deliveries only the head has a `due_at`."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    task_name = "chat.deliver"

    session = TenantForeignKey(Session, related_name="deliveries")
    message = TenantForeignKey(Message, related_name="deliveries")
    position = models.PositiveBigIntegerField()
    reply_to = ArrayField(models.UUIDField())
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    tries = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    queued_at = models.DateTimeField(default=database_now)
    delivered_at = models.DateTimeField(null=True)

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
        ]

    def __str__(self) -> str:
        return f"Delivery {self.id.hex[:8]}"


class Attachment(LeasedWork):
    """A stored file. When due, it is downloaded if pending, and otherwise removed."""

    class Status(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"
        DISCARDED = "discarded"

    task_name = "chat.tend_attachment"

    # Not owned by these: the row must outlive them until its file is gone.
    session = TenantForeignKey(Session, null=True, related_name="+")
    message = TenantForeignKey(Message, null=True, related_name="+")
    name = models.CharField(max_length=MAX_ID_LENGTH)
    content_type = models.CharField(max_length=100, default="application/octet-stream")
    """Read from the content, and never taken from a client."""
    size = models.PositiveBigIntegerField(default=0)
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    source_url = EncryptedTextField(blank=True)
    tries = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True)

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
        return f"workspaces/{self.workspace_id}/attachments/{self.id}"

    @property
    def is_image(self) -> bool:
        return self.content_type.startswith("image/")


class Ticket(TenantModel):
    """Opens one stream on one session, for a browser, which cannot send a header there."""

    travels = False

    session = TenantForeignKey(Session, related_name="+")
    digest = models.CharField(max_length=64)
    key_id = models.UUIDField(null=True)
    login = EncryptedTextField(blank=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            models.UniqueConstraint(
                fields=["workspace", "session", "digest"], name="ticket_digest"
            ),
        ]


class Retention(DueWork):
    """The timer of a workspace that keeps messages for a limited time: see `chat.retention`."""

    task_name = "chat.apply_retention"
    travels = False

    days = models.PositiveIntegerField()
    """The setting that the current round began under."""
    done_up_to = models.UUIDField(null=True)
    """The last session that this round has finished."""
    removed_messages = models.PositiveBigIntegerField(default=0)
    removed_sessions = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [
            *tenant_constraints(),
            sweepable(),
            models.UniqueConstraint(fields=["workspace"], name="one_retention"),
        ]
        indexes = [due_index()]


class DailyUsage(TenantModel):
    """A part of one day's total for a bot and a model: see `chat.usage`."""

    day = models.DateField()
    bot_id = models.UUIDField(null=True)
    bot_name = models.CharField(max_length=200, blank=True)
    model = models.CharField(max_length=200, blank=True)
    shard = models.PositiveSmallIntegerField()
    attempts = models.PositiveBigIntegerField()
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(
                fields=["workspace", "day", "bot_id", "model", "shard"],
                nulls_distinct=False,
                name="one_usage_row",
            ),
        ]
