"""Stages that decide by a message's form: whether it is meant for the bot, and as what."""

from dataclasses import replace

from django import forms

from pipelines.patterns import UNSPACED, matches, validate_pattern
from pipelines.stages.protocol import Arrival, Command, LinesField, Stage, Stop

COMMANDS = {
    "help": "show this list",
    "reset": "forget the conversation so far",
    "stop": "stop the reply that is being written",
    "retry": "answer the last question again",
}
_AFTER_A_WORD = ",:;.!?，：；。！？"  # noqa: RUF001


def patterns_field(help_text: str) -> LinesField:
    return LinesField(most=20, each=validate_pattern, help_text=f"{help_text} RE2 syntax.")


def prefix_length(text: str, prefixes: list[str]) -> int:
    """How much of the text's start is one of the prefixes, as a whole word. 0 if none is."""
    words = text.lstrip()
    for prefix in sorted(prefixes, key=len, reverse=True):
        rest = words[len(prefix) :]
        if words[: len(prefix)].casefold() != prefix.casefold():
            continue
        has_edge = prefix[-1].isalnum() and not matches(f"[{UNSPACED}]", prefix[-1] + rest[:1])
        if not has_edge or not rest or rest[0].isspace() or rest[0] in _AFTER_A_WORD:
            return len(text) - len(rest.lstrip(_AFTER_A_WORD if has_edge else "").lstrip())
    return 0


class TriggerSettings(forms.Form):
    mention = forms.BooleanField(required=False, initial=True, help_text="It mentions the bot.")
    reply = forms.BooleanField(required=False, initial=True, help_text="It replies to the bot.")
    prefixes = LinesField(most=50, help_text="It begins with one of these words.")
    patterns = patterns_field("It matches one of these.")
    every_message = forms.BooleanField(
        required=False, initial=False, help_text="Answer all that is said in a group."
    )


class Trigger(Stage):
    label = "Group triggers"
    about = "In a group, answer a message only if one of these holds."
    settings_form = TriggerSettings

    def inspect(self, arrival: Arrival) -> Arrival:
        if arrival.chat_type != "group":
            return arrival
        settings, around = self.settings, arrival.surroundings
        mentions = [
            each
            for each in arrival.segments
            if each["type"] == "mention" and around.is_the_bot(each["id"])
        ]
        cut = prefix_length(arrival.text, settings["prefixes"])
        if not (
            cut
            or settings["every_message"]
            or (settings["mention"] and mentions)
            or any(matches(pattern, arrival.text) for pattern in settings["patterns"])
            or (settings["reply"] and around.replies_to_the_bot())
            or around.continues_a_burst()
        ):
            raise Stop("It does not address the bot.")

        bare = arrival
        if arrival.segments[0] in mentions:
            bare = replace(arrival, segments=arrival.segments[1:])
            cut = cut or len(bare.text) - len(bare.text.lstrip())
        bare = bare.with_text(lambda text, offset: text[max(0, cut - offset) :])
        return bare if bare.segments else arrival


class IgnoreSettings(forms.Form):
    prefixes = LinesField(most=50, help_text="It begins with one of these words.")
    patterns = patterns_field("It matches one of these.")


class Ignore(Stage):
    label = "Ignore rules"
    about = "Leave a message unanswered if one of these holds."
    settings_form = IgnoreSettings

    def inspect(self, arrival: Arrival) -> Arrival:
        for prefix in self.settings["prefixes"]:
            if prefix_length(arrival.text, [prefix]):
                raise Stop(f"It begins with “{prefix}”.")
        for pattern in self.settings["patterns"]:
            if matches(pattern, arrival.text):
                raise Stop(f"It matches “{pattern}”.")
        return arrival


class CommandSettings(forms.Form):
    mark = forms.CharField(max_length=10, initial="/", help_text="What comes before their names.")


class Commands(Stage):
    label = "Commands: help, reset, stop and retry"
    about = "Let people steer their chat, as with /reset."
    settings_form = CommandSettings

    def inspect(self, arrival: Arrival) -> Arrival:
        prefix, text = self.settings["mark"], arrival.text.strip()
        name = text.removeprefix(prefix).lower()
        if text.startswith(prefix) and name in COMMANDS:
            raise Command(name, prefix)
        return arrival
