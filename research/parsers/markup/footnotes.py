"""Keep the text of each footnote in the paragraph that refers to it.

A parser puts a placeholder where the mark is, and `attach` replaces it in the finished paragraph.
A note on a table's heading is therefore repeated in each of the table's records.
"""

import re

from research.parsers.protocol import check_length

# Unicode reserves these two characters for use inside a program.
_PLACEHOLDER = re.compile(" ?\ufdd0([0-9]{1,9})\ufdd1")
_SENTENCE_END = re.compile(r"(?<=[.!?\ufdd1])\s+(?=[^\sa-z0-9\ufdd0])|(?<=。)(?!\ufdd0)")
_MAX_PARAGRAPH = 1400
"""A longer paragraph could be split between passages, and so be parted from its notes."""


class Footnotes:
    def __init__(self) -> None:
        self._notes: list[tuple[str, str]] = []

    def add(self, mark: str, text: str) -> str:
        """Return the placeholder for a note's mark."""
        self._notes.append((mark, " ".join(self.inline(text).split())))
        return f"\ufdd0{len(self._notes) - 1}\ufdd1"

    def attach(self, text: str) -> str:
        """Write each mark as ` [1]`, and its note on a line below the mark's paragraph."""
        if "\ufdd0" not in text:
            return text
        return "\n\n".join(map(self._attach_to_paragraph, text.split("\n\n")))

    def inline(self, text: str) -> str:
        """Write each note in the place of its mark, where no line can be added."""
        self._check_length(text)
        return _PLACEHOLDER.sub(lambda found: " [{}: {}]".format(*self._note(found)), text)

    def detach(self, text: str) -> tuple[str, str]:
        """Return a heading without its marks, and its notes."""
        return _PLACEHOLDER.sub("", text), self._lines(text).strip()

    def _attach_to_paragraph(self, text: str) -> str:
        whole = self._with_notes(text)
        if len(whole) <= _MAX_PARAGRAPH or "\ufdd0" not in text:
            return whole
        if "\n" in text:  # A table's record must stay in one piece.
            return self.inline(text)
        parts = [""]
        for sentence in _SENTENCE_END.split(text):
            if parts[-1] and len(self._with_notes(f"{parts[-1]} {sentence}")) > _MAX_PARAGRAPH:
                parts.append("")
            parts[-1] = f"{parts[-1]} {sentence}".strip()
        return "\n\n".join(map(self._with_notes, parts))

    def _with_notes(self, text: str) -> str:
        marked = _PLACEHOLDER.sub(lambda found: f" [{self._note(found)[0]}]", text)
        return marked + self._lines(text)

    def _lines(self, text: str) -> str:
        self._check_length(text)
        notes = dict.fromkeys(map(self._note, _PLACEHOLDER.finditer(text)))
        return "".join(f"\n[{mark}] {note}" for mark, note in notes if note)

    def _check_length(self, text: str) -> None:
        check_length(sum(len(self._note(found)[1]) for found in _PLACEHOLDER.finditer(text)))

    def _note(self, found: re.Match[str]) -> tuple[str, str]:
        index = int(found[1])
        return self._notes[index] if index < len(self._notes) else ("", "")
