"""Reads a file of any supported format. This runs in a child process, without Django."""

from importlib import import_module
from pathlib import PurePosixPath

from research.reading.extensions import BY_EXTENSION, BY_MEDIA_TYPE, Format
from research.reading.limits import check_length
from research.reading.protocol import Labels, Reading, Section, Unreadable
from tenants.text import storable

_GENERIC_TYPES = {
    "",
    "application/download",
    "application/force-download",
    "application/octet-stream",
    "application/vnd.ms-excel",  # What Windows calls a CSV file.
    "application/x-download",
    "application/zip",
    "binary/octet-stream",
}
_OPENINGS: dict[bytes, Format] = {b"%pdf-": "pdf", b"<!doctype html": "html", b"<html": "html"}


def read(name: str, content: bytes, content_type: str = "", language: str = "") -> Reading:
    """Raises `Unreadable`. `content_type` is the header that came with bytes from a URL."""
    if not content:
        raise Unreadable("The file is empty.")
    # Each format's module imports its library, so only the one in use is loaded.
    reader = import_module(f"research.reading.{_format_of(name, content, content_type)}")
    reading: Reading = reader.read(content, Labels(content_type, language))
    sections = [
        Section(_tidy(section.text), _one_line(section.heading), section.page)
        for section in reading.sections
        if section.text.strip()
    ]
    if not sections:
        raise Unreadable("The file has no text.")
    check_length(sum(len(section.text) for section in sections))
    return Reading(_one_line(reading.title), sections)


def _format_of(name: str, content: bytes, content_type: str) -> Format:
    media_type = content_type.partition(";")[0].strip().lower()
    extension = PurePosixPath(name.replace("\\", "/")).suffix.lower()
    if media_type == "text/plain":
        # A server that sends a page as plain text means its source to be read.
        named = BY_EXTENSION.get(extension, "text")
        return "text" if named == "html" else named
    if media_type in BY_MEDIA_TYPE:
        return BY_MEDIA_TYPE[media_type]
    if media_type not in _GENERIC_TYPES:
        raise _unsupported(media_type)
    if extension in BY_EXTENSION:
        return BY_EXTENSION[extension]
    if content.startswith(b"PK\x03\x04") and b"word/document" in content:
        return "docx"
    opening = content[:1024].lstrip().lower()
    for signature, recognised in _OPENINGS.items():
        if opening.startswith(signature):
            return recognised
    if extension[1:2].isalpha():  # The end of `notes-1.2` is no extension.
        raise _unsupported(extension)
    return "text"


def _unsupported(kind: str) -> Unreadable:
    if kind in (".doc", "application/msword"):
        return Unreadable("The old .doc format is not supported. Save the file as .docx.")
    return Unreadable(
        f"The format {_one_line(kind[:100])} is not supported. "
        "Use plain text, Markdown, HTML, PDF, DOCX, CSV or TSV."
    )


def _tidy(text: str) -> str:
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return storable("\n".join(map(str.rstrip, lines)).strip("\n"))


def _one_line(text: str) -> str:
    return storable(" ".join(text.split()))
