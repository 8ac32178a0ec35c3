"""What every model protocol takes, yields and raises."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from providers.models import Provider
from toolbox.protocol import Tool


@dataclass(frozen=True, slots=True)
class Image:
    content_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON, if the model got it right."""

    def arguments_to_replay(self) -> dict[str, Any]:
        """Servers refuse a history that holds malformed arguments, even their own model's."""
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return arguments if isinstance(arguments, dict) else {}


@dataclass(frozen=True, slots=True)
class Turn:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    speaker: str = ""
    """Who is talking, in a group."""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """The call whose result this is."""
    failed: bool = False
    keepsakes: dict[str, Any] = field(default_factory=dict)
    """What a server wants back with its calls, such as signed reasoning, by `Request.source`."""
    exchange: int = 0
    """In a history, the same for a question and all that answered it."""

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or name == "text"}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        calls = tuple(ToolCall(**call) for call in data.get("calls", ()))
        return replace(cls(**data), calls=calls)


@dataclass(frozen=True, slots=True)
class Request:
    provider: Provider
    model: str
    turns: Sequence[Turn]
    tools: Sequence[Tool] = ()
    may_call: bool = True
    max_tokens: int | None = None

    @property
    def source(self) -> str:
        return f"{self.provider.id}/{self.model}"


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Calls:
    """The model asks for tools. It comes only with a whole answer."""

    calls: tuple[ToolCall, ...]
    keepsake: Any = None


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    model: str = ""
    """The last one that was asked."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            other.model or self.model,
        )


ModelEvent = Text | Reasoning | Calls | Usage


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
