"""A spreadsheet's cells as its readers collect them, and the document that they make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise, product

from openpyxl.utils import get_column_letter

from research.parsers.office import list_warning, with_link
from research.parsers.protocol import (
    ParsedDocument,
    Section,
    Unreadable,
    check_length,
    within_limit,
)
from research.parsers.tables.cells import kind_of
from research.parsers.tables.records import Row, table_paragraphs

MAX_CELLS = 5_000_000
"""The limit for a sheet's rows that have text, times its columns that have text."""

_WARNINGS = {
    "cell_errors": "Cells that show an error were left out",
    "uncalculated_formulas": (
        "Formulas without a stored result were left out. "
        "Open the file in a spreadsheet program and save it again"
    ),
    "hidden_cells": "Hidden rows or columns were left out",
    "unread_objects": "Pictures, charts, text boxes and comments were not read",
    "unread_formats": (
        "Formats could not be read, so numbers lack their units and leading zeros, "
        "and hidden or struck-out cells are included"
    ),
}

Area = tuple[range, range]
"""The rows and columns of some cells, counted from 0."""


@dataclass(slots=True)
class Sheet:
    name: str
    cells: dict[tuple[int, int], str] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: list[Area] = field(default_factory=list)
    emphasised: set[tuple[int, int]] = field(default_factory=set)
    """The cells that are bold, or in the header of a declared table."""
    problems: list[tuple[str, str]] = field(default_factory=list)
    """The code and place of each warning."""
    characters: int = 0

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self.characters += len(text)
            check_length(self.characters)
            self.cells[row, column] = text

    def link(self, area: Area, address: str) -> None:
        rows, columns = area
        is_small = len(rows) * len(columns) <= len(self.cells)
        for row, column in product(rows, columns) if is_small else list(self.cells):
            if row in rows and column in columns and (row, column) in self.cells:
                self.cells[row, column] = with_link(self.cells[row, column], address)

    def warn(self, code: str, cell: tuple[int, int] | None = None) -> None:
        place = f"!{get_column_letter(cell[1] + 1)}{cell[0] + 1}" if cell else ""
        self.problems.append((code, self.name + place))


def workbook_document(title: str, sheets: Iterable[Sheet]) -> ParsedDocument:
    sections, characters = [], 0
    places = defaultdict(list)
    for sheet in sheets:
        stands_out = _first_row_stands_out(sheet)
        paragraphs = chain.from_iterable(
            table_paragraphs(table, first_row_stands_out=stands_out and any(table[0]))
            for table in _tables(sheet)
            if table
        )
        text = "\n\n".join(within_limit(paragraphs))
        check_length(characters := characters + len(text))
        sections.append(Section(text, sheet.name))
        for code, place in sheet.problems:
            places[code].append(place)
    warnings = [
        warning
        for code, message in _WARNINGS.items()
        for warning in list_warning(code, message, places[code])
    ]
    if warnings and not characters:
        raise Unreadable(f"The file has no text. {warnings[0].message}")
    return ParsedDocument(title, sections, warnings)


def _first_row_stands_out(sheet: Sheet) -> bool:
    """Return whether all of row 1 is emphasised, and the next row is not."""
    if not sheet.emphasised or 0 in sheet.hidden_rows:
        return False
    first, second = ({cell for cell in sheet.cells if cell[0] == row} for row in (0, 1))
    return first <= sheet.emphasised and not second <= sheet.emphasised


def _tables(sheet: Sheet) -> Iterator[list[Row]]:
    """Yield the visible cells without empty columns, and with one empty row for each run."""
    used_rows, used_columns = ({cell[axis] for cell in sheet.cells} for axis in (0, 1))
    if used_rows & sheet.hidden_rows or used_columns & sheet.hidden_columns:
        sheet.warn("hidden_cells")
    rows, columns = used_rows - sheet.hidden_rows, used_columns - sheet.hidden_columns
    if len(rows) * len(columns) > MAX_CELLS:
        raise Unreadable(f"The sheet {sheet.name} has more than {MAX_CELLS:,} cells. Split it up.")
    for down, across in sheet.merged:
        if text := sheet.cells.get((down.start, across.start)):
            covered = product(_within(down, rows), _within(across, columns))
            sheet.cells.update(dict.fromkeys(covered, text))
    table: list[Row] = []
    ordered, previous = sorted(columns), -1
    for row in sorted(rows):
        if any(between not in sheet.hidden_rows for between in range(previous + 1, row)):
            table.append([])
        table.append([sheet.cells.get((row, column), "") for column in ordered])
        previous = row
    start = 0
    for end, (left, right) in enumerate(pairwise(ordered), 1):
        is_gap = any(between not in sheet.hidden_columns for between in range(left + 1, right))
        if is_gap and _are_separate(table, start, end):
            yield [row[start:end] for row in table]
            start = end
    yield [row[start:] for row in table]


def _are_separate(table: list[Row], start: int, gap: int) -> bool:
    """Return whether two tables stand side by side, because an empty column can also be padding.

    They do if they end in different rows, and the rows on the right have their own names.
    """
    left = [index for index, row in enumerate(table) if len(set(row[start:gap]) - {""}) > 1]
    right = [
        index for index, row in enumerate(table) if len(row) > gap + 1 and all(row[gap : gap + 2])
    ]
    if not left or len(right) < 2 or left[-1] == right[-1]:
        return False
    return all(kind_of(table[index][gap]) == "text" for index in right) and any(
        kind_of(table[index][gap + 1]) != "text" for index in right
    )


def _within(span: range, used: set[int]) -> list[int]:
    if len(span) < len(used):
        return [index for index in span if index in used]
    return [index for index in used if index in span]
