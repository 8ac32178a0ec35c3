"""Group a document's paragraphs into sections under its headings."""

from research.parsers.markup.footnotes import Footnotes
from research.parsers.protocol import Section, check_length
from research.parsers.titles import real_title

MAX_HEADING = 200
CAPTION_LEVEL = 100
"""A caption is its table's heading, so every passage of the table has it. An empty one ends it."""


class Outline:
    def __init__(self, footnotes: Footnotes | None = None) -> None:
        self._footnotes = footnotes or Footnotes()
        self.title = ""
        """The first heading, if it is a top-level heading."""
        self._headings: list[tuple[int, str]] = []
        self._paragraphs: list[str] = []
        self._sections: list[Section] = []
        self._characters = 0
        self._is_heading_used = False

    def add_heading(self, level: int, text: str) -> None:
        text, notes = self._footnotes.detach(text)
        text = " ".join(text.split())
        if len(text) > MAX_HEADING:  # This is a paragraph that is styled as a heading.
            self.add_paragraph(text)
        elif text:
            if level <= 1 and not self._headings:
                self.title = text
            self._close_section(level)
            self._headings = [above for above in self._headings if above[0] < level]
            self._headings.append((level, text))
            self._is_heading_used = False
        elif level == CAPTION_LEVEL and self._headings and self._headings[-1][0] == level:
            self._close_section(level)
            self._headings.pop()
        self.add_paragraph(notes)

    def add_paragraph(self, text: str) -> None:
        if text.strip():
            text = self._footnotes.attach(text)
            self._characters += len(text)
            check_length(self._characters)
            self._paragraphs.append(text)

    def choose_title(self, declared: str) -> str:
        """Return the title that the file declares, or its first heading if that is none."""
        return real_title(declared) or self.title

    def finish(self) -> list[Section]:
        self._close_section(0)
        return self._sections

    def _close_section(self, next_level: int) -> None:
        is_empty = not (self._paragraphs or self._is_heading_used)
        if is_empty and self._headings and self._headings[-1][0] >= next_level:
            # A heading without any text under it would otherwise be lost.
            self.add_paragraph(self._headings[-1][1])
        if self._paragraphs:
            heading = " > ".join(text for _, text in self._headings)
            self._sections.append(Section("\n\n".join(self._paragraphs), heading))
            self._paragraphs, self._is_heading_used = [], True
