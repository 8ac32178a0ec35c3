"""Rewrite Markdown source so that each of its paragraphs can be read alone, as it is displayed.

markdown-it gives no positions within a paragraph, so this masks the code and edits what is left.
"""

import re
from collections import defaultdict
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference

from research.parsers.markup.footnotes import Footnotes
from research.parsers.markup.inline import link_address, subscript, superscript
from research.parsers.markup.omissions import Omissions
from research.parsers.protocol import check_length

BLOCKS = MarkdownIt().enable("table").disable("inline")

_IN_PARAGRAPH = r"(?:[^\n]|\n(?![ \t]*\n))"
_LITERAL = re.compile(rf"\\[^\w\s]|(?<!`)(`++){_IN_PARAGRAPH}{{1,2000}}?(?<!`)\1(?!`)")
_MASK = re.compile("\ufdd2([0-9]{1,9})\ufdd3")
_STRUCK = re.compile(rf"(?<!~)~~(?=[^\s~]){_IN_PARAGRAPH}{{1,5000}}?(?<=[^\s~])~~(?!~)")
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.DOTALL)
_TAG = re.compile(r"<(/?)([a-zA-Z][\w-]*+)(\s[^<>]*+)?>")
_UNSEEN_TAGS = {"s", "del", "strike", "template", "script", "style"}
_UNSEEN_STYLE = re.compile(
    r"""(?i)style\s*=\s*["'][^"']*(?:display\s*:\s*none|visibility\s*:\s*hidden|line-through)"""
)
_SCRIPT = re.compile(r"(?i)<(sup|sub)>([^<>\n]{1,100})</\1>")
_NOTE = re.compile(
    r"^ {0,3}\[\^([^\]\s]+)\]:[ \t]*(.*(?:\n(?![\[#>|*-]|```|~~~)\S.*|\n+(?: {2}|\t).*)*)\n?",
    re.MULTILINE,
)
_NOTE_MARK = re.compile(r"\[\^([^\[\]\s]+)\]")
_REFERENCE_LINK = re.compile(r"(?<!\])\[([^\[\]]{1,500})\](?:\[([^\[\]]{0,200})\]|(?![(:]))")
_INLINE_LINK = re.compile(r"(?<=\]\()[^\s()<>]++(?=[\s)])")


def rewrite(source: str, url: str, footnotes: Footnotes, omissions: Omissions) -> str:
    literals: list[str] = []

    def mask(text: str) -> str:
        literals.append(text)
        return f"\ufdd2{len(literals) - 1}\ufdd3"

    def unmask(text: str) -> str:
        return _MASK.sub(lambda found: literals[int(found[1])], text)

    environment: dict[str, Any] = {}
    lines = re.sub("[\ufdd0-\ufdd3]", "", source).split("\n")
    tokens = BLOCKS.parse("\n".join(lines), environment)
    references = {
        label: each for label, each in environment.get("references", {}).items() if label[0] != "^"
    }
    numbers: list[int] = []
    for token in tokens:
        first, end = token.map or (0, 0)
        if token.type in ("fence", "code_block") and not _continues_note(lines, first):
            lines[first:end] = map(mask, lines[first:end])
        elif token.type == "ordered_list_open":
            numbers.append(int(token.attrs.get("start", 1)))
        elif token.type == "ordered_list_close":
            numbers.pop()
        elif token.type == "list_item_open" and token.info:  # Authors often write 1. on every item.
            written, shown = token.info + token.markup, f"{numbers[-1]}{token.markup}"
            lines[first] = lines[first].replace(written, shown, 1)
            numbers[-1] += 1
    text = _LITERAL.sub(lambda found: mask(found[0]), "\n".join(lines))
    text = _COMMENT.sub("", text)
    shown = _STRUCK.sub("", _without_unseen_elements(text))
    omissions.hidden_characters += len(text) - len(shown)
    text = _with_addresses(_SCRIPT.sub(_script, shown), references, url)

    notes = dict(_NOTE.findall(text))
    used = set(_NOTE_MARK.findall(_NOTE.sub("", text))) & notes.keys()
    marks = {label: footnotes.add(label, unmask(notes[label])) for label in used}
    text = _NOTE.sub(lambda found: "" if found[1] in used else found[0], text)
    return unmask(_NOTE_MARK.sub(lambda found: marks.get(found[1], found[0]), text))


def _continues_note(lines: list[str], index: int) -> bool:
    """A footnote's later paragraphs are indented, and so look like code."""
    return index > 1 and lines[index].startswith("    ") and lines[index - 2].startswith("[^")


def _without_unseen_elements(text: str) -> str:
    """Remove HTML elements that are hidden or struck out. A tag that is never closed stays."""
    spans = []
    opened: dict[str, list[int | None]] = defaultdict(list)
    for tag in _TAG.finditer(text):
        name, attributes = tag[2].lower(), tag[3] or ""
        if not tag[1]:
            bare = re.sub(r"""(?<!=)"[^"]*"|="(?!until-found)[^"]*"|='[^']*'""", "", attributes)
            is_hidden = re.search(r"(?i)\shidden(?![\w-]|=\"?until-found)", bare)
            is_unseen = name in _UNSEEN_TAGS or is_hidden or _UNSEEN_STYLE.search(attributes)
            opened[name].append(tag.start() if is_unseen else None)
        elif opened[name] and (start := opened[name].pop()) is not None:
            spans.append((start, tag.end()))
    kept, position = [], 0
    for start, end in sorted(spans):
        kept.append(text[position:start])
        position = max(position, end)
    return "".join(kept) + text[position:]


def _script(found: re.Match[str]) -> str:
    before = found.string[max(0, found.start() - 1) : found.start()]
    if found[1].lower() == "sub":
        return subscript(found[2], before)
    if "[" in found[2]:  # It is a footnote's mark or a link.
        return f" {found[2]}"
    return superscript(found[2], before, found.string[found.end() : found.end() + 1])


def _with_addresses(text: str, references: dict[str, Any], url: str) -> str:
    """Give each link its whole address, because its definition may be in another passage."""
    length = len(text)

    def inline(found: re.Match[str]) -> str:
        nonlocal length
        reference = references.get(normalizeReference(found[2] or found[1]))
        if not reference:
            return found[0]
        length += len(reference["href"])
        check_length(length)
        return f"[{found[1]}]({reference['href']})"

    text = _REFERENCE_LINK.sub(inline, text)
    return _INLINE_LINK.sub(lambda found: link_address(found[0], url) or found[0], text)
