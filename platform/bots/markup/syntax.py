"""The terms in which a network's markup is described."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

BREAKER = "\N{ZERO WIDTH SPACE}"
NOTHING = re.compile(r"(?!)")


@dataclass(frozen=True)
class Part:
    """One message, in the network's markup and without it."""

    text: str
    plain: str


@dataclass(frozen=True)
class Syntax:
    """How things are written. The defaults write no markup."""

    # By kind of mark, block or frame. `{}` is the content, and `url` a link that shows its address.
    templates: Mapping[str, str] = field(default_factory=dict, hash=False)
    escape: Callable[[str], str] = str
    escape_code: Callable[[str], str] = str
    escape_address: Callable[[str], str] = str
    escape_line: Callable[[str], str] = str
    code_span: Callable[[str], str] | None = None  # Where a template is not enough.
    bullet: str = "•"
    # Marks whose delimiters are not recognised in the middle of a word.
    between_words: frozenset[str] = frozenset()
    # Blocks and marks nest freely and newlines mean nothing, as in a web page.
    nests: bool = False
    styled_labels: bool = True


@dataclass(frozen=True)
class Dialect:
    limit: int
    size: Callable[[Part], int]
    syntax: Syntax = field(default_factory=Syntax)
    plain: Syntax = field(default_factory=Syntax)
    max_tags: int | None = None
    schemes: tuple[str, ...] = ("http:", "https:", "mailto:")
    # Matches the start of a ping or control code, up to where `BREAKER` goes.
    control: re.Pattern[str] = NOTHING
    code_is_inert: bool = False

    def load(self, part: Part) -> float:
        """How full a message is. It fits up to 1."""
        tags = part.text.count("</") / self.max_tags if self.max_tags else 0
        return max(self.size(part) / self.limit, tags)

    def defuse(self, text: str) -> str:
        return self.control.sub(rf"\g<0>{BREAKER}", text)
