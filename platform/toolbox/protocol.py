"""A tool takes a model's arguments and returns text for the model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from tenants.work.leases import Claim

MAX_RESULT_LENGTH = 20_000
"""In characters. A longer result is cut."""


class ToolError(Exception):
    """The call did not succeed. The message goes to the model, and is safe to show."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The attempt that uses the tools."""

    claim: Claim
    """Its `context` names the workspace, and its `work_id` is the attempt's id."""
    session_id: UUID
    epoch: int
    """Rises whenever the session is reset."""
    send_file: Callable[[str, bytes], Awaitable[None]]
    """Attach a file, by name and content, to the reply. It may raise `ToolError`."""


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


def takes(optional: dict[str, Any] | None = None, **required: Any) -> dict[str, Any]:
    """The schema of an object with these properties, each a schema or a string's description."""
    properties = {
        name: {"type": "string", "description": shape} if isinstance(shape, str) else shape
        for name, shape in (required | (optional or {})).items()
    }
    return {"type": "object", "properties": properties, "required": list(required)}
