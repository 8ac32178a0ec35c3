"""Format a table's rows as records, each of which can be understood without the others."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, repeat

from research.parsers.tables.cells import is_column_name
from research.parsers.tables.headers import (
    SAMPLE_ROWS,
    column_labels,
    continues,
    could_be_header,
    find_header,
    is_lone,
    usual_width,
)

Row = Sequence[str]

CELL_SEPARATOR = " | "

_BLANK_LINES = re.compile(r"\n\s*\n")
_NOTE = re.compile(r"\*+|(?:notes?|sources?|(?:last )?updated):?", re.IGNORECASE)


def table_paragraphs(
    rows: Sequence[Row], *, header_rows: int | None = None, first_row_stands_out: bool = False
) -> Iterator[str]:
    """Yield a paragraph for each row: `label: value` lines, or else its cells between bars.

    `header_rows` is the number of header rows that the file declares. With None, the cells decide,
    and rows stay plain if they leave doubt. A merged cell is repeated in each place that it covers.
    `first_row_stands_out` settles the doubt, because the file formats that row as a header.
    """
    rows = _without_margin([_trimmed(row) for row in rows])
    if header_rows is None:
        yield from _undeclared(_blocks(rows), first_row_stands_out)
        return
    header, body = (list(filter(None, part)) for part in (rows[:header_rows], rows[header_rows:]))
    while header and is_lone(header[0]) and (len(header) > 1 or len(header[0]) > 1):
        yield header.pop(0)[0]  # A title that spans the table
    if header and body:
        yield from _labelled(column_labels(header), body)
    else:
        yield from map(_plain, [*header, *body])


def records(rows: Sequence[Row], *, has_header: bool) -> Iterator[str]:
    return table_paragraphs(rows, header_rows=int(has_header))


def _undeclared(blocks: list[list[Row]], first_row_stands_out: bool) -> Iterator[str]:
    """Format the runs of rows between empty rows. Each is a table, a part of one, or a note."""
    labels: list[str] = []
    table: list[Row] = []
    waiting: list[Row] = []
    for block in blocks:
        if not waiting and continues(table, block):
            yield from _labelled(labels, block)
            continue
        header = find_header(block)
        if first_row_stands_out and not header and block is blocks[0] and len(block) > 1:
            is_title = is_lone(block[0]) or len(block[0]) < usual_width(block[1:])
            header = None if is_title else (0, 1)
        if waiting and not header and (header := find_header(waiting + block)):
            block, waiting = waiting + block, []
        yield from map(_plain, waiting)
        waiting = []
        if header:
            start, end = header
            labels, table = column_labels(block[start:end]), block[end:]
            yield from map(_plain, block[:start])
            yield from _labelled(labels, table)
        elif all(map(is_lone, block)):
            yield from map(_plain, block)
        elif could_be_header(block[-1]) and all(map(is_lone, block[:-1])):
            table, waiting = [], block  # An empty row may follow a header.
        else:
            table = []
            yield from map(_plain, block)
    yield from map(_plain, waiting)


def _blocks(rows: Sequence[Row]) -> list[list[Row]]:
    """Split rows at the empty ones, and at each row that starts another table."""
    blocks = [list(block) for is_filled, block in groupby(rows, bool) if is_filled]
    if all(len(block) == 1 for block in blocks):  # Some programs end each line twice.
        blocks = [list(chain.from_iterable(blocks))]
    split = []
    for block in blocks:
        start = 0
        for index in range(2, len(block) - 1):
            row = block[index]
            is_named = len(row) > 1 and all(map(is_column_name, row))
            if (
                is_named
                and not could_be_header(block[index - 1 - is_lone(block[index - 1])])
                and find_header(block[index : index + SAMPLE_ROWS]) == (0, 1)
            ):
                split.append(block[start:index])
                start = index
        split.append(block[start:])
    return split


def _labelled(labels: list[str], rows: Sequence[Row]) -> Iterator[str]:
    group = ""
    for row in rows:
        if len(labels) > 1 and is_lone(row):
            # A cell that is merged across the table names the rows below it. Two cells can be
            # equal by chance.
            group = f"{row[0]}\n" if len(row) >= len(labels) > 2 and len(row[0]) <= 100 else ""
            yield row[0]
        elif row is rows[-1] and len(row) < len(labels) and _NOTE.fullmatch(row[0]):
            yield _plain(row)
        elif list(row) != labels:  # A long table may repeat its header.
            cells = zip(chain(labels, repeat("")), row, strict=False)
            lines = (
                f"{label.removesuffix(':')}: {value}" if label else value
                for label, value in cells
                if value
            )
            yield group + "\n".join(line for line, _ in groupby(lines))


def _plain(row: Row) -> str:
    if is_lone(row):
        return row[0]
    return CELL_SEPARATOR.join(cell.replace("\n", " ").replace("|", r"\|") for cell in row)


def _trimmed(row: Row) -> Row:
    # A blank line inside a value would look like the end of its record.
    cells = [_BLANK_LINES.sub("\n", cell.strip()) if cell else "" for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _without_margin(rows: list[Row]) -> list[Row]:
    """Remove the columns on the left that are empty in every row."""
    margins = (next(i for i, cell in enumerate(row) if cell) for row in rows if row)
    margin = min(margins, default=0)
    return [row[margin:] for row in rows] if margin else rows
