"""Find a page's footnote marks, and the notes that they link to."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from lxml.html import HtmlElement

from research.parsers.html.boilerplate import text_length
from tenants.lib.html import HEADING_LEVELS

_NAMED_AS_MARK = re.compile(r"(?i)noteref|footnote|#_?(?:fn|ftn|edn|endnote)[-_:]?\d")
_MAX_MARK, _MAX_NOTE = 12, 3000


class NoteFinder:
    """Create this before boilerplate is removed, because the notes may be in a footer."""

    def __init__(self, page: HtmlElement) -> None:
        named = page.xpath("//*[@id] | //a[@name or starts-with(@href, '#')]")
        self._positions = {element: position for position, element in enumerate(named)}
        self._targets = {each.get("id") or each.get("name"): each for each in reversed(named)}

    def marks(self, root: HtmlElement) -> Iterator[tuple[HtmlElement, str, HtmlElement | None]]:
        """Yield each link that is a mark, its label, and its note if there is one to move."""
        for link in root.xpath(".//a[starts-with(@href, '#')]"):
            label = link.text_content().strip().strip("[]()")
            names = f"{link.get('role')} {link.get('class')} {link.get('href')}"
            is_raised = bool(link.xpath("parent::sup | parent::*/parent::sup | .//sup"))
            if not 0 < len(label) <= _MAX_MARK or not (is_raised or _NAMED_AS_MARK.search(names)):
                continue
            target = self._targets.get(unquote(link.get("href")[1:]))
            if target is None:
                yield link, label, None
            elif self._positions[target] > self._positions[link]:  # Otherwise it links back.
                yield link, label, _note_at(target, link)


def _note_at(target: HtmlElement, link: HtmlElement) -> HtmlElement | None:
    while target.tag in ("a", "sup", "span", "b") and text_length(target) <= _MAX_MARK:
        if target.getparent() is None:
            return None
        target = target.getparent()
    if target.tag == "dt" and text_length(target) <= _MAX_MARK and target.getnext() is not None:
        target = target.getnext()
    # A citation only names a source, so it stays in the list of references.
    is_other = next(target.iter("cite", *HEADING_LEVELS), None) is not None
    is_shared = len(target.xpath(".//a[@name][not(@href)] | .//sup[@id]")) > 1
    if is_other or is_shared or target in link.iterancestors():
        return None
    return target if _MAX_MARK // 4 < text_length(target) <= _MAX_NOTE else None


def without_label(text: str, label: str) -> str:
    """Remove the number that a note starts with, and its arrows back to the text."""
    text = re.sub("[↩↑⤴\ufe0e\ufe0f]", "", text).strip().removeprefix("- ").lstrip("^ ")
    mark = re.escape(label)
    return re.sub(rf"^(?:\[\^?{mark}\]|\({mark}\)|{mark}[.):]?(?=\s))\s*", "", text)
