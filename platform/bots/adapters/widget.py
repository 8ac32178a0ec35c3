"""The adapter for the web chat widget. Visitors fetch their replies from the widget's endpoint."""

import re
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.html import escape
from django.utils.translation import gettext_noop

from bots.adapters.protocol import Adapter, SendFailed
from bots.messages import Outbound
from pipelines.stages.protocol import LinesField

_LABEL = r"[a-z0-9_-]+"
_HOST = rf"{_LABEL}(\.{_LABEL})*|\*(\.{_LABEL}){{2,}}|\[[0-9a-f:]+\]"
_ORIGIN = re.compile(rf"https?://({_HOST})(:[1-9][0-9]{{0,4}})?")


def is_anonymous_visitor(sender_id: str) -> bool:
    """Return whether the id has the form of those that the widget gives to anonymous visitors."""
    return bool(re.fullmatch("visitor-[0-9a-f]{32}", sender_id))


def _validate_origin(origin: str) -> None:
    if len(origin) > 255 or not _ORIGIN.fullmatch(origin):
        raise ValidationError(
            f"“{origin:.80}” is not an origin. Give a scheme and an ASCII host without a path, "
            "such as https://example.com or https://*.example.com."
        )


class OriginsField(LinesField):
    def to_python(self, value: Any) -> list[str]:
        """Normalise each origin to the form that browsers send."""
        origins = (each.strip().lower().removesuffix("/") for each in super().to_python(value))
        return [o.removesuffix(":443" if o.startswith("https:") else ":80") for o in origins]


def _limit(label: str, initial: int, help_text: str, most: int = 10**6) -> forms.IntegerField:
    return forms.IntegerField(
        label=label, initial=initial, min_value=1, max_value=most, help_text=help_text
    )


class WidgetConfig(forms.Form):
    allowed_origins = OriginsField(
        label="Allowed origins",
        most=100,
        each=_validate_origin,
        help_text="The sites that may show the widget, one per line: https://example.com, or "
        "https://*.example.com for its subdomains. If empty, no site can show it.",
    )
    title = forms.CharField(
        label="Title",
        initial=gettext_noop("Chat"),
        max_length=60,
        help_text="Shown at the top of the panel.",
    )
    greeting = forms.CharField(
        label="Greeting",
        required=False,
        initial=gettext_noop("Hello! How can I help?"),
        max_length=2000,
        widget=forms.Textarea,
        help_text="Markdown that opens every conversation. The model does not see it.",
    )
    color = forms.RegexField(
        r"\A#[0-9a-fA-F]{6}\Z",
        label="Colour",
        initial="#2563eb",
        error_messages={"invalid": "Give a colour such as #2563eb."},
        help_text="The colour of the launcher and the visitor's messages, as #rrggbb.",
    )
    max_message_length = _limit(
        "Longest message", 4000, "The maximum length, in characters.", most=50_000
    )
    visitor_messages_per_minute = _limit(
        "Messages a minute per visitor", 10, "Further messages are rejected."
    )
    address_messages_per_hour = _limit(
        "Messages an hour per address",
        200,
        "Anyone can start again as a new visitor, so each IP address has a limit too.",
    )
    bot_messages_per_hour = _limit(
        "Messages an hour in total", 2000, "This limits the cost that visitors can cause."
    )
    visitor_streams = _limit("Streams per visitor", 5, "Each visible browser tab uses one stream.")
    address_streams = _limit("Streams per address", 50, "A whole office may share one IP address.")


class WidgetAdapter(Adapter):
    label = "Web widget"
    config_form = WidgetConfig
    setup_instructions = "Put this tag into each page that should show the chat."
    uses_signing_secret = False

    def setup_text(self, site: str) -> str:
        script = f"{site}{settings.STATIC_URL}manyroom/widget/main.js?bot={self.bot.id}"
        # Do not mark this string as safe: the admin site must display the tag, not run it.
        return f'<script type="module" src="{escape(script)}"></script>'

    def allows(self, origin: str) -> bool:
        return any(
            re.fullmatch(re.escape(allowed).replace(r"\*", rf"{_LABEL}(\.{_LABEL})*"), origin)
            for allowed in self.bot.config["allowed_origins"]
        )

    def can_send(self) -> bool:
        return False

    async def send(self, message: Outbound) -> None:
        raise SendFailed("A widget's visitors fetch their own replies.", retryable=False)
