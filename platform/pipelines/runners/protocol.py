"""The runner interface.

A runner takes a prompt and yields events. It does not use the database or know about adapters.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django import forms

from pipelines.segments import ButtonPressSegment
from providers.models import Provider
from providers.protocol import Text, Turn, Usage
from toolbox.protocol import Caller

if TYPE_CHECKING:
    from bots.notices import Wording
    from pipelines.models import Pipeline


@dataclass(frozen=True, slots=True)
class Step:
    """A progress record that users can see. It is committed before the runner continues.

    `data["tokens"]` is the step's token cost, as `[input, output]`, and `data["estimated"]` is true
    if that is an estimate. Keys of `data` that begin with an underscore are never sent to clients.

    A step that also means that the runner did less than was asked has `data["_warning"]`: a `code`,
    and a `message` if that differs from `text`.
    """

    kind: str
    text: str
    data: dict[str, Any] = field(default_factory=dict)


def usage_to_data(usage: Usage) -> dict[str, Any]:
    """Return the part of a step's data that holds its token cost."""
    tokens = {"tokens": [usage.input_tokens, usage.output_tokens]}
    return {**tokens, "estimated": True} if usage.estimated else tokens


def usage_from_data(data: dict[str, Any]) -> Usage:
    """Return a step's token cost. It is zero if `data["tokens"]` holds anything else."""
    match data:
        case {"tokens": [input_tokens, output_tokens]} if is_count(input_tokens, output_tokens):
            return Usage(input_tokens, output_tokens, estimated=bool(data.get("estimated")))
    return Usage()


def is_count(*values: object) -> bool:
    """Return whether each value is a whole number that is small enough to be stored and summed."""
    return all(isinstance(each, int) and 0 <= each < 2**40 for each in values)


def warning_step(code: str, message: str) -> Step:
    """Return the step that says how the runner did less than was asked.

    It appears in the attempt's `warnings`, once however often it is yielded.
    """
    return Step("warning", message, {"code": code})


def buttons_step(buttons: list[dict[str, str]]) -> Step:
    """Return the step that sets the reply's buttons. The last one counts, and may have none."""
    return Step("buttons", "", {"buttons": buttons})


BUTTONS_TOOL = "offer_buttons"

TRANSCRIPT_LABEL = "[transcribed audio]"
"""In a turn's text, this stands before the words of a voice note."""


@dataclass(frozen=True, slots=True)
class AttachedFile:
    """A file that a user sent, with what was read from it. Its text is untrusted and unescaped."""

    id: str
    exchange: int
    """The `exchange` of the turn that it belongs to, or 0 if that is older than the history."""
    name: str
    content_type: str
    size: int
    url: str
    """Where an API key can download the file."""
    text: str = ""
    """The start of the file's text or transcript."""
    length: int = 0
    """The number of characters in the whole text."""
    error: str = ""
    """Why the file could not be downloaded or read."""
    is_in_turn: bool = False
    """Whether its turn already has the content, as with an image or a short voice note."""


@dataclass(frozen=True, slots=True)
class Prompt:
    pipeline: "Pipeline"
    models: list[tuple[Provider, str]]
    """The pipeline's own model, and then its fallbacks."""
    summary: str
    """A summary of the conversation before `history`."""
    history: list[Turn]
    needs_summary: bool
    """Whether the history is close to the maximum number of messages in a prompt."""
    question: Turn
    origin: dict[str, Any]
    """The ids of the session, chat and sender, as JSON values."""
    steps: list[Step]
    """The steps of earlier runs of this attempt. The runner resumes from them."""
    caller: Caller
    take_steering: Callable[[], Awaitable[str]]
    """Consumes the messages that were sent to steer this attempt, and returns their text."""
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    """A JSON value for each field of the runner's `settings_form`, including the secrets."""
    response_format: dict[str, Any] | None = None
    """The format that the caller asked for, as OpenAI's chat completions describe it."""
    is_history_cut: bool = False
    """Whether the session has older messages that should be in the summary, but are not."""
    files: Sequence[AttachedFile] = ()
    """All of the question's attachments, after the latest documents of earlier turns."""
    presses: Sequence[ButtonPressSegment] = ()
    """The buttons that were pressed in the question. A burst can have several."""
    wording: "Wording | None" = None
    """The reader's language and the bot's rewordings, for the fixed texts in a reply."""


@dataclass(frozen=True, slots=True)
class Restart:
    """Discard the text so far, because the answer starts again."""

    reason: str


@dataclass(frozen=True, slots=True)
class Wait:
    """End the run to wait for a person. The attempt then runs again with a `decision` step."""

    step: Step


@dataclass(frozen=True, slots=True)
class Summary:
    """A summary that replaces the history up to and including `last_exchange` in later prompts."""

    text: str
    last_exchange: int


RunnerEvent = Text | Usage | Restart | Step | Wait | Summary


class RunFailed(Exception):
    """The runner cannot produce an answer. The message is safe to show to the workspace."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Runner:
    label: str
    run: Callable[[Prompt], AsyncGenerator[RunnerEvent, None]]
    needs: tuple[str, ...] = ()
    """The names of the pipeline fields that this runner requires."""
    problems_with: Callable[["Pipeline"], dict[str, str]] = lambda pipeline: {}
    """Returns any other validation errors of a pipeline, by field name."""
    when_busy: str = "queue"
    """The default busy policy, for a pipeline that does not set one."""
    reads: tuple[str, ...] | None = None
    """The pipeline settings that this runner uses. The admin site hides the others, unless this is
    `None`.
    """
    settings_form: type[forms.Form] | None = None
    """Validates the runner's own settings in the API and the admin site. A field's `initial` is its
    default. The runner receives the values as `Prompt.settings`.
    """
    supports_response_format: bool = False
    """Whether the runner follows `Prompt.response_format`. If not, the attempt gets a warning."""
    is_external: bool = True
    """Whether the runner may have effects other than through its tools. A test run starts such a
    runner only if its set allows that.
    """


FILE_SETTINGS = ("transcription_provider", "transcription_model")
"""Documents are read, and audio is transcribed, only for a runner that reads these settings."""

MODEL_SETTINGS = (
    *FILE_SETTINGS,
    *("provider", "model", "fallbacks", "system_prompt", "time_zone"),
    *("context_tokens", "max_reply_tokens", "temperature", "reasoning_effort", "extra_body"),
)
"""The pipeline settings that every runner with a model reads."""
