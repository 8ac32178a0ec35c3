"""Find the tables that have no grid, by the blank strips that run between their columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean

from research.parsers.pdf.geometry import Box, Line, enclosing, main_style
from research.parsers.pdf.graphics import Graphics
from research.parsers.pdf.ruled import is_shaded_apart, join_rules
from research.parsers.pdf.tables import Cell, Span, Table, overlap

_COLUMN_GAP = 0.7
_ROW_GAP = 3.2
"""Both are multiples of the font size."""
_PROSE_LENGTH = 24
"""A column whose lines are on average longer than this, in characters, is prose."""
_LIST_MARK = re.compile(r"[^\w\s]|\[\w+\]|\(?(\d+|[a-z]|[ivx]+)[.)]|\d+(\.\d+)+\.?")
_NOT_A_CELL = re.compile(r"(\. ?){5}|[{};]$|^/\*|^//|\*/$|^=|=$")
"""The leaders in a table of contents, source code and equations."""


@dataclass(slots=True)
class _Phrase:
    words: Line
    span: Span
    text: str


@dataclass(slots=True)
class _Row:
    baseline: float
    size: float
    phrases: list[_Phrase]


def aligned_tables(lines: list[Line], graphics: Graphics) -> Iterator[Table]:
    rules = join_rules(graphics.horizontal)
    for flow in _flows([line for line in lines if line[0].style.is_level]):
        rows, start = _rows(flow), 0
        while start < len(rows):
            run = _run(rows, start) if len(rows[start].phrases) > 1 else []
            table = _table(run, rules, graphics) if run else None
            if table:
                yield table
            start += max(1, len(run))


def _flows(lines: list[Line]) -> list[list[Line]]:
    """Split a page where its text starts again at the top beside a column of prose."""
    parts: list[list[Line]] = [lines[:1]]
    for previous, line in pairwise(lines):
        if line[0].style.baseline - previous[0].style.baseline > 8 * line[0].style.size:
            parts.append([])
        parts[-1].append(line)
    is_prose = [sum(len(line) >= 5 for line in part) >= 4 for part in parts]
    return parts if any(is_prose) else [lines]


def _rows(lines: list[Line]) -> list[_Row]:
    groups: list[tuple[float, float, list[Line]]] = []
    for style, line in sorted(((main_style(x), x) for x in lines), key=lambda x: -x[0].baseline):
        if not groups or groups[-1][0] - style.baseline > 0.4 * style.size:
            groups.append((style.baseline, style.size, []))
        groups[-1][2].append(line)
    rows = []
    for baseline, size, members in groups:
        words = sorted((word for line in members for word in line), key=lambda word: word.left)
        parts, right = [[words[0]]], words[0].right
        for word in words[1:]:
            if word.left - right > _COLUMN_GAP * size:
                parts.append([])
            parts[-1].append(word)
            right = max(right, word.right)
        phrases = [
            _Phrase(part, (part[0].left, part[-1].right), " ".join([w.text for w in part]))
            for part in parts
        ]
        rows.append(_Row(baseline, size, phrases))
    return rows


def _run(rows: list[_Row], start: int) -> list[_Row]:
    """Return the rows from `start` for as long as they respect each other's columns."""
    run, columns = [rows[start]], [phrase.span for phrase in rows[start].phrases]
    for row in rows[start + 1 :]:
        pitch = run[-1].baseline - row.baseline
        widest = max((a.baseline - b.baseline for a, b in pairwise(run)), default=pitch)
        is_far = pitch > _ROW_GAP * row.size or (len(run) > 2 and pitch > 1.7 * widest)
        if is_far or not (widened := _with_row(columns, row)):
            break
        run.append(row)
        columns = widened
    while len(run[-1].phrases) == 1:
        # A last line of one phrase is a wrapped cell, or else the text after the table.
        last = run[-1]
        is_indented = last.phrases[0].span[0] > columns[0][1]
        is_close = run[-2].baseline - last.baseline < 1.5 * last.size
        if is_close and (is_indented or last.phrases[0].text[0].islower()):
            break
        run.pop()
    return run


def _with_row(columns: list[Span], row: _Row) -> list[Span] | None:
    columns = list(columns)
    taken: set[int] = set()
    for phrase in row.phrases:
        hits = [n for n, column in enumerate(columns) if overlap(column, phrase.span) > 0]
        if len(hits) > 1 or taken.intersection(hits):
            return None
        if hits:
            left, right = columns[hits[0]]
            columns[hits[0]] = min(left, phrase.span[0]), max(right, phrase.span[1])
        else:
            columns.append(phrase.span)
        taken.add(hits[0] if hits else len(columns) - 1)
    return sorted(columns)


