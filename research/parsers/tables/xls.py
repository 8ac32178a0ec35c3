"""Read the sheets of a workbook in the binary format of Excel 97 to 2003."""

import io
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from research.parsers.office import Run, join_runs
from research.parsers.protocol import ParsedDocument, Unreadable
from research.parsers.tables.number_formats import format_number
from research.parsers.tables.sheets import Sheet, workbook_document

ENCRYPTED = "The spreadsheet is encrypted. Save it without a password."

_OFFSETS = {1: 1, 2: -1}
# A file names these date formats only by number, in East Asian and Thai versions of Excel.
_LOCAL_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 82)}


def read_xls(content: bytes) -> ParsedDocument:
    if "EncryptedPackage".encode("utf-16-le") in content:
        raise Unreadable(ENCRYPTED)
    try:
        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise Unreadable(ENCRYPTED) from error
        raise
    return workbook_document("", _sheets(book))


def _sheets(book: Any) -> Iterator[Sheet]:
    for source in book.sheets():
        if source.visibility:
            continue
        sheet = Sheet(source.name)
        for row in range(source.nrows):
            for column, cell in enumerate(source.row(row)):
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    sheet.warn("cell_errors", (row, column))
                elif cell.value != "":
                    fonts = source.rich_text_runlist_map.get((row, column), [])
                    sheet.put(row, column, _text(book, cell, fonts))
                    if (
                        row < 2
                        and book.font_list[book.xf_list[cell.xf_index].font_index].weight > 500
                    ):
                        sheet.emphasised.add((row, column))
        sheet.hidden_rows = {row for row, each in source.rowinfo_map.items() if each.hidden}
        sheet.hidden_columns = {index for index, each in source.colinfo_map.items() if each.hidden}
        sheet.merged = [(range(*area[:2]), range(*area[2:])) for area in source.merged_cells]
        for link in source.hyperlink_list:
            area = range(link.frowx, link.lrowx + 1), range(link.fcolx, link.lcolx + 1)
            if link.type == "url":
                sheet.link(area, link.url_or_path + (f"#{link.textmark}" if link.textmark else ""))
        if source.cell_note_map:
            sheet.warn("unread_objects")
        yield sheet


def _text(book: Any, cell: Any, fonts: list[tuple[int, int]]) -> str:
    """`fonts` has the offset and the font of each change of style in the cell's text."""
    style, text = book.xf_list[cell.xf_index], cell.value
    code = book.format_map[style.format_key].format_str
    code = code or ("yyyy-mm-dd" if style.format_key in _LOCAL_DATE_FORMATS else "")
    if code == ";;;":  # This format hides a cell.
        return ""
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        text = "TRUE" if text else "FALSE"
    elif cell.ctype != xlrd.XL_CELL_TEXT:
        text = format_number(text, code, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
    runs = []
    for (start, index), (end, _) in pairwise([(0, style.font_index), *fonts, (len(text), 0)]):
        font = book.font_list[index]
        runs.append(Run(text[start:end], bool(font.struck_out), _OFFSETS.get(font.escapement, 0)))
    return join_runs(runs)
