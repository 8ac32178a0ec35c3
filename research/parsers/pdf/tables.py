"""A table that was found on a page, its header, and its continuation on the next page."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from research.parsers.pdf.bidi import is_right_to_left
from research.parsers.pdf.geometry import Box, Line, Word, enclosing
from research.parsers.pdf.lines import line_text
from research.parsers.pdf.paragraphs import unwrap
from research.parsers.tables.headers import could_be_header, find_header
from research.parsers.tables.records import table_paragraphs

Cell = list[Line]
Span = tuple[float, float]


@dataclass(slots=True, eq=False)
class Table:
    rows: list[list[Cell]]
    """A merged cell is the same list in each place that it covers."""
    columns: list[Span]
    has_marked_header: bool = False
    """Whether a rule or a background sets the first row apart."""
    is_certain: bool = True
    """A table of too few rows counts only if it continues the previous page's."""
    header: list[list[str]] = field(default_factory=list)

    @property
    def words(self) -> list[Word]:
        return [word for row in self.rows for word in _words(row)]

    @property
    def box(self) -> Box:
        return enclosing(word.box for word in self.words)

    def continues(self, previous: "Table") -> bool:
        """Adopt the columns and header of the previous page's last table, if they fit."""
        places = [
            [n for n, span in enumerate(previous.columns) if overlap(span, column) > 3]
            for column in self.columns
        ]
        if any(len(place) != 1 for place in places):
            return False
        indexes = [place[0] for place in places]
        share_an_edge = all(
            min(abs(a - c), abs(b - d), abs(a + b - c - d) / 2) < 3
            for (a, b), index in zip(self.columns, indexes, strict=True)
            for c, d in [previous.columns[index]]
        )
        if len(set(indexes)) < len(indexes) or not share_an_edge:
            return False
        rows = [dict(zip(indexes, row, strict=True)) for row in self.rows]
        widened = [[row.get(n, []) for n in range(len(previous.columns))] for row in rows]
        if previous.header and _texts(widened)[: len(previous.header)] == previous.header:
            if len(widened) == len(previous.header):
                return False
            self.is_certain = self.has_marked_header = True
            return False
        if self._header_rows(_texts(self.rows)):
            return False
        self.rows, self.columns, self.header = widened, previous.columns, previous.header
        self.is_certain = True
        return True

    def paragraphs(self) -> Iterator[str]:
        texts = _texts(self.rows)
        if not self.header:
            count = self._header_rows(texts)
            self.header, texts = texts[:count], texts[count:]
        rows = [*self.header, *texts]
        if is_right_to_left("".join(rows[0])):
            rows = [row[::-1] for row in rows]
        return table_paragraphs(rows, header_rows=len(self.header))

    def _header_rows(self, texts: list[list[str]]) -> int:
        if len(texts) < 2 or any(word.is_field for word in _words(self.rows[0])):
            return 0
        is_bold = [all(word.style.is_bold for word in _words(row)) for row in self.rows[:4]]
        is_marked = self.has_marked_header or (is_bold[0] and not all(is_bold))
        if len(self.columns) == 2 and not is_marked:
            return 0  # Two columns are often labels and their values.
        if header := find_header(texts):
            return header[1]
        first = self.rows[0]
        if is_marked and any(a and a is b for a, b in pairwise(first)):
            return 2 if len(texts) > 2 and could_be_header(texts[1]) else 0
        is_full = all(texts[0][1:])
        return int(is_marked and is_full and (is_bold[0] or could_be_header(texts[0])))


def overlap(first: Span, second: Span) -> float:
    return min(first[1], second[1]) - max(first[0], second[0])


def _words(row: list[Cell]) -> Iterator[Word]:
    return (word for cell in row for line in cell for word in line)


def _texts(rows: list[list[Cell]]) -> list[list[str]]:
    return [[_cell_text(cell) for cell in row] for row in rows]


def _cell_text(cell: Cell) -> str:
    text = "\n".join(map(line_text, cell))
    return " ".join((unwrap(text, set()) if len(cell) > 1 else text).split())
