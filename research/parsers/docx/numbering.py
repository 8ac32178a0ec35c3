"""Count the items of Word's lists. A file stores how they are numbered, but not their numbers."""

import re
from collections import defaultdict
from typing import Any

from research.parsers.docx.package import Part, W, find, is_on, value
from research.parsers.docx.styles import Styles
from research.parsers.markup.inline import integer, list_number

_LEVELS = range(9)
_ALPHABETS = {
    "lowerLetter": "abcdefghijklmnopqrstuvwxyz",
    "upperLetter": "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
    "chicago": "*†‡§",
}


def format_number(number: int, style: str | None) -> str:
    """Write a number in one of Word's formats. Unknown formats are written in digits."""
    if (alphabet := _ALPHABETS.get(style or "")) and 0 < number < 1000:
        repeats, letter = divmod(number - 1, len(alphabet))
        return alphabet[letter] * (repeats + 1)  # Word goes on with aa, bb and cc.
    if style == "decimalZero":
        return f"{number:02}"
    if style in ("none", "bullet"):
        return ""
    return list_number(number, {"lowerRoman": "i", "upperRoman": "I"}.get(style or "", "1"))


class Numbering:
    def __init__(self, document: Part, styles: Styles) -> None:
        self._styles = styles
        lists = document.children("numbering", f"{W}num")
        definitions = document.children("numbering", f"{W}abstractNum")
        self._lists = {each.get(f"{W}numId"): each for each in lists}
        self._definitions = {each.get(f"{W}abstractNumId"): each for each in definitions}
        # Lists that share a definition continue each other, unless they override its start.
        self._counters: dict[Any, dict[int, int]] = defaultdict(dict)
        self._started: set[tuple[str | None, int]] = set()

    def next_label(self, paragraph: Any) -> str:
        """Count a paragraph. Return its label with a space, such as `2.1 `, if it has one."""
        list_id = self._styles.of_paragraph(paragraph, "pPr/numPr/numId")
        if list_id not in self._lists:
            return ""
        definition = self._definition(list_id)
        levels = {_depth(each): each for each in definition.iterfind(f"{W}lvl")}
        starts = {}
        for override in self._lists[list_id].iterfind(f"{W}lvlOverride"):
            if (replacement := find(override, "lvl")) is not None:
                levels[_depth(override)] = replacement
            if start := value(override, "startOverride"):
                starts[_depth(override)] = start
        depth = self._depth_of(paragraph, levels)
        if depth not in levels:
            return ""

        def first(level: int) -> int:
            return integer(starts.get(level) or value(levels.get(level), "start"), 0)

        counters = self._counters[definition]
        if depth in starts and (list_id, depth) not in self._started:
            counters.pop(depth, None)
        self._started.add((list_id, depth))
        counters[depth] = counters[depth] + 1 if depth in counters else first(depth)
        for other in _LEVELS:
            if other < depth:
                counters.setdefault(other, first(other))
            elif other > depth and depth < integer(value(levels.get(other), "lvlRestart"), other):
                counters.pop(other, None)
        if value(levels[depth], "numFmt") == "bullet":
            return "- "

        def number(found: re.Match[str]) -> str:
            level = int(found[1]) - 1
            is_legal = is_on(value(levels[depth], "isLgl"))
            style = "decimal" if is_legal else value(levels.get(level), "numFmt")
            return format_number(counters.get(level, first(level)), style)

        label = re.sub("%([1-9])", number, (value(levels[depth], "lvlText") or "")[:200]).strip()
        return f"{label} " if label else ""

    def _definition(self, list_id: str | None) -> Any:
        own = self._definitions.get(value(self._lists[list_id], "abstractNumId"))
        linked_id = self._styles.inherited(value(own, "numStyleLink"), "pPr/numPr/numId")
        linked = self._definitions.get(value(self._lists.get(linked_id), "abstractNumId"))
        return next(each for each in (linked, own, self._lists[list_id]) if each is not None)

    def _depth_of(self, paragraph: Any, levels: dict[int, Any]) -> int:
        style = value(paragraph, "pPr/pStyle")
        tied = (depth for depth, each in levels.items() if style and value(each, "pStyle") == style)
        return integer(self._styles.of_paragraph(paragraph, "pPr/numPr/ilvl"), next(tied, 0))


def _depth(level: Any) -> int:
    return integer(level.get(f"{W}ilvl"), 0)
