"""Models for workspaces, keys, members and the audit log, and the base of all tenant models."""

import uuid
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Self

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models.functions import Now

from tenants.constraints import OpenToLookups, tenant_constraints
from tenants.permissions import BOT_SCOPES, Role, Scope
from tenants.scoping import TenantForeignKey, TenantManager, WorkspaceField
from tenants.unit_of_work import database_now

DEFAULT_CELL = "default"

validate_short_name = RegexValidator(
    r"\A[a-z0-9][a-z0-9_-]{0,62}\Z",
    "Use up to 63 lower-case letters, digits, hyphens and underscores, "
    "starting with a letter or digit.",
)


def _limit(help_text: str) -> Any:
    return models.PositiveBigIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text=help_text
    )


class Workspace(models.Model):
    """A tenant. `cell`, `state` and `generation` are its placement."""

    class State(models.TextChoices):
        ACTIVE = "active"
        SUSPENDED = "suspended"
        IMPORTING = "importing"
        DELETING = "deleting"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    slug = models.CharField(max_length=63, unique=True, validators=[validate_short_name])
    name = models.CharField(max_length=200, blank=True)
    cell = models.CharField(max_length=63, default=DEFAULT_CELL, validators=[validate_short_name])
    state = models.CharField(max_length=20, choices=State, default=State.ACTIVE)
    generation = models.PositiveBigIntegerField(default=1, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    retention_days = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(36_500)],
        help_text="Messages older than this are deleted. Leave empty to keep them forever.",
    )

    messages_per_minute = _limit(
        "The most messages accepted in a minute. They may all arrive at once."
    )
    backlog = _limit("The most messages that may wait for an answer.")
    concurrent_attempts = _limit("The most sessions that may be answered at once.")
    monthly_tokens = _limit("The most input and output tokens in a calendar month, in UTC.")
    stored_bytes = _limit("The most bytes of message text and attachments that may be stored.")
    monthly_cost = models.DecimalField(
        max_digits=15,
        decimal_places=6,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal("0.000001"))],
        help_text="The most dollars for model calls in a calendar month, in UTC. A call whose "
        "price is unknown does not count.",
    )

    webhook_events = ArrayField(
        models.CharField(max_length=50), default=list, db_default=[], editable=False
    )
    """A copy of what the enabled webhooks subscribe to, which is read with the placement."""

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.name or self.slug


class Heartbeat(models.Model):
    """The last time that a process in a given role reported that it is running."""

    class Role(models.TextChoices):
        WORKER = "worker"
        SCHEDULER = "scheduler"
        GATEWAY = "gateway"
        WEB = "web"

    id = models.UUIDField(primary_key=True)
    role = models.CharField(max_length=20, choices=Role)
    cell = models.CharField(max_length=63, blank=True)
    seen_at = models.DateTimeField()


class Total(models.Model):
    """A deployment-wide counter, which only increases."""

    name = models.CharField(max_length=100, primary_key=True)
    value = models.BigIntegerField()


class TenantModel(models.Model):
    """A row that belongs to a workspace. `Meta.constraints` must include `tenant_constraints()`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # There is no database constraint, because each insert into a busy table would then take a
    # shared lock on the workspace's row.
    workspace = WorkspaceField(
        Workspace,
        models.DO_NOTHING,
        db_constraint=False,
        db_index=False,
        editable=False,
        related_name="+",
    )
    created_at = models.DateTimeField(default=database_now, editable=False)

    objects: ClassVar[models.Manager[Self]] = TenantManager()
    exported: ClassVar[bool] = True
    """Whether an export includes this table. An archive `Table` subclass can refine this."""
    is_deleted_by_cascade: ClassVar[bool] = False
    """If true, deleting a workspace leaves these rows to the cascade from their owners."""

    class Meta:
        abstract = True


class Key(models.Model):
    name = models.CharField(max_length=200)
    prefix = models.CharField(
        max_length=12, editable=False, help_text="The first characters of the key."
    )
    digest = models.CharField(max_length=64, editable=False)
    last_used_at = models.DateTimeField("last used", null=True, editable=False)
    made_by = models.ForeignKey(
        User, models.DO_NOTHING, null=True, editable=False, related_name="+"
    )
    """The user who was given the secret. The key loses its access when they lose theirs."""

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name


class OperatorKey(Key):
    """A key for the operator API. It gives no access to a workspace's own API."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)


class ApiKey(Key, TenantModel):
    scopes = ArrayField(models.CharField(max_length=50, choices=Scope), default=list, blank=True)
    bot = TenantForeignKey(
        "bots.Bot",
        null=True,
        blank=True,
        related_name="+",
        help_text="If set, the key can only send this bot's messages and read its chats.",
    )
    expires_at = models.DateTimeField("expires", null=True, blank=True)

    class Meta:
        verbose_name = "API key"
        constraints = [
            *tenant_constraints(owned_by=["workspace", "bot"]),
            OpenToLookups(name="apikey_lookups", where="true"),
            models.UniqueConstraint(fields=["digest", "workspace"], name="apikey_digest"),
        ]
        indexes = [models.Index(fields=["workspace", "created_at"], name="apikey_listing")]

    def clean(self) -> None:
        self.scopes = sorted(set(self.scopes))
        if self.bot_id and not BOT_SCOPES.issuperset(self.scopes):
            allowed = " and ".join(sorted(BOT_SCOPES))
            raise ValidationError({"scopes": f"A key for one bot can hold only {allowed}."})
        if self._state.adding and self.expires_at and self.expires_at <= database_now():
            raise ValidationError({"expires_at": "The expiry time must be in the future."})


