"""The layout that Markdown, HTML and PDF reports share: title, date, body and sources."""

import re

from research.reports.passages import is_table, with_table_headers
from research.reports.report import Report, http_url, one_line
from research.reports.tree import Node, parse, parse_passage, plain
from research.sources import Excerpt, Source

# The heading can be in any language, or reworded.
_TRAILING_SOURCE_LIST = re.compile(r"\n\n(?:\*\*.+\*\*|## .+)\n(?:\n- \[\d+\][^\n]*)+\Z")


def lay_out(report: Report) -> list[Node]:
    """Return the report's blocks. The first block is the title."""
    text = _TRAILING_SOURCE_LIST.sub("", report.text.rstrip()) if report.sources else report.text
    body = parse(text, report.sources)
    if body and body[0].kind == "h1":
        title = body.pop(0)
    else:
        title = Node("h1", [plain(one_line(report.question) or "Report")])
    blocks = [title, _note(report.date.isoformat()), *body]
    if report.sources:
        heading = Node("h2", [plain(one_line(report.sources_heading))])
        blocks += [heading, *map(_source_entry, report.sources)]
    return blocks


def _source_entry(source: Source) -> Node:
    name = plain(one_line(source.title) or source.url or "Untitled")
    details = [plain(detail) for detail in ("; ".join(source.authors), source.published) if detail]
    if url := http_url(source):
        name = Node("a", [name], url=url)
        details.append(Node("a", [plain(url)], url=url))  # Show the URL for printed copies.
    blocks = [Node("h3", [plain(f"[{source.number}] "), name])]
    if details:
        separated = [each for detail in details for each in (plain(" · "), detail)]
        blocks.append(Node("note", separated[1:]))
    blocks += [
        _quote(passage) for passage in dict.fromkeys(source.passages) if passage.text.strip()
    ]
    return Node("source", blocks, number=source.number)


def _quote(passage: Excerpt) -> Node:
    blocks = []
    for part in [passage.text] if passage.is_markdown else re.split(r"\n\s*\n", passage.text):
        if passage.is_markdown or is_table(part):
            blocks += parse_passage(with_table_headers(part))
        elif part.strip():
            blocks.append(Node("p", [plain(one_line(part))]))
    return Node("blockquote", [*blocks, _note(passage.place)] if passage.place else blocks)


def _note(text: str) -> Node:
    return Node("note", [plain(one_line(text))])
