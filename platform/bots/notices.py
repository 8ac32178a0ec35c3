"""Every fixed text that the server shows to an end user, by key.

To add one, add a row to `NOTICES`, get its text from `Wording.text()` or, in `chat`, from
`notice_text()`, and run `make translations`. A key is part of the API, so it never changes.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_noop

from bots.languages import ENGLISH, translate
from tenants.lib.text import sanitize_for_postgres

MAX_NOTICE_LENGTH = 1000
_PLACEHOLDER = re.compile(r"\{([^{}\s]*)\}")


def placeholders_in(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


@dataclass(frozen=True, slots=True)
class Notice:
    text: str
    """The English text, in which `{name}` is a placeholder."""
    label: str
    """Says when the text is shown. This is its label in the admin site."""
    plural: str = ""
    """The English text for a `count` other than 1."""

    @property
    def placeholders(self) -> set[str]:
        return placeholders_in(self.text) | ({"count"} if self.plural else set())


def counted(singular: str, plural: str, label: str) -> Notice:
    """Return a notice whose form depends on the value `count`. Both texts are translated."""
    return Notice(singular, label, plural)


NOTICES: dict[str, Notice] = {
    "failure": Notice(
        gettext_noop("Sorry, I could not answer that. Please try again."), "An answer failed"
    ),
    "busy": Notice(
        gettext_noop(
            "I am still working on the last question. Please ask again when I have answered."
        ),
        "The bot is busy",
    ),
    "handoff": Notice(
        gettext_noop("I have asked a person from our team to join. They will answer you here."),
        "A person was asked for",
    ),
    "handoff_closed": Notice(
        gettext_noop(
            "Our team is away until {time}. A person will answer you here when they are back."
        ),
        "A person was asked for outside office hours",
    ),
    "handoff_away": Notice(
        gettext_noop("Our team is away. A person will answer you here when they are back."),
        "A person was asked for, and no opening is near",
    ),
    "handoff_unavailable": Notice(
        gettext_noop("I cannot call a person into this chat."), "No person can be asked for"
    ),
    "handoff_timed_out": Notice(
        gettext_noop(
            "Sorry, nobody from our team is available right now. I will go on helping you."
        ),
        "Nobody took a waiting session",
    ),
    "takeover_timed_out": Notice(
        gettext_noop("Our team has left this conversation. I will go on helping you."),
        "An idle takeover ended",
    ),
    "help_human": Notice(gettext_noop("ask for a person"), "What /help says about /human"),
    "quota": Notice(
        gettext_noop(
            "Sorry, I cannot answer now, because a usage limit has been reached. "
            "Please try again later."
        ),
        "A quota is used up",
    ),
    "stale_button": Notice(
        gettext_noop("This button is no longer available."), "A pressed button is stale"
    ),
    "open_list": Notice(
        gettext_noop("Choose"), "The WhatsApp button that opens a list (20 letters)"
    ),
    "reset": Notice(gettext_noop("I have forgotten our conversation so far."), "After /reset"),
    "stopped": Notice(gettext_noop("Stopped."), "After /stop"),
    "nothing_to_stop": Notice(
        gettext_noop("There is nothing to stop."), "After /stop, with no reply in progress"
    ),
    "still_answering": Notice(
        gettext_noop("I am still answering."), "After /retry, during a reply"
    ),
    "nothing_to_retry": Notice(
        gettext_noop("There is nothing to retry."), "After /retry, with no earlier question"
    ),
    "help_help": Notice(gettext_noop("show this list"), "In /help, the line for /help"),
    "help_reset": Notice(
        gettext_noop("forget the conversation so far"), "In /help, the line for /reset"
    ),
    "help_stop": Notice(
        gettext_noop("stop the reply that is being written"), "In /help, the line for /stop"
    ),
    "help_retry": Notice(
        gettext_noop("answer the last question again"), "In /help, the line for /retry"
    ),
    "help_memory": Notice(
        gettext_noop("show what I have noted about you"), "In /help, the line for /memory"
    ),
    "help_forget": Notice(
        gettext_noop("delete what I have noted about you"), "In /help, the line for /forget"
    ),
    "memory": Notice(gettext_noop("I have noted this about you:"), "After /memory"),
    "memory_empty": Notice(
        gettext_noop("I have noted nothing about you."), "After /memory, with no facts"
    ),
    "memory_of_chat": Notice(
        gettext_noop("In this chat, I have noted this about you:"),
        "After /memory in a group, or from an unverified person",
    ),
    "memory_of_chat_empty": Notice(
        gettext_noop("In this chat, I have noted nothing about you."),
        "After /memory in a group, or from an unverified person, with no facts",
    ),
    "forgotten": Notice(
        gettext_noop(
            "I have deleted my notes about you. "
            "Our messages are still stored, and I may still read them."
        ),
        "After /forget",
    ),
    "forgotten_in_chat": Notice(
        gettext_noop(
            "I have deleted my notes about you from this chat. "
            "Our messages are still stored, and I may still read them."
        ),
        "After /forget from an unverified person",
    ),
    "preview_stopped": Notice(
        gettext_noop("stopped"), "The mark on a half-written reply that was stopped"
    ),
    "encrypted_room": Notice(
        gettext_noop(
            "I cannot read encrypted messages, so I cannot answer in this room. "
            "Please invite me to a room that has encryption turned off."
        ),
        "A Matrix room is encrypted",
    ),
    "file_not_sent": Notice(
        gettext_noop("I cannot send the file {name} in this chat."), "A file cannot be sent"
    ),
    "staff_name": Notice(gettext_noop("Operator"), "The name of a staff member who gave none"),
    "no_evidence": Notice(
        gettext_noop("I found no evidence on that in the sources that I can search."),
        "Research found nothing",
    ),
    "not_covered": Notice(
        gettext_noop(
            "I found no evidence on that: the documents that I can search do not cover it."
        ),
        "The documents do not cover a question",
    ),
    "nothing_asked": Notice(
        gettext_noop("Ask me a question, and I will look for the answer in the documents."),
        "Research got a greeting, not a question",
    ),
    "some_searches_failed": Notice(
        gettext_noop("Some searches or pages failed, so there may be evidence that I did not see."),
        "Some searches failed",
    ),
    "sources": Notice(gettext_noop("Sources"), "The heading of a list of sources"),
    "conclusion": Notice(gettext_noop("Conclusion"), "The last heading of a report"),
    "findings": Notice(gettext_noop("Findings"), "The heading of a report with one section"),
    "unverified": Notice(gettext_noop("unverified"), "The mark on a citation that has no source"),
    "best_passages": counted(
        "This passage fits your question best.",
        "These passages fit your question best.",
        "Before quoted passages",
    ),
}


@dataclass(frozen=True, slots=True)
class Wording:
    """The language of one reader, and the bot's rewordings."""

    language: str = ENGLISH
    rewordings: Mapping[str, Any] = field(default_factory=dict)

    def template(self, key: str, count: int = 1) -> str:
        """Return a notice with its placeholders still in it."""
        # Rewordings that came from an archive may never have been validated.
        notice = NOTICES[key]
        reworded = self.rewordings.get(key) if isinstance(self.rewordings, Mapping) else None
        if reworded and isinstance(reworded, str):
            return reworded
        return translate(self.language, notice.text, notice.plural, count)

    def text(self, key: str, /, **values: Any) -> str:
        """Return a notice. A placeholder that has no value is left as it is."""
        # `str.format()` would let a rewording read attributes, or raise an error.
        template = self.template(key, values.get("count", 1))
        return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), template)


