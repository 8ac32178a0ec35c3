"""Parse a PowerPoint presentation into a section for each slide."""

import io
from collections.abc import Iterator
from itertools import accumulate, zip_longest
from typing import Any

from lxml import etree
from pptx import Presentation
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.shapes.group import GroupShape

from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.markup.inline import list_number
from research.parsers.office import Run, as_transitional, join_runs, list_warning, reporting_damage
from research.parsers.protocol import FileHints, ParsedDocument, Section, Unreadable, within_limit
from research.parsers.tables.records import table_paragraphs
from research.parsers.titles import real_title

_MAX_ORDERED_SHAPES = 300
_LIST_STYLES = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_NOTES_LEFT_OUT = "Speaker notes were left out, because an audience does not see them"
_RELATIONSHIP = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
_UNREAD = "p:cSld//*[local-name() = 'pic' or local-name() = 'oleObj' or local-name() = 'Choice']"


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    if content.startswith(OLE_SIGNATURE):
        raise Unreadable(
            "The presentation is encrypted or in the old .ppt format. "
            "Save it as .pptx without a password."
        )
    with reporting_damage("a PPTX presentation"):
        return _parse(Presentation(io.BytesIO(as_transitional(content))))


def _parse(presentation: Any) -> ParsedDocument:
    sections, titles, incomplete, with_notes = [], [], [], []
    for number, slide in enumerate(presentation.slides, 1):
        if slide.element.get("show") in ("0", "false"):
            continue
        shapes = list(_in_reading_order(slide.shapes))
        title_shape = slide.shapes.title if slide.shapes.title in shapes else None
        title = "" if title_shape is None else " ".join(_paragraphs(title_shape))
        texts = (text for shape in shapes if shape != title_shape for text in _paragraphs(shape))
        paragraphs = list(within_limit(filter(None, texts)))
        if len(title) > 200 or not paragraphs:
            paragraphs.insert(0, title)
        frame = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if frame is not None and frame.text.strip():
            with_notes.append(f"slide {number}")
        heading = f"Slide {number}: {title[:200]}" if title else f"Slide {number}"
        sections.append(Section("\n\n".join(paragraphs), heading))
        titles.append(title)
        if slide.element.xpath(_UNREAD):
            incomplete.append(f"slide {number}")
    message = "Pictures, equations or embedded objects were not read"
    declared = real_title(presentation.core_properties.title.replace("PowerPoint Presentation", ""))
    return ParsedDocument(
        declared or "".join(titles[:1]),
        sections,
        list_warning("unread_objects", message, incomplete)
        + list_warning("speaker_notes", _NOTES_LEFT_OUT, with_notes),
    )


def _in_reading_order(shapes: Any) -> Iterator[Any]:
    visible = [
        shape
        for shape in shapes
        if not shape.element.xpath("*/p:cNvPr[@hidden = '1' or @hidden = 'true']")
    ]
    for shape in _ordered(visible) if len(visible) <= _MAX_ORDERED_SHAPES else visible:
        if isinstance(shape, GroupShape):
            yield from _in_reading_order(shape.shapes)
        elif not shape.is_placeholder or shape.placeholder_format.type not in (
            PP_PLACEHOLDER.SLIDE_NUMBER,
            PP_PLACEHOLDER.DATE,
        ):
            yield shape


def _ordered(shapes: list[Any]) -> list[Any]:
    """Divide shapes at the widest gap between rows or columns, so that neighbours stay together."""
    widest: tuple[int, list[Any], list[Any]] = (-1, [], [])
    for start, size in (("top", "height"), ("left", "width")):
        spans = sorted(
            (getattr(shape, start) or 0, getattr(shape, size) or 0, index)
            for index, shape in enumerate(shapes)
        )
        ordered = [shapes[span[2]] for span in spans]
        ends = accumulate((span[0] + span[1] for span in spans), max)
        for count, (end, span) in enumerate(zip(ends, spans[1:], strict=False), 1):
            if span[0] - end > widest[0]:
                widest = span[0] - end, ordered[:count], ordered[count:]
    if widest[1]:
        return _ordered(widest[1]) + _ordered(widest[2])
    return sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0))


