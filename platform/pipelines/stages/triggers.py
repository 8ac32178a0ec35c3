"""The trigger, ignore and command stages, which decide by a message's content."""

from dataclasses import replace

from django import forms

from pipelines.patterns import UNSPACED_SCRIPTS, matches, validate_pattern
from pipelines.segments import MentionSegment, QuoteSegment, press_in
from pipelines.stages.protocol import (
    Command,
    IncomingMessage,
    LinesField,
    NotAddressed,
    Stage,
    Stop,
)

COMMANDS = {
    "help": "show this list",
    "reset": "forget the conversation so far",
    "stop": "stop the reply that is being written",
    "retry": "answer the last question again",
}
HUMAN_COMMAND = "human"
"""The command that asks for a person. It is one only if the pipeline's `human_command` is on."""
FORGET_COMMAND = "forget"
MEMORY_COMMANDS = ("memory", FORGET_COMMAND)
"""These are commands only if the pipeline has a memory tool."""
_TRAILING_PUNCTUATION = ",:;.!?，：；。！？"  # noqa: RUF001


def patterns_field(help_text: str) -> LinesField:
    return LinesField(most=20, each=validate_pattern, help_text=f"{help_text} RE2 syntax.")


def prefix_length(text: str, prefixes: list[str]) -> int:
    """Return the length of the prefix that the text starts with as a whole word, or 0.

    The length includes the surrounding whitespace and any punctuation after the word.
    """
    words = text.lstrip()
    for prefix in sorted(prefixes, key=len, reverse=True):
        rest = words[len(prefix) :]
        if words[: len(prefix)].casefold() != prefix.casefold():
            continue
        has_boundary = prefix[-1].isalnum() and not matches(
            f"[{UNSPACED_SCRIPTS}]", prefix[-1] + rest[:1]
        )
        if not has_boundary or not rest or rest[0].isspace() or rest[0] in _TRAILING_PUNCTUATION:
            return len(text) - len(
                rest.lstrip(_TRAILING_PUNCTUATION if has_boundary else "").lstrip()
            )
    return 0


class TriggerSettings(forms.Form):
    mention = forms.BooleanField(
        required=False, initial=True, help_text="The message mentions the bot."
    )
    reply = forms.BooleanField(
        required=False, initial=True, help_text="The message replies to the bot."
    )
    prefixes = LinesField(most=50, help_text="The message begins with one of these words.")
    patterns = patterns_field("The message matches one of these patterns.")
    every_message = forms.BooleanField(
        required=False, initial=False, help_text="Answer every message in a group."
    )


class Trigger(Stage):
    label = "Group triggers"
    about = "In a group, answer a message only if it meets one of these conditions."
    settings_form = TriggerSettings
    screens_context = False

    def inspect(self, arrival: IncomingMessage) -> IncomingMessage:
        if arrival.chat_type != "group" or press_in(arrival.segments):
            return arrival
        settings, chat = self.settings, arrival.chat_context
        mentions = [
            each
            for each in arrival.segments
            if isinstance(each, MentionSegment) and chat.is_the_bot(each.id)
        ]
        prefix_end = prefix_length(arrival.text, settings["prefixes"])
        if not (
            prefix_end
            or settings["every_message"]
            or (settings["mention"] and mentions)
            or any(matches(pattern, arrival.text) for pattern in settings["patterns"])
            or (settings["reply"] and chat.replies_to_the_bot())
            or chat.continues_a_burst()
        ):
            raise NotAddressed("The message does not address the bot.")

        stripped, rest = arrival, list(arrival.segments)
        first = next((each for each in rest if not isinstance(each, QuoteSegment)), None)
        if first is not None and first in mentions:
            rest.remove(first)
            stripped = replace(arrival, segments=rest)
            prefix_end = prefix_end or len(stripped.text) - len(stripped.text.lstrip())
        stripped = stripped.with_text(lambda text, offset: text[max(0, prefix_end - offset) :])
        return stripped if stripped.segments else arrival


class IgnoreSettings(forms.Form):
    prefixes = LinesField(most=50, help_text="The message begins with one of these words.")
    patterns = patterns_field("The message matches one of these patterns.")


class Ignore(Stage):
    label = "Ignore rules"
    about = "Do not answer a message that meets one of these conditions."
    settings_form = IgnoreSettings

    def inspect(self, arrival: IncomingMessage) -> IncomingMessage:
        reason = "The message meets one of the ignore rules."
        for prefix in self.settings["prefixes"]:
            if prefix_length(arrival.text, [prefix]):
                raise Stop(reason, detail=f"The message begins with “{prefix}”.")
        for pattern in self.settings["patterns"]:
            if matches(pattern, arrival.text):
                raise Stop(reason, detail=f"The message matches “{pattern}”.")
        return arrival


class CommandSettings(forms.Form):
    mark = forms.CharField(
        max_length=10, initial="/", help_text="The prefix that comes before a command's name."
    )


class Commands(Stage):
    label = "Commands: help, reset, stop, retry, human, memory and forget"
    about = "Let people control their chat with commands such as /reset."
    settings_form = CommandSettings
    screens_context = False

    def inspect(self, arrival: IncomingMessage) -> IncomingMessage:
        prefix, text = self.settings["mark"], arrival.text.strip()
        name = text.removeprefix(prefix).lower()
        if text.startswith(prefix) and (
            name in COMMANDS
            or (name == HUMAN_COMMAND and arrival.chat_context.has_human_command())
            or (name in MEMORY_COMMANDS and arrival.chat_context.keeps_memories())
        ):
            raise Command(name, prefix)
        return arrival
