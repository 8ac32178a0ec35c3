"""Boxes and words on a PDF page, in points. The y axis points up, and most text runs along x."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

Colour = tuple[int, int, int]


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def area(self) -> float:
        return max(0, self.width) * max(0, self.height)

    def contains(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def intersection(self, other: "Box") -> "Box":
        """Return the common part. Its width or height is negative if the boxes are apart."""
        return Box(
            max(self.left, other.left),
            max(self.bottom, other.bottom),
            min(self.right, other.right),
            min(self.top, other.top),
        )

    def turned(self, quarters: int) -> "Box":
        """Turn the box clockwise about the origin."""
        box = self
        for _ in range(quarters % 4):
            box = Box(box.bottom, -box.right, box.top, -box.left)
        return box


def enclosing(boxes: Iterable[Box]) -> Box:
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return Box(min(lefts), min(bottoms), max(rights), max(tops))


@dataclass(frozen=True, slots=True)
class Style:
    baseline: float
    size: float
    colour: Colour = (0, 0, 0)
    is_bold: bool = False
    is_invisible: bool = False
    is_level: bool = True
    """Whether the text runs in the same direction as most of the page."""


@dataclass(slots=True, eq=False)
class Word:
    """A word, or the part of a word that has one style and one writing direction."""

    text: str
    left: float
    right: float
    style: Style
    follows_space: bool = True
    is_raised: bool = False
    is_field: bool = False
    suffix: str = ""
    """The address of a link that ends with this word, and the punctuation after it."""

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, self.style.baseline + 0.3 * self.style.size

    @property
    def box(self) -> Box:
        baseline, size = self.style.baseline, self.style.size
        return Box(self.left, baseline - 0.2 * size, self.right, baseline + 0.8 * size)


Line = list[Word]


def main_style(line: Line) -> Style:
    """Return the style of a line's ordinary text, as opposed to its superscripts."""
    return max(line, key=lambda word: (not word.is_raised, len(word.text) * word.style.size)).style


def is_in_margin(word: Word, page: Box) -> bool:
    """Return whether a word is where running headers and footers are."""
    return not 0.1 < (word.style.baseline - page.bottom) / page.height < 0.92