def _paragraphs(shape: Any) -> Iterator[str]:
    if shape.has_text_frame:
        yield _text(shape.text_frame)
    elif getattr(shape, "has_table", False):
        yield from _table(shape.table)
    elif getattr(shape, "has_chart", False):
        yield from _chart(shape.chart.part.blob)
    for diagram in shape.element.iter("{*}relIds"):  # SmartArt
        data = _xml(shape.part.related_part(diagram.get(f"{_RELATIONSHIP}dm")).blob)
        yield "\n".join(filter(None, (_line(each, None) for each in data.iter("{*}p"))))


def _text(frame: Any) -> str:
    lines = []
    numbers: dict[int, int] = {}  # The last number at each level of a list
    for paragraph in frame.paragraphs:
        if not (line := _line(paragraph._p, frame.part)):
            continue
        level, numbering = paragraph.level, paragraph._p.find("{*}pPr/{*}buAutoNum")
        previous = numbers.get(level)
        numbers = {outer: number for outer, number in numbers.items() if outer < level}
        if numbering is not None:
            numbers[level] = previous + 1 if previous else int(numbering.get("startAt", 1))
            style = _LIST_STYLES.get(numbering.get("type", "")[:7], "1")
            line = f"{list_number(numbers[level], style)}. {line}"
        lines.append("  " * level + line)
    return "\n".join(lines)


def _line(paragraph: Any, part: Any) -> str:
    runs = []
    for element in paragraph.iterchildren("{*}r", "{*}fld", "{*}br"):
        style = {key: value for each in element.iter("{*}rPr") for key, value in each.items()}
        link = element.find("{*}rPr/{*}hlinkClick")
        target = link.get(f"{_RELATIONSHIP}id") if link is not None and part else None
        runs.append(
            Run(
                element.findtext("{*}t", "\n"),
                style.get("strike", "noStrike") != "noStrike",
                {"0": 0, "-": -1}.get(style.get("baseline", "0")[:1], 1),
                part.target_ref(target) if target and target in part.rels else "",
            )
        )
    return join_runs(runs).strip()


def _table(table: Any) -> Iterator[str]:
    rows: list[list[str]] = []
    for source in table.rows:
        row: list[str] = []
        for column, cell in enumerate(source.cells):
            if cell._tc.vMerge and rows and column < len(rows[-1]):
                row.append(rows[-1][column])
            else:
                row.append(row[-1] if cell._tc.hMerge and row else _text(cell.text_frame))
        rows.append(row)
    # PowerPoint marks the first row of every new table as a header, so the mark proves nothing.
    return table_paragraphs(rows)


def _chart(xml: bytes) -> Iterator[str]:
    """Yield a chart's titles, and a record for each point of its data."""
    chart = _xml(xml)
    yield "\n".join(_line(each, None) for each in chart.iterfind(".//{*}title//{*}p")).strip()
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for series in chart.iter("{*}ser"):
        name = " ".join(each.text or "" for each in series.iterfind("{*}tx//{*}v")) or "Value"
        names, values = _points(series, "{*}cat", "{*}xVal"), _points(series, "{*}val", "{*}yVal")
        categories = ("", *(names.get(index, str(index + 1)) for index in sorted(names | values)))
        column = [name, *(values.get(index, "") for index in sorted(names | values))]
        tables.setdefault(categories, []).append(column)
    for categories, columns in tables.items():
        rows = list(zip_longest(categories, *columns, fillvalue=""))
        yield from table_paragraphs(rows, header_rows=1)


def _points(series: Any, *tags: str) -> dict[int, str]:
    # This imports openpyxl, which a presentation without charts does not need.
    from openpyxl.utils.datetime import WINDOWS_EPOCH

    from research.parsers.tables.number_formats import format_number

    points: dict[int, str] = {}
    for axis in series.iterchildren(*tags):
        code = axis.findtext(".//{*}formatCode")
        for level in axis.findall(".//{*}lvl") or [axis]:
            texts = {int(each.get("idx")): each.findtext("{*}v") for each in level.iter("{*}pt")}
            if points:  # An outer level of categories names only the first point of each group.
                group = ""
                for index in sorted(points):
                    group = texts.get(index, group)
                    points[index] = f"{group} / {points[index]}"
                continue
            for index, text in texts.items():
                try:
                    points[index] = (
                        format_number(float(text), code, WINDOWS_EPOCH) if code else text
                    )
                except ValueError:
                    points[index] = text
    return points


def _xml(content: bytes) -> Any:
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False))
