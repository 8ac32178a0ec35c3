"""Map file extensions and media types to formats, without importing any parser."""

from typing import Literal

Format = Literal[
    "text", "markdown", "html", "pdf", "docx", "csv", "spreadsheet", "pptx", "json", "email"
]

FORMAT_NAMES = "plain text, Markdown, HTML, PDF, DOCX, CSV, XLSX, XLS, ODS, PPTX, JSON or e-mail"
OLE_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
"""The start of the old Office formats, of Outlook messages, and of encrypted Office files."""

BY_EXTENSION: dict[str, Format] = {
    ".txt": "text",
    ".text": "text",
    ".rst": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".pdf": "pdf",
    ".docx": "docx",
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "spreadsheet",
    ".xlsm": "spreadsheet",
    ".xls": "spreadsheet",
    ".ods": "spreadsheet",
    ".pptx": "pptx",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".eml": "email",
    ".mbox": "email",
    ".msg": "email",
}
BY_MEDIA_TYPE: dict[str, Format] = {
    "text/plain": "text",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
    "text/html": "html",
    "application/xhtml+xml": "html",
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "text/csv": "csv",
    "application/csv": "csv",
    "text/tab-separated-values": "csv",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "spreadsheet",
    "application/vnd.ms-excel.sheet.macroenabled.12": "spreadsheet",
    "application/vnd.oasis.opendocument.spreadsheet": "spreadsheet",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": "pptx",
    "application/json": "json",
    "application/jsonl": "json",
    "application/ld+json": "json",
    "application/x-ndjson": "json",
    "text/json": "json",
    "message/rfc822": "email",
    "application/mbox": "email",
    "application/vnd.ms-outlook": "email",
}
EXTENSIONS = frozenset(BY_EXTENSION)
