"""The models for sessions, receipts, events and stream tickets."""

from typing import Any

from django.db import models

from bots.adapters.protocol import Adapter
from bots.messages import ChatType
from bots.models import Bot
from pipelines.models import Pipeline
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now

MAX_ID_LENGTH = 255
MAX_REASON_LENGTH = 500


class Session(TenantModel):
    """One conversation. Any change to it or its contents first locks its row with `locked()`."""

    class Status(models.TextChoices):
        ACTIVE = "active"
        ARCHIVED = "archived"

    class Handling(models.TextChoices):
        BOT = "bot"
        WAITING = "waiting"
        HUMAN = "human"
        RESOLVED = "resolved"

    bot = TenantForeignKey(Bot, models.SET_NULL, null=True, related_name="+")
    pipeline = TenantForeignKey(Pipeline, models.SET_NULL, null=True, related_name="+")
    chat_type = models.CharField(max_length=20, choices=ChatType, blank=True)
    chat_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    delivers = models.BooleanField(default=True)
    """False if replies go to a waiting HTTP client, and not to the bot's network."""
    instructions = models.TextField(blank=True)
    """That client's own system prompt, which is appended to the pipeline's."""
    response_format: "models.JSONField[Any]" = models.JSONField(null=True, blank=True)
    """The format that this client wants for the active attempt's reply, in OpenAI's chat form."""
    language = models.CharField(max_length=10, blank=True, db_default="", default="")
    """The language of a widget's visitor. If it is empty, notices are in the bot's language."""
    handle_name = models.CharField(max_length=20)
    title = models.CharField(max_length=200, blank=True)
    title_message_id = models.UUIDField(null=True)
    """The message that the title was taken from. NULL if a person set the title."""
    status = models.CharField(max_length=20, choices=Status, default=Status.ACTIVE)
    taken_over_by = models.CharField(max_length=100, blank=True)
    """The name under which a person answers, while the bot is paused."""
    handling = models.CharField(
        max_length=20, choices=Handling, default=Handling.BOT, db_default="bot"
    )
    assignee_id = models.IntegerField(null=True)
    """The id of the user who has taken the session over. NULL if an API key has."""
    waiting_since = models.DateTimeField(null=True)
    handoff_reason = models.CharField(
        max_length=MAX_REASON_LENGTH, blank=True, default="", db_default=""
    )
    active_attempt_id = models.UUIDField(null=True)
    message_count = models.PositiveIntegerField(default=0)
    text_bytes = models.PositiveBigIntegerField(default=0)
    buffer_count = models.PositiveIntegerField(default=0)
    last_seq = models.PositiveBigIntegerField(default=0)
    active_at = models.DateTimeField(default=database_now)
    """When a message was last added, not counting the replies of attempts."""
    reset_at_seq = models.PositiveBigIntegerField(default=0)
    """Turns up to this number are hidden from the model."""
    scratch_clearings = models.PositiveIntegerField(default=0)
    """How often an erasure has emptied the scratch directory."""
    summary = models.TextField(blank=True)
    summary_until = models.PositiveBigIntegerField(default=0)
    """The last turn that the summary covers."""
    buttons_position = models.PositiveBigIntegerField(default=0, db_default=0)
    """The position of the message whose buttons a number can now choose from, or 0."""
    last_inbound_at = models.DateTimeField(null=True)
    """When the reply window opened, if the adapter sets `needs_reply_context`."""
    reply_handle: "models.JSONField[Any]" = models.JSONField(null=True)
    """The adapter's data for replying to this chat, as `handle`, and the `sender_id` it is from."""

    unsaved_events: list["Event"]
    """The events that are not inserted yet. This exists only while the session is locked."""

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
            models.Index(
                fields=["workspace", "handling", "active_at"],
                condition=~models.Q(handling="bot"),
                name="session_handling",
            ),
            models.Index(
                fields=["workspace", "waiting_since"],
                condition=models.Q(waiting_since__isnull=False),
                name="session_waiting",
            ),
            models.Index(
                fields=["workspace", "assignee_id"],
                condition=models.Q(assignee_id__isnull=False),
                name="session_assignee",
            ),
        ]

    def __str__(self) -> str:
        return self.title or self.chat_id or "Untitled session"

    @property
    def is_bot_paused(self) -> bool:
        """Whether the session waits for a person, or a person has taken it over."""
        return bool(self.taken_over_by) or self.handling == self.Handling.WAITING

    @property
    def parent_chat_id(self) -> str:
        """The id of the chat that this session's chat is a thread of, or an empty string."""
        return self.bot.get_adapter().parent_chat_id(self.chat_id) if self.bot else ""


class Receipt(TenantModel):
    """A record that a client's message id was acknowledged.

    It outlives the message, so a repeat is still recognised after the message is deleted.
    """

    session = TenantForeignKey(Session, related_name="+")
    client_id = models.CharField(max_length=MAX_ID_LENGTH)
    digest = models.CharField(max_length=64)
    message_id = models.UUIDField()
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            models.UniqueConstraint(
                fields=["workspace", "session", "client_id"], name="one_receipt_per_id"
            ),
        ]


class Event(TenantModel):
    """One numbered entry in a session's event log."""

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


class Ticket(TenantModel):
    """A single-use credential with which a browser opens a stream on one session."""

    exported = False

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


def adapter_of(session: Session) -> Adapter | None:
    """Return the adapter that sends the session's replies, or None if they are not sent."""
    adapter = session.bot.get_adapter() if session.bot and session.delivers else None
    return adapter if adapter and adapter.can_send() else None
