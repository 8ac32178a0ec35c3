import re

from django import forms
from django.core.validators import RegexValidator

from bots.adapters.settings import EditingNetworkConfig, SecretField, ServerField

API_BASE = "https://api.telegram.org"
TOKEN = re.compile(r"(?P<user_id>\d+):[\w-]+", re.ASCII)


class TelegramConfig(EditingNetworkConfig):
    field_order = ["token", "mode", "api_base", "secret_token"]

    token = SecretField(label="Bot token", help_text="From @BotFather.")
    mode = forms.ChoiceField(
        label="Mode",
        choices=[("polling", "Polling"), ("webhook", "Webhook")],
        initial="polling",
        help_text="A webhook needs a public HTTPS address, and polling does not.",
    )
    api_base = ServerField(
        label="Bot API server", initial=API_BASE, help_text="Change it for a server of your own."
    )
    secret_token = SecretField(
        label="Webhook secret",
        mode="webhook",
        required=False,
        validators=[RegexValidator(r"(?a)\A[\w-]{1,256}\Z", "Use up to 256 of A-Z a-z 0-9 _ -.")],
        help_text="What Telegram sends with each update. Without it, one is derived.",
    )

    def clean(self) -> None:
        # Telegram answers a malformed token with 404, which would pass for a missing method.
        token = self.cleaned_data.get("token")
        if token and self.cleaned_data.get("api_base") == API_BASE and not TOKEN.fullmatch(token):
            self.add_error("token", "A token is a number, a colon and a key.")
