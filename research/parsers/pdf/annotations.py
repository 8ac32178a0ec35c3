"""Read a page's links, form fields and StrikeOut marks, and put them beside their words."""

import re
from ctypes import POINTER, c_ushort, cast, create_string_buffer
from dataclasses import dataclass, field
from typing import Any

from pypdfium2 import PdfPage, raw

from research.parsers.pdf.geometry import Box, Style, Word

_ADDRESS = re.compile(r"(https?://|mailto:|tel:)(\S+)", re.IGNORECASE)
_TOGGLES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICES = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD = 1 << 13


@dataclass(frozen=True, slots=True)
class Field:
    box: Box
    value: str
    name: str = ""
    is_toggle: bool = False


@dataclass(slots=True)
class Annotations:
    links: list[tuple[list[Box], str]] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    struck_out: list[Box] = field(default_factory=list)


def read_annotations(page: PdfPage, quarters: int) -> Annotations:
    found = Annotations()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
                _collect(found, page, annotation, quarters)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
    return found


def _collect(found: Annotations, page: PdfPage, annotation: Any, quarters: int) -> None:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    boxes = [box.turned(quarters) for box in _boxes(annotation)]
    if kind == raw.FPDF_ANNOT_STRIKEOUT:
        found.struck_out += boxes
    elif kind == raw.FPDF_ANNOT_LINK:
        action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
        buffer = create_string_buffer(raw.FPDFAction_GetURIPath(page.pdf, action, None, 0) + 1)
        raw.FPDFAction_GetURIPath(page.pdf, action, buffer, len(buffer))
        address = buffer.value.decode(errors="replace").strip().replace(" ", "%20")
        if _ADDRESS.fullmatch(address):
            found.links.append((boxes, address))
    elif kind == raw.FPDF_ANNOT_FREETEXT:
        if text := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"):
            found.fields.append(Field(boxes[0], text))
    elif kind == raw.FPDF_ANNOT_WIDGET:
        widget = _field(page.pdf.formenv, annotation, boxes[0]) if page.pdf.formenv else None
        if widget and widget.value:
            found.fields.append(widget)


def _field(form: Any, widget: Any, box: Box) -> Field | None:
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if kind in _TOGGLES:
        return Field(box, "[x]" if raw.FPDFAnnot_IsChecked(form, widget) else "[ ]", name, True)
    if kind in _CHOICES:
        labels = [
            _string(raw.FPDFAnnot_GetOptionLabel, form, widget, index)
            for index in range(raw.FPDFAnnot_GetOptionCount(form, widget))
            if raw.FPDFAnnot_IsOptionSelected(form, widget, index)
        ]
        return Field(box, ", ".join(labels) or value, name)
    is_secret = raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD
    is_text = kind == raw.FPDF_FORMFIELD_TEXTFIELD
    return Field(box, value, name) if is_text and not is_secret else None


def _string(getter: Any, *arguments: Any) -> str:
    buffer = create_string_buffer(getter(*arguments, None, 0))
    getter(*arguments, cast(buffer, POINTER(c_ushort)), len(buffer))
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def _boxes(annotation: Any) -> list[Box]:
    boxes, quad, rect = [], raw.FS_QUADPOINTSF(), raw.FS_RECTF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        boxes.append(Box(min(xs), min(ys), max(xs), max(ys)))
    raw.FPDFAnnot_GetRect(annotation, rect)
    (left, right), (bottom, top) = sorted((rect.left, rect.right)), sorted((rect.bottom, rect.top))
    return boxes or [Box(left, bottom, right, top)]


def add_links(words: list[Word], links: list[tuple[list[Box], str]]) -> None:
    if not links:
        return
    centres = [word.centre for word in words]
    labels: list[tuple[str, list[int]]] = []
    for boxes, address in links:
        inside = [n for box in boxes for n, centre in enumerate(centres) if box.contains(*centre)]
        if not inside:
            continue
        if labels and labels[-1][0] == address and inside[0] == labels[-1][1][-1] + 1:
            labels[-1][1].extend(inside)  # A link that wraps has an annotation on each line.
        else:
            labels.append((address, inside))
    for address, inside in labels:
        target = _ADDRESS.sub(r"\2", address).rstrip("/")
        if target not in "".join(words[index].text for index in inside):
            last = words[inside[-1]]
            text = last.text.rstrip(".,;:!?") or last.text
            last.text, last.suffix = text, f" ({address}){last.text[len(text) :]}"


def add_fields(words: list[Word], fields: list[Field]) -> None:
    """Insert each value beside its printed label, or with the field's name if there is none."""
    for item in sorted(fields, key=lambda item: (-round(item.box.top / 5), item.box.left)):
        box = item.box
        row = [word for word in words if box.bottom - 2 <= word.centre[1] <= box.top + 2]
        before = [word for word in row if word.centre[0] < box.left]
        after = [word for word in row if word.centre[0] - box.right > 0 and not word.is_field]
        left = max(before, key=lambda word: word.right, default=None)
        right = min(after, key=lambda word: word.left, default=None)
        above = _label_above(words, box)
        value = Word(item.value, box.left, box.right, Style(box.bottom + 2, 10), is_field=True)
        reach = min(25, box.left - left.right) if left else 25
        if item.is_toggle and right and right.left - box.right <= reach:
            value.style, value.right = right.style, right.left - 0.3 * right.style.size
            right.follows_space = True
            words.insert(words.index(right), value)
        elif left and not (above and (left.is_field or left.text.startswith("_"))):
            value.style = Style(left.style.baseline, left.style.size)
            words.insert(words.index(left) + 1, value)
        elif above:
            value.style, value.left, value.right = above.style, above.right, above.right
            above.text += "" if above.text.endswith((":", "?")) else ":"
            words.insert(words.index(above) + 1, value)
        else:
            value.text = f"{item.name}: {item.value}" if item.name else item.value
            words.append(value)


def _label_above(words: list[Word], box: Box) -> Word | None:
    near = [
        word
        for word in words
        if 0 < word.centre[1] - box.top < 1.6 * word.style.size
        and box.left - 5 < word.centre[0] < box.right
    ]
    if any(word.is_field for word in near):
        return None
    return max(near, key=lambda word: word.right, default=None)
