"""Put a printed line with Arabic or Hebrew into the order in which it is read."""

import re
from dataclasses import replace
from itertools import groupby, pairwise
from unicodedata import bidirectional

from research.parsers.pdf.geometry import Line

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_OPENING = re.compile(r"(?<!\S)[)\]](?=\w)")
_CLOSING = re.compile(r"(?<=[\w.!?%])[(\[](?!\w)")
_MIRRORED = {"(": ")", ")": "(", "[": "]", "]": "["}


def direction(character: str) -> str:
    """Return R or L for a letter, N for a digit, and an empty string for anything else."""
    kind = bidirectional(character)
    if kind in ("EN", "AN"):
        return "N"
    if kind == "L":
        return "L"
    return "R" if RIGHT_TO_LEFT.match(character) and kind != "CS" else ""


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def reading_order(line: Line) -> Line:
    """Order words by their positions, since PDFium's order is wrong when directions are mixed."""
    words = sorted(line, key=lambda word: word.left + word.right)
    base = "R" if is_right_to_left("".join(word.text for word in words)) else "L"
    spaced = [b.left - a.right > 0.15 * b.style.size for a, b in pairwise(words)]
    kinds = [direction(word.text[0]) for word in words]
    for index, word in enumerate(words):  # Separators and units belong to their number.
        before = index > 0 and not spaced[index - 1] and kinds[index - 1] == "N"
        after = index < len(spaced) and not spaced[index] and kinds[index + 1] == "N"
        is_unit = (before and word.text in "%$€£") or (after and word.text in "$€£")
        if not kinds[index] and ((before and after) or is_unit):
            kinds[index] = "N"
    for index in range(1, len(words)):  # A number after a Latin word continues the Latin text.
        if kinds[index] == "N" and next(filter(None, kinds[index - 1 :: -1]), "") == "L":
            following = next((kind for kind in kinds[index:] if kind in ("L", "R")), base)
            if base == "R" or following == "L":
                kinds[index] = "L"
    sides = _resolve_neutrals(kinds, base)
    order: list[int] = []
    runs = [(side, list(run)) for side, run in groupby(range(len(words)), sides.__getitem__)]
    for side, run in reversed(runs) if base == "R" else runs:
        if side == "L":
            order += run
            continue
        for is_number, group in groupby(reversed(run), lambda index: kinds[index] == "N"):
            indexes = list(group)
            order += _numbers_forward(indexes, spaced) if is_number else indexes
    ordered = [words[order[0]]]
    for previous, index in pairwise(order):
        # After a change of direction, the gap that counts is the one at the edge of the run.
        edge = index if base == "R" else index - 1
        if abs(previous - index) == 1:
            edge = min(previous, index)
        elif sides[index] != base or kinds[index] == "N":
            seen = order[: len(ordered)]
            edge = min(seen) - 1 if base == "R" else max(seen)
        is_spaced = spaced[edge] if 0 <= edge < len(spaced) else True
        ordered.append(replace(words[index], follows_space=is_spaced))
    return ordered


def _numbers_forward(indexes: list[int], spaced: list[bool]) -> list[int]:
    """Keep the parts of each number from left to right, in a run that is read from the right."""
    numbers: list[list[int]] = []
    for index in indexes:
        if not numbers or spaced[index]:
            numbers.append([])
        numbers[-1].insert(0, index)
    return [index for number in numbers for index in number]


def _resolve_neutrals(kinds: list[str], base: str) -> list[str]:
    strong = {"L": "L", "R": "R", "N": "R" if base == "R" else ""}
    sides = [strong.get(kind, "") for kind in kinds]
    resolved = []
    for index, side in enumerate(sides):
        before = next(filter(None, reversed(sides[:index])), base)
        after = next(filter(None, sides[index + 1 :]), base)
        resolved.append(side or (before if before == after else base))
    return resolved


def correct_brackets(text: str) -> str:
    """Producers disagree on whether a mirrored bracket is stored by its shape or its meaning."""
    for pattern in (_OPENING, _CLOSING):
        text = pattern.sub(lambda match: _MIRRORED[match[0]], text)
    return text
