"""Group words into printed lines, and write them with their superscripts and footnotes."""

import re
from itertools import pairwise, takewhile
from statistics import median
from unicodedata import normalize

from research.parsers.pdf.bidi import RIGHT_TO_LEFT, correct_brackets, reading_order
from research.parsers.pdf.geometry import Line, Word, main_style
from research.parsers.pdf.paragraphs import unwrap

_SUPERSCRIPTS = re.compile("(?<=\\S)[⁺⁻]?[⁰¹²³⁴-⁹]+")
_NEEDS_NO_CARET = re.compile(r"st|nd|rd|th|er?|re|ème|TM|[ºª°®™©*†‡\u2032'\u2019,.]+")
_MARK = re.compile(r"\d{1,3}|[a-z]|[*†‡§¶]{1,3}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def split_lines(words: list[Word]) -> list[Line]:
    """Group consecutive words. The file's own order keeps columns of prose apart."""
    lines: list[Line] = []
    for word in words:
        if lines and _continues(lines[-1][-1], word):
            lines[-1].append(word)
        else:
            lines.append([word])
    return lines


def _continues(previous: Word, word: Word) -> bool:
    first, second = previous.style, word.style
    if first is second:
        return True
    if not (first.is_level and second.is_level):
        return first.is_level == second.is_level
    smaller, larger = sorted((first.size, second.size))
    return abs(first.baseline - second.baseline) < min(0.62 * larger, smaller)


def mark_superscripts(line: Line) -> None:
    pairs = [*pairwise(line), *([(line[1], line[0])] if len(line) > 1 else [])]
    for base, word in pairs:
        if word.style is base.style or not word.style.is_level or word.style.is_invisible:
            continue
        rise = (word.style.baseline - base.style.baseline) / base.style.size
        if max(word.left - base.right, base.left - word.right) > base.style.size:
            continue
        if rise > 0.2 and word.style.size < 0.92 * base.style.size:
            word.is_raised = True
        elif base.is_raised and word is not line[0] and abs(rise) < 0.05:
            # A font's own superscripts share the baseline of the text around them.
            word.is_raised |= word.style.size < 0.92 * max(other.style.size for other in line)


def line_text(line: Line) -> str:
    has_rtl = bool(RIGHT_TO_LEFT.search("".join(word.text for word in line)))
    words = reading_order(line) if has_rtl else line
    parts = [words[0].text, words[0].suffix]
    for previous, word in pairwise(words):
        gap = word.left - previous.right
        is_apart = not has_rtl and (gap > 0.2 * word.style.size or gap < -2 * word.style.size)
        if word.is_raised and not previous.is_raised and not _NEEDS_NO_CARET.fullmatch(word.text):
            parts.append(" ^" if is_apart else "^")
        elif word.follows_space or is_apart or (previous.is_raised and _joins(previous, word)):
            parts.append(" ")
        parts += word.text, word.suffix
    text = _SUPERSCRIPTS.sub(lambda match: "^" + normalize("NFKC", match[0]), "".join(parts))
    if _SURROGATE.search(text):
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return correct_brackets(text) if has_rtl else text


def _joins(raised: Word, word: Word) -> bool:
    return not word.is_raised and raised.text[-1].isalnum() and word.text[0].isalnum()


def inline_footnotes(lines: list[Line]) -> list[Line]:
    """Move each footnote to its mark. One that fits several exponents stays where it is."""
    marks = [pair for line in lines for pair in pairwise(line) if pair[1].is_raised]
    if not marks:
        return lines
    body_size = median(base.style.size for base, _ in marks)
    moved: set[int] = set()
    for index, line in enumerate(lines):
        label = _note_label(line, body_size)
        matching = [
            (base, mark)
            for base, mark in (marks if label else ())
            if mark.text == label and mark.style.baseline > line[0].box.top
        ]
        # A mark after a number or a one-letter unit may be an exponent.
        after_words = [pair for pair in matching if re.search(r"[^\W\d]{3}|[.,)]$", pair[0].text)]
        if not after_words and len(matching) != 1:
            continue
        note = [line[1:]]
        for following in takewhile(lambda x: not _note_label(x, body_size), lines[index + 1 :]):
            last, style = main_style(note[-1]), main_style(following)
            is_next = 0 < last.baseline - style.baseline < 1.5 * last.size
            if not is_next or abs(style.size - last.size) > 0.3:
                break
            note.append(following)
        text = " ".join(unwrap("\n".join(map(line_text, note)), set()).split())
        for _, mark in after_words or matching:
            mark.text, mark.is_raised, mark.follows_space = f"[{label}: {text}]", False, True
        moved.update(range(index, index + len(note)))
    return [line for index, line in enumerate(lines) if index not in moved]


def _note_label(line: Line, body_size: float) -> str:
    if len(line) < 2 or not _MARK.fullmatch(line[0].text):
        return ""
    is_small = not line[0].text.isalpha() and main_style(line).size < 0.92 * body_size
    is_near = line[1].left - line[0].right < 2 * body_size
    has_words = any(word.text[:2].isalpha() for word in line[1:])
    return line[0].text if (line[0].is_raised or is_small) and is_near and has_words else ""
