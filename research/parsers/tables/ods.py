"""Read the sheets of an OpenDocument spreadsheet, which stores each cell's text as it is shown."""

from collections.abc import Iterator
from itertools import product
from typing import Any
from zipfile import ZipFile

from lxml import etree

from research.parsers.office import Run, join_runs
from research.parsers.protocol import ParsedDocument, Unreadable
from research.parsers.tables.sheets import Sheet, workbook_document
from research.parsers.tables.xls import ENCRYPTED

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "table", "text")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_ADDRESS = "{http://www.w3.org/1999/xlink}href"
_MAX_ROWS, _MAX_COLUMNS = 1 << 20, 1 << 14

Styles = dict[str, dict[str, str]]
"""The properties of each style, with those that it inherits."""


def read_ods(archive: ZipFile) -> ParsedDocument:
    names = archive.namelist()
    manifest = "META-INF/manifest.xml"
    if manifest in names and b"encryption-data" in archive.read(manifest):
        raise Unreadable(ENCRYPTED)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    shared, meta, content = (
        etree.fromstring(archive.read(name) if name in names else b"<missing/>", parser)
        for name in ("styles.xml", "meta.xml", "content.xml")
    )
    styles: Styles = {}
    for style in (*shared.iter(f"{_STYLE}style"), *content.iter(f"{_STYLE}style")):
        inherited = styles.get(style.get(f"{_STYLE}parent-style-name"), {})
        own = {key: value for properties in style for key, value in properties.items()}
        styles[style.get(f"{_STYLE}name")] = inherited | own
    sheets = (
        _sheet(table, styles)
        for table in content.iterfind(f"*/{_OFFICE}spreadsheet/{_TABLE}table")
        if styles.get(table.get(f"{_TABLE}style-name"), {}).get(f"{_TABLE}display") != "false"
    )
    return workbook_document(meta.findtext(".//{*}title") or "", sheets)


def _sheet(table: Any, styles: Styles) -> Sheet:
    sheet = Sheet(table.get(f"{_TABLE}name", ""))
    column_styles: dict[int, str] = {}
    for columns, element in _repeated(table.iter(f"{_TABLE}table-column"), "columns"):
        column_styles |= dict.fromkeys(columns, element.get(f"{_TABLE}default-cell-style-name"))
        if _is_hidden(element):
            sheet.hidden_columns.update(columns)
    for rows, row in _repeated(table.iter(f"{_TABLE}table-row"), "rows"):
        if _is_hidden(row):
            sheet.hidden_rows.update(rows)
        for columns, cell in _repeated(iter(row), "columns"):
            if cell.tag != f"{_TABLE}table-cell":  # A merged cell covers this one.
                continue
            place = rows.start, columns.start
            default = row.get(f"{_TABLE}default-cell-style-name", column_styles.get(columns.start))
            style = styles.get(cell.get(f"{_TABLE}style-name", default), {})
            if cell.get(f"{_CALC}value-type") == "error":
                sheet.warn("cell_errors", place)
            elif text := _text(cell, style, styles).strip():
                for each in product(rows, columns):
                    sheet.put(*each, text)
                down, across = (_count(cell, f"{axis}-spanned") for axis in ("rows", "columns"))
                if down * across > 1:
                    top, left = place
                    sheet.merged.append((range(top, top + down), range(left, left + across)))
            elif cell.get(f"{_TABLE}formula") and cell.find(f"{_TEXT}p") is None:
                sheet.warn("uncalculated_formulas", place)
    if next(table.iter("{*}frame", "{*}custom-shape", "{*}annotation"), None) is not None:
        sheet.warn("unread_objects")
    return sheet


def _repeated(elements: Iterator[Any], axis: str) -> Iterator[tuple[range, Any]]:
    """Yield each row, column or cell with the positions that it stands for."""
    start, limit = 0, _MAX_ROWS if axis == "rows" else _MAX_COLUMNS
    for element in elements:
        end = min(start + _count(element, f"{axis}-repeated"), limit)
        yield range(start, end), element
        start = end


def _count(element: Any, name: str) -> int:
    return max(1, int(element.get(f"{_TABLE}number-{name}", 1)))


def _is_hidden(element: Any) -> bool:
    return element.get(f"{_TABLE}visibility") in ("collapse", "filter")


def _text(cell: Any, style: dict[str, str], styles: Styles) -> str:
    lines = [join_runs(_runs(each, style, styles, "")) for each in cell.iterfind(f"{_TEXT}p")]
    text = "\n".join(lines)
    if (date := cell.get(f"{_OFFICE}date-value")) and (text or not lines):
        return str(date.replace("T00:00:00", "").replace("T", " "))
    return text if lines else cell.get(f"{_OFFICE}value", cell.get(f"{_OFFICE}string-value", ""))


def _runs(element: Any, style: dict[str, str], styles: Styles, address: str) -> Iterator[Run]:
    style = style | styles.get(element.get(f"{_TEXT}style-name"), {})
    position = style.get(f"{_STYLE}text-position", "0")
    run = Run(
        {f"{_TEXT}s": " ", f"{_TEXT}tab": " ", f"{_TEXT}line-break": "\n"}.get(element.tag, ""),
        style.get(f"{_STYLE}text-line-through-style", "none") != "none",
        -1 if position.startswith(("-", "sub")) else int(not position.startswith("0")),
        element.get(_ADDRESS, address),
    )
    yield run._replace(text=element.text or run.text)
    for child in element:
        yield from _runs(child, style, styles, run.address)
        yield run._replace(text=child.tail or "")
