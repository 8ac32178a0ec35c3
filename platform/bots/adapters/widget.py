"""The adapter for the web chat widget. Visitors fetch their replies from the widget's endpoint."""

import re
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.utils.html import escape
from django.utils.translation import gettext_noop

from bots.adapters.protocol import Adapter, SendFailed
from bots.messages import Outbound
from pipelines.segments import MAX_ATTACHMENTS
from pipelines.stages.protocol import LinesField

MAX_QUESTION_LENGTH = 200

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


def _validate_question(question: str) -> None:
    if len(question) > MAX_QUESTION_LENGTH:
        raise ValidationError(f"A question can be {MAX_QUESTION_LENGTH} characters long at most.")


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
    logo_url = forms.CharField(
        label="Logo",
        required=False,
        initial="",
        max_length=2000,
        validators=[URLValidator(["https", "http"], message="Give an http or https URL.")],
        help_text="The URL of a small square image, which is shown beside the title.",
    )
    position = forms.ChoiceField(
        label="Position",
        initial="right",
        choices=[("right", "Bottom right"), ("left", "Bottom left")],
        help_text="The corner of the page, in every language.",
    )
    suggested_questions = LinesField(
        label="Suggested questions",
        most=6,
        each=_validate_question,
        help_text="Up to 6 questions, one per line, that a visitor can send as the first message.",
    )
    handoff_button = forms.BooleanField(
        label="“Talk to a person” button",
        required=False,
        initial=True,
        help_text="It is shown only if the bot's pipeline has the /human command or the "
        "request_human tool.",
    )
    ratings = forms.BooleanField(
        label="Thumbs up and down",
        required=False,
        initial=True,
        help_text="Visitors can rate each reply, and add a comment.",
    )
    uploads = forms.ChoiceField(
        label="Who can send files",
        initial="nobody",
        choices=[("nobody", "Nobody"), ("users", "Logged-in users"), ("everyone", "Everyone")],
        help_text="Files count towards the workspace's storage.",
    )
    max_file_mib = _limit(
        "Largest file", 5, "In MiB. The server's limit for attachments also applies.", most=100
    )
    max_files = _limit("Files per message", 5, "Further files are refused.", most=MAX_ATTACHMENTS)
    visitor_files_per_hour = _limit("Files an hour per visitor", 20, "Further files are refused.")
    address_files_per_hour = _limit("Files an hour per address", 50, "The limit for an IP address.")
    bot_files_per_hour = _limit(
        "Files an hour in total", 200, "This limits the storage that visitors can fill."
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
    has_buttons = True

    @property
    def config(self) -> dict[str, Any]:
        """The bot's settings, with the defaults of those that are newer than the bot."""
        defaults = {name: field.initial for name, field in WidgetConfig.base_fields.items()}
        return {**defaults, **self.bot.config}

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
