"""Turn a page's elements into headings and paragraphs of plain text."""

from collections.abc import Iterator

from lxml import etree
from lxml.html import HtmlElement

from research.parsers.html.notes import NoteFinder, without_label
from research.parsers.html.tables import is_layout, table_records
from research.parsers.html.visibility import remove_unseen
from research.parsers.markup.footnotes import Footnotes
from research.parsers.markup.formulas import mathml_text
from research.parsers.markup.inline import (
    address_after,
    integer,
    link_address,
    list_number,
    subscript,
    superscript,
)
from research.parsers.markup.omissions import Omissions
from research.parsers.outline import CAPTION_LEVEL
from research.parsers.protocol import within_limit
from tenants.lib.html import HEADING_LEVELS, HIDDEN_TAGS, TextExtractor

SEPARATOR = "\N{PARAGRAPH SEPARATOR}"
_EXTRA_BLOCKS = "address button caption center details fieldset figure legend summary td th"
_TREAT_AS = dict.fromkeys([*_EXTRA_BLOCKS.split(), *HEADING_LEVELS], "p")
# Boilerplate has already been removed, so any hidden element that is left contains real content.
_TREAT_AS |= dict.fromkeys([*HIDDEN_TAGS, "nav", "option"], "span")
_CALLOUTS = {"note", "tip", "warning", "caution", "important", "admonition"}
_LIST_STYLES = {"lower-alpha": "a", "upper-alpha": "A", "lower-latin": "a", "upper-latin": "A"}
_LIST_STYLES |= {"lower-roman": "i", "upper-roman": "I"}


