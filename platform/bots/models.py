"""Bots, their connections and their routing rules."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models

from bots.adapters import ADAPTERS, adapter_choices
from bots.adapters.protocol import Adapter, MissingAdapter
from bots.languages import ENGLISH, language_choices
from bots.messages import ChatType
from bots.notices import Wording, clean_rewordings
from pipelines.models import Pipeline
from pipelines.patterns import MAX_PATTERN_LENGTH, validate_pattern
from pipelines.segments import SEGMENT_TYPES
from pipelines.settings_forms import cleaned_settings
from tenants.constraints import OpenToLookups, tenant_constraints
from tenants.encryption import EncryptedJSONField, EncryptedTextField
from tenants.jobs.models import LeasedWork, due_index, sweepable
from tenants.models import Heartbeat, TenantModel
from tenants.scoping import TenantForeignKey
from tenants.signing import new_signing_secret
from tenants.unit_of_work import database_now

MAX_RULES = 100


def validate_config(adapter: str, config: dict[str, Any]) -> dict[str, Any]:
    """Validate an adapter's settings, and return them with the defaults filled in."""
    form = ADAPTERS[adapter].config_form
    defaults = {name: f.initial for name, f in form.base_fields.items() if f.initial is not None}
    return cleaned_settings(form(defaults | config), "config", f"The {adapter} adapter")


class SigningModel(TenantModel):
    """A row that signs its requests with a secret, which can be rotated."""

    signing_secret = EncryptedTextField(default=new_signing_secret, editable=False)
    previous_secret = EncryptedTextField(blank=True, editable=False)
    previous_secret_until = models.DateTimeField(null=True, editable=False)

    class Meta:
        abstract = True

    def secrets_at(self, moment: datetime) -> list[str]:
        """Return the signing secrets that are valid at `moment`, newest first."""
        in_grace = self.previous_secret_until and moment < self.previous_secret_until
        return [self.signing_secret, *([self.previous_secret] if in_grace else [])]


class Bot(SigningModel):
    """A bot on one chat network, with the pipeline that answers its messages."""

    name = models.CharField(max_length=200)
    adapter = models.CharField(max_length=50, choices=adapter_choices, default="http")
    pipeline = TenantForeignKey(Pipeline, models.PROTECT)
    enabled = models.BooleanField(
        default=True,
        help_text="A disabled bot accepts no new messages, but still answers earlier ones.",
    )
    language = models.CharField(
        max_length=10,
        choices=language_choices,
        default=ENGLISH,
        db_default=ENGLISH,
        help_text="The language of the bot's notices. A widget prefers the visitor's language. "
        "This does not choose the language of the model's replies.",
    )
    notices: "models.JSONField[Any]" = models.JSONField(
        default=dict,
        db_default={},
        blank=True,
        help_text="Texts that replace the bot's notices in every language, by the notice's key.",
    )
    has_rules = models.BooleanField(default=False, editable=False)
    config = EncryptedJSONField(default=dict, blank=True, editable=False)

    class Meta:
        constraints = [
            *tenant_constraints(refers_to=["pipeline"], target=True),
            models.UniqueConstraint(fields=["workspace", "name"], name="bot_name"),
            OpenToLookups(name="bot_lookups", where="true"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def connection(self) -> "Connection | None":
        """The bot's connection, or None if its adapter is not a `Network`."""
        return next(iter(self.connections.all()), None)

    def get_adapter(self) -> Adapter:
        """Return an instance of the bot's adapter. This opens no connection."""
        return ADAPTERS.get(self.adapter, MissingAdapter)(self)

    def wording(self, language: str = "") -> Wording:
        """Return the wording of the bot's notices, in `language` or else in the bot's own."""
        return Wording(language or self.language, self.notices)

    def clean(self) -> None:
        try:
            self.notices = clean_rewordings({} if self.notices is None else self.notices)
        except ValidationError as error:
            raise ValidationError({"notices": error.messages}) from None
        if Bot.objects.filter(name=self.name).exclude(id=self.id).exists():
            raise ValidationError({"name": "This workspace already has a bot with this name."})


class Connection(LeasedWork):
    """A bot's connection to its chat network. The process that has the lease runs it."""

    class Status(models.TextChoices):
        CONNECTING = "connecting"
        CONNECTED = "connected"
        WAITING = "waiting", "Waiting for the network to call"
        RETRYING = "retrying"
        FAILED = "failed"
        OFF = "off"

    task_name = "chat.hold_connection"
    queue, role = "gateway", Heartbeat.Role.GATEWAY
    capacity = 100_000
    is_finite = False

    bot = TenantForeignKey(Bot, related_name="connections")
    status = models.CharField(max_length=20, choices=Status, default=Status.CONNECTING)
    state: "models.JSONField[Any]" = models.JSONField(default=dict)
    """State that the adapter stores, such as a cursor."""
    site = models.CharField(max_length=300, blank=True)
    """This server's base URL, as seen in the request that saved the bot."""
    failures = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True)
    error_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["bot"]),
            sweepable(),
            models.UniqueConstraint(fields=["workspace", "bot"], name="one_connection"),
        ]
        indexes = [due_index()]

    @property
    def display_status(self) -> str:
        """The status to display.

        An overdue connection shows as connecting, because a process that died could not update it.
        """
        is_abandoned = self.due_at is not None and self.due_at <= database_now()
        return self.Status.CONNECTING if is_abandoned else self.status


def webhook_url_of(connection: Connection) -> str:
    return f"{settings.PUBLIC_URL or connection.site}/hooks/{connection.bot_id}"


class Rule(TenantModel):
    """Routes messages that meet all of its conditions to a pipeline, or discards them.

    An empty condition always matches.
    """

    bot = TenantForeignKey(Bot, related_name="rules")
    position = models.PositiveSmallIntegerField("order", default=1)
    chat_type = models.CharField(max_length=20, choices=ChatType, blank=True)
    chat_id = models.CharField(max_length=255, blank=True)
    sender_id = models.CharField(max_length=255, blank=True)
    text = models.CharField(
        "text pattern", max_length=MAX_PATTERN_LENGTH, blank=True, validators=[validate_pattern]
    )
    segment_type = models.CharField(
        max_length=20, choices=[(name, name) for name in SEGMENT_TYPES], blank=True
    )
    pipeline = TenantForeignKey(Pipeline, models.PROTECT, null=True, blank=True, related_name="+")
    discard = models.BooleanField(default=False)

    class Meta:
        ordering = ["position"]
        constraints = tenant_constraints(owned_by=["bot"], refers_to=["pipeline"])
        indexes = [models.Index(fields=["workspace", "bot"], name="rule_bot")]

    def __str__(self) -> str:
        return f"{self.position} of {self.bot}"

    def clean(self) -> None:
        if self.discard == (self.pipeline_id is not None):
            raise ValidationError({"pipeline": "Give either a pipeline or `discard`."})
