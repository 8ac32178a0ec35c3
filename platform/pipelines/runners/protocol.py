"""A runner takes a prompt and yields events. It touches no database, and knows no adapter."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from providers.protocol import Text, Turn, Usage

if TYPE_CHECKING:
    from pipelines.models import Pipeline


@dataclass(frozen=True, slots=True)
class Prompt:
    pipeline: "Pipeline"
    """With its provider loaded."""
    history: list[Turn]
    question: Turn


@dataclass(frozen=True, slots=True)
class Restart:
    """The text so far is void, and the answer begins again."""

    reason: str


RunnerEvent = Text | Usage | Restart


class RunFailed(Exception):
    """There will be no answer. The message is safe to show to the workspace."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Runner:
    label: str
    run: Callable[[Prompt], AsyncGenerator[RunnerEvent, None]]
    needs_model: bool = False
