import base64
import secrets
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from bots.adapters import ADAPTERS, adapter_choices
from bots.adapters.protocol import Adapter
from pipelines.models import Pipeline
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedJSONField, EncryptedTextField
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey


def new_signing_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def checked_config(adapter: str, config: dict[str, Any]) -> dict[str, Any]:
    """An adapter's settings, cleaned, or a `ValidationError` that names them as `config.NAME`."""
    form = ADAPTERS[adapter].config_form(config)
    problems: dict[str, Any] = {
        name: f"The {adapter} adapter has no such setting. It takes: {', '.join(form.fields)}."
        for name in config
        if name not in form.fields
    }
    if problems := problems | form.errors:
        raise ValidationError({f"config.{name}": problem for name, problem in problems.items()})
    return dict(form.cleaned_data)


class Bot(TenantModel):
    """A presence on one chat network."""

    name = models.CharField(max_length=200)
    adapter = models.CharField(max_length=50, choices=adapter_choices, default="http")
    pipeline = TenantForeignKey(Pipeline, models.PROTECT)
    config = EncryptedJSONField(default=dict, blank=True, editable=False)
    signing_secret = EncryptedTextField(default=new_signing_secret, editable=False)
    previous_secret = EncryptedTextField(blank=True, editable=False)
    previous_secret_until = models.DateTimeField(null=True, editable=False)

    class Meta:
        constraints = [
            *tenant_constraints(refers_to=["pipeline"], target=True),
            models.UniqueConstraint(fields=["workspace", "name"], name="bot_name"),
        ]

    def __str__(self) -> str:
        return self.name

    def secrets_at(self, moment: datetime) -> list[str]:
        in_grace = self.previous_secret_until and moment < self.previous_secret_until
        return [self.signing_secret, *([self.previous_secret] if in_grace else [])]

    def connect(self) -> Adapter:
        return ADAPTERS[self.adapter](self)

    def clean(self) -> None:
        if Bot.objects.filter(name=self.name).exclude(id=self.id).exists():
            raise ValidationError({"name": "This workspace already has a bot of that name."})
