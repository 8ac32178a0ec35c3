"""Find the tables whose cells are drawn with horizontal and vertical rules."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import product

from research.parsers.pdf.geometry import Box, Line, enclosing
from research.parsers.pdf.graphics import Graphics
from research.parsers.pdf.lines import split_lines
from research.parsers.pdf.tables import Cell, Table

_TOLERANCE = 3
_MAX_RULES = 400
"""In each direction. A page with more is a drawing."""
_LONGEST_CELL = 150
"""In words. A box with more is a frame around prose."""


def join_rules(rules: list[Box]) -> list[Box]:
    """Join the horizontal rules that continue each other, as the borders of cells do."""
    joined: list[Box] = []
    levels = _distinct((rule.bottom + rule.top) / 2 for rule in rules)
    for y, left, right in sorted(
        (levels[bisect(levels, (rule.bottom + rule.top) / 2) - 1], rule.left, rule.right)
        for rule in rules
    ):
        if joined and joined[-1].top == y and left <= joined[-1].right + _TOLERANCE:
            joined[-1] = joined[-1]._replace(right=max(right, joined[-1].right))
        else:
            joined.append(Box(left, y, right, y))
    return joined


def ruled_tables(lines: list[Line], graphics: Graphics) -> Iterator[Table]:
    horizontal = join_rules(graphics.horizontal)
    vertical = [rule.turned(3) for rule in join_rules([r.turned(1) for r in graphics.vertical])]
    if max(len(horizontal), len(vertical)) > _MAX_RULES:
        return
    grids: list[tuple[set[Box], set[Box]]] = []
    for upright in vertical:
        crossing = {rule for rule in horizontal if min(_common(rule, upright)) > -_TOLERANCE}
        touched = [grid for grid in grids if grid[0] & crossing]
        grids = [grid for grid in grids if not grid[0] & crossing]
        across = crossing.union(*(grid[0] for grid in touched))
        grids.append((across, {upright}.union(*(grid[1] for grid in touched))))
    for across, down in grids:
        if len(across) > 1 and (table := _table(lines, across, down, graphics)):
            yield table


def is_shaded_apart(first: list[Cell], others: list[list[Cell]], graphics: Graphics) -> bool:
    """Return whether the first row has a background that the next rows do not."""

    def shade(row: list[Cell]) -> object:
        centre = next(cell for cell in row if cell)[0][0].centre
        fills = (fill for box, fill in reversed(graphics.backgrounds) if box.contains(*centre))
        return next(fills, (255, 255, 255))

    return len(others) > 1 and shade(first) not in map(shade, others[:3])


def _common(first: Box, second: Box) -> tuple[float, float]:
    common = first.intersection(second)
    return common.width, common.height


def _distinct(positions: Iterable[float]) -> list[float]:
    kept: list[float] = []
    for position in sorted(positions):
        if not kept or position - kept[-1] > _TOLERANCE:
            kept.append(position)
    return kept


def _table(lines: list[Line], across: set[Box], down: set[Box], graphics: Graphics) -> Table | None:
    frame = enclosing(across | down)
    xs = _distinct([frame.left, frame.right, *(rule.left for rule in down)])
    ys = _distinct([frame.bottom, frame.top, *(rule.top for rule in across)])
    if len(xs) < 3 or len(ys) < 2:
        return None
    walls = [[rule for rule in down if abs(rule.left - x) <= _TOLERANCE] for x in xs]
    floors = [[rule for rule in across if abs(rule.top - y) <= _TOLERANCE] for y in ys]
    cells: dict[tuple[int, int], Cell] = {}
    for row, column in product(range(len(ys) - 1), range(len(xs) - 1)):
        x, y = (xs[column] + xs[column + 1]) / 2, (ys[row] + ys[row + 1]) / 2
        if column and not any(rule.bottom < y < rule.top for rule in walls[column]):
            cells[row, column] = cells[row, column - 1]
        elif row and not any(rule.left < x < rule.right for rule in floors[row]):
            cells[row, column] = cells[row - 1, column]
        else:
            cells[row, column] = []
    contents: dict[int, Line] = {}
    for word in (word for line in lines for word in line):
        x, y = word.centre
        if (cell := cells.get((bisect(ys, y) - 1, bisect(xs, x) - 1))) is not None:
            contents.setdefault(id(cell), []).append(word)
    for cell in cells.values():
        if not cell and (words := contents.get(id(cell))):
            if len(words) > _LONGEST_CELL:
                return None
            cell.extend(split_lines(words))
    used = [n for n in range(len(xs) - 1) if xs[n + 1] - xs[n] > 2 * _TOLERANCE]
    rows = [[cells[row, n] for n in used] for row in reversed(range(len(ys) - 1))]
    rows = [row for row in rows if any(row)]
    filled = sum(len({id(cell) for cell in row if cell}) > 1 for row in rows)
    if not filled or (len(rows) <= 3 and any(map(_holds_several_rows, rows))):
        return None
    return Table(
        rows,
        [(xs[n], xs[n + 1]) for n in used],
        has_marked_header=is_shaded_apart(rows[0], rows[1:], graphics),
        is_certain=filled > 1,
    )


def _holds_several_rows(row: list[Cell]) -> bool:
    """Recognise a body that has no rules between its rows, unlike a row of wrapped cells."""
    stacked = [
        cell
        for cell in row
        if len(cell) > 1 and not any(line[0].text[0].islower() for line in cell[1:])
    ]
    return len({id(cell) for cell in stacked}) > 1
