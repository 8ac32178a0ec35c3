"""Find a table's header from its cells.

A wrong label is worse than none, so a row is a header only if something sets it apart from the
rows below it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median, median_high

from research.parsers.tables.cells import is_column_name, kind_of

Row = Sequence[str]
"""A row's cells. In this module they are stripped, and the last one is not empty."""

SAMPLE_ROWS = 50

_MAX_TITLE_ROWS = 20
_MAX_LABEL_LENGTH = 150
_IDENTIFIER = re.compile(r"[a-z][a-zA-Z\d_.]*")
_LABEL_OR_VALUE = re.compile(r"(?i:free|unlimited)|[A-Z]{1,5}-?\d{2,}")
_WEEKDAY = re.compile(r"(?i)(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b")
_UNIT = re.compile(r"[(\[].*[)\]]")


def find_header(rows: Sequence[Row]) -> tuple[int, int] | None:
    """Return the start and end of the header, which may have titles above it."""
    for start, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        sample = rows[start : start + SAMPLE_ROWS]
        for count in (3, 2, 1):
            header, body = sample[:count], [each for each in sample[count:] if not is_lone(each)]
            if body and _is_stacked(header) and _is_header(header, body):
                return start, start + count
        below = [each for each in sample[1:] if not is_lone(each)]
        is_title = bool(below) and (
            is_lone(row) or len(row) < usual_width(below) or _has_better_header(row, below)
        )
        if not is_title:
            break
    return _header_below_notes(rows)


def _header_below_notes(rows: Sequence[Row]) -> tuple[int, int] | None:
    """Find a row of column names above columns of values, with only text above it."""
    for start, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        body = [each for each in rows[start + 1 : start + SAMPLE_ROWS] if not is_lone(each)]
        if len(body) < 3 or not could_be_header(row):
            break
        is_named = len(row) > 2 and all(row) and _names(row) > max(1, _names(body[0]))
        if is_named and not could_be_header(body[0]) and _is_header([row], body):
            return start, start + 1
    return None


def column_labels(header: Sequence[Row]) -> list[str]:
    """Join the rows of a header into one label for each column."""
    rows = [[" ".join(cell.split()) for cell in row] for row in header]
    for upper, lower in pairwise(rows):
        upper.extend([""] * (len(lower) - len(upper)))
        for column in range(1, len(lower)):
            # A CSV file has a merged cell's text only in its first column.
            if not upper[column] and lower[column] and lower[column - 1]:
                upper[column] = upper[column - 1]
    return [
        " / ".join(dict.fromkeys(filter(None, column)))
        for column in zip_longest(*rows, fillvalue="")
    ]


