"""A workspace's providers, and the ones that the operator shares with workspaces."""

import json
import uuid
from dataclasses import dataclass, field, fields
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models.functions import Now
from django.db.models.query_utils import DeferredAttribute

from providers.prices import validate_prices
from providers.profiles import RESOURCE_PLACEHOLDER, profile_choices
from tenants.constraints import CURRENT_WORKSPACE, tenant_constraints
from tenants.encryption import EncryptedTextField, decrypt
from tenants.errors import Refusal
from tenants.models import TenantModel
from tenants.outbound import MAX_URL_LENGTH, changes_origin, validate_http_url, validate_public_url

MAX_ALLOWED_MODELS = 500
READ_ONLY = "The operator shares this provider, so a workspace cannot change it."

validate_api_key = RegexValidator(r"\A[!-~]{0,8192}\Z", "A key is printable ASCII, without spaces.")


def require_same_server(api_key: str, old_url: str, new_url: str) -> None:
    """Reject a change of origin that keeps the stored key, since the new server could read it."""
    if api_key and changes_origin(old_url, new_url):
        raise ValidationError({"api_key": "Give the key again, because the server has changed."})


class ModelServer(models.Model):
    """The settings of a server that runs models."""

    class Kind(models.TextChoices):
        OPENAI = "openai", "OpenAI-compatible"
        OPENAI_RESPONSES = "openai_responses", "OpenAI Responses"
        ANTHROPIC = "anthropic", "Anthropic"

    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.OPENAI)
    profile = models.CharField(
        max_length=20,
        choices=profile_choices,
        blank=True,
        default="",
        help_text="The vendor or server software, to which requests are adapted. If this is "
        "empty, a well-known host is recognised, and any other gets generic requests.",
    )
    base_url = models.CharField(
        "base URL",
        max_length=MAX_URL_LENGTH,
        help_text="The base URL that the vendor's SDK uses, such as https://api.openai.com/v1 or "
        "https://api.anthropic.com.",
    )
    api_key = EncryptedTextField(
        "API key",
        blank=True,
        validators=[validate_api_key],
        help_text="Stored encrypted, and never shown again.",
    )
    timeout_seconds = models.PositiveSmallIntegerField(
        default=60,
        validators=[MinValueValidator(1), MaxValueValidator(600)],
        help_text="The request fails if the model sends nothing for this many seconds.",
    )
    prices: "models.JSONField[Any]" = models.JSONField(
        default=dict,
        db_default={},
        blank=True,
        validators=[validate_prices],
        help_text="Prices that replace the built-in ones, as {MODEL: {input, output}}, in dollars "
        "for a million tokens. cache_read, cache_write and audio_minute are optional.",
    )

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    def require_key_for(self, base_url: str, kind: str = "") -> None:
        require_same_server(self.api_key, self.base_url, base_url)

    def clean_fields(self, exclude: Any = None) -> None:
        if self.prices is None:
            self.prices = {}
        elif self.prices in ("", []):  # Django does not validate an empty value.
            raise ValidationError({"prices": "Give an object, such as {}."})
        super().clean_fields(exclude)

    def _validate_url(self, *, guarded: bool) -> None:
        if RESOURCE_PLACEHOLDER in self.base_url:
            problem = f"Give the server's URL, with its own name for {RESOURCE_PLACEHOLDER}: "
            raise ValidationError({"base_url": problem + self.base_url})
        validate = validate_public_url if guarded else validate_http_url
        try:
            if self.base_url:
                validate(self.base_url)
        except ValidationError as error:
            raise ValidationError({"base_url": error}) from None


class SharedProvider(ModelServer):
    """A provider that the operator defines once, and grants to workspaces.

    Only this table says who may use it. A workspace's own row for it holds just the name.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    name = models.CharField(
        max_length=190,  # This leaves room for a suffix in a workspace that has the name already.
        unique=True,
        help_text="The name that workspaces see. It cannot be changed.",
    )
    allowed_models = ArrayField(
        models.CharField(max_length=200),
        size=MAX_ALLOWED_MODELS,
        help_text="The exact names of the chat, embedding and transcription models that "
        "workspaces may use.",
    )
    extra_body_keys = ArrayField(
        models.CharField(max_length=200),
        size=100,
        default=list,
        blank=True,
        help_text="Keys that a pipeline's extra body may set, besides the usual sampling "
        "settings. A key that you add may let a workspace choose another model or a higher price.",
    )
    all_workspaces = models.BooleanField(
        default=False, help_text="Grant it to every workspace, including future ones."
    )
    workspace_ids = ArrayField(models.UUIDField(), default=list, blank=True, editable=False)

    class Meta:
        ordering = ["name"]

    def clean(self) -> None:
        self._validate_url(guarded=False)

    def is_granted_to(self, workspace_id: uuid.UUID) -> bool:
        return self.all_workspaces or workspace_id in self.workspace_ids


@dataclass(frozen=True, slots=True)
class Grant:
    """The settings of a shared provider, as they were when a workspace's row for it was loaded."""

    kind: str
    profile: str
    base_url: str = field(repr=False)
    api_key: str = field(repr=False)
    timeout_seconds: int
    prices: dict[str, Any]
    allowed_models: list[str]
    extra_body_keys: list[str]

    def shown(self, name: str) -> Any:
        """Return a setting as the workspace sees it. Only billing uses the other models' prices."""
        if name == "prices":
            return {m: prices for m, prices in self.prices.items() if m in self.allowed_models}
        return getattr(self, name)


