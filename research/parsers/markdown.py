"""Split Markdown into sections at its headings. A section's text stays Markdown source."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from research.parsers.decoding import decode
from research.parsers.markup.footnotes import Footnotes
from research.parsers.markup.inline import link_address
from research.parsers.markup.markdown_source import BLOCKS, rewrite
from research.parsers.markup.omissions import Omissions
from research.parsers.outline import Outline
from research.parsers.protocol import FileHints, ParsedDocument, check_length
from tenants.lib.markdown import cjk_emphasis

# Front matter must start with a key or a comment, because `---` can also be a horizontal rule.
_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n((?:#.*\n)*+[\w-]+:(?:.*\n)*?)(?:---|\.\.\.)[ \t]*$", re.MULTILINE
)
# Front matter is not parsed as YAML, because it is often invalid, as in `title: Rooms: a guide`.
_TITLE = re.compile(r"^title:[ \t]*(?:[>|][+-]?)?(.*(?:\n[ \t]+.*)*)", re.MULTILINE | re.IGNORECASE)
_HTML_TABLE = re.compile(r"\s*<table\b.*</table>\s*", re.DOTALL | re.IGNORECASE)
_MAX_TABLE = 1400
_INLINE = MarkdownIt().use(cjk_emphasis)


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    source = decode(content, labels)
    check_length(len(source))
    title = ""
    if front_matter := _FRONT_MATTER.match(source):
        title = _front_matter_title(front_matter[1])
        source = source[front_matter.end() :]
    footnotes, omissions = Footnotes(), Omissions()
    source = rewrite(source, labels.url, footnotes, omissions)
    lines = source.split("\n")
    outline = Outline(footnotes)
    start = 0
    tokens = BLOCKS.parse(source)
    for index, token in enumerate(tokens):
        is_heading = token.type == "heading_open" and token.level == 0
        is_html_table = token.type == "html_block" and _HTML_TABLE.fullmatch(token.content)
        if not token.map or not (is_heading or is_html_table or token.type == "table_open"):
            continue
        outline.add_paragraph(_join_lines(lines[start : token.map[0]]))
        start = token.map[1]
        if is_heading:
            inline = _INLINE.parseInline(tokens[index + 1].content)
            outline.add_heading(int(token.tag[1]), _without_markup(inline))
            links = [each for each in inline[0].children or [] if each.type == "link_open"]
            if any(link_address(str(each.attrs["href"])) for each in links):
                outline.add_paragraph(tokens[index + 1].content)
        elif is_html_table:
            from research.parsers.html import parse

            for section in parse(footnotes.inline(token.content), labels.url).sections:
                outline.add_paragraph(section.text)
        else:
            for table in _short_tables(list(map(footnotes.inline, lines[token.map[0] : start]))):
                outline.add_paragraph(table)
    outline.add_paragraph(_join_lines(lines[start:]))
    sections = outline.finish()
    warnings = omissions.warnings(sum(len(section.text) for section in sections))
    return ParsedDocument(outline.choose_title(title), sections, warnings)


def _short_tables(lines: list[str]) -> Iterator[str]:
    """Split a table into tables that each fit in a passage, and repeat its header in each."""
    if sum(len(line) + 1 for line in lines) > _MAX_TABLE:  # Padding would waste the room.
        lines = [re.sub(r"(?<=\S) {2,}", " ", line) for line in lines]
        lines[1] = re.sub("-{4,}", "---", lines[1])
    table = header = "\n".join(lines[:2])
    for row in lines[2:]:
        if table != header and len(table) + len(row) >= _MAX_TABLE:
            yield table
            table = header
        table += f"\n{row}"
    yield table


def _front_matter_title(front_matter: str) -> str:
    found = _TITLE.search(front_matter)
    title = found[1].strip() if found else ""
    quote = title[:1]
    if quote in ("'", '"') and title.endswith(quote):
        return title[1:-1].replace("''" if quote == "'" else '\\"', quote)
    return title


def _join_lines(lines: list[str]) -> str:
    return "\n".join(lines).strip("\n")


def _without_markup(tokens: list[Token]) -> str:
    words = []
    for token in tokens:
        if token.children:
            words.append(_without_markup(token.children))
        elif token.type in ("text", "code_inline"):
            words.append(token.content)
        elif token.type in ("softbreak", "hardbreak"):
            words.append(" ")
    return "".join(words)