def continues(table: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Return whether rows that follow an empty row belong to the table above them."""
    table = [row for row in table[:SAMPLE_ROWS] if not is_lone(row)]
    rows = [row for row in rows[:SAMPLE_ROWS] if not is_lone(row)]
    if not (table and rows) or not usual_width(table) <= max(map(len, rows)):
        return False
    if usual_width(rows) > max(map(len, table)):
        return False
    if columns := _value_columns(table):
        kinds = {kind_of(_cell(rows[0], column)) for column in columns} - {"empty"}
        return bool(kinds) and "text" not in kinds
    return any(cell in _column(table, column) for column, cell in enumerate(rows[0]))


def could_be_header(row: Row) -> bool:
    """Return whether a row has only short texts, or a series of years or dates among them."""
    if any(len(cell) > _MAX_LABEL_LENGTH for cell in row):
        return False
    if len(row) > 2 and is_column_name(row[0]) and "text" in map(kind_of, row[1:]):
        row = [cell for cell in row if not _LABEL_OR_VALUE.fullmatch(cell)]
    kinds = Counter(map(kind_of, row))
    return not kinds["value"] and kinds["year"] != 1 and kinds["date"] != 1


def is_lone(row: Row) -> bool:
    """Return whether a row has one text, in its first cell or merged, as a title or note has."""
    return len(set(row)) == 1 and kind_of(row[0]) == "text"


def usual_width(rows: Sequence[Row]) -> int:
    return median_high(map(len, rows))


def _is_stacked(header: Sequence[Row]) -> bool:
    """Return whether each row of a header subdivides the row above it, or gives its units."""
    for upper, lower in pairwise(header):
        if is_lone(upper) or is_lone(lower) or "value" in map(kind_of, [*upper, *lower]):
            return False
        groups = list(filter(None, upper))
        is_merged = any(left and left == right for left, right in pairwise(upper))
        has_repeats = len(set(lower)) < len(lower)
        is_title = upper[0] and not has_repeats and _names(groups) * 2 <= len(groups)
        has_gaps = "" in upper and len(groups) > 1 and not is_title
        spans_both_rows = bool(upper[0]) and lower[0] in ("", upper[0])
        has_units = all(map(_UNIT.fullmatch, filter(None, lower[1:])))
        if not (is_merged or has_gaps or spans_both_rows or has_units):
            return False
    return True


def _is_header(header: Sequence[Row], body: Sequence[Row]) -> bool:
    labels = column_labels(header)
    filled = list(filter(None, labels))
    if labels == ["Q", "A"]:
        return True
    if (
        len(labels) < usual_width(body)
        or is_lone(header[0])
        or not all(map(could_be_header, header))
        or len(set(filled)) * 4 < len(filled) * 3
        or len(set(filled)) * 2 <= len(labels) - (not labels[0])
        or (_WEEKDAY.match(labels[0]) and _WEEKDAY.match(body[0][0]))
        or _has_better_header(labels, body)
        or _has_labels_beside_values(labels, body)
    ):
        return False
    columns = [(label, _column(body, column)) for column, label in enumerate(labels) if label]
    for label, cells in columns:
        # A column of years under a year is data, and so is a column of dates under a date.
        if kind_of(label) in ("year", "date") and _share(cells, kind_of(label)) > 0.5:
            return False
    values = [column for column in _value_columns(body) if _cell(labels, column)]
    if len(header) > 1:
        # The lower rows could be data, unless they have text above a column of values.
        return any(_cell(header[-1], column) for column in values)
    if values:
        return True
    if any(label in cells for label, cells in columns):
        return False
    if _names(filled) * 2 >= len(filled) and _names(filled) > _names(body[0]):
        return True
    if all(map(_IDENTIFIER.fullmatch, filled)):
        return not any(all(map(_IDENTIFIER.fullmatch, row)) for row in body)
    return len(body) > 2 and all(_stands_out(label, cells) for label, cells in columns[1:])


def _has_better_header(row: Row, below: Sequence[Row]) -> bool:
    """Return whether the next row looks at least as much like the header as this row does."""
    following = below[0]
    if len(below) < 2 or not could_be_header(following) or len(following) < len(row):
        return False
    if _names(following[1:]) > _names(row[1:]) and _names(following) * 2 > len(following):
        return True
    kinds = {kind_of(_cell(following, column)) for column in _value_columns(below[1:])}
    return kinds == {"text"} and len(following) > len(row)


def _has_labels_beside_values(row: Row, body: Sequence[Row]) -> bool:
    """Return whether the rows could be `label, value`, or `label, value, label, value`."""
    if len(row) % 2 or not row[0]:
        return False
    labels = [cell for each in body for cell in each[::2] if cell]
    if _share(labels, "text") < 1 or len(set(labels)) < len(labels):
        return False
    if row[0].endswith(":") and not row[1].endswith(":"):
        return True
    if _names(row[1::2]) == len(row) // 2 and _names(row) == len(row):
        return False
    if _names(labels) * 3 >= len(labels):
        return True
    if _names(row[1::2]) * 4 >= len(row) or all(map(_IDENTIFIER.fullmatch, row)):
        return False
    if row[0][0].isupper() and row[1].islower():  # A header capitalises all its labels or none.
        return True
    has_only_values = all(
        _share(_column(body, column), "text") == 0 for column in range(1, len(row), 2)
    )
    return len(body) < 3 or not has_only_values


def _stands_out(label: str, cells: list[str]) -> bool:
    """Return whether a column's texts are much longer than its label, or repeat without it."""
    if not cells:
        return True
    return median(map(len, cells)) > 3 * len(label) or len(set(cells)) * 3 <= len(cells)


def _value_columns(rows: Sequence[Row]) -> list[int]:
    columns = (_column(rows, column) for column in range(max(map(len, rows))))
    return [index for index, cells in enumerate(columns) if cells and _share(cells, "text") <= 0.25]


def _column(rows: Sequence[Row], column: int) -> list[str]:
    return [cell for row in rows if (cell := _cell(row, column))]


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _share(cells: Sequence[str], kind: str) -> float:
    return sum(kind_of(cell) == kind for cell in cells) / max(len(cells), 1)


def _names(cells: Sequence[str]) -> int:
    return sum(map(is_column_name, cells))
