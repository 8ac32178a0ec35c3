"""Format the parts of a reply that no model writes. Quoted text is escaped, so it stays text."""

import re
from collections.abc import Container, Iterable
from typing import Any

import yarl
from markdown_it import MarkdownIt

from bots.notices import NOTICES, Wording
from research.reports.passages import with_table_headers
from research.runner.citations import URL, QuotationFilter
from research.sources import Source

NO_EVIDENCE = NOTICES["no_evidence"].text
NOT_COVERED = NOTICES["not_covered"].text
NOTHING_ASKED = NOTICES["nothing_asked"].text
SOME_FAILED = NOTICES["some_searches_failed"].text
QUOTED_PASSAGES = 3

# Only characters that act as markup are escaped, so that the reply stays readable as plain text.
# For example, an underscore inside a word is left alone.
_MARKUP = re.compile(
    rf"{URL}|[`*\[\]~]|\\(?![^\W_])|(?<![^\W_])_|_(?![^\W_])|<(?=[a-zA-Z/!?])|&(?=#?\w+;)"
    r"|^[#>]|(?<= )#(?=#*$)|^[-=|:](?=[-=|: ]*$)"
)
_BLOCKS = MarkdownIt().enable("table").disable("inline")


def escape_markdown(words: str) -> str:
    """Escape text as one line of Markdown. URLs become code, so that they are not links."""
    line = " ".join(words.split())
    return _MARKUP.sub(lambda found: f"`{found[0]}`" if found["url"] else f"\\{found[0]}", line)


def notice(wording: Wording | None, key: str, **values: Any) -> str:
    """Return a notice as one line of Markdown. Without a wording, it is in English."""
    return escape_markdown((wording or Wording()).text(key, **values))


def format_source_list(sources: Iterable[Source], heading: str) -> str:
    lines = []
    for source in sorted(sources, key=lambda each: each.number):
        title, place = escape_markdown(source.title), source.passages[0].place
        if source.url:
            address = re.sub("[()<>\\\\]", lambda c: f"%{ord(c[0]):02X}", str(yarl.URL(source.url)))
            title = f"[{title}]({address})"
        elif place := place.removeprefix(source.title).removeprefix(" > "):
            title += f", {escape_markdown(place)}"
        lines.append(f"- [{source.number}] {title}")
    return f"\n\n{heading}\n\n" + "\n".join(lines)


def quotations(
    sources: Iterable[Source], in_markdown: Container[str], wording: Wording | None = None
) -> str:
    """Quote each source's best passage.

    `in_markdown` has the ids of the Markdown passages, which keep their lists, tables and code.
    """
    quotes = []
    for source in sources:
        best = source.passages[0]
        if best.passage_id in in_markdown:
            quotation, text = QuotationFilter(), _unwrapped(with_table_headers(best.text))
            lines = (quotation.feed(text) + quotation.end()).splitlines()
        else:
            lines = list(map(escape_markdown, best.text.splitlines()))
        lines += ["", f"[{source.number}]"]
        quotes.append("\n".join(f"> {line}".rstrip() for line in lines))
    return "\n\n".join([notice(wording, "best_passages", count=len(quotes)), *quotes])


def _unwrapped(markdown: str) -> str:
    """Put each paragraph on one line, because a chat shows every line break."""
    lines = markdown.split("\n")
    for token in reversed(_BLOCKS.parse(markdown)):
        if token.type == "paragraph_open" and token.map:
            first, *rest = lines[slice(*token.map)]
            lines[slice(*token.map)] = [" ".join([first, *(line.lstrip(" >") for line in rest)])]
    return "\n".join(lines)
