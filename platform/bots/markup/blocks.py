"""A reply as a flat list of blocks, each of which knows what it lies within."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Mark(NamedTuple):
    """`strong`, `em`, `s`, `code`, `link`, a table's `th` or `td`, or the `bar` between cells."""

    kind: str
    address: str = ""


class Run(NamedTuple):
    text: str
    marks: tuple[Mark, ...] = ()  # Outermost first.


@dataclass(frozen=True, eq=False)
class Frame:
    """A `blockquote`, `ul`, `ol`, `li` or `table`. Its blocks share the one instance."""

    kind: str
    number: int | None = None


@dataclass(frozen=True)
class Block:
    """A `p`, a list's bare `line`, `h1` to `h6`, `pre`, `hr` or `tr`."""

    kind: str
    runs: list[Run]
    frames: tuple[Frame, ...] = ()  # Outermost first.
    begins: tuple[Frame, ...] = ()  # The list items whose marker stands before this block.
    language: str = ""


CODE = Mark("code")
BAR = Run(" | ", (Mark("bar"),))


def text_of(runs: Iterable[Run]) -> str:
    return "".join(run.text for run in runs)


def link_of(run: Run) -> Mark | None:
    return next((mark for mark in run.marks if mark.kind == "link"), None)


def spelled_out(label: str, address: str) -> str:
    """What must follow a label where it cannot be a link."""
    return "" if address in (label, f"mailto:{label}") else f" ({address})"
