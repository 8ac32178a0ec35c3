"""Read the text of one paragraph: its runs, links, fields, controls, formulas and pictures."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from research.parsers.docx.package import M, Part, R, W, find, is_on, value
from research.parsers.docx.styles import Styles
from research.parsers.markup.formulas import omml_text
from research.parsers.markup.inline import (
    address_after,
    integer,
    link_address,
    subscript,
    superscript,
)
from research.parsers.markup.omissions import Omissions

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_HYPERLINK = re.compile(r'\s*HYPERLINK\s+(?:\\[hn]\s+)*(?:"([^"]*)"|([^\s\\]\S*))', re.IGNORECASE)
_BOOKMARK = re.compile(r'\\l\s+"([^"]*)"')
# These fonts draw other characters than their codes stand for.
_SYMBOL_FONTS = {
    "Symbol": str.maketrans(
        "abcdefghiklmnpqrstwxyzDFGLPQSW\xa3\xa5\xae\xb3\xb4\xb7\xb8\xb9\xbb\xd2\xd3\xd4",
        "αβχδεφγηικλμνπθρστωξψζΔΦΓΛΠΘΣΩ≤∞→≥\N{MULTIPLICATION SIGN}•÷≠≈®©™",
    ),
    "Wingdings": str.maketrans("\xfe\xfdx\xa8oq\xfc\xfb\xe0\xa7JL(*", "☑☒☒☐☐☐✓✗→▪☺☹☎✉"),
    "Wingdings 2": str.maketrans("RTS\xa3PO", "☑☒☒☐✓✗"),
}


@dataclass(slots=True)
class _Field:
    """A field is an instruction, such as HYPERLINK, followed by the result that Word shows."""

    start: int
    instruction: str = ""
    has_result: bool = False


class RunReader:
    """Reads one part's paragraphs in order, because a field can span several of them."""

    def __init__(
        self, part: Part, styles: Styles, omissions: Omissions, note: Callable[[Any, str], str]
    ) -> None:
        """`note` gets a footnote's reference and its custom mark, and returns the mark's text."""
        self._part, self._styles, self._omissions, self._note = part, styles, omissions, note
        self._fields: list[_Field] = []
        self._style: str | None = None
        self._pieces: list[tuple[str | None, str]] = []
        self._boxes: list[Any] = []

    def read(self, paragraph: Any) -> tuple[str, list[Any]]:
        """Return a paragraph's text, and the text boxes that are anchored in it."""
        self._style, self._pieces, self._boxes = value(paragraph, "pPr/pStyle"), [], []
        for field in self._fields:
            field.start = 0
        self._read_children(paragraph)
        groups = [
            (position, "".join(text for _, text in pieces))
            for position, pieces in groupby(self._pieces, key=lambda piece: piece[0])
        ]
        texts = [""]
        for index, (position, text) in enumerate(groups):
            if position == "superscript":
                after = groups[index + 1][1] if index + 1 < len(groups) else ""
                texts.append(superscript(text, texts[-1], after))
            else:
                texts.append(subscript(text, texts[-1]) if position == "subscript" else text)
        return "".join(texts).strip(), self._boxes

    def _add(self, text: str, position: str | None = None) -> None:
        if text and all(field.has_result for field in self._fields):
            self._pieces.append((position, text))

    def _read_children(self, parent: Any) -> None:
        for child in parent:
            start = len(self._pieces)
            if child.tag == f"{W}r":
                self._read_run(child)
            elif child.tag in (f"{M}oMath", f"{M}oMathPara"):
                for run in list(child.iter(f"{M}r")):
                    if self._is_hidden(run):
                        run.clear()
                self._add(omml_text(child))
            elif child.tag == f"{W}sdt" and (box := child.find("{*}sdtPr/{*}checkbox")) is not None:
                states = [
                    each for state in box.iterfind("{*}checked") for each in state.attrib.values()
                ]
                self._add(_check_box(any(map(is_on, states))))
            elif child.tag != f"{W}pPr":
                self._read_children(child)
            if child.tag == f"{W}hyperlink":
                self._end_link(
                    start, self._part.target(child.get(f"{R}id")), child.get(f"{W}anchor")
                )
            elif child.tag == f"{W}fldSimple":
                self._end_field(_Field(start, child.get(f"{W}instr", "")))

    def _is_hidden(self, run: Any) -> bool:
        settings = self._styles.run_settings(run, self._style, "vanish", "strike", "dstrike")
        return any(map(is_on, settings))

    def _read_run(self, run: Any) -> None:
        is_hidden = self._is_hidden(run)
        (position,) = self._styles.run_settings(run, self._style, "vertAlign")
        fonts = find(run, "rPr/rFonts")
        font = "" if fonts is None else fonts.get(f"{W}ascii", "")
        for child in run:
            name = str(child.tag).removeprefix(W)
            if name == "fldChar":
                self._read_field_character(child, is_hidden)
            elif name == "instrText" and self._fields:
                self._fields[-1].instruction += child.text or ""
            elif is_hidden:
                self._omissions.hidden_characters += len(child.text or "") if name == "t" else 0
            elif name == "t":
                self._add(_in_font(child.text or "", font), position)
            elif name in _CHARACTERS:
                self._add(_CHARACTERS[name])
            elif name == "sym" and re.fullmatch("(?i)[0f][0-9a-f]{3}", child.get(f"{W}char", "")):
                symbol = chr(int(child.get(f"{W}char"), 16))
                self._add(_in_font(symbol, child.get(f"{W}font", "")), position)
            elif name in ("footnoteReference", "endnoteReference"):
                is_custom = is_on(child.get(f"{W}customMarkFollows"))
                self._add(self._note(child, (run.findtext(f"{W}t") or "*") if is_custom else ""))
                if is_custom:
                    return
            elif name == "ruby":
                self._read_children(child.iterfind(f"{W}rubyBase"))
            elif name in ("drawing", "pict", "object") or name.endswith("}AlternateContent"):
                self._read_drawing(child)

    def _read_field_character(self, character: Any, is_hidden: bool) -> None:
        kind = character.get(f"{W}fldCharType")
        if kind == "begin":
            self._add("" if is_hidden else _form_field(find(character, "ffData")))
            self._fields.append(_Field(len(self._pieces)))
        elif kind == "separate" and self._fields:
            self._fields[-1].has_result = True
        elif kind == "end" and self._fields:
            self._end_field(self._fields.pop())

    def _end_field(self, field: _Field) -> None:
        if link := _HYPERLINK.match(field.instruction):
            bookmark = _BOOKMARK.search(field.instruction)
            self._end_link(field.start, link[1] or link[2] or "", bookmark[1] if bookmark else "")
        elif field.instruction.split()[:1] == ["NOTEREF"] and (mark := self._since(field.start)):
            self._pieces[field.start :] = [(None, f" [{mark}]")]

    def _end_link(self, start: int, target: str, bookmark: str | None) -> None:
        address = link_address(f"{target}#{bookmark}" if bookmark else target)
        self._add(address_after(self._since(start), address))

    def _since(self, start: int) -> str:
        return "".join(text for _, text in self._pieces[start:])

    def _read_drawing(self, drawing: Any) -> None:
        boxes = list(drawing.iter(f"{W}txbxContent"))
        inner = {each for box in boxes for each in box.iterdescendants(f"{W}txbxContent")}
        self._boxes += [box for box in boxes if box not in inner]
        if boxes:
            return
        if next(drawing.iter("{*}OLEObject", "{*}chart", "{*}relIds"), None) is not None:
            self._omissions.objects += 1
        properties = drawing.find(".//{*}docPr")
        description = "" if properties is None else " ".join(properties.get("descr", "").split())
        # Word guesses descriptions such as "A screenshot of a computer", which say nothing.
        if description and not re.search("automatically generated|AI-generated", description):
            self._add(f" [Picture: {description}] ")
        elif drawing.tag != f"{W}object" and drawing.find(".//{*}decorative") is None:
            self._omissions.pictures += len(list(drawing.iter("{*}blip", "{*}imagedata")))
        for word_art in drawing.iter("{*}textpath"):
            self._add(word_art.get("string", ""))


def _in_font(text: str, font: str) -> str:
    if font not in _SYMBOL_FONTS:
        return text
    codes = "".join(
        chr(ord(each) & 0xFF) if "\uf020" <= each <= "\uf0ff" else each for each in text
    )
    return codes.translate(_SYMBOL_FONTS[font])


def _check_box(is_checked: bool) -> str:
    return "☒" if is_checked else "☐"


def _form_field(data: Any) -> str:
    """Return the state of an old-style check box or drop-down list, which has no text."""
    if (box := find(data, "checkBox")) is not None:
        return _check_box(is_on(value(box, "checked") or value(box, "default")))
    if (choices := find(data, "ddList")) is not None:
        entries = [entry.get(f"{W}val", "") for entry in choices.iterfind(f"{W}listEntry")]
        chosen = integer(value(choices, "result") or value(choices, "default"), 0)
        return "".join(entries[chosen : chosen + 1])
    return ""
