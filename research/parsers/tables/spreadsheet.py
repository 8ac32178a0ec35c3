"""Parse a spreadsheet. Its content decides the format, because exports are often misnamed."""

import io
import warnings
from collections.abc import Iterator
from contextlib import suppress

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from research.parsers.office import as_transitional, open_archive, reporting_damage
from research.parsers.protocol import FileHints, ParsedDocument, Unreadable
from research.parsers.tables.ods import read_ods
from research.parsers.tables.sheets import Sheet, workbook_document
from research.parsers.tables.xls import read_xls
from research.parsers.tables.xlsx import read_xlsx


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    with reporting_damage("a spreadsheet"), warnings.catch_warnings(action="ignore"):
        if not content.startswith(b"PK"):
            return read_xls(content)
        content = as_transitional(content)
        with open_archive(content) as archive:
            if {"content.xml", "encrypted-package"} & set(archive.namelist()):
                return read_ods(archive)
            # openpyxl rejects the invalid styles that some programs write.
            with suppress(AttributeError, LookupError, OSError, TypeError, ValueError):
                return read_xlsx(content, archive)
        return workbook_document("", _unformatted_sheets(content))


def _unformatted_sheets(content: bytes) -> Iterator[Sheet]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if not book.sheets_metadata:
        raise Unreadable("The file has no sheets.")
    for each in book.sheets_metadata:
        if each.visible == SheetVisibleEnum.Visible:
            sheet = Sheet(each.name)
            sheet.warn("unread_formats")
            for row, values in enumerate(book.get_sheet_by_name(each.name).to_python()):
                for column, value in enumerate(values):
                    text = f"{value:.15g}" if isinstance(value, float) else str(value)
                    sheet.put(row, column, text)
            yield sheet
