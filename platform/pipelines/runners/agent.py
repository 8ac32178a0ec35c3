"""The agent runner: answer with a model, which may call tools for a limited number of rounds."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from django.utils.text import Truncator

from pipelines.runners.agent_state import AgentState
from pipelines.runners.conversation import Conversation
from pipelines.runners.file_text import FileTexts, file_budget
from pipelines.runners.protocol import (
    BUTTONS_TOOL,
    Prompt,
    Restart,
    RunFailed,
    RunnerEvent,
    Step,
    Wait,
)
from providers.protocol import Text, ToolCall, Turn
from toolbox.builtin.files import READ_ATTACHMENT
from toolbox.dispatch import open_toolbox
from toolbox.protocol import REPEATABLE_TOOLS

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: it was interrupted, and may or may not have taken "
    "effect. It was not repeated."
)


async def run(prompt: Prompt) -> AsyncGenerator[RunnerEvent, None]:
    pipeline, state = prompt.pipeline, AgentState(prompt.steps)
    async with open_toolbox(_tool_names(prompt), prompt.caller) as toolbox:
        conversation = Conversation(prompt, toolbox.tools)
        problems = [Step("tool_problem", problem) for problem in toolbox.problems]
        for event in (*problems, *await conversation.summarise_if_long(), state.usage):
            yield event
        yield Text(state.text)

        while True:
            while state.pending_calls:
                call = state.pending_calls[0]
                name = toolbox.configured_name(call.name)
                if pipeline.needs_approval(name) and not _is_decided_or_started(call, state):
                    yield Wait(_tool_step("approval", call, name, arguments=call.arguments))
                    return
                async for step in _run_tool_call(call, name, toolbox, state):
                    yield state.apply_step(step)
            if state.handoff_reason is not None:
                return
            if state.rounds and (steering := await prompt.take_steering()):
                state.turns.append(Turn("user", steering, prompt.question.speaker))

            may_call = state.rounds < pipeline.max_tool_rounds
            async with aclosing(_next_round(conversation, state, may_call)) as events:
                async for event in events:
                    yield event
            if not conversation.reply.calls:
                return
            if not may_call:
                problem = f"The model still asked for tools after the last round ({state.rounds})."
                raise RunFailed("too_many_rounds", problem)
            yield state.record_tool_plan(conversation.reply)


def _tool_names(prompt: Prompt) -> list[str]:
    """Return the pipeline's tools, and the paging tool if a file is too long for the prompt."""
    names = list(prompt.pipeline.tools)
    if prompt.files and FileTexts(prompt.files, file_budget(prompt.pipeline)).cut_files:
        names.append(READ_ATTACHMENT.name)
    return names


async def _next_round(
    conversation: Conversation, state: AgentState, may_call: bool
) -> AsyncGenerator[RunnerEvent, None]:
    """Stream the model's next round. Its text follows the earlier rounds as a new paragraph."""
    earlier_text = state.text
    separator = earlier_text and "\n\n"
    # A model that has written its question and offered buttons often has nothing to add.
    is_complete = bool(earlier_text) and _has_just_offered_buttons(state)
    async with aclosing(
        conversation.ask(state.turns, may_call, may_be_empty=is_complete)
    ) as events:
        async for event in events:
            if isinstance(event, Text):
                event, separator = Text(separator + event.text), ""
            yield event
            if isinstance(event, Restart):
                separator = earlier_text and "\n\n"
                yield Text(earlier_text)


def _has_just_offered_buttons(state: AgentState) -> bool:
    match state.turns[-2:]:
        case [Turn(calls=[call]), Turn(role="tool", failed=False)]:
            return call.name == BUTTONS_TOOL
    return False


def _is_decided_or_started(call: ToolCall, state: AgentState) -> bool:
    return call.id in state.decisions or call.id in state.started_calls


async def _run_tool_call(
    call: ToolCall, name: str, toolbox: Any, state: AgentState
) -> AsyncIterator[Step]:
    decision = state.decisions.get(call.id)
    if call.id in state.started_calls and name not in REPEATABLE_TOOLS:
        text, failed = UNKNOWN_OUTCOME, True
    elif decision and not decision.data["allowed"]:
        text, failed = f"The call was not made. {decision.text}", True
    else:
        yield _tool_step("tool_call", call, name)
        outcome = await toolbox.call(call.name, call.arguments)
        text, failed = outcome.text or "(no output)", outcome.failed
    yield Step("tool_result", text, {"call_id": call.id, "tool": name, "failed": failed})


def _tool_step(kind: str, call: ToolCall, name: str, **more: str) -> Step:
    text = Truncator(f"{name} {call.arguments[:1000]}").chars(500)
    return Step(kind, text, {"call_id": call.id, "tool": name, **more})
