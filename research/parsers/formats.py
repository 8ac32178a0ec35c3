"""Parse a file of any supported format. This runs in a subprocess, without Django."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from importlib import import_module
from pathlib import PurePosixPath

from research.parsers.extensions import (
    BY_EXTENSION,
    BY_MEDIA_TYPE,
    FORMAT_NAMES,
    OLE_SIGNATURE,
    Format,
)
from research.parsers.markup.inline import with_plain_exponents
from research.parsers.protocol import (
    FileHints,
    ParsedDocument,
    Section,
    Unreadable,
    check_length,
    limit_warnings,
)
from research.parsers.titles import real_title
from tenants.lib.text import sanitize_for_postgres

_EXCEL_TYPE = "application/vnd.ms-excel"  # Windows also uses this type for CSV files.
_GENERIC_TYPES = {
    "",
    "application/download",
    "application/force-download",
    "application/octet-stream",
    _EXCEL_TYPE,
    "application/x-download",
    "application/zip",
    "binary/octet-stream",
}
_SIGNATURES: dict[bytes, Format] = {b"%pdf-": "pdf", b"<!doctype html": "html", b"<html": "html"}
_ARCHIVE_MEMBERS: dict[bytes, Format] = {
    b"word/document": "docx",
    b"ppt/presentation": "pptx",
    b"xl/workbook": "spreadsheet",
    b"opendocument.spreadsheet": "spreadsheet",
}
_MODULES = {"spreadsheet": "tables.spreadsheet"}


def read(
    name: str, content: bytes, content_type: str = "", language: str = "", url: str = ""
) -> ParsedDocument:
    """Parse a file into a title and sections, or raise `Unreadable`.

    `content_type` is the response's header if the file was fetched from `url`.
    """
    if not content:
        raise Unreadable("The file is empty.")
    # Each parser imports its own library, so only the library that is needed is loaded.
    kind = detect_format(name, content, content_type)
    parser = import_module(f"research.parsers.{_MODULES.get(kind, kind)}")
    reading: ParsedDocument = parser.read(content, FileHints(content_type, language, url))
    sections = [
        Section(_clean_text(section.text), _one_line(section.heading), section.page)
        for section in reading.sections
        if section.text.strip()
    ]
    if not sections:
        raise Unreadable("The file has no text.")
    check_length(sum(len(section.text) for section in sections))
    return ParsedDocument(
        _one_line(real_title(reading.title)), sections, limit_warnings(reading.warnings)
    )


def read_as_text(name: str, content: bytes) -> tuple[str, list[str]]:
    """Return a file's text, with headings and page numbers, and its warnings' messages.

    A text file of any other type, such as JSON or a log, is read as plain text.
    """
    parts, place = [], ""
    reading = _read_attachment(name, content)
    for section in reading.sections:
        if section.place and section.place != place:
            parts.append(f"[{section.place}]" if section.page else f"# {section.place}")
        parts.append(section.text)
        place = section.place
    return "\n\n".join(parts), [each.message for each in reading.warnings]


def _read_attachment(name: str, content: bytes) -> ParsedDocument:
    extension = PurePosixPath(name).suffix.lower()
    kind = BY_EXTENSION.get(extension)
    # A question about a JSON file is often about its source, such as why it is not valid.
    is_plain = extension and kind in (None, "json", "email")
    if not is_plain or not _is_text(content) or content.startswith(b"%PDF-"):
        return read(name, content)
    if kind == "email":
        with suppress(Unreadable):
            return read(name, content)
    return read("", content, "text/plain")


def _is_text(content: bytes) -> bool:
    return b"\0" not in content[:8192] or content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))


def detect_format(name: str, content: bytes, content_type: str) -> Format:
    kind = _declared_format(name, content, content_type)
    is_binary = content.startswith((b"PK\x03\x04", OLE_SIGNATURE))
    if kind == "csv" and is_binary:
        return "spreadsheet"
    if kind != "spreadsheet" or is_binary or not _is_text(content):
        return kind
    # Many programs export a web page or delimited text under the name of a spreadsheet.
    if (
        b"urn:schemas-microsoft-com:office:spreadsheet" in content[:2048]
        and b"<Workbook" in content
    ):
        raise Unreadable("The XML format of Excel 2003 is not supported. Save the file as .xlsx.")
    return "html" if b"<table" in content.replace(b"\0", b"").lower() else "csv"


def _declared_format(name: str, content: bytes, content_type: str) -> Format:
    media_type = content_type.partition(";")[0].strip().lower()
    extension = PurePosixPath(name.replace("\\", "/")).suffix.lower()
    if media_type == "text/plain":
        # HTML that is served as plain text is meant to be read as source code.
        by_extension = BY_EXTENSION.get(extension, "text")
        return "text" if by_extension == "html" else by_extension
    if media_type in BY_MEDIA_TYPE:
        return BY_MEDIA_TYPE[media_type]
    if media_type not in _GENERIC_TYPES:
        raise _unsupported(media_type)
    if extension in BY_EXTENSION:
        return BY_EXTENSION[extension]
    for member, packed in _ARCHIVE_MEMBERS.items():
        if content.startswith(b"PK\x03\x04") and member in content:
            return packed
    if media_type == _EXCEL_TYPE:
        return "spreadsheet"
    prefix = content[:1024].lstrip().lower()
    for signature, recognised in _SIGNATURES.items():
        if prefix.startswith(signature):
            return recognised
    if extension[1:2].isalpha():  # The `.2` in `notes-1.2` is not an extension.
        raise _unsupported(extension)
    return "text"


def _unsupported(kind: str) -> Unreadable:
    if kind in (".doc", "application/msword"):
        return Unreadable("The old .doc format is not supported. Save the file as .docx.")
    if kind in (".ppt", "application/vnd.ms-powerpoint"):
        return Unreadable("The old .ppt format is not supported. Save the file as .pptx.")
    return Unreadable(f"The format {_one_line(kind[:100])} is not supported. Use {FORMAT_NAMES}.")


def _clean_text(text: str) -> str:
    lines = with_plain_exponents(text).replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return sanitize_for_postgres("\n".join(map(str.rstrip, lines)).strip("\n"))


def _one_line(text: str) -> str:
    return sanitize_for_postgres(" ".join(text.split()))