class BlockReader:
    def __init__(self, base: str, url: str) -> None:
        self.footnotes, self.omissions = Footnotes(), Omissions()
        self._base, self._url = base, url
        self._replacements: dict[HtmlElement, str] = {}
        self._item_labels: dict[HtmlElement, str] = {}

    def move_notes(self, root: HtmlElement, finder: NoteFinder) -> None:
        """Move each footnote to the paragraphs that refer to it."""
        marks = list(finder.marks(root))
        texts: dict[HtmlElement | None, str] = {None: ""}
        for link, label, note in marks:
            if note is not None and note not in texts:
                remove_unseen(note)
                texts[note] = without_label(self.text(note), label)
                if note.tag == "dd" and note.getprevious() is not None:
                    self._replacements[note.getprevious()] = ""  # The term is the note's number.
            self._replacements[link] = self.footnotes.add(label, texts[note])
            for raised in link.xpath("parent::sup | parent::*/parent::sup"):
                raised.tag = "span"
        self._replacements |= {note: "" for note in texts if note is not None}

    def blocks(self, root: HtmlElement, *, addresses: bool = True) -> Iterator[tuple[int, str]]:
        """Yield each heading with its level, and the text between headings with level 0."""
        extractor, before = TextExtractor(SEPARATOR), ""
        walk = etree.iterwalk(root, events=("start", "end"))
        for event, element in walk:
            tag, text = _TREAT_AS.get(element.tag, element.tag), ""
            if event == "end":
                if tag == "a" and addresses:
                    extractor.handle_data(self._address_after(element))
                extractor.handle_endtag(tag)
                text = "" if element is root else element.tail or ""
            elif element is not root and (inline := self._inline(element, before)) is not None:
                text = inline
                walk.skip_subtree()
            elif element is not root and (blocks := self._read_subtree(element)) is not None:
                yield from [(0, extractor.pop_text()), *blocks]
                walk.skip_subtree()
            else:
                if tag == "ol":
                    self._item_labels |= _item_labels(element)
                extractor.handle_starttag(tag, [])
                if element in self._item_labels:
                    extractor.set_marker(self._item_labels[element])
                text = element.text or ""
            extractor.handle_data(text)
            before = text or before
        yield 0, extractor.pop_text()

    def text(self, element: HtmlElement, *, addresses: bool = True) -> str:
        texts = (text for _, text in self.blocks(element, addresses=addresses) if text)
        return "\n".join(texts).replace(SEPARATOR, "\n")

    def _address_after(self, link: HtmlElement) -> str:
        address = link_address(link.get("href", ""), self._base, self._url)
        label = link.text_content().strip() or link.xpath("string(.//img/@alt)")
        return address_after(label, address)

    def _inline(self, element: HtmlElement, before: str) -> str | None:
        """Return the text that stands for a whole element within a paragraph, if there is one."""
        if element in self._replacements:
            return self._replacements[element]
        match element.tag:
            case "sup" | "sub" if element.find(".//p") is None:
                gap = " " if element.text_content()[-1:].isspace() else ""
                text = self.text(element, addresses=False) + gap
                if element.tag == "sub":
                    return subscript(text, before)
                links = "".join(map(self._address_after, element.iter("a")))
                return superscript(text, before, element.tail or "") + links
            case "math" | "mml:math":
                return mathml_text(element)
            case "img":
                return self._picture(element)
            case "input" if element.get("type", "").lower() in ("checkbox", "radio"):
                return "☐ " if element.get("checked") is None else "☒ "
            case "embed" | "object":
                self.omissions.objects += 1
            case "rt" | "rp":
                return ""
        # KaTeX draws each formula a second time, beside its MathML.
        return "" if element.get("class") == "katex-html" else None

    def _picture(self, image: HtmlElement) -> str:
        # An empty alternative text declares that the picture is decoration.
        self.omissions.pictures += image.get("alt") is None and image.get("width") not in ("0", "1")
        text = " ".join(image.get("alt", "").split())
        if len(text) <= 2:
            return text
        return f" {text} " if image.getparent().tag in ("a", "td", "th") else f" [Picture: {text}] "

    def _read_subtree(self, element: HtmlElement) -> list[tuple[int, str]] | None:
        if element.tag == "pre":
            for line_break in element.iter("br"):
                line_break.text = "\n"
            for raised in element.iter("sup"):
                raised.insert(0, raised.makeelement("span"))
                raised[0].text, raised[0].tail, raised.text = "^", _printable(raised.text), None
            return [(0, element.text_content().strip("\n").rstrip())]
        level = HEADING_LEVELS.get(element.tag)
        if level and not _is_callout_title(element) and not _contains_blocks(element):
            heading = self.text(element, addresses=False).rstrip("#\N{PILCROW SIGN}")
            # A heading is shown in citations, so its links follow it as text.
            links = [link for link in element.iter("a") if self._address_after(link)]
            return [(level, heading), *((0, self.text(link)) for link in links)]
        if element.tag == "table" and not is_layout(element):
            rows = [(0, record) for record in within_limit(table_records(element, self.text))]
            caption = " ".join(map(self.text, element.findall("caption")))
            return [(CAPTION_LEVEL, caption), *rows, (CAPTION_LEVEL, "")] if caption else rows
        return None


def _printable(text: str | None) -> str:
    """lxml refuses to store the control characters that it has parsed."""
    return "".join(filter(str.isprintable, text or ""))


def _item_labels(ordered_list: HtmlElement) -> dict[HtmlElement, str]:
    items, css = ordered_list.findall("li"), ordered_list.get("style", "")
    style = next((kind for name, kind in _LIST_STYLES.items() if name in css), None)
    step = 1 if ordered_list.get("reversed") is None else -1
    number = integer(ordered_list.get("start"), 1 if step == 1 else len(items))
    labels = {}
    for item in items:
        number = integer(item.get("value"), number)
        kind = item.get("type") or style or ordered_list.get("type", "1")
        labels[item] = f"{list_number(number, kind)}. "
        number += step
    return labels


def _is_callout_title(heading: HtmlElement) -> bool:
    """Return whether the heading applies only to a box, such as a note, and not to later text."""
    box = heading.getparent()
    return box.tag in ("aside", "blockquote") or bool(_CALLOUTS & set(box.classes))


def _contains_blocks(heading: HtmlElement) -> bool:
    """Return whether the heading contains other blocks, as it does if it was never closed."""
    return next(heading.iterdescendants("p", "table", *HEADING_LEVELS), None) is not None
