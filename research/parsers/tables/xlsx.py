"""Read the sheets of an XLSX or XLSM workbook."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet import _reader
from openpyxl.xml.functions import fromstring

from research.parsers.office import Run, join_runs, with_link
from research.parsers.protocol import ParsedDocument
from research.parsers.tables.number_formats import format_number
from research.parsers.tables.sheets import Area, Sheet, workbook_document

_MAX_ROWS, _MAX_COLUMNS = 1 << 20, 1 << 14
_LINK_FORMULA = re.compile(r'HYPERLINK\("([^"]+)"\s*[,)]', re.IGNORECASE)
_ASKS_FOR_CALCULATION = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class _Parser(_reader.WorkSheetParser):
    """openpyxl's streaming parser, which also keeps each cell's formula.

    Its public readers either leave out merged cells, hidden rows and links, or make an object for
    every cell of a merged or linked range, however large.
    """

    def parse_cell(self, element: Any) -> Any:
        formula = element.findtext(_reader.FORMULA_TAG)
        return {**super().parse_cell(element), "formula": formula}


def read_xlsx(content: bytes, archive: ZipFile) -> ParsedDocument:
    book = load_workbook(io.BytesIO(content), read_only=True, rich_text=True, keep_links=False)
    if not book.worksheets:
        raise ValueError("openpyxl found no sheets.")
    return workbook_document(book.properties.title or "", _sheets(book, archive))


def _sheets(book: Any, archive: ZipFile) -> Iterator[Sheet]:
    # Libraries that cannot calculate store 0 as each formula's result, and set this flag.
    is_uncalculated = bool(_ASKS_FOR_CALCULATION.search(archive.read("xl/workbook.xml")))
    for source in book.worksheets:
        if source.sheet_state != "visible":
            continue
        sheet = Sheet(source.title)
        with archive.open(source._worksheet_path) as xml:
            parser: Any = _Parser(xml, source._shared_strings, data_only=True, rich_text=True)
            for _, cells in parser.parse():
                for cell in cells:
                    _read_cell(sheet, source, cell, is_uncalculated)
        _read_layout(sheet, parser)
        path = get_rels_path(source._worksheet_path)
        related: Any = get_dependents(archive, path) if path in archive.namelist() else []
        targets = {each.Id: each.Target for each in related}
        for link in parser.hyperlinks.hyperlink:
            fragment = f"#{link.location}" if link.location else ""
            sheet.link(_area(link.ref), targets.get(link.id, "") + fragment)
        for each in related:
            if each.Type.endswith("/table") and each.Target in archive.namelist():
                table = fromstring(archive.read(each.Target))
                rows, columns = _area(table.get("ref"))
                if table.get("headerRowCount") != "0":
                    sheet.emphasised.update((rows.start, column) for column in columns)
            is_drawing = each.Type.endswith("/drawing") and each.Target in archive.namelist()
            if each.Type.endswith("/comments") or (
                is_drawing and b"Anchor" in archive.read(each.Target)
            ):
                sheet.warn("unread_objects")
        yield sheet


def _read_cell(sheet: Sheet, source: Any, cell: dict[str, Any], is_uncalculated: bool) -> None:
    value, formula, place = (
        cell["value"],
        cell.pop("formula"),
        (cell["row"] - 1, cell["column"] - 1),
    )
    if cell["data_type"] == "e":
        sheet.warn("cell_errors", place)
    elif (
        formula is not None
        and cell["data_type"] == "n"
        and not value
        and (value is None or is_uncalculated)
    ):
        sheet.warn("uncalculated_formulas", place)
    elif value is not None:
        link = _LINK_FORMULA.match(formula or "")
        styled = ReadOnlyCell(source, **cell)
        text = _text(styled, source.parent.epoch)
        with suppress(IndexError):  # Some programs write no styles.
            if place[0] < 2 and styled.font.bold:
                sheet.emphasised.add(place)
        sheet.put(*place, with_link(text, link[1] if link else ""))


def _text(cell: Any, epoch: Any) -> str:
    value = cell.value
    try:
        font, code = cell.font, cell.number_format
    except IndexError:  # Some programs write no styles.
        font, code = None, ""
    if code == ";;;":  # This format hides a cell.
        return ""
    if isinstance(value, bool):
        value = str(value).upper()
    elif cell.data_type == "d":  # Strict Open XML stores dates as text.
        value = str(value).removesuffix(" 00:00:00")
    elif isinstance(value, int | float):
        value = format_number(value, code, epoch)
    return join_runs(
        _run(getattr(part, "text", str(part)), getattr(part, "font", font))
        for part in (value if isinstance(value, list) else [value])
    )


def _run(text: str, font: Any) -> Run:
    if font is None:
        return Run(unescape(text))
    offset = {"superscript": 1, "subscript": -1}.get(font.vertAlign, 0)
    return Run(unescape(text), bool(font.strike), offset)


def _read_layout(sheet: Sheet, parser: Any) -> None:
    for number, row in parser.row_dimensions.items():
        if row.get("hidden") in ("1", "true"):
            sheet.hidden_rows.add(int(number) - 1)
    for column in parser.column_dimensions.values():
        if column.get("hidden") in ("1", "true"):
            last = min(int(column["max"]), _MAX_COLUMNS)
            sheet.hidden_columns.update(range(int(column["min"]) - 1, last))
    if parser.merged_cells:
        sheet.merged = [_area(each.ref) for each in parser.merged_cells.mergeCell]


def _area(reference: str) -> Area:
    left, top, right, bottom = range_boundaries(reference)
    return range((top or 1) - 1, bottom or _MAX_ROWS), range((left or 1) - 1, right or _MAX_COLUMNS)
