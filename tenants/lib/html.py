"""Convert HTML to plain text. Subprocesses import this module, so it must not import Django."""

import math
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
HIDDEN_TAGS = {"script", "style", "noscript", "template", "svg", "iframe"}
_STRUCK_TAGS = {"s", "del", "strike"}
_BLOCK_TAGS = {
    *("article", "aside", "blockquote", "dd", "div", "dl", "dt", "figcaption", "footer", "form"),
    *("header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section", "table"),
    *("title", "tr", "ul", *HEADING_LEVELS),
}
_MARKERS = {"li": "- ", **{tag: "#" * level + " " for tag, level in HEADING_LEVELS.items()}}


def readable_text(html: str, url: str, enough: int) -> str:
    """Return a page's text with its headings, lists and links, up to about `enough` characters.

    This does not use lxml, which takes quadratic time on some pages and drops deeply nested text.
    """
    extractor = _SourceExtractor("\n", url, enough)
    # close() takes quadratic time on unfinished tags, so a newline flushes the last text instead.
    # The parser raises on a malformed `<![` or a huge `&#` number. The text before it is kept.
    with suppress(_LimitReached, AssertionError, ValueError):
        extractor.feed(html + "\n")
    return extractor.pop_text()


class _LimitReached(Exception):
    pass


class TextExtractor(HTMLParser):
    """Collects text, with `separator` between blocks. Feed it HTML, or call its handlers."""

    def __init__(self, separator: str, url: str = "", limit: float = math.inf) -> None:
        super().__init__()
        self._separator, self._url, self._remaining = separator, url, limit + 1
        self._pieces: list[str] = []
        self._hidden = self._preformatted = 0
        self._gap = self._marker = self._href = ""

    def pop_text(self) -> str:
        pieces, self._pieces = self._pieces, []
        return "".join(pieces).strip()

    def set_marker(self, marker: str) -> None:
        """Replace the bullet of the list item that has just started."""
        self._marker = marker

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden += tag in HIDDEN_TAGS
        self._preformatted += tag == "pre"
        self._marker = _MARKERS.get(tag, self._marker)
        if tag in _BLOCK_TAGS:
            self._gap = self._separator
        elif tag == "br" and self._gap != self._separator:
            self._gap = "\n\n" if "\n" in self._gap else "\n"
        elif tag in ("td", "th") and self._gap != self._separator:
            self._gap = " | "
        elif tag == "a":
            self._href = dict(attrs).get("href") or ""

    def handle_endtag(self, tag: str) -> None:
        self._hidden -= bool(self._hidden and tag in HIDDEN_TAGS)
        self._preformatted -= bool(self._preformatted and tag == "pre")
        self._marker = "" if tag in _MARKERS or tag in ("ol", "ul") else self._marker
        if tag in _BLOCK_TAGS:
            self._gap = self._separator
        elif tag == "br" and self._gap in ("", " ", " | "):  # Browsers read </br> as <br>.
            self._gap = "\n"
        elif tag == "a":
            href, self._href = self._href, ""
            with suppress(ValueError):
                if href[:1] not in "#" and (link := urljoin(self._url, href)).startswith("http"):
                    self.handle_data(f" ({link})")

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        if self._preformatted:
            self._append(data)
            return
        if data[:1].isspace():
            self._gap = self._gap or " "
        if words := data.split():
            self._append(" ".join(words))
            self._gap = " " if data[-1].isspace() else ""

    def _append(self, text: str) -> None:
        self._pieces.append(self._gap + self._marker + text)
        self._gap = self._marker = ""
        self._remaining -= len(self._pieces[-1])
        if self._remaining < 0:
            raise _LimitReached


class _SourceExtractor(TextExtractor):
    """Leaves out struck-out text, and keeps a superscript apart from the number before it."""

    _struck = 0
    _is_raised = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._struck += tag in _STRUCK_TAGS
        self._is_raised |= tag == "sup"
        super().handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._struck -= bool(self._struck and tag in _STRUCK_TAGS)
        self._is_raised &= tag != "sup"
        super().handle_endtag(tag)

    def handle_data(self, data: str) -> None:
        if not self._struck:
            is_exponent = self._is_raised and data.lstrip("+-\N{MINUS SIGN}")[:1].isdigit()
            super().handle_data(f"^{data}" if is_exponent else data)
            self._is_raised = False
