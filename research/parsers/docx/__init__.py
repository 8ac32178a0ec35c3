"""Parse a Word document as a reader sees it, with its tracked changes accepted.

This reads the XML directly, because python-docx has no footnotes, list numbers, formulas or Strict
files, and skips tracked insertions.
"""

import re
import zlib
from zipfile import BadZipFile

from lxml.etree import XMLSyntaxError

from research.parsers.docx.body import BodyReader
from research.parsers.docx.package import Part, W
from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.office import MAX_UNPACKED_BYTES as MAX_UNPACKED_BYTES  # A released name
from research.parsers.office import open_archive
from research.parsers.outline import Outline
from research.parsers.protocol import FileHints, ParsedDocument, Section, Unreadable

_PAGE_NUMBER = re.compile(r"(?i)(?:page|p\.)?[\W\d]{0,8}(?:of \d+)?")
# zipfile and lxml can raise any of these for a damaged file.
_CORRUPT_FILE_ERRORS = (
    BadZipFile,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
    XMLSyntaxError,
    zlib.error,
)
_DAMAGED = "The file is damaged, truncated or not a DOCX document."


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    if content.startswith(OLE_SIGNATURE):
        raise Unreadable(
            "The document is encrypted or in the old .doc format. "
            "Save it as .docx without a password."
        )
    try:
        with open_archive(content) as archive:
            return _parse_package(Part(archive))
    except _CORRUPT_FILE_ERRORS as error:
        raise Unreadable(_DAMAGED) from error


def _parse_package(package: Part) -> ParsedDocument:
    document = next(iter(package.related("officeDocument")), None)
    if document is None or document.root.tag != f"{W}document":
        raise Unreadable(_DAMAGED)
    reader = BodyReader(document)
    outline = Outline(reader.footnotes)
    for level, text in reader.read(document, document.root):
        if level is None:
            outline.add_paragraph(text)
        else:
            outline.add_heading(level, text)
    sections = outline.finish()
    warnings = reader.omissions.warnings(sum(len(section.text) for section in sections))
    margins = dict.fromkeys(
        reader.footnotes.attach(text)
        for part in [*document.related("header"), *document.related("footer")]
        for _, text in reader.read(part, part.root)
        if not _PAGE_NUMBER.fullmatch(text)
    )
    if margins:
        sections.append(Section("\n\n".join(margins), "Header and footer"))
    titles = [each.text or "" for each in package.children("core-properties", "{*}title")]
    return ParsedDocument(outline.choose_title("".join(titles)), sections, warnings)
