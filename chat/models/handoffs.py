"""The models for the time that a session spends with people, their notes and read marks."""

from django.db import models

from chat.models.sessions import MAX_REASON_LENGTH, Session
from tenants.constraints import tenant_constraints
from tenants.jobs.models import DueWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey


class Handoff(DueWork):
    """One period in which the bot is paused: a wait, a takeover, or a wait and then a takeover.

    It has a `due_at` if the session goes back to the bot when nobody attends to it.
    """

    class Source(models.TextChoices):
        TOOL = "tool"
        COMMAND = "command"
        WIDGET = "widget"
        API = "api"
        FAILURE = "failure"
        TAKEOVER = "takeover"

    class Outcome(models.TextChoices):
        RESOLVED = "resolved"
        HANDED_BACK = "handed_back"
        TIMED_OUT = "timed_out"
        ARCHIVED = "archived"

    task_name = "chat.expire_handoff"

    session = TenantForeignKey(Session, related_name="handoffs")
    position = models.PositiveBigIntegerField(default=0)
    """The number of the session's last event before the handoff."""
    reason = models.CharField(max_length=MAX_REASON_LENGTH, blank=True)
    source = models.CharField(max_length=20, choices=Source)
    attempt_id = models.UUIDField(null=True)
    """The attempt that gave the reason. Deleting it erases the reason."""
    first_reply_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=20, choices=Outcome, blank=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            sweepable(),
            models.UniqueConstraint(
                fields=["workspace", "session"],
                condition=models.Q(ended_at=None),
                name="one_open_handoff",
            ),
        ]
        indexes = [
            due_index(),
            models.Index(fields=["workspace", "session"], name="handoff_session"),
            models.Index(fields=["workspace", "created_at"], name="handoff_listing"),
        ]


class Note(TenantModel):
    """A private note of the staff. It is not a message, so no reader of messages can show it."""

    session = TenantForeignKey(Session, related_name="notes")
    text = models.TextField()
    author_id = models.CharField(max_length=100, blank=True)
    """The author's `Actor.tag`. It is not exported, because user ids differ between deployments."""
    author_name = models.CharField(max_length=200)

    class Meta:
        constraints = tenant_constraints(owned_by=["session"])
        indexes = [models.Index(fields=["workspace", "session", "created_at"], name="note_session")]

    def __str__(self) -> str:
        return f"Note {self.id.hex[:8]}"


class ReadMark(TenantModel):
    """How far one user has read a session. Only reading writes it, so a message costs nothing."""

    exported = False  # In another deployment, this id is another user's.

    session = TenantForeignKey(Session, related_name="+")
    user_id = models.IntegerField()
    position = models.PositiveBigIntegerField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["session"]),
            models.UniqueConstraint(
                fields=["workspace", "session", "user_id"], name="one_read_mark_each"
            ),
        ]