def clean_rewordings(rewordings: Any) -> dict[str, str]:
    """Validate a bot's rewordings, and return those that are not empty."""
    if not isinstance(rewordings, dict):
        raise ValidationError("Give an object that maps the keys of notices to texts.")
    cleaned = {key: clean_rewording(key, text) for key, text in rewordings.items()}
    return {key: text for key, text in cleaned.items() if text}


def clean_rewording(key: str, text: Any) -> str:
    if key not in NOTICES:
        raise ValidationError(f"There is no notice “{key:.50}”. Use one of: {', '.join(NOTICES)}.")
    if text is None:
        return ""
    if not isinstance(text, str) or len(text) > MAX_NOTICE_LENGTH:
        raise ValidationError(f"“{key}” must be a text of {MAX_NOTICE_LENGTH} characters at most.")
    if sanitize_for_postgres(text) != text:
        raise ValidationError(f"“{key}” contains a character that cannot be stored.")
    known = NOTICES[key].placeholders
    if unknown := placeholders_in(text) - known:
        allowed = ", ".join(f"{{{name}}}" for name in sorted(known))
        advice = f"It can use {allowed}." if known else "It has none."
        raise ValidationError(f"“{key}” has no placeholder {{{min(unknown):.50}}}. {advice}")
    return text.strip()
