"""Convert an HTML table to records."""

from collections.abc import Callable, Iterator

from lxml.html import HtmlElement

from research.parsers.html.boilerplate import text_length
from research.parsers.markup.inline import integer
from research.parsers.tables.records import table_paragraphs

_MAX_COLUMNS = 1000


def is_layout(table: HtmlElement) -> bool:
    """Return whether a table is used for layout, or is too malformed to read cell by cell."""
    if table.get("role") == "presentation" or table.xpath(".//h1 | .//h2"):
        return True
    if table.find(".//table") is not None and not table.xpath("thead | tr/th | */tr/th"):
        return True
    in_cells = table.xpath("caption | tr/td | tr/th | */tr/td | */tr/th")
    return sum(map(text_length, in_cells)) != text_length(table)


def table_records(table: HtmlElement, text_of: Callable[[HtmlElement], str]) -> Iterator[str]:
    # A browser shows the header first and the footer last, wherever they are in the source.
    order = {"thead": 0, "tfoot": 2}
    elements = sorted(table.xpath("tr | */tr"), key=lambda row: order.get(row.getparent().tag, 1))
    if len(elements) > 1 and len(_cells(elements[0])) == 1 < len(_cells(elements[1])):
        (first,) = _cells(elements[0])
        if _span(first, "rowspan") == 1:  # A first row of one cell is the table's title.
            yield text_of(first)
            elements = elements[1:]
    rows: list[list[str]] = []
    # Maps a column to the text and the last row of the cell that spans rows in it.
    spanning: dict[int, tuple[str, int]] = {}
    for number, element in enumerate(elements):
        spanning = {column: cell for column, cell in spanning.items() if cell[1] >= number}
        cells = {column: text for column, (text, _) in spanning.items()}
        column = 0
        for cell in _cells(element):
            while column in cells:
                column += 1
            text, last_row = text_of(cell), number + _span(cell, "rowspan") - 1
            for _ in range(_span(cell, "colspan") if column < _MAX_COLUMNS else 1):
                cells[column], spanning[column] = text, (text, last_row)
                column += 1
        rows.append([cells.get(column, "") for column in range(max(cells, default=-1) + 1)])
    if rows:
        yield from table_paragraphs(rows, header_rows=_header_rows(elements))


def _header_rows(rows: list[HtmlElement]) -> int | None:
    """Return how many rows the markup makes a header, or None if it does not say."""
    count = 0
    while count < len(rows) and _is_header(rows[count], may_be_bold=not count):
        count += 1
    if count and len(_cells(rows[0])) > 1:
        return count if count < len(rows) else 1
    # A header cell beside a value labels its row.
    return 0 if rows[0].find("th") is not None else None


def _is_header(row: HtmlElement, *, may_be_bold: bool) -> bool:
    if row.getparent().tag == "thead":
        return True
    filled = [cell for cell in _cells(row) if text_length(cell)]
    if len(_cells(row)) < 2 or not filled:
        return False
    return all(cell.tag == "th" for cell in filled) or (
        may_be_bold and len(filled) > 1 and all(map(_is_bold, filled))
    )


def _is_bold(cell: HtmlElement) -> bool:
    return cell.tag == "td" and not cell.xpath(
        ".//text()[normalize-space()][not(ancestor::b | ancestor::strong)]"
    )


def _cells(row: HtmlElement) -> list[HtmlElement]:
    return list(row.iterchildren("td", "th"))


def _span(cell: HtmlElement, attribute: str) -> int:
    span = integer(cell.get(attribute), 1)
    return span if 1 <= span < _MAX_COLUMNS else 1
