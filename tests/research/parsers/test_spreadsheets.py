"""Tests of the spreadsheet parsers."""

import io
import re
import struct
from datetime import date
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.utils.datetime import WINDOWS_EPOCH
from openpyxl.worksheet.table import Table

from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.formats import read
from research.parsers.protocol import Section, Unreadable
from research.parsers.tables.number_formats import format_number


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def ods(tables):
    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{n}="{prefix}:{n}:1.0"' for n in ("office", "style", "text"))
    content = f"""<office:document-content {spaces} xmlns:t="{prefix}:table:1.0">
        <style:style style:name="off"><style:table-properties t:display="false"/></style:style>
        <style:style style:name="old">
        <style:text-properties style:text-line-through-style="solid"/></style:style>
        <office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>
        </office:document-content>"""
    return zipped({"content.xml": content})


def cell(text, attributes=""):
    return f"<t:table-cell {attributes}><text:p>{text}</text:p></t:table-cell>"


def test_numbers_are_shown_as_their_format_shows_them():
    for value, code, expected in [
        (0.1 + 0.2, "General", "0.3"),
        (-1200, "General", "-1200"),
        (501, "00000", "00501"),
        (0.075, "0.0%", "7.5%"),
        (1234.505, "#,##0.00\\ [$€-407]", "1,234.51 €"),
        (-5, '"$"#,##0_);\\("$"#,##0\\)', "($5)"),
        (-5, "0;[Red]0", "-5"),
        (0, '_(* #,##0_);_(* (#,##0);_(* "-"??_)', "-"),
        (2500000, '0.0,,"M"', "2.5M"),
        (3, '0 "days"', "3 days"),
        (2125550100, "[<=9999999]###-####;(###) ###-####", "(212) 555-0100"),
        (1500, "0.00E+00", "1500"),
        (46082, "d/m/yy", "2026-03-01"),
        (46082.5, "m/d/yy h:mm", "2026-03-01 12:00"),
        (46082, "mmm-yy", "2026-03"),
        (0.75, "h:mm AM/PM", "18:00"),
        (1.5, "[h]:mm", "36:00:00"),
    ]:
        assert format_number(value, code, WINDOWS_EPOCH) == expected


def test_a_workbook_is_read_as_it_is_shown():
    book = Workbook()
    sheet = book.active
    sheet.title = "Shops"
    fee = CellRichText(TextBlock(InlineFont(strike=True), "50"), "40")
    sheet.append(["City", "Zip", "Opened", "Margin", "Fee", "Form"])
    sheet.append(["Rome", 184, date(2026, 3, 1), 9, fee, "Apply"])
    sheet.append([None, "007", "#REF!", 9, "=1+1", "Closed"])
    sheet.append(["Secret", 1])
    sheet["B2"].number_format = "00000"
    sheet["F2"].hyperlink = "https://example.com/form"
    sheet["F3"].font = Font(strike=True)
    sheet.merge_cells("A2:A3")
    sheet.row_dimensions[4].hidden = sheet.column_dimensions["D"].hidden = True
    hidden = book.create_sheet("Costs")
    hidden["A1"], hidden.sheet_state = "Secret", "hidden"
    document = read("", saved(book), "application/octet-stream")
    first = "City: Rome\nZip: 00184\nOpened: 2026-03-01\nFee: 40"
    text = f"{first}\nForm: Apply (https://example.com/form)\n\nCity: Rome\nZip: 007"
    assert document.sections == [Section(text, "Shops")]
    assert {each.code: each.message.rpartition(": ")[2] for each in document.warnings} == {
        "cell_errors": "Shops!C3.",
        "uncalculated_formulas": "Shops!E3.",
        "hidden_cells": "Shops.",
    }


def test_tables_that_stand_side_by_side_are_read_apart():
    book = Workbook()
    for row in [
        ["Plan", "Price", None, "City", "Phone"],
        ["Pro", 20, None, "Rome", 5],
        ["Max", 30],
    ]:
        book.active.append(row)
    expected = "Plan: Pro\nPrice: 20\n\nPlan: Max\nPrice: 30\n\nCity: Rome\nPhone: 5"
    assert read("a.xlsx", saved(book)).sections[0].text == expected


def test_a_strict_workbook_is_read_with_its_formats():
    book = Workbook(iso_dates=True)
    book.active.append([184, date(2026, 3, 1)])
    book.active["A1"].number_format = "00000"
    usual = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    with ZipFile(io.BytesIO(saved(book))) as archive:
        members = {
            name: re.sub(usual, rb"purl.oclc.org/ooxml/\1", archive.read(name))
            for name in archive.namelist()
        }
    assert read("a.xlsx", zipped(members)).sections[0].text == "00184 | 2026-03-01"