def _table(run: list[_Row], rules: list[Box], graphics: Graphics) -> Table | None:
    columns: list[Span] = []
    for row in run:
        columns = _with_row(columns, row) or columns
    columns = _without_offset_headings(columns, run)
    placed = [{_column_of(p, columns): p for p in row.phrases} for row in run]
    if any(len(cells) < len(row.phrases) for cells, row in zip(placed, run, strict=True)):
        return None
    texts = [[cells[n].text for cells in placed if n in cells] for n in range(len(columns))]
    if not all(texts) or _is_text(texts):
        return None
    width = columns[-1][1] - columns[0][0]
    span = (columns[0][0], columns[-1][1])
    levels = [rule.top for rule in rules if overlap((rule.left, rule.right), span) > 0.8 * width]
    is_ruled = [any(b.baseline < y < a.baseline for y in levels) for a, b in pairwise(run)]
    pitches = [a.baseline - b.baseline for a, b in pairwise(run)]
    rows: list[list[Cell]] = []
    starts = []
    for index, cells in enumerate(placed):
        if not index or is_ruled[index - 1] or not _wraps(index, run, placed, pitches, is_ruled):
            rows.append([[] for _ in columns])
            starts.append(index)
        for column, phrase in cells.items():
            rows[-1][column].append(phrase.words)
    filled = sum(sum(map(bool, row)) > 1 for row in rows)
    if 2 * filled <= len(rows):
        return None
    if not any(is_ruled) and not all(cell[0][0].style.is_bold for cell in rows[0] if cell):
        # With no sign of a table, these are stacked formulas, or paragraphs with tags beside them.
        is_stacked = 2 * sum(pitch < 0.9 * run[0].size for pitch in pitches) > len(pitches)
        if is_stacked or (_is_prose(texts[0]) and any(len(row[0]) > 1 for row in rows)):
            return None
    under = [is_ruled[start - 1] for start in starts[1:]]
    box = enclosing(word.box for row in run for phrase in row.phrases for word in phrase.words)
    is_closed = any(0 < box.bottom - y < run[-1].size for y in levels)
    is_underlined = under[:1] == [True] and (2 * sum(under) <= len(under) or len(under) == 1)
    return Table(
        rows,
        columns,
        has_marked_header=is_underlined or is_shaded_apart(rows[0], rows[1:], graphics),
        is_certain=filled > 2 or (filled == 2 and (len(columns) > 2 or is_closed)),
    )


def _without_offset_headings(columns: list[Span], run: list[_Row]) -> list[Span]:
    """Join a heading that is set to the left with its numbers that are set to the right."""
    headed = {_column_of(phrase, columns) for phrase in run[0].phrases}
    used = {_column_of(phrase, columns) for row in run[1:] for phrase in row.phrases}
    joined: list[Span] = []
    for index, column in enumerate(columns):
        if index not in headed and index - 1 in headed - used:
            joined[-1] = joined[-1][0], column[1]
        else:
            joined.append(column)
    return joined


def _column_of(phrase: _Phrase, columns: list[Span]) -> int:
    return max(range(len(columns)), key=lambda index: overlap(columns[index], phrase.span))


def _is_text(columns: list[list[str]]) -> bool:
    """Recognise columns of prose, a list, a table of contents and source code."""
    if len(columns) < 2 or any(_NOT_A_CELL.search(text) for column in columns for text in column):
        return True
    content = [column for column in columns if not all(map(_LIST_MARK.fullmatch, column))]
    if len(columns) == 2 and all(map(_LIST_MARK.fullmatch, columns[0])):
        return True
    return bool(content) and all(map(_is_prose, content))


def _is_prose(column: list[str]) -> bool:
    # A Chinese or Japanese character says as much as several letters.
    length = mean(len(text) + sum(c >= "\u2e80" for c in text) for text in column)
    run_on = sum(" " in text and text[0].islower() for text in column)
    return length > _PROSE_LENGTH or (length > 12 and 2 * run_on > len(column))


def _wraps(
    index: int,
    run: list[_Row],
    placed: list[dict[int, _Phrase]],
    pitches: list[float],
    is_ruled: list[bool],
) -> bool:
    """Return whether a printed line continues the row above it."""
    pitch, size, cells = pitches[index - 1], run[index].size, placed[index]
    if pitch < 0.9 * size:
        return True  # Cells of different heights are centred.
    if pitch > 1.6 * size:
        return False
    has_number = any(not any(map(str.isalpha, phrase.text)) for phrase in cells.values())
    if has_number and 0 in cells:
        return False
    others = [p for p, ruled in zip(pitches[1:], is_ruled[1:], strict=True) if not ruled]
    if sum(is_ruled) > 2 or (not has_number and pitch < 0.8 * max(others, default=0)):
        return not has_number and (0 not in cells or len(cells) < len(placed[0]))
    is_lower = all(phrase.text[0].islower() for phrase in cells.values())
    return not has_number and (len(cells) == 1 or 0 not in cells) and (is_lower or 0 not in cells)
