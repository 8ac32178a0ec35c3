"""An agent's state, rebuilt from its steps so that another worker can resume after any step."""

import json
from collections.abc import Iterable
from dataclasses import astuple, replace
from typing import Any
from uuid import UUID

from pipelines.runners.conversation import Reply
from pipelines.runners.protocol import Step, usage_from_data, usage_to_data
from pipelines.segments import buttons_in, parse_segment
from providers.protocol import ToolCall, Turn, Usage
from toolbox.protocol import HANDOFF_TOOL, TOOLS_WITHOUT_HISTORY


class AgentState:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.file_ids: list[str] = []
        self.buttons: list[dict[str, str]] = []
        self.turns: list[Turn] = []
        self.rounds = 0
        self.usage = Usage()
        self.pending_calls: list[ToolCall] = []
        """The calls that the model requested and that have no result yet."""
        self.started_calls: set[str] = set()
        self.decisions: dict[str, Step] = {}
        self.handoff_reason: str | None = None
        """The model's reason, once it has successfully asked for a person."""
        for step in steps:
            self.apply_step(step)

    @property
    def text(self) -> str:
        """The text that the model wrote between its tool calls. The reply begins with it."""
        return "\n\n".join(turn.text for turn in self.turns if turn.calls and turn.text.strip())

    @property
    def tool_history(self) -> list[Turn]:
        """The finished tool calls and their results, for later prompts.

        The model's text is left out, because the reply already contains it. So are the calls of
        `TOOLS_WITHOUT_HISTORY`.
        """
        history = []
        calls = [call for turn in self.turns for call in turn.calls]
        left_out = {
            each.id
            for each in calls
            if each in self.pending_calls or each.name in TOOLS_WITHOUT_HISTORY
        }
        for turn in self.turns:
            finished = tuple(call for call in turn.calls if call.id not in left_out)
            if finished:
                metadata = turn.provider_metadata if finished == turn.calls else {}
                history.append(replace(turn, text="", calls=finished, provider_metadata=metadata))
            elif turn.role == "tool" and turn.call_id not in left_out:
                history.append(turn)
        return history

    def apply_step(self, step: Step) -> Step:
        """Update the state with a step, and return the step.

        Another runner may use the same kinds. Without the agent's data, its steps change nothing.
        """
        self.usage += usage_from_data(step.data)
        match step.kind, step.data:
            case "tool_plan", {"turn": stored} if turn := parse_tool_plan(stored):
                self.turns.append(turn)
                self.rounds, self.pending_calls = self.rounds + 1, list(turn.calls)
            case "file", {"attachment_id": str(attachment_id)} if _is_uuid(attachment_id):
                self.file_ids.append(attachment_id)
            case "buttons", {"buttons": list(buttons)}:
                self.buttons = buttons_in([parse_segment({"type": "buttons", "buttons": buttons})])
            case "decision", {"call_id": str(call_id)}:
                self.decisions[call_id] = step
            case "tool_call", {"call_id": str(call_id)}:
                self.started_calls.add(call_id)
            case "tool_result", {"call_id": str(call_id), "failed": failed} if any(
                call.id == call_id for call in self.pending_calls
            ):
                if step.data.get("tool") == HANDOFF_TOOL and not failed:
                    asked = next(call for call in self.pending_calls if call.id == call_id)
                    self.handoff_reason = _reason_of(asked)
                self.turns.append(Turn("tool", step.text, call_id=call_id, failed=bool(failed)))
                self.pending_calls = [call for call in self.pending_calls if call.id != call_id]
        return step

    def record_tool_plan(self, reply: Reply) -> Step:
        """Record the tool calls of a reply, and return the `tool_plan` step.

        Missing and repeated call ids are replaced, because some servers send no ids, or the same
        ids every time.
        """
        assert reply.calls is not None
        used_ids, calls = {call.id for turn in self.turns for call in turn.calls} | {""}, []
        for number, call in enumerate(reply.calls.calls):
            call_id = f"call_{self.rounds}_{number}" if call.id in used_ids else call.id
            used_ids.add(call_id)
            calls.append(replace(call, id=call_id))
        metadata = {reply.source: reply.calls.provider_metadata}
        turn = Turn("assistant", reply.text, calls=tuple(calls), provider_metadata=metadata)
        data = {"turn": turn.to_json(), **usage_to_data(reply.usage)}
        names = ", ".join(call.name for call in calls)
        return self.apply_step(Step("tool_plan", names, data))


def parse_tool_plan(stored: Any) -> Turn | None:
    """Return the turn that `record_tool_plan()` stored, or None for anything else."""
    try:
        turn = Turn.from_json(stored)
    except (TypeError, AttributeError):
        return None
    texts = [turn.text, *(value for call in turn.calls for value in astuple(call))]
    if all(isinstance(each, str) for each in texts) and isinstance(turn.provider_metadata, dict):
        return Turn(
            "assistant", turn.text, calls=turn.calls, provider_metadata=turn.provider_metadata
        )
    return None


def _reason_of(call: ToolCall) -> str:
    try:
        return str(json.loads(call.arguments)["reason"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""


def _is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False
