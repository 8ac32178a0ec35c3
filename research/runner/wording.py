"""The words of a reply that come from no model. Whatever is quoted stays text."""

import re
from collections.abc import Iterable

from yarl import URL

from research.runner.citations import Citations
from research.sources import Source

NO_EVIDENCE = "I found no evidence on that in the sources that I can search."
SOME_FAILED = "Some searches or pages failed, so there may be evidence that I did not see."
QUOTED_PASSAGES = 3

_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&]")


def as_text(words: str) -> str:
    """One line of Markdown that shows as these words."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(words.split()))


def list_of(sources: Iterable[Source], heading: str) -> str:
    lines = []
    for source in sorted(sources, key=lambda each: each.number):
        title, place = as_text(source.title), source.passages[0].place
        if source.url:
            address = re.sub("[()<>\\\\]", lambda c: f"%{ord(c[0]):02X}", str(URL(source.url)))
            title = f"[{title}]({address})"
        elif place := place.removeprefix(source.title).removeprefix(" > "):
            title += f", {as_text(place)}"
        lines.append(f"- [{source.number}] {title}")
    return f"\n\n{heading}\n\n" + "\n".join(lines)


def quotations(sources: Iterable[Source]) -> str:
    quotes = [
        "\n".join(f"> {line}".rstrip() for line in _inert(source.passages[0].text).split("\n"))
        + f"\n>\n> [{source.number}]"
        for source in sources
    ]
    return "\n\n".join(["These passages fit your question best.", *quotes])


def _inert(passage: str) -> str:
    """It keeps its lists, tables and code, but its own footnotes and links are not ours."""
    checked = Citations([], unverified="({})")
    return checked.feed(passage) + checked.end()
