"""The types and the text limit that the parsers of all file formats share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tenants.lib.text import sanitize_for_postgres

MAX_CHARACTERS = 5_000_000
MAX_WARNINGS = 20
MAX_WARNING_LENGTH = 500


@dataclass(frozen=True, slots=True)
class FileHints:
    """Information about a file that does not come from its content."""

    content_type: str
    language: str
    url: str = ""
    """The address that the file was fetched from, against which relative links are resolved."""


@dataclass(frozen=True, slots=True)
class Section:
    text: str
    """Paragraphs, and a table's records, are separated by a blank line."""
    heading: str = ""
    """The headings above the section, outermost first, joined by ` > `."""
    page: int | None = None

    @property
    def place(self) -> str:
        return f"page {self.page}" if self.page else self.heading


@dataclass(frozen=True, slots=True)
class ParseWarning:
    """A part of a file that was not read. The message is safe to show to the workspace."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class ParsedDocument:
    title: str
    """The title that the file declares, or an empty string."""
    sections: list[Section]
    warnings: list[ParseWarning] = field(default_factory=list)


class Unreadable(Exception):
    """A file cannot be parsed. The message names the cause and is safe to show to the workspace."""


def limit_warnings(warnings: Iterable[ParseWarning]) -> list[ParseWarning]:
    """Return distinct one-line warnings that are few and short enough to store and to show."""
    kept = []
    for warning in dict.fromkeys(warnings):
        message = sanitize_for_postgres(" ".join(warning.message.split()))
        if len(message) > MAX_WARNING_LENGTH:
            message = message[: MAX_WARNING_LENGTH - 1] + "…"
        kept.append(ParseWarning(warning.code, message))
    if len(kept) > MAX_WARNINGS:
        more = f"The file has {len(kept) - MAX_WARNINGS + 1:,} more warnings."
        kept[MAX_WARNINGS - 1 :] = [ParseWarning("too_many_warnings", more)]
    return kept


def check_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise Unreadable(
            f"The file has more than {MAX_CHARACTERS:,} characters of text. Split it up."
        )


def within_limit(texts: Iterable[str]) -> Iterator[str]:
    characters = 0
    for text in texts:
        characters += len(text)
        check_length(characters)
        yield text
