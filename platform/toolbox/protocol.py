"""The tool interface. A tool takes a model's arguments and returns text for the model."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

from tenants.jobs.leases import Claim

T = TypeVar("T")

MAX_RESULT_LENGTH = 20_000
"""The maximum length of a result, in characters. A longer result is truncated."""
HANDOFF_TOOL = "request_human"
"""The tool that ends a turn. It has no effect of its own: the end of the attempt hands over."""
SCHEDULE_TOOL = "schedule"
"""A model that has this tool is told the time of day."""
REMEMBER_TOOL, FORGET_TOOL = "remember", "forget"
MEMORY_TOOLS = (REMEMBER_TOOL, FORGET_TOOL)
HISTORY_TOOL = "search_history"
TOOLS_WITHOUT_HISTORY = (*MEMORY_TOOLS, HISTORY_TOOL)
"""Later prompts do not get these calls, which would keep a deleted fact or message."""
REPEATABLE_TOOLS = (HANDOFF_TOOL, *MEMORY_TOOLS)
"""The tools whose interrupted calls are made again, because a repeat changes nothing."""
MAX_SCHEMA_LENGTH = 30_000
_TRUNCATION_NOTE = f"\n[Cut here: the result is longer than {MAX_RESULT_LENGTH:,} characters.]"


class ToolError(Exception):
    """A tool call failed. The message is sent to the model, and is safe to show."""


@dataclass(frozen=True, slots=True)
class ContactInfo:
    """The person whose message an attempt answers."""

    id: UUID
    external_id: str
    name: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    verified: bool = False
    """Whether anyone but the person themselves vouches for `external_id`."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"id": str(self.id)}


def contact_variable(contact: ContactInfo | None, name: str) -> str | None:
    """Return the value of a variable such as `contact.name`, or None if the name is no variable.

    A value that the contact lacks is empty.
    """
    match name.split(".", 2):
        case ["contact", "name" | "external_id" as attribute]:
            return getattr(contact, attribute, "")
        case ["contact", "attributes", key] if key:
            return contact.attributes.get(key, "") if contact else ""
    return None


@dataclass(frozen=True, slots=True)
class Caller:
    """The attempt that is calling the tools."""

    claim: Claim
    """The attempt's claim. Its `context` names the workspace, and `work_id` is the attempt's id."""
    session_id: UUID
    epoch: int
    """A counter that increases whenever the session is reset."""
    send_file: Callable[[str, bytes], Awaitable[None]]
    """Attaches a file to the reply, given its name and content. It may raise `ToolError`."""
    contact: ContactInfo | None = None
    """None if no person wrote the message, as in a session without a bot."""
    read_attachment: Callable[[str, int], Awaitable[str | None]] | None = None
    """Returns a page of an attachment's text, given its name and an offset, or None if the
    conversation has no such file. It may raise `ToolError`.
    """
    scratch_clearings: int = 0
    """How often the session's scratch directory was emptied without a reset."""
    offer_buttons: Callable[[list[dict[str, str]]], Awaitable[None]] | None = None
    """Sets the reply's buttons, in the place of any earlier ones. It may raise `ToolError`."""
    simulate: "Callable[[Tool, dict[str, Any]], str | None] | None" = None
    """Set only in a test run. It returns a call's simulated result, or None to run the tool."""
    knowledge_bases: Sequence[UUID] | None = None
    """If set, these replace the saved pipeline's knowledge bases."""

    @property
    def is_test(self) -> bool:
        """Whether this is a test run, which has no session or attempt and must change nothing."""
        return self.simulate is not None

    @property
    def scratch_epoch(self) -> int:
        """A counter that increases whenever the session gets an empty scratch directory."""
        return self.epoch + self.scratch_clearings


@dataclass(frozen=True, slots=True)
class Call:
    arguments: dict[str, Any]
    caller: Caller
    directory: Path
    """The session's scratch directory."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema of the arguments."""
    run: Callable[[Call], Awaitable[str]]
    read_only: bool = False
    """Whether a call changes nothing but the reply. A test run simulates every other tool."""


class SharedSchema(dict[str, Any]):
    """A schema that many attempts use. It must never change, so `derive()` keeps its results."""

    def __init__(self, schema: dict[str, Any]) -> None:
        super().__init__(schema)
        self.derived: dict[Callable[..., Any], Any] = {}


def derive(function: Callable[[dict[str, Any]], T], schema: dict[str, Any]) -> T:
    """Return `function(schema)`, which is computed only once for a `SharedSchema`."""
    if not isinstance(schema, SharedSchema):
        return function(schema)
    if function not in schema.derived:
        schema.derived[function] = function(schema)
    result: T = schema.derived[function]
    return result


def object_schema(optional: dict[str, Any] | None = None, **required: Any) -> dict[str, Any]:
    """Build the JSON Schema of an object with these optional and required properties.

    Each value is either a schema, or the description of a string property.
    """
    properties = {
        name: {"type": "string", "description": schema} if isinstance(schema, str) else schema
        for name, schema in (required | (optional or {})).items()
    }
    return {"type": "object", "properties": properties, "required": list(required)}


def truncate_result(text: str) -> str:
    if len(text) <= MAX_RESULT_LENGTH:
        return text
    return text[: MAX_RESULT_LENGTH - len(_TRUNCATION_NOTE)] + _TRUNCATION_NOTE
