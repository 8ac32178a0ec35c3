"""What is read out of a file, whatever its format."""

from dataclasses import dataclass

MAX_CHARACTERS = 5_000_000


@dataclass(frozen=True, slots=True)
class Labels:
    """What is known of a file from outside of it."""

    content_type: str
    language: str


@dataclass(frozen=True, slots=True)
class Section:
    text: str
    """With a blank line between paragraphs, and between a table's records."""
    heading: str = ""
    """The headings above it, outermost first, joined by ` > `."""
    page: int | None = None

    @property
    def place(self) -> str:
        return f"page {self.page}" if self.page else self.heading


@dataclass(frozen=True, slots=True)
class Reading:
    title: str
    """The one that the file gives itself, if any."""
    sections: list[Section]


class Unreadable(Exception):
    """The message names the cause, and is safe to show to the workspace."""
