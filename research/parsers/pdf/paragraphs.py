"""Join the printed lines of a PDF page back into paragraphs."""

import re
from collections.abc import Iterable
from itertools import pairwise

_COMPOUND = re.compile(r"\b\w++(?:-\w++)+")
_BETWEEN_WORDS = re.compile(r"[^\w-]")
_LIST_ITEM = re.compile(r"[\u2022\u25aa\u25e6\uf0b7]|(?:[-*]|\d{1,2}[.)])\s")
_SENTENCE_END = re.compile(r"[.!?:\u3002][\"')\u201d]?$")
_UNSPACED_SCRIPT = re.compile("[\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]{2}")
_NARROWEST_COLUMN = 30


def hyphenated_words(pages: Iterable[str]) -> set[str]:
    """Return the words that are hyphenated within a line. They keep the hyphen at a line's end."""
    return {word for page in pages for word in _COMPOUND.findall(page.lower())}


def unwrap(page: str, compounds: set[str]) -> str:
    lines = [line for line in map(str.strip, page.splitlines()) if line]
    if not lines:
        return ""
    full_width = max(_NARROWEST_COLUMN, sorted(map(len, lines))[len(lines) * 4 // 5])
    joined = [
        _with_separator(line, following, full_width, compounds)
        for line, following in pairwise(lines)
    ]
    return "".join([*joined, lines[-1]]).replace("\N{SOFT HYPHEN}", "")


def _with_separator(line: str, following: str, full_width: int, compounds: set[str]) -> str:
    if line.endswith("\N{SOFT HYPHEN}"):
        return line
    if line.endswith("-") and line[-2:-1].isalnum() and following[0].isalnum():
        return line if _keeps_hyphen(line, following, compounds) else line[:-1]
    fill_ratio = len(line) / full_width
    if fill_ratio < 0.85 and _SENTENCE_END.search(line) and not following[0].islower():
        return line + "\n\n"
    if fill_ratio < 0.6 or _LIST_ITEM.match(following):
        return line + "\n"
    return line if _UNSPACED_SCRIPT.match(line[-1] + following[0]) else line + " "


def _keeps_hyphen(line: str, following: str, compounds: set[str]) -> bool:
    before = _BETWEEN_WORDS.split(line[:-1])[-1]
    after = _BETWEEN_WORDS.split(following)[0]
    return (
        not (before.isalpha() and after.isalpha())
        or before[-1].isupper() != after[0].isupper()
        or f"{before}-{after}".lower() in compounds
    )
