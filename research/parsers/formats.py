"""Parse a file of any supported format. This runs in a subprocess, without Django."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from importlib import import_module
from pathlib import PurePosixPath

from research.parsers.extensions import BY_EXTENSION, BY_MEDIA_TYPE, Format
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

_GENERIC_TYPES = {
    "",
    "application/download",
    "application/force-download",
    "application/octet-stream",
    "application/vnd.ms-excel",  # Windows uses this type for CSV files.
    "application/x-download",
    "application/zip",
    "binary/octet-stream",
}
_SIGNATURES: dict[bytes, Format] = {b"%pdf-": "pdf", b"<!doctype html": "html", b"<html": "html"}


def read(
    name: str, content: bytes, content_type: str = "", language: str = "", url: str = ""
) -> ParsedDocument:
    """Parse a file into a title and sections, or raise `Unreadable`.

    `content_type` is the response's header if the file was fetched from `url`.
    """
    if not content:
        raise Unreadable("The file is empty.")
    # Each parser imports its own library, so only the library that is needed is loaded.
    parser = import_module(f"research.parsers.{detect_format(name, content, content_type)}")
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
    is_text = b"\0" not in content[:8192] or content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    is_other = PurePosixPath(name).suffix.lower() not in ("", *BY_EXTENSION)
    is_plain = is_other and is_text and not content.startswith(b"%PDF-")
    parts, place = [], ""
    reading = read(name, content, "text/plain" if is_plain else "")
    for section in reading.sections:
        if section.place and section.place != place:
            parts.append(f"[{section.place}]" if section.page else f"# {section.place}")
        parts.append(section.text)
        place = section.place
    return "\n\n".join(parts), [each.message for each in reading.warnings]


def detect_format(name: str, content: bytes, content_type: str) -> Format:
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
    if content.startswith(b"PK\x03\x04") and b"word/document" in content:
        return "docx"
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
    return Unreadable(
        f"The format {_one_line(kind[:100])} is not supported. "
        "Use plain text, Markdown, HTML, PDF, DOCX, CSV or TSV."
    )


def _clean_text(text: str) -> str:
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return sanitize_for_postgres("\n".join(map(str.rstrip, lines)).strip("\n"))


def _one_line(text: str) -> str:
    return sanitize_for_postgres(" ".join(text.split()))
