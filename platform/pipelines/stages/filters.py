"""Word and pattern filters, on what people send and on what the runner replies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import re2
from django import forms
from django.core.exceptions import ValidationError

from pipelines.patterns import (
    MAX_TEXT_LENGTH,
    UNSPACED,
    OutOfTime,
    compiled,
    matches,
    search,
    time_limit,
)
from pipelines.stages.protocol import Arrival, LinesField, Stage, Stop
from pipelines.stages.triggers import patterns_field

_EDGE = rf"[^\pL\pN\pM]|[{UNSPACED}]"
_MID_WORD = "\N{LATIN LETTER ALVEOLAR CLICK}"  # A letter with which no word begins.
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class FilterSettings(forms.Form):
    words = LinesField(most=2000, help_text="Whole words or phrases, in any letter case.")
    patterns = patterns_field("A reply is then held back until it is whole.")
    action = forms.ChoiceField(
        choices=[("block", "Block the whole text"), ("mask", "Put * in place of each match")],
        initial="block",
        help_text="What is done with a text that matches.",
    )

    def clean_words(self) -> Any:
        try:
            _word_searches(self.cleaned_data["words"])
        except re2.error:
            raise ValidationError("These are too many, or too long, together.") from None
        return self.cleaned_data["words"]


def _word_searches(words: list[str]) -> list[tuple[Any, int]]:
    """Each is a pattern, and the group in it that is the word."""
    spaced: list[str] = []
    unspaced: list[str] = []
    for word in sorted(words, key=len, reverse=True):
        has_edges = word.isascii() or not matches(f"[{UNSPACED}]", word)
        (spaced if has_edges else unspaced).append(re2.escape(word))
    searches = [(f"(?:^|{_EDGE})({'|'.join(spaced)})(?:$|{_EDGE})", 1)] if spaced else []
    searches += [("|".join(unspaced), 0)] if unspaced else []
    return [(compiled(pattern), group) for pattern, group in searches]


class _Filter(Stage):
    settings_form = FilterSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        patterns = [(compiled(pattern), 0) for pattern in settings["patterns"]]
        self._searches = _word_searches(settings["words"]) + patterns

    def find(self, text: str) -> list[range]:
        """Where the matches are. Raises `Stop` if the text cannot be checked in time."""
        if len(text) > MAX_TEXT_LENGTH and self.settings["patterns"]:
            raise Stop(f"It is over {MAX_TEXT_LENGTH:,} characters long, too long to check.")
        data = text.encode()
        try:
            with time_limit():
                return [span for each in self._searches for span in _spans(*each, data) if span]
        except OutOfTime as error:
            raise Stop(error) from None

    def masked(self, text: str, found: list[range]) -> str:
        characters = list(text)
        for span in found:
            characters[span.start : span.stop] = "*" * len(span)
        return "".join(characters)

    def censored(self, text: str, found: list[range]) -> str:
        if found and self.settings["action"] == "block":
            raise Stop("It has a filtered word or pattern.")
        return self.masked(text, found) if found else text


def _spans(pattern: Any, group: int, data: bytes) -> Iterator[range]:
    """In characters, though RE2 counts bytes."""
    position = characters = 0
    while position < len(data) and (match := search(pattern, data, position)):
        start, end = match.span(group)
        characters += _length(data[position:start])
        length, position = _length(data[start:end]), end
        yield range(characters, characters + length)
        if start == end:
            position, length = end + 1, _length(data[end : end + 1])
        characters += length


def _length(data: bytes) -> int:
    return len(data.translate(None, _CONTINUATION_BYTES))


class InputFilter(_Filter):
    label = "Filter on messages"
    about = "Block or mask words in what people send."

    def inspect(self, arrival: Arrival) -> Arrival:
        # An image between two texts may part two words, or one: both readings are checked.
        whole = self.censored(arrival.text, self.find(arrival.text))
        masked = arrival.with_text(lambda text, offset: whole[offset : offset + len(text)])
        return replace(masked, segments=[self._checked(each) for each in masked.segments])

    def _checked(self, segment: dict[str, str]) -> dict[str, str]:
        """The model is also told the names of files, and of those who are mentioned."""
        shown = {"text", "name"} if segment.get("name") else {"text", "id"}
        texts = {name: text for name, text in segment.items() if name in shown}
        return segment | {
            name: self.censored(text, self.find(text)) for name, text in texts.items()
        }


class OutputFilter(_Filter):
    """Holds back the end of a growing reply, for as long as a match could be forming there."""

    label = "Filter on replies"
    about = "Block or mask words in what is answered."

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._longest = max(map(len, settings["words"]), default=0)
        self.restart()

    def restart(self) -> None:
        self._held = ""
        self._before = " "
        """Stands for the last character that was let through: part of a word, or not."""

    def feed(self, text: str) -> str:
        self._held += text
        if self.settings["patterns"] and len(self._held) <= MAX_TEXT_LENGTH:
            return ""  # A pattern's match can be of any length.
        return self._release(len(self._held) - self._longest - 1)

    def end(self) -> str:
        return self._release(len(self._held))

    def _release(self, count: int) -> str:
        if count <= 0:
            return ""
        lead = "" if self._before == " " else self._before
        spans = self.find(lead + self._held)
        found = [range(max(0, span.start - len(lead)), span.stop - len(lead)) for span in spans]
        for span in sorted(found, key=lambda span: -span.start):
            if span.start < count < span.stop:
                count = span.start
        text, self._held = self._held[:count], self._held[count:]
        if text:
            self._before = " " if matches(_EDGE, text[-1]) else _MID_WORD
        return self.censored(text, [span for span in found if span and span.stop <= count])
