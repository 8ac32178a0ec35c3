"""Fields for an adapter's `config_form`. A field's `initial` is its default."""

from typing import Any

from django import forms
from django.core.validators import RegexValidator

from tenants.outbound import validate_public_url


class SecretField(forms.CharField):
    """It is never read back."""

    default_validators = [
        RegexValidator(r"\A[!-~]{0,4096}\Z", "A secret is printable ASCII, without spaces.")
    ]

    def __init__(self, *, mode: str = "", **options: Any) -> None:
        """With `mode`, the admin site shows it only while the setting `mode` has that value."""
        super().__init__(**options)
        self.mode = mode


class ServerField(forms.CharField):
    """The server that the secrets are sent to. Changing it needs them again."""

    default_validators = [validate_public_url]

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").rstrip("/")


class NetworkConfig(forms.Form):
    answer_bots = forms.BooleanField(
        required=False, initial=False, help_text="Answer other bots too. Two may talk for ever."
    )


class EditingNetworkConfig(NetworkConfig):
    stream = forms.BooleanField(
        required=False, initial=True, help_text="Show a slow reply as it grows, by editing it."
    )