class Member(TenantModel):
    exported = False  # In another deployment, the same username may be a different person.

    user = models.ForeignKey(User, models.DO_NOTHING, editable=False, related_name="+")
    role = models.CharField(max_length=20, choices=Role)

    class Meta:
        constraints = [
            *tenant_constraints(),
            OpenToLookups(name="member_lookups", where="true"),
            models.UniqueConstraint(fields=["workspace", "user"], name="one_role_each"),
        ]

    def __str__(self) -> str:
        return self.user.username

    @cached_property
    def api_keys(self) -> list[ApiKey]:
        """The keys of this workspace that the member made."""
        return list(ApiKey.objects.filter(made_by=self.user_id).order_by("created_at"))


class Preferences(models.Model):
    """One user's settings for the admin site, which hold in all of their workspaces."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="preferences")
    time_zone = models.CharField(max_length=64, blank=True)
    """An IANA name. If it is empty, the browser's time zone is used."""

    def __str__(self) -> str:
        return f"The preferences of {self.user}"


class VerifiedEmail(models.Model):
    """An address whose mail the user has proved to read. It counts while it is `User.email`."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    address = models.EmailField()

    def __str__(self) -> str:
        return self.address


class Identity(models.Model):
    """A person at an OpenID provider, who may sign in as `user`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    issuer = models.TextField()
    subject = models.CharField(max_length=255)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity"),
            models.UniqueConstraint(fields=["issuer", "user"], name="one_identity_per_user"),
        ]


class MailCounter(models.Model):
    """How many mails one rate limit has allowed in the hour since `created_at`."""

    key = models.CharField(primary_key=True, max_length=64)
    count = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(db_default=Now(), db_index=True)


class EndedMembership(models.Model):
    """A membership whose end its user has not been told of yet. It outlives the workspace."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    slug = models.CharField(max_length=63)
    name = models.CharField(max_length=200)
    was_deleted = models.BooleanField(default=False)
    """Whether the workspace was deleted. Otherwise the user was removed from it."""

    def __str__(self) -> str:
        if self.was_deleted:
            return f"The workspace “{self.name}” was deleted."
        return f"You were removed from the workspace “{self.name}”."


class Invitation(TenantModel):
    exported = False

    role = models.CharField(max_length=20, choices=Role)
    note = models.CharField(max_length=200, blank=True, help_text="Who the invitation is for.")
    email = models.EmailField(
        "email address", blank=True, db_default="", default="", help_text="The link is mailed here."
    )
    digest = models.CharField(max_length=64, editable=False)
    expires_at = models.DateTimeField("expires", editable=False)
    made_by = models.CharField(max_length=60, blank=True, editable=False)
    """The creator's `Actor.tag`. The invitation is withdrawn if its creator loses rights."""

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(fields=["workspace", "digest"], name="invitation_digest"),
        ]

    def __str__(self) -> str:
        return self.note or f"Invitation as {self.role}"


class AuditEntry(TenantModel):
    actor_kind = models.CharField(max_length=20)
    actor_id = models.CharField(max_length=36, blank=True)
    actor_name = models.CharField(max_length=200, blank=True)
    action = models.CharField(max_length=100)
    target_id = models.UUIDField(null=True)
    target_name = models.CharField("target", max_length=200, blank=True)
    changes: "models.JSONField[Any]" = models.JSONField(default=dict, encoder=DjangoJSONEncoder)

    class Meta:
        verbose_name_plural = "audit entries"
        constraints = tenant_constraints()
        indexes = [models.Index(fields=["workspace", "created_at"], name="auditentry_listing")]

    def __str__(self) -> str:
        return self.action


class Meter(TenantModel):
    """The state that a workspace's quota checks keep between messages."""

    exported = False

    bucket_full_at = models.DateTimeField(default=database_now)
    stored_bytes = models.PositiveBigIntegerField(default=0)
    measured_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(fields=["workspace"], name="one_meter"),
        ]


class WorkFailure(TenantModel):
    """How often one row of durable work has failed unexpectedly."""

    exported = False

    work_id = models.UUIDField()
    count = models.PositiveIntegerField(default=0)
    failed_at = models.DateTimeField(default=database_now)

    class Meta:
        constraints = [
            *tenant_constraints(),
            models.UniqueConstraint(fields=["workspace", "work_id"], name="one_work_failure"),
        ]


class CommittedWrite(TenantModel):
    """The proof that a worker's write has committed, in case the worker did not hear so."""

    exported = False

    class Meta:
        constraints = tenant_constraints()
        indexes = [models.Index(fields=["workspace", "created_at"], name="committedwrite_age")]


class FormSubmission(models.Model):
    """The latest submission from one admin page. Its fields are unreadable without that page."""

    id = models.CharField(primary_key=True, max_length=64)
    digest = models.CharField(max_length=64)
    response = models.TextField(null=True)  # noqa: DJ001 - NULL while it runs, empty once expired
    created_at = models.DateTimeField(db_default=Now(), db_index=True)

    def __str__(self) -> str:
        return self.id
