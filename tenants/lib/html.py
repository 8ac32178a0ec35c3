"""Convert HTML to plain text. Subprocesses import this module, so it must not import Django."""

import math
import re
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
HIDDEN_TAGS = {"script", "style", "noscript", "template", "svg", "iframe"}
# A visitor can open a hidden element that is named like a panel, or that follows its opener.
PANEL_TAGS = {"div", "section", "dd", "p", "ul", "article"}
PANEL = re.compile(r"(?i)accordion|collaps|answer|faq|spoiler|\btabs?[-_]*(?:pane|content|\d)")
OPENER = re.compile(r"(?i)accordion|collaps|question|toggle")
_STRUCK_TAGS = {"s", "del", "strike"}
_BLOCK_TAGS = {
    *("article", "aside", "blockquote", "dd", "div", "dl", "dt", "figcaption", "footer", "form"),
    *("header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section", "table"),
    *("title", "tr", "ul", *HEADING_LEVELS),
}
_VOID_TAGS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source"}
_VOID_TAGS |= {"param", "track", "wbr"}
# The start tags that end an element whose end tag is left out.
_ENDED_BY = {
    "p": _BLOCK_TAGS | {"td", "th"},
    "li": {"li"},
    "option": {"option"},
    "tr": {"tr", "tbody", "tfoot"},
    **{tag: {"dd", "dt"} for tag in ("dd", "dt")},
    **{tag: {"td", "th", "tr", "tbody", "tfoot"} for tag in ("td", "th")},
}
_HIDING = re.compile(r"(?i)(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)")
_SHOWING = re.compile(r"(?i)(?<![\w-])(?:display\s*:\s*+(?!none)|visibility\s*:\s*visible)")
_STRIKING = re.compile(r"(?i)text-decoration(?:-line)?\s*:[^;]{0,50}line-through")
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
    """Leaves out hidden and struck-out text, and keeps a superscript apart from a number."""

    def __init__(self, separator: str, url: str, limit: float) -> None:
        super().__init__(separator, url, limit)
        self._visibility = _Visibility()
        self._open: list[tuple[str, bool]] = []  # Each open tag, and whether its text is unseen
        self._open_counts: Counter[str] = Counter()
        self._is_raised = False

    @property
    def _is_unseen(self) -> bool:
        return bool(self._open) and self._open[-1][1]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        while self._open and tag in _ENDED_BY.get(self._open[-1][0], ()):
            self._open_counts[self._open.pop()[0]] -= 1
        if tag not in _VOID_TAGS:
            attributes = {name: value or "" for name, value in attrs}
            self._open.append((tag, self._is_unseen or self._visibility.hides(tag, attributes)))
            self._open_counts[tag] += 1
        self._is_raised |= tag == "sup"
        super().handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._is_raised &= tag != "sup"
        super().handle_endtag(tag)
        remaining = max(0, self._open_counts[tag] - 1)
        while self._open_counts[tag] > remaining:
            self._open_counts[self._open.pop()[0]] -= 1

    def handle_data(self, data: str) -> None:
        if self.cdata_elem == "style":
            if not self._is_unseen and not self._open_counts["noscript"]:
                self._visibility.add_sheet(data)
        elif not self._is_unseen:
            is_exponent = self._is_raised and data.lstrip("+-\N{MINUS SIGN}")[:1].isdigit()
            super().handle_data(f"^{data}" if is_exponent else data)
            self._is_raised = False


class _Visibility:
    """Decides from an element's attributes, and from the rules for one class or id above it."""

    def __init__(self) -> None:
        self._hidden: set[str] = set()
        self._struck: set[str] = set()
        self._shown: set[str] = set()  # What some rule or control can show
        self._follows_opener = False

    def add_sheet(self, sheet: str) -> None:
        preludes: list[str] = []
        parts = re.split(r"([{}])", re.sub(r"(?s)/\*.*?(?:\*/|\Z)", "", sheet))
        for text, brace in zip(parts[::2], parts[1::2], strict=False):
            if brace == "{":
                preludes.append(text.rpartition(";")[2])
            elif preludes:
                selectors = [each.strip().replace("\\", "") for each in preludes.pop().split(",")]
                if _SHOWING.search(text):
                    self._shown.update(re.findall(r"[.#][\w:-]+", " ".join(selectors)))
                # A nested rule may apply only to print or to some screens.
                if not preludes and _HIDING.search(text):
                    self._hidden.update(selectors)
                if not preludes and _STRIKING.search(text):
                    self._struck.update(selectors)

    def hides(self, tag: str, attributes: dict[str, str]) -> bool:
        style, classes, name = (attributes.get(key, "") for key in ("style", "class", "id"))
        names = {f".{each}" for each in classes.split()} | ({f"#{name}"} if name else set())
        selectors = names | {tag + each for each in names}
        if tag == "style":
            return attributes.get("media") == "print"
        if tag in _STRUCK_TAGS or _STRIKING.search(style) or selectors & self._struck:
            return True
        is_panel = tag in PANEL_TAGS and (self._follows_opener or PANEL.search(f"{classes} {name}"))
        if tag in PANEL_TAGS:
            self._follows_opener = False
        self._follows_opener |= "aria-expanded" in attributes or bool(OPENER.search(classes))
        self._shown.update(f"#{each}" for each in attributes.get("aria-controls", "").split())
        self._shown.update(attributes.get(key, "") for key in ("data-target", "data-bs-target"))
        if attributes.get("href", "").startswith("#"):
            self._shown.add(attributes["href"])
        can_be_opened = is_panel or attributes.get("role") == "tabpanel" or name.startswith("S:")
        if tag in ("html", "body") or can_be_opened or f"#{name}" in names & self._shown:
            return False
        if attributes.get("hidden", "until-found") != "until-found" or _HIDING.search(style):
            return True
        return bool(
            selectors & self._hidden and not (names & self._shown or _SHOWING.search(style))
        )
