"""What a person would read on a web page, with its headings, lists and links."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe"}
_BLOCK = re.compile(
    "article|aside|blockquote|br|d[dlt]|div|figcaption|footer|form|h[1-6r]|header|li|main|nav"
    "|[ou]l|option|p|pre|section|table|title|tr"
)
_MARKS = {"li": "- ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}


def readable_text(html: str, url: str, enough: int) -> str:
    """Stops soon after `enough` characters."""
    reader = _Reader(url, enough)
    # Never closed, since that takes quadratic time on unfinished tags. The newline ends the text.
    # It gives up on a malformed `<![` or a huge `&#` number, and what came before is kept.
    with suppress(_Enough, AssertionError, ValueError):
        reader.feed(html + "\n")
    return "".join(reader.pieces).strip()


class _Enough(Exception):
    pass


class _Reader(HTMLParser):
    def __init__(self, url: str, enough: int) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._url, self._room = url, enough + 1
        self._unseen = self._preformatted = 0
        self._gap = self._mark = self._href = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in _UNSEEN
        self._preformatted += tag == "pre"
        self._mark = _MARKS.get(tag, self._mark)
        if _BLOCK.fullmatch(tag):
            self._gap = "\n"
        elif tag in ("td", "th") and self._gap != "\n":
            self._gap = " | "
        elif tag == "a":
            self._href = dict(attrs).get("href") or ""

    def handle_endtag(self, tag: str) -> None:
        self._unseen -= bool(self._unseen and tag in _UNSEEN)
        self._preformatted -= bool(self._preformatted and tag == "pre")
        if _BLOCK.fullmatch(tag):
            self._gap, self._mark = "\n", ""
        elif tag == "a":
            href, self._href = self._href, ""
            with suppress(ValueError):
                if href[:1] not in "#" and (link := urljoin(self._url, href)).startswith("http"):
                    self.handle_data(f" ({link})")

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._preformatted:
            self._add(data)
            return
        if data[:1].isspace():
            self._gap = self._gap or " "
        if words := data.split():
            self._add(" ".join(words))
            self._gap = " " if data[-1].isspace() else ""

    def _add(self, text: str) -> None:
        self.pieces.append(self._gap + self._mark + text)
        self._gap = self._mark = ""
        self._room -= len(self.pieces[-1])
        if self._room < 0:
            raise _Enough