class _SharedName(str):
    grant: Grant | None = None


class SharedNameField(models.CharField):
    """The name of a shared provider. Selecting this column also selects the workspace's `Grant`.

    So every query that loads a provider, by whichever relation, gets the operator's current
    settings without a further statement, and without a copy of the key in the workspace.
    """

    db_returning = False  # RETURNING would give the bare column.

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        pairs = ", ".join(f"'{each.name}', shared.{each.name}" for each in fields(Grant))
        grant = (
            f"SELECT jsonb_build_object({pairs}) FROM {SharedProvider._meta.db_table} shared"
            f" WHERE shared.name = {sql}"
            f" AND (shared.all_workspaces OR {CURRENT_WORKSPACE} = ANY(shared.workspace_ids))"
        )
        pair = f"jsonb_build_array({sql}, ({grant}))::text"
        return f"CASE WHEN {sql} <> '' THEN {pair} ELSE '' END", [*params] * 3

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        if not value:
            return value
        text, given = json.loads(value)
        name = _SharedName(text)
        if given:
            api_key = given["api_key"] and decrypt(given["api_key"])
            name.grant = Grant(**given | {"api_key": api_key})
        return name

    def get_prep_value(self, value: Any) -> Any:
        return value and str(value)

    def deconstruct(self) -> Any:
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.CharField", args, options

    def clone(self) -> Any:
        """Give migrations a plain column, since they may run before the other table exists."""
        _, _, args, options = self.deconstruct()
        return models.CharField(*args, **options)


class Provider(TenantModel, ModelServer):
    """A server that runs models: the workspace's own, or a shared one if `is_shared`."""

    operator_url = models.CharField(max_length=MAX_URL_LENGTH, blank=True, editable=False)
    """The URL that the operator gave on the command line.

    It may be a private address, but a URL that a tenant changes it to may not.
    """
    shared_name = SharedNameField(
        max_length=200, blank=True, default="", db_default="", editable=False
    )

    class Meta:
        constraints = [
            *tenant_constraints(target=True),
            models.UniqueConstraint(
                fields=["workspace", "shared_name"],
                condition=~models.Q(shared_name=""),
                name="provider_shared_name",
            ),
        ]

    @property
    def guarded(self) -> bool:
        return self.base_url != self.operator_url

    @property
    def is_shared(self) -> bool:
        """Whether this is the read-only row of a shared provider. It has no URL and no key."""
        return bool(self.shared_name)

    @property
    def grant(self) -> Grant | None:
        """The operator's settings, or None if this provider is not shared, or no longer granted."""
        return getattr(self.__dict__.get("shared_name"), "grant", None)

    def problem_with_model(self, model: str) -> str:
        """Return why the workspace may not use this model, or "" if it may."""
        if not self.is_shared:
            return ""
        if not self.grant:
            return f"The operator does not grant the shared provider “{self}” to this workspace."
        if model in self.grant.allowed_models:
            return ""
        allowed = self.grant.allowed_models
        return (
            f"The shared provider “{self}” does not allow the model “{model}”. It allows "
            f"{', '.join(allowed[:20])}{' and others' * (len(allowed) > 20)}."
        )

    def clean(self) -> None:
        if self.is_shared:
            raise ValidationError(READ_ONLY)
        self._validate_url(guarded=self.guarded)
        if Provider.objects.filter(name=self.name).exclude(shared_name="").exists():
            raise ValidationError({"name": "A shared provider has this name. Choose another."})

    def delete(self, *args: Any, **options: Any) -> Any:
        if self.grant:
            raise Refusal("The operator shares this provider, so a workspace cannot delete it.")
        return super().delete(*args, **options)


class _GrantedAttribute(DeferredAttribute):
    """A field of `Provider` that reads as the operator's value while the provider is granted."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is not None and (grant := instance.grant):
            return grant.shown(self.field.attname)
        return super().__get__(instance, cls)

    def __set__(self, instance: Any, value: Any) -> None:
        instance.__dict__[self.field.attname] = value


PUBLIC_GRANT_FIELDS = ("kind", "profile", "timeout_seconds", "prices")

for _field in Provider._meta.fields:
    if _field.name in PUBLIC_GRANT_FIELDS:
        setattr(Provider, _field.name, _GrantedAttribute(_field))
