"""Split long tables and records for passages, so that each value stays with its label."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from semantic_text_splitter import TextSplitter

from research.parsers.tables.cells import is_column_name
from research.parsers.tables.headers import could_be_header
from research.parsers.tables.records import CELL_SEPARATOR, table_paragraphs

_LABEL = re.compile(r"(?![-*#>] |\s)(?:(?![.!?] [A-Z]).){1,300}?: ")
_NAMING_LABEL = re.compile(r"(?i)(?:.*[ ._])?(?:name|title|product|item|question): ")
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: \t>]+")
_BAR = re.compile(r"(?<!\\)\|")


def split_tables(paragraphs: Iterable[str], limit: int) -> Iterator[tuple[str, str]]:
    """Yield each paragraph with the text that must precede it if it starts a passage.

    Tables and records of over `limit` characters are split. Other paragraphs are left whole.
    """
    first_row, width = "", 0
    for paragraph in paragraphs:
        if "\n" in paragraph or CELL_SEPARATOR not in paragraph:
            first_row, width = "", 0
            yield from (("", part) for part in _split(paragraph, limit))
            continue
        if len(first_row) + len(paragraph) + 2 <= limit:
            yield first_row and f"{first_row}\n\n", paragraph
        else:
            yield from (("", part) for part in _split_row(first_row, paragraph, limit))
        cells = paragraph.split(CELL_SEPARATOR)
        # The rows are plain because the first one may or may not be their header. Two cells above
        # a wider row are a title.
        if width < min(len(cells), 3):
            width = len(cells)
            if len(paragraph) <= limit // 2 and (
                could_be_header(cells) or is_column_name(cells[0])
            ):
                first_row = paragraph


def _split(paragraph: str, limit: int) -> Iterator[str]:
    if len(paragraph) <= limit:
        yield paragraph
        return
    lines = paragraph.split("\n")
    rule = next((i for i, line in enumerate(lines) if i and _MARKDOWN_RULE.fullmatch(line)), 0)
    if rule and "|" in lines[rule - 1]:
        rows = list(takewhile(lambda line: "|" in line, lines[rule + 1 :]))
        before, after = lines[: rule - 1], lines[rule + 1 + len(rows) :]
        table = _split_markdown(lines[rule - 1], lines[rule], rows, limit)
        yield from filter(None, ["\n".join(before), *table, "\n".join(after)])
    elif any(map(_LABEL.match, lines[:2])):
        yield from _split_record(lines, limit)
    else:
        yield paragraph


def _split_markdown(header: str, rule: str, rows: list[str], limit: int) -> Iterator[str]:
    # The spaces that align the columns could take up most of a passage.
    header, rule, *rows = (re.sub(" {2,}", " ", line) for line in (header, rule, *rows))
    top = f"{header}\n{re.sub('-{4,}', '---', rule)}\n"
    if rows and len(top) + max(map(len, rows)) <= limit:
        yield from _pack(top, rows, limit)
        return
    cells = [_BAR.split(line.strip().removeprefix("|")) for line in (header, *rows)]
    for record in table_paragraphs(cells, header_rows=1):
        yield from _split_record(record.split("\n"), limit) if len(record) > limit else [record]


def _split_record(lines: list[str], limit: int) -> Iterator[str]:
    """Start each part with the record's identifying lines, and repeat a split value's label."""
    fields: list[tuple[str, list[str]]] = []
    for line in lines:
        found = _LABEL.match(line)
        label = found[0] if found and len(found[0]) <= limit // 4 else ""
        if label or not fields:
            fields.append((label, [line[len(label) :]]))
        else:
            fields[-1][1].append(line)
    values = [(label, "\n".join(value)) for label, value in fields]
    named = [field for field in values[1:] if _NAMING_LABEL.fullmatch(field[0])]
    keys = [field for field in (values[0], *named[:1]) if len("".join(field)) <= limit // 5]
    top = "".join(f"{label}{value}\n" for label, value in keys)
    parts = (
        label + part
        for label, value in values
        if (label, value) not in keys
        for part in TextSplitter(limit - len(top) - len(label)).chunks(value)
    )
    return _pack(top, parts, limit)


def _split_row(first_row: str, row: str, limit: int) -> Iterator[str]:
    """Give each cell of a plain row with the row's first cell, below those of the first row."""
    key, *cells = row.split(CELL_SEPARATOR)
    corner, *above = first_row.split(CELL_SEPARATOR)
    if len(key) > limit // 5:
        yield row
        return
    if not any(cells):
        yield key
    for column, cell in enumerate(cells):
        top = f"{corner}{CELL_SEPARATOR}{above[column]}\n" if column < len(above) else ""
        top += key + CELL_SEPARATOR
        yield from (top + part for part in TextSplitter(limit - len(top)).chunks(cell))


def _pack(top: str, lines: Iterable[str], limit: int) -> Iterator[str]:
    text = top
    for line in lines:
        if text != top and len(text) + len(line) > limit:
            yield text[:-1]
            text = top
        text += f"{line}\n"
    yield text[:-1]
