"""Parse a PDF into one section per page."""

import math
import signal
from collections import defaultdict
from contextlib import closing
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from research.parsers.pdf.pages import Page, read_page, read_plain_page
from research.parsers.pdf.paragraphs import hyphenated_words, unwrap
from research.parsers.protocol import (
    FileHints,
    ParsedDocument,
    ParseWarning,
    Section,
    Unreadable,
    check_length,
)

MAX_PAGES = 5_000
MAX_OCR_PAGES = 50

# The CPU time that must be left for OCR to start on a page, for a page's layout to be analysed,
# and for the bare text of each page that follows.
_OCR_SECONDS = 15
_LAYOUT_SECONDS = 4
_PLAIN_SECONDS = 0.004

_INSTALL_OCR = "Install Manyroom's `ocr` extra, or run OCR on the file."
_WARNINGS = {
    "no_ocr": ("scanned_pages", "Scanned text on {} was not read. " + _INSTALL_OCR),
    "ocr_limit": (
        "scanned_pages",
        "Scanned text on {} was not read, because OCR reached its limit of pages or time. "
        "Split the file up, or run OCR on it.",
    ),
    "ocr_failed": ("scanned_pages", "OCR could not read all the text on {}."),
    "pictures": ("pictures", "Pictures on {} were not read."),
    "layout": (
        "layout",
        "Time ran short, so only the bare text of {} was read. Tables, forms, scans, and hidden "
        "or struck-out text were not recognised there. Split the file up.",
    ),
}
_XFA = ParseWarning(
    "xfa_form", "The PDF has an XFA form, whose values may be missing. Print it to a new PDF."
)


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            if len(document) > MAX_PAGES:
                raise Unreadable(f"The PDF has more than {MAX_PAGES:,} pages. Split it up.")
            title = _title(document)
            is_xfa = document.get_formtype() > raw.FORMTYPE_ACRO_FORM
            document.init_forms()
            pages = _pages(document)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("The PDF is encrypted. Save a copy without a password.") from error
        raise Unreadable("The file is damaged, truncated or not a PDF.") from error
    warnings = _warnings(pages) + [_XFA] * is_xfa
    if not any(page.text.strip() for page in pages):
        causes = (warning.message for warning in warnings)
        raise Unreadable(
            " ".join(["The PDF has no text layer, so it is probably a scan.", *causes])
        )
    compounds = hyphenated_words(page.text for page in pages)
    sections = [Section(_joined(page, compounds), page=n) for n, page in enumerate(pages, 1)]
    return ParsedDocument(title, sections, warnings)


def _title(document: pypdfium2.PdfDocument) -> str:
    try:
        return str(document.get_metadata_value("Title")).strip("\x00")
    except UnicodeDecodeError:
        return ""


def _pages(document: pypdfium2.PdfDocument) -> list[Page]:
    pages: list[Page] = []
    characters = scans = 0
    open_table = None

    def spare_seconds() -> float:
        # The subprocess's CPU limit is this timer. It is zero if there is no limit.
        left = signal.getitimer(signal.ITIMER_PROF)[0] or math.inf
        return left - _PLAIN_SECONDS * (len(document) - len(pages))

    def may_use_ocr() -> bool:
        nonlocal scans
        scans += 1
        return scans <= MAX_OCR_PAGES and spare_seconds() > _OCR_SECONDS

    for source in document:
        with closing(source):
            if spare_seconds() > _LAYOUT_SECONDS:
                page = read_page(source, open_table, may_use_ocr)
            else:
                page = read_plain_page(source)
        open_table, page.open_table = page.open_table, None
        pages.append(page)
        characters += len(page.text)
        check_length(characters)
    return pages


def _joined(page: Page, compounds: set[str]) -> str:
    texts = (unwrap(b, compounds) if isinstance(b, str) else "\n\n".join(b) for b in page.blocks)
    return "\n\n".join(filter(None, texts))


def _warnings(pages: list[Page]) -> list[ParseWarning]:
    numbers = defaultdict(list)
    for number, page in enumerate(pages, 1):
        numbers[page.problem].append(number)
    return [
        ParseWarning(code, message.format(_page_ranges(numbers[problem])))
        for problem, (code, message) in _WARNINGS.items()
        if numbers[problem]
    ]


def _page_ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"pages {ranges}" if len(numbers) > 1 else f"page {ranges}"
