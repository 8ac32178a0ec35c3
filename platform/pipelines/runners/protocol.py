"""A runner takes a prompt and yields events. It touches no database, and knows no adapter."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from providers.models import Provider
from providers.protocol import Text, Turn, Usage
from toolbox.protocol import Caller

if TYPE_CHECKING:
    from pipelines.models import Pipeline


@dataclass(frozen=True, slots=True)
class Step:
    """Progress that people can see. It is committed before the runner goes on.

    In `data`, `tokens` is what it cost, as `[input, output]`. Clients never see a name that begins
    with an underscore.
    """

    kind: str
    text: str
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Prompt:
    pipeline: "Pipeline"
    models: list[tuple[Provider, str]]
    """The pipeline's own, and then its fallbacks."""
    summary: str
    """Of what came before the history."""
    history: list[Turn]
    is_crowded: bool
    """Whether the history is close to the most messages that a prompt is given."""
    question: Turn
    origin: dict[str, Any]
    """The ids of the session, chat and sender, as JSON."""
    steps: list[Step]
    """Those of earlier runs of this attempt, from which to go on."""
    caller: Caller
    take_steering: Callable[[], Awaitable[str]]
    """Takes the messages that were sent to steer this attempt, and gives their text."""


@dataclass(frozen=True, slots=True)
class Restart:
    """The text so far is void, and the answer begins again."""

    reason: str


@dataclass(frozen=True, slots=True)
class Wait:
    """Ends the run. The attempt runs again with a `decision` step, once a person has decided."""

    step: Step


@dataclass(frozen=True, slots=True)
class Summary:
    """Stands, in later prompts, for the history up to and including that exchange."""

    text: str
    last_exchange: int


RunnerEvent = Text | Usage | Restart | Step | Wait | Summary


class RunFailed(Exception):
    """There will be no answer. The message is safe to show to the workspace."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Runner:
    label: str
    run: Callable[[Prompt], AsyncGenerator[RunnerEvent, None]]
    needs: tuple[str, ...] = ()
    """The pipeline's fields that must be filled in."""
    problems_with: Callable[["Pipeline"], dict[str, str]] = lambda pipeline: {}
    """Whatever else would keep it from running, by field."""
    when_busy: str = "queue"
    """For a pipeline that does not say."""
    reads: tuple[str, ...] | None = None
    """The pipeline's settings that it uses. The admin site hides others, unless this is `None`."""


MODEL_SETTINGS = (
    *("provider", "model", "fallbacks", "system_prompt"),
    *("context_tokens", "max_reply_tokens"),
)