def test_distant_cells_cost_nothing_and_invalid_styles_get_a_warning():
    book = Workbook()
    book.active["A1"], book.active["XFD1048576"] = "First", 2
    assert read("a.xlsx", saved(book)).sections[0].text == "First\n\n | 2"
    del book.active["XFD1048576"]
    with ZipFile(io.BytesIO(saved(book))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/styles.xml"] = members["xl/styles.xml"].replace(b"gray125", b"unknown")
    document = read("a.xlsx", zipped(members))
    assert (document.sections[0].text, document.warnings[0].code) == ("First", "unread_formats")


def test_an_opendocument_spreadsheet_is_read_as_it_is_shown():
    content = ods(
        f"""<t:table t:name="Shops">
        <t:table-row>{cell("Zip")}{cell("Opened")}{cell("Fee")}</t:table-row>
        <t:table-row>{cell("00184")}{cell("1/3/26", 'office:date-value="2026-03-01"')}
        {cell('<text:span text:style-name="old">50</text:span>40 €')}</t:table-row>
        <t:table-row t:visibility="collapse">{cell("Secret")}</t:table-row>
        <t:table-row t:number-rows-repeated="1048000">
        <t:table-cell t:number-columns-repeated="16384"/></t:table-row></t:table>
        <t:table t:style-name="off"><t:table-row>{cell("Secret")}</t:table-row></t:table>"""
    )
    expected = Section("Zip: 00184\nOpened: 2026-03-01\nFee: 40 €", "Shops")
    assert read("a.ods", content).sections == [expected]


def xls(*extra):
    """Return the records of a workbook with one sheet, whose cells have the format `00000`."""

    def record(kind, data=b""):
        return struct.pack("<HH", kind, len(data)) + data

    def start(kind):
        return record(0x809, struct.pack("<4H8x", 0x600, kind, 0, 1997))

    head = start(5) + b"".join(record(kind) for kind in extra)
    head += record(0x31, bytes(14) + b"\1\0A") + record(0x41E, b"\xa4\0\5\0\0" + b"00000")
    head += record(0xE0, struct.pack("<3H14x", 0, 164, 0xFFF4))
    head += record(0x85, struct.pack("<I2x", len(head) + 21) + b"\5\0Shops") + record(0xA)
    label = record(0x204, struct.pack("<4HB", 0, 0, 0, 3, 0) + b"Zip")
    return head + start(16) + label + record(0x203, struct.pack("<3Hd", 1, 0, 0, 184)) + record(0xA)


def test_excels_media_type_and_extension_cover_several_formats():
    excel = "application/vnd.ms-excel"
    assert read("export", xls(), excel).sections == [Section("Zip\n\n00184", "Shops")]
    page = b"<table><tr><th>Plan<th>Price<tr><td>Basic<td>10</table>"
    for name, content in [("export", b"Plan,Price\nBasic,10"), ("a.xls", page)]:
        assert read(name, content, excel).sections == [Section("Plan: Basic\nPrice: 10")]


def test_the_error_for_an_unreadable_spreadsheet_names_the_cause(monkeypatch):
    monkeypatch.setattr("research.parsers.office.MAX_UNPACKED_BYTES", 1 << 20)
    repeated = cell("x" * 1000, 't:number-columns-repeated="16384"')
    for name, content, cause in [
        ("a.xlsx", OLE_SIGNATURE + bytes(9) + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("a.xls", xls(0x2F), "encrypted"),
        ("a.ods", zipped({"content.xml": "", "META-INF/manifest.xml": "encryption-data"}), "encry"),
        ("a.xlsx", saved(Workbook())[:900], "damaged"),
        ("a.xls", OLE_SIGNATURE + bytes(600), "damaged"),
        ("a.xlsx", zipped({"xl/workbook.xml": bytes(2 << 20)}), "unpacks to over 1 MiB"),
        ("a.ods", ods(f"<t:table><t:table-row>{repeated}</t:table-row></t:table>"), "5,000,000"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read(name, content)


def test_a_bold_first_row_or_a_declared_table_settles_a_doubtful_header():
    book = Workbook()
    for sheet in (book.active, book.create_sheet(), book.create_sheet()):
        sheet.append(["English", "German"])
        sheet.append(["Hello", "Hallo"])
    for cell in book.worksheets[0][1]:
        cell.font = Font(bold=True)
    book.worksheets[1].add_table(Table(displayName="Words", ref="A1:B2"))
    labelled, plain = "English: Hello\nGerman: Hallo", "English | German\n\nHello | Hallo"
    texts = [each.text for each in read("a.xlsx", saved(book)).sections]
    assert texts == [labelled, labelled, plain]
