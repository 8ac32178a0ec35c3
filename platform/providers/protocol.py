"""The requests, events and errors that all model protocols share."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Literal, Self

from providers.models import Provider
from tenants.lib.retry import ServiceError
from toolbox.protocol import Tool

# Stored turns keep their provider metadata under this key.
_METADATA_KEY = "keepsakes"

RESERVED_BODY_KEYS = frozenset(
    {
        *("model", "messages", "input", "system", "instructions", "stream", "n"),
        *("tools", "tool_choice", "functions", "function_call"),
        *("previous_response_id", "conversation", "background"),
    }
)
"""The keys of a request's body that carry the conversation, or decide how the answer arrives."""


@dataclass(frozen=True, slots=True)
class Image:
    content_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """The arguments as JSON text, which the model may have malformed."""

    def arguments_to_replay(self) -> dict[str, Any]:
        """Return the arguments as a dict, or an empty dict if they are malformed.

        Servers reject a history with malformed arguments, even from their own model.
        """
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
    """The sender's name, in a group chat."""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """In a tool turn, the id of the call that produced this result."""
    failed: bool = False
    provider_metadata: dict[str, Any] = field(default_factory=dict)
    """Provider metadata to send back with the calls, such as signed reasoning, by `Request.source`.
    """
    exchange: int = 0
    """In a history, a number that a question shares with all the turns that answer it."""
    note: str = ""
    """What the model is told after a user's text, such as that it cannot see an image."""
    quote: str = ""
    """What a user's text replies to, in the form that the model reads before that text."""
    skips_summary: bool = False
    """Whether a summary must leave this turn out, because another session owns its text."""
    changes_later: bool = False
    """Whether later prompts hold this user turn in another form, so a cache must end before it."""

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        data[_METADATA_KEY] = data.pop("provider_metadata")
        return {name: value for name, value in data.items() if value or name == "text"}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        fields = {**data, "calls": tuple(ToolCall(**call) for call in data.get("calls", ()))}
        return cls(provider_metadata=fields.pop(_METADATA_KEY, {}), **fields)


@dataclass(frozen=True, slots=True)
class ModelWarning:
    """Says how a request did less than was asked. The message is safe to show to the workspace."""

    code: str
    message: str


@dataclass(slots=True)
class Receipt:
    """What a server has reported about one call so far. It outlives a call that breaks off."""

    input_tokens: int = 0
    """All input, including the cached tokens and audio tokens below."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    hour_cache_write_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""
    audio_tokens: int = 0
    audio_seconds: Decimal | None = None
    model: str = ""
    """The server's name for the model that answered, which may not be the one in the request."""
    service_tier: str = ""
    is_accepted: bool = False
    """Whether the server began to answer. A refused request costs nothing."""

    @property
    def cached_parts(self) -> tuple[int, int]:
        """The tokens read from and written to the cache, limited to what the input can hold."""
        read = min(self.cache_read_tokens, self.input_tokens)
        return read, min(self.cache_write_tokens, self.input_tokens - read)

    def read_names(self, answer: dict[str, Any]) -> None:
        """Note the model and the service tier, if this part of an answer names them."""
        if (model := answer.get("model")) and isinstance(model, str):
            self.model = model[:200]
        if (tier := answer.get("service_tier")) and isinstance(tier, str):
            self.service_tier = tier[:50]


@dataclass(frozen=True, slots=True)
class Request:
    provider: Provider
    model: str
    turns: Sequence[Turn]
    tools: Sequence[Tool] = ()
    may_call: bool = True
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning_effort: str = ""
    extra_body: dict[str, Any] = field(default_factory=dict)
    """Merged into the request's body, after everything else."""
    response_format: dict[str, Any] | None = None
    """The format that the answer must have, as OpenAI's chat completions describe it."""
    warnings: list[ModelWarning] = field(default_factory=list, compare=False)
    """The client adds to this list while it serves the request. The caller reports them."""
    receipt: Receipt = field(default_factory=Receipt, compare=False)
    """The protocol fills this in while it reads the answer."""

    @property
    def source(self) -> str:
        return f"{self.provider.id}/{self.model}"

    def with_instruction(self, instruction: str) -> Self:
        """Return the request with the instruction at the end of its system prompt."""
        first, *rest = self.turns
        if first.role != "system":
            return replace(self, turns=[Turn("system", instruction), *self.turns])
        return replace(self, turns=[replace(first, text=f"{first.text}\n\n{instruction}"), *rest])

    def warn(self, code: str, message: str) -> None:
        if (warning := ModelWarning(code, message)) not in self.warnings:
            self.warnings.append(warning)

    def stored_output(self, turn: Turn, protocol: str) -> dict[str, Any]:
        """Return what a protocol stored of a turn of the current exchange, or an empty dict.

        A provider can change its protocol, so the metadata names the protocol that stored it.
        """
        stored = turn.provider_metadata.get(self.source)
        if turn.exchange or not isinstance(stored, dict) or stored.get("protocol") != protocol:
            return {}
        return stored


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class RetractedText(Reasoning):
    """All the text so far has turned out to be reasoning, so the answer starts again."""


@dataclass(frozen=True, slots=True)
class Calls:
    """The tool calls that the model requests. This event comes only after a complete answer."""

    calls: tuple[ToolCall, ...]
    provider_metadata: Any = None


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    model: str = ""
    """The name of the last model that was called."""
    finish_reason: str = ""
    """Why the last answer ended: `stop`, `length` or `content_filter`. Empty if it is unknown."""
    estimated: bool = False
    """Whether a server reported no token counts, so that some of these are estimates."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            other.model or self.model,
            other.finish_reason or self.finish_reason,
            self.estimated or other.estimated,
        )


ModelEvent = Text | Reasoning | Calls | Usage


class Cause(Enum):
    """What a server objected to, which decides how a request can be changed to succeed."""

    SETTINGS = auto()
    """The key, the account, the model's name or a parameter. No change to the content can help."""
    NO_VISION = auto()
    """The model takes no images at all."""
    IMAGE = auto()
    """An image's format or size."""


class ModelError(ServiceError):
    """The model gave no complete answer. The message is safe to show to the workspace."""

    def __init__(
        self, code: str, message: str, *, retryable: bool | None = None, retry_after: float = 0
    ) -> None:
        super().__init__(message, retryable=retryable, retry_after=retry_after)
        self.code = code
        self.server_message = ""
        """All that the server said, with its codes. It may hold a secret, so never show it."""
        self.cause: Cause | None = None


CONTEXT_OVERFLOW = "model_context_overflow"
TOOL_CALL_CUT = "tool_call_cut"


def end_answer(request: Request, calls: Calls, usage: Usage, has_text: bool) -> list[ModelEvent]:
    """Return an answer's last events. The calls of an answer that was cut off are left out."""
    if usage.finish_reason == "stop":
        return [calls, usage] if calls.calls else [usage]
    if usage.finish_reason == "content_filter" and not has_text:
        raise ModelError("model_refused", "The model declined to answer.")
    if calls.calls:  # Arguments that were cut off can still be valid JSON.
        request.warn(TOOL_CALL_CUT, "The answer was cut off, so its tool calls were not run.")
    return [usage]
