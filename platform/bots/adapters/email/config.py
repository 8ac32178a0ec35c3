"""The e-mail adapter's settings."""

import ssl
from contextlib import suppress
from typing import Any

from django import forms
from django.core.validators import RegexValidator
from yarl import URL

from bots.adapters.email.identity import is_address
from bots.adapters.settings import SecretField, ServerField
from tenants.outbound import validate_public_url

PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}

_printable = RegexValidator(r"\A[ -~]{0,4096}\Z", "Use only printable ASCII characters.")


class MailServerField(ServerField):
    """A mail server's URL. Its scheme selects TLS from the first byte, or STARTTLS."""

    default_validators = []

    def __init__(self, protocol: str, **options: Any) -> None:
        super().__init__(**options)
        self.validators.append(self._validate_url)
        self._protocol = protocol

    def _validate_url(self, value: str) -> None:
        name = self._protocol
        with suppress(ValueError):
            url = URL(value)
            is_bare = not (url.user or url.password or url.path.strip("/") or url.query_string)
            if url.scheme in (name, f"{name}s") and url.host and is_bare:
                return validate_public_url(str(url.with_scheme("https")))
        raise forms.ValidationError(
            f"Enter {name}s://HOST for TLS, or {name}://HOST for STARTTLS. A port may follow."
        )


class PasswordField(SecretField):
    default_validators = [_printable]


def validate_address(value: str) -> None:
    if not is_address(value):
        raise forms.ValidationError("Enter one address, such as help@example.com, without a name.")


def validate_certificates(value: str) -> None:
    if "PRIVATE KEY" in value:
        raise forms.ValidationError("Enter only the certificate, without its private key.")
    try:
        ssl.create_default_context(cadata=value)
    except (ssl.SSLError, TypeError):
        raise forms.ValidationError("Enter one or more certificates in PEM format.") from None


class EmailConfig(forms.Form):
    address = forms.CharField(
        validators=[validate_address], help_text="The mailbox's address. Replies come from it."
    )
    from_name = forms.CharField(
        label="Sender name",
        required=False,
        max_length=100,
        help_text="The name that recipients see. If empty, it is the bot's name.",
    )
    imap_server = MailServerField(
        "imap",
        label="IMAP server",
        help_text="imaps://HOST for TLS on port 993, or imap://HOST for STARTTLS on port 143.",
    )
    smtp_server = MailServerField(
        "smtp",
        label="SMTP server",
        help_text="smtps://HOST for TLS on port 465, or smtp://HOST for STARTTLS on port 587.",
    )
    username = forms.CharField(
        required=False,
        validators=[_printable],
        help_text="The login for both servers. If empty, it is the address.",
    )
    password = PasswordField(
        required=False, help_text="The mailbox's password, or an app password. OAuth needs none."
    )
    folder = forms.RegexField(
        r"\A[^\x00-\x1f\x7f]{1,200}\Z",
        initial="INBOX",
        help_text="The folder to read. Mail that it holds when the bot first connects is ignored.",
    )
    authserv_id = forms.RegexField(
        r"\A[\w.-]{0,255}\Z",
        label="Trusted Authentication-Results",
        required=False,
        help_text="The name with which your server begins this header, such as mx.google.com, or "
        "none if it writes no name. If empty, no sender is verified.",
    )
    replies_per_hour = forms.IntegerField(
        initial=20,
        min_value=1,
        max_value=200,
        help_text="How many mails from one sender are answered in an hour, across all threads.",
    )
    ca_certificate = forms.CharField(
        label="CA certificate",
        required=False,
        max_length=50_000,
        widget=forms.Textarea,
        validators=[validate_certificates],
        help_text="For servers with a private certificate authority: its certificate, as PEM. "
        "It is trusted instead of the public authorities.",
    )
    oauth_token_url = ServerField(
        label="OAuth token URL",
        required=False,
        validators=[RegexValidator(r"\Ahttps://", "The token URL must start with https://.")],
        help_text="If given, the bot logs in with XOAUTH2 instead of the password.",
    )
    oauth_client_id = forms.CharField(label="OAuth client id", required=False, max_length=500)
    oauth_client_secret = SecretField(label="OAuth client secret", required=False)
    oauth_refresh_token = SecretField(
        label="OAuth refresh token",
        required=False,
        help_text="Gmail needs this. Without it, the client's own credentials are used.",
    )
    oauth_scope = forms.CharField(
        label="OAuth scope",
        required=False,
        max_length=500,
        help_text="For Microsoft 365, this is https://outlook.office365.com/.default.",
    )

    def clean(self) -> None:
        uses_oauth = self.data.get("oauth_token_url")
        for name in ("oauth_client_id", "oauth_client_secret") if uses_oauth else ("password",):
            if not (self.cleaned_data.get(name) or name in self.errors):
                self.add_error(
                    name, f"This is required {'for' if uses_oauth else 'without'} OAuth."
                )
        # An unused secret is dropped. Otherwise a token URL that is added later would receive it.
        for name in ("password",) if uses_oauth else ("oauth_client_secret", "oauth_refresh_token"):
            self.cleaned_data[name] = ""
