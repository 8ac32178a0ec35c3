"""The web search engines that a workspace has configured."""

from django.core.exceptions import ValidationError
from django.db import models

from providers.models import require_same_server, validate_api_key
from research.engines.registry import KINDS
from research.models.knowledge import validate_language
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.models import TenantModel
from tenants.outbound import MAX_URL_LENGTH, validate_public_url


def engine_kinds() -> list[tuple[str, str]]:
    return [(name, kind.label) for name, kind in KINDS.items()]


class SearchEngine(TenantModel):
    """A web search service that a workspace has configured."""

    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=20, choices=engine_kinds)
    base_url = models.CharField(
        "base URL",
        max_length=MAX_URL_LENGTH,
        blank=True,
        validators=[validate_public_url],
        help_text="Required for SearXNG. For other engines, leave this empty to use the "
        "public service.",
    )
    api_key = EncryptedTextField("API key", blank=True, validators=[validate_api_key])
    language = models.CharField(
        max_length=20,
        blank=True,
        validators=[validate_language],
        help_text="The ISO 639-1 code of the results' language, if the engine supports one.",
    )

    class Meta:
        constraints = tenant_constraints()

    def __str__(self) -> str:
        return self.name

    def require_key_for(self, base_url: str, kind: str) -> None:
        if kind in KINDS and self.api_key:
            old = self.base_url or KINDS[self.kind].default_url
            require_same_server(self.api_key, old, base_url or KINDS[kind].default_url)

    def clean(self) -> None:
        if kind := KINDS.get(self.kind):
            if not (self.base_url or kind.default_url):
                raise ValidationError({"base_url": f"{kind.label} needs a base URL."})
            if kind.needs_key and not self.api_key:
                raise ValidationError({"api_key": f"{kind.label} needs an API key."})
