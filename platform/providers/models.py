"""The Provider model."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from providers.prices import validate_prices
from providers.profiles import RESOURCE_PLACEHOLDER, profile_choices
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.models import TenantModel
from tenants.outbound import MAX_URL_LENGTH, changes_origin, validate_http_url, validate_public_url

validate_api_key = RegexValidator(r"\A[!-~]{0,8192}\Z", "A key is printable ASCII, without spaces.")


def require_same_server(api_key: str, old_url: str, new_url: str) -> None:
    """Reject a change of origin that keeps the stored key, since the new server could read it."""
    if api_key and changes_origin(old_url, new_url):
        raise ValidationError({"api_key": "Give the key again, because the server has changed."})


class Provider(TenantModel):
    """A server that runs models."""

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
    operator_url = models.CharField(max_length=MAX_URL_LENGTH, blank=True, editable=False)
    """The URL that the operator gave on the command line.

    It may be a private address, but a URL that a tenant changes it to may not.
    """

    class Meta:
        constraints = tenant_constraints(target=True)

    def __str__(self) -> str:
        return self.name

    @property
    def guarded(self) -> bool:
        return self.base_url != self.operator_url

    def require_key_for(self, base_url: str, kind: str = "") -> None:
        require_same_server(self.api_key, self.base_url, base_url)

    def clean(self) -> None:
        if RESOURCE_PLACEHOLDER in self.base_url:
            problem = f"Give the server's URL, with its own name for {RESOURCE_PLACEHOLDER}: "
            raise ValidationError({"base_url": problem + self.base_url})
        validate = validate_public_url if self.guarded else validate_http_url
        try:
            if self.base_url:
                validate(self.base_url)
        except ValidationError as error:
            raise ValidationError({"base_url": error}) from None
