"""Answer with a model, which may call tools for a bounded number of rounds."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from django.utils.text import Truncator

from pipelines.runners.conversation import Conversation
from pipelines.runners.journal import Journal
from pipelines.runners.protocol import Prompt, Restart, RunFailed, RunnerEvent, Step, Wait
from providers.protocol import Text, ToolCall, Turn
from toolbox.dispatch import open_toolbox

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: it was interrupted, and may or may not have taken "
    "effect. It was not repeated."
)


async def run(prompt: Prompt) -> AsyncGenerator[RunnerEvent, None]:
    pipeline, journal = prompt.pipeline, Journal(prompt.steps)
    async with open_toolbox(pipeline.tools, prompt.caller) as toolbox:
        conversation = Conversation(prompt, toolbox.tools)
        problems = [Step("tool_problem", problem) for problem in toolbox.problems]
        for event in (*problems, *await conversation.summarise_if_long(), journal.usage):
            yield event
        yield Text(journal.text)

        while True:
            while journal.open_calls:
                call = journal.open_calls[0]
                name = toolbox.configured_name(call.name)
                if pipeline.needs_approval(name) and not _is_settled(call, journal):
                    yield Wait(_describe("approval", call, name, arguments=call.arguments))
                    return
                async for step in _carry_out(call, name, toolbox, journal):
                    yield journal.note(step)
            if journal.rounds and (steering := await prompt.take_steering()):
                journal.turns.append(Turn("user", steering))

            may_call = journal.rounds < pipeline.max_tool_rounds
            async with aclosing(_next_round(conversation, journal, may_call)) as events:
                async for event in events:
                    yield event
            if not conversation.reply.calls:
                return
            if not may_call:
                problem = f"The model still wanted tools after round {journal.rounds}, its last."
                raise RunFailed("too_many_rounds", problem)
            yield journal.plan(conversation.reply)


async def _next_round(
    conversation: Conversation, journal: Journal, may_call: bool
) -> AsyncGenerator[RunnerEvent, None]:
    """Its text follows that of the earlier rounds, as a new paragraph."""
    so_far = journal.text
    gap = so_far and "\n\n"
    async with aclosing(conversation.ask(journal.turns, may_call, bool(so_far))) as events:
        async for event in events:
            if isinstance(event, Text):
                event, gap = Text(gap + event.text), ""
            yield event
            if isinstance(event, Restart):
                gap = so_far and "\n\n"
                yield Text(so_far)


def _is_settled(call: ToolCall, journal: Journal) -> bool:
    return call.id in journal.decisions or call.id in journal.begun


async def _carry_out(
    call: ToolCall, name: str, toolbox: Any, journal: Journal
) -> AsyncIterator[Step]:
    decision = journal.decisions.get(call.id)
    if call.id in journal.begun:
        text, failed = UNKNOWN_OUTCOME, True
    elif decision and not decision.data["allowed"]:
        text, failed = f"The call was not made. {decision.text}", True
    else:
        yield _describe("tool_call", call, name)
        outcome = await toolbox.call(call.name, call.arguments)
        text, failed = outcome.text or "(no output)", outcome.failed
    yield Step("tool_result", text, {"call_id": call.id, "tool": name, "failed": failed})


def _describe(kind: str, call: ToolCall, name: str, **more: str) -> Step:
    text = Truncator(f"{name} {call.arguments[:1000]}").chars(500)
    return Step(kind, text, {"call_id": call.id, "tool": name, **more})
