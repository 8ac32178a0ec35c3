"""What every model protocol takes, yields and raises."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Image:
    content_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Turn:
    role: Literal["system", "user", "assistant"]
    text: str
    speaker: str = ""
    """Who is talking, in a group."""
    images: tuple[Image, ...] = ()


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


class ModelError(Exception):
    """The model gave no whole answer. The message is safe to show to the workspace."""

    def __init__(
        self, code: str, message: str, *, passing: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.code = code
        self.passing = passing
        """Whether the same request may succeed later."""
        self.retry_after = retry_after


CONTEXT_OVERFLOW = "model_context_overflow"
