"""Read one page into its text and tables, and note what could not be read."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from pypdfium2 import PdfPage

from research.parsers.pdf import ocr
from research.parsers.pdf.aligned import aligned_tables
from research.parsers.pdf.annotations import add_fields, add_links, read_annotations
from research.parsers.pdf.geometry import Box, Line, Word, is_in_margin
from research.parsers.pdf.graphics import Graphics, read_graphics
from research.parsers.pdf.lines import inline_footnotes, line_text, mark_superscripts, split_lines
from research.parsers.pdf.ruled import ruled_tables
from research.parsers.pdf.tables import Table
from research.parsers.pdf.visibility import picture_share, visible_words, without_struck_out
from research.parsers.pdf.words import WordReader

_LONGEST_STAMP = 80
"""The most characters that a scan has outside its margins."""


@dataclass(slots=True)
class Page:
    blocks: list[str | list[str]]
    """Printed lines, which have yet to be joined into paragraphs, or the rows of a table."""
    problem: str = ""
    """The key of a warning."""
    open_table: Table | None = None
    """The table that ends the page, and may go on."""

    @property
    def text(self) -> str:
        return "\n".join(b if isinstance(b, str) else "\n".join(b) for b in self.blocks)


def read_plain_page(page: PdfPage) -> Page:
    with closing(page.get_textpage()) as text_page:
        # PDFium writes U+FFFE for a hyphen and the line break after it.
        return Page([text_page.get_text_range().replace("\ufffe", "-\n")], "layout")


def read_page(page: PdfPage, open_table: Table | None, may_use_ocr: Callable[[], bool]) -> Page:
    with closing(page.get_textpage()) as text_page:
        reader = WordReader(text_page)
        quarters = reader.quarters if text_page.count_chars() else page.get_rotation() // 90
        bounds = Box(*page.get_bbox()).turned(quarters)
        if not bounds.area:
            return Page([])
        graphics, notes = read_graphics(page, quarters), read_annotations(page, quarters)
        words = list(reader.words([*graphics.horizontal, *notes.struck_out]))
    words = visible_words(words, graphics, page, bounds, quarters)
    problem = ""
    if _is_scan(words, graphics, bounds):
        if not ocr.is_installed():
            problem = "no_ocr"
        elif not may_use_ocr():
            problem = "ocr_limit"
        else:
            found, is_complete = ocr.recognise(page, bounds, quarters)
            printed = [word.centre for word in words]
            scanned = [w for w in found if not any(w.box.contains(*c) for c in printed)]
            # OCR also sees a printed footer, which says nothing about the scan.
            problem = "" if scanned and is_complete else "ocr_failed"
            words = scanned + words
    elif picture_share(graphics, bounds) > 0.1 and not any(w.style.is_invisible for w in words):
        problem = "pictures"
    words = without_struck_out(words, graphics.horizontal, notes.struck_out)
    add_links(words, notes.links)
    add_fields(words, notes.fields)
    lines = split_lines(words)
    for line in lines:
        mark_superscripts(line)
    result = _lay_out(inline_footnotes(lines), graphics, bounds, open_table)
    result.problem = problem
    return result


def _is_scan(words: list[Word], graphics: Graphics, bounds: Box) -> bool:
    if not graphics.pictures and (words or graphics.shapes < 100):
        return False  # Very many shapes and no text are text that was turned into outlines.
    body = [word for word in words if word.style.is_level and not is_in_margin(word, bounds)]
    if any(word.style.is_invisible for word in body):
        return False
    share, length = picture_share(graphics, bounds), sum(len(word.text) for word in body)
    return not words or (share >= 0.1 and not body) or (share >= 0.5 and length <= _LONGEST_STAMP)


def _lay_out(lines: list[Line], graphics: Graphics, bounds: Box, previous: Table | None) -> Page:
    body = [word for line in lines for word in line if not is_in_margin(word, bounds)]
    heights = [word.style.baseline for word in body]
    highest, lowest = max(heights, default=bounds.bottom), min(heights, default=bounds.top)
    owners: dict[Word, Table] = {}
    page = Page([])
    for find in (ruled_tables, aligned_tables):
        free = [rest for line in lines if (rest := [w for w in line if w not in owners])]
        for table in find(free, graphics):
            box = table.box
            if previous and box.top > highest and table.continues(previous):
                previous = None
            if table.is_certain:
                owners.update(dict.fromkeys(table.words, table))
                if box.bottom < min(lowest, bounds.bottom + 0.3 * bounds.height):
                    page.open_table = table
    written: set[Table] = set()
    prose: list[str] = []
    for line in lines:
        if rest := [word for word in line if word not in owners]:
            prose.append(line_text(rest))
        for owner in filter(None, map(owners.get, line)):
            if owner not in written:
                written.add(owner)
                page.blocks += "\n".join(prose), list(owner.paragraphs())
                prose = []
    page.blocks.append("\n".join(prose))
    return page
