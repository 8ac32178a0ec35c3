"""A web page's content, cut at its headings.

Article extractors such as trafilatura drop short pages and many headings, so this walks the tree.
"""

import re
from collections.abc import Iterator

from lxml import etree
from lxml.html import HtmlElement, HTMLParser

from research.reading.decoding import decode
from research.reading.furniture import content_of
from research.reading.html_tables import is_layout, table_records
from research.reading.limits import within_limit
from research.reading.outline import Outline
from research.reading.protocol import Labels, Reading, Unreadable

_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = {
    *_LEVELS,
    *("address", "article", "aside", "blockquote", "button", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_CALLOUTS = {"note", "tip", "warning", "caution", "important", "admonition"}
_SPACES = re.compile(r"\s+")


def read(content: bytes, labels: Labels) -> Reading:
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # Browsers show what follows these closing tags, but libxml2 drops it.
    source = re.sub(r"(?i)</(?:body|html)\s*>", "", decode(content, labels))
    page = etree.fromstring(source.encode(errors="replace"), parser)
    if page is None:
        return Reading("", [])
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):
        raise Unreadable("The page's elements are nested too deeply.")
    title = page.xpath("string(//title[not(ancestor::svg)])").strip()
    outline = Outline()
    for level, text in _blocks(content_of(page)):
        if level:
            outline.add_heading(level, text)
        else:
            outline.add_paragraph(text)
    return Reading(title or outline.title, outline.finish())


def _blocks(root: HtmlElement) -> Iterator[tuple[int, str]]:
    """Each heading with its level, and each paragraph with level 0."""
    pieces: list[str] = []
    marker = ""
    walk = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        tag = element.tag
        if tag in _BLOCKS or element is root:
            if paragraph := _paragraph(pieces):
                yield 0, marker + paragraph
                marker = ""
            pieces.clear()
        if event == "end":
            marker = "" if tag == "li" else marker
            pieces.append(_SPACES.sub(" ", element.tail or ""))
        elif element is not root and (whole := _read_whole(element)) is not None:
            yield from whole
            walk.skip_subtree()
        else:
            marker = "- " if tag == "li" else marker
            pieces.append(
                {"br": "\n", "sup": "^"}.get(tag, "") + _SPACES.sub(" ", element.text or "")
            )


def _paragraph(pieces: list[str]) -> str:
    return "\n".join(" ".join(line.split()) for line in "".join(pieces).split("\n")).strip()


def _read_whole(element: HtmlElement) -> list[tuple[int, str]] | None:
    if element.tag == "pre":
        for line_break in element.iter("br"):
            line_break.text = "\n"
        return [(0, element.text_content().strip("\n").rstrip())]
    if element.tag in _LEVELS and not _titles_a_callout(element) and not _holds_blocks(element):
        return [(_LEVELS[element.tag], _text(element).rstrip("#\N{PILCROW SIGN}"))]
    if element.tag == "table" and not is_layout(element):
        return [(0, record) for record in within_limit(table_records(element, _text))]
    return None


def _titles_a_callout(heading: HtmlElement) -> bool:
    """Such a heading does not cover the text after its box."""
    box = heading.getparent()
    return box.tag in ("aside", "blockquote") or bool(_CALLOUTS & set(box.classes))


def _holds_blocks(heading: HtmlElement) -> bool:
    """As one does that was never closed."""
    return next(heading.iterdescendants("p", "table", *_LEVELS), None) is not None


def _text(element: HtmlElement) -> str:
    return "\n".join(text for _, text in _blocks(element))
