"""Read the paragraphs, tables and notes of a Word document in order."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from lxml import etree

from research.parsers.docx.numbering import Numbering, format_number
from research.parsers.docx.package import Part, W, find, is_on, value
from research.parsers.docx.runs import RunReader
from research.parsers.docx.styles import Styles
from research.parsers.markup.footnotes import Footnotes
from research.parsers.markup.inline import integer
from research.parsers.markup.omissions import Omissions
from research.parsers.outline import CAPTION_LEVEL
from research.parsers.protocol import within_limit
from research.parsers.tables.records import table_paragraphs

Block = tuple[int | None, str]
"""A heading with its level, or a paragraph with None."""

_MAX_COLUMNS = 63  # This is Word's limit.
_NOTE_FORMATS = {"footnote": "decimal", "endnote": "lowerRoman"}


class BodyReader:
    def __init__(self, document: Part) -> None:
        self.footnotes, self.omissions = Footnotes(), Omissions()
        self._document, self._styles = document, Styles(document)
        self._numbering = Numbering(document, self._styles)
        self._note_counts: Counter[str] = Counter()
        self._notes = {
            (kind, note.get(f"{W}id")): (part, note)
            for kind in _NOTE_FORMATS
            for part in document.related(f"{kind}s")
            for note in part.root
        }
        self._note_settings = {
            kind: [
                *document.root.iterfind(f"{W}body/{W}sectPr/{W}{kind}Pr"),
                *document.children("settings", f"{W}{kind}Pr"),
            ]
            for kind in _NOTE_FORMATS
        }

    def read(self, part: Part, element: Any) -> Iterator[Block]:
        _remove_unseen(element)
        self.omissions.objects += len(element.findall(f".//{W}altChunk"))
        return self._blocks(element, RunReader(part, self._styles, self.omissions, self._note))

    def _blocks(self, parent: Any, runs: RunReader) -> Iterator[Block]:
        is_captioned = False
        for block in _outermost(parent, f"{W}p", f"{W}tbl"):
            if block.tag == f"{W}tbl":
                yield from self._table(block, runs)
                if is_captioned:
                    yield CAPTION_LEVEL, ""
                is_captioned = False
                continue
            text, boxes = runs.read(block)
            # Word gives no number to a paragraph that is wholly hidden or deleted.
            is_gone = not text and (
                is_on(
                    value(block, "pPr/rPr/vanish") or self._styles.of_paragraph(block, "rPr/vanish")
                )
                or any(find(block, f"pPr/rPr/{name}") is not None for name in ("del", "moveFrom"))
            )
            label = "" if is_gone else self._numbering.next_label(block)
            is_captioned = bool(text) and self._is_table_caption(block)
            if text:
                level = CAPTION_LEVEL if is_captioned else self._styles.heading_level(block)
                yield level, label + text
            for box in boxes:
                yield from ((None, text) for _, text in self._blocks(box, runs))

    def _is_table_caption(self, paragraph: Any) -> bool:
        """Return whether this caption is above a table, and not below another table or a figure."""
        above, below = paragraph.getprevious(), paragraph.getnext()
        if below is None or below.tag != f"{W}tbl":
            return False
        name = self._styles.inherited(value(paragraph, "pPr/pStyle"), "name") or ""
        return name.lower() == "caption" and (
            above is None or next(above.iter(f"{W}tbl", f"{W}drawing", f"{W}pict"), None) is None
        )

    def _note(self, reference: Any, custom_mark: str) -> str:
        kind = reference.tag.removeprefix(W).removesuffix("Reference")
        settings = self._note_settings[kind]
        style = next(filter(None, (value(each, "numFmt") for each in settings)), None)
        start = next(filter(None, (value(each, "numStart") for each in settings)), None)
        number = integer(start, 1) + self._note_counts[kind]
        self._note_counts[kind] += not custom_mark
        # Removing the note ends the recursion if it refers to itself.
        found = self._notes.pop((kind, reference.get(f"{W}id")), None)
        text = " ".join(text for _, text in self.read(*found)) if found else ""
        mark = custom_mark or format_number(number, style or _NOTE_FORMATS[kind])
        return self.footnotes.add(mark, text.removeprefix(f"^{custom_mark}" if custom_mark else ""))

    def _table(self, table: Any, runs: RunReader) -> Iterator[Block]:
        elements = list(_outermost(table, f"{W}tr"))
        cells = [list(_outermost(row, f"{W}tc")) for row in elements]
        if all(len(row) == 1 for row in cells):  # It is only a frame around its content.
            for (cell,) in cells:
                yield from self._blocks(cell, runs)
            return
        if caption := value(table, "tblPr/tblCaption"):
            yield None, caption
        rows: list[list[str]] = []
        for element, row_cells in zip(elements, cells, strict=True):
            above = rows[-1] if rows else []
            row = [""] * min(integer(value(element, "trPr/gridBefore"), 0), _MAX_COLUMNS)
            for cell in row_cells:
                text = "\n".join(within_limit(text for _, text in self._blocks(cell, runs)))
                if _continues(cell, "vMerge") and len(row) < len(above):
                    text = above[len(row)]
                elif _continues(cell, "hMerge") and row:
                    text = row[-1]
                span = integer(value(cell, "tcPr/gridSpan"), 1)
                row += [text] * max(1, min(span, _MAX_COLUMNS))
            rows.append(row)
        # A first row of one merged cell is the table's title.
        if len(cells[0]) == 1:
            yield None, rows[0][-1]
            elements, cells, rows = elements[1:], cells[1:], rows[1:]
        header_rows = self._header_rows(table, elements, cells)
        yield from ((None, text) for text in table_paragraphs(rows, header_rows=header_rows))

    def _header_rows(self, table: Any, rows: list[Any], cells: list[list[Any]]) -> int | None:
        """Return how many rows are marked or formatted as a header, or None if nothing shows it."""
        declared = [is_on(value(row, "trPr/tblHeader")) for row in rows]
        if declared[0] and not all(declared):
            return declared.index(False)
        bold = [
            [self._styles.is_bold(cell) for cell in row if "".join(cell.itertext()).strip()]
            for row in cells[:4]
        ]
        is_bold = [bool(row) and all(row) for row in bold]
        if declared[0] or (is_bold[0] and len(bold[0]) > 1 and not all(is_bold)):
            has_groups = any(find(cell, "tcPr/gridSpan") is not None for cell in cells[0])
            return 2 if has_groups and is_bold[1:3] == [True, False] else 1
        if len(bold[0]) > 1 and all(bold[0][::2]) and not any(bold[0][1::2]):
            return 0  # Each bold label stands beside its value.
        return 1 if self._styles.highlights_first_row(table) else None


def _continues(cell: Any, merge: str) -> bool:
    return value(cell, f"tcPr/{merge}") not in (None, "restart")


def _remove_unseen(root: Any) -> None:
    """Accept tracked deletions, and drop prompts in empty controls and second copies of shapes."""
    for element in list(root.iter(f"{W}del", f"{W}moveFrom", f"{W}showingPlcHdr", "{*}Fallback")):
        parent = element.getparent()
        if parent.tag == f"{W}trPr":
            parent.getparent().tag = "unseen"
        elif element.tag == f"{W}showingPlcHdr":
            if is_on(element.get(f"{W}val", "true")):
                for run in list(parent.getparent().iter(f"{W}r")):
                    run.tag = "unseen"
        elif parent.tag != f"{W}rPr":
            element.tag = "unseen"
    etree.strip_elements(root, "unseen", with_tail=False)


def _outermost(parent: Any, *tags: str) -> Iterator[Any]:
    """Yield the outermost descendants with these tags, looking inside wrappers such as controls."""
    for child in parent:
        if child.tag in tags:
            yield child
        else:
            yield from _outermost(child, *tags)
