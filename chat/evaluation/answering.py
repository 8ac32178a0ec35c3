"""Answer a test case as a real attempt would, but store, send and change nothing."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from bots.messages import ChatType
from bots.notices import Wording
from chat.attempts.finish import ReplyBlocked
from chat.attempts.prompt import build_conversation
from chat.attempts.streaming import filter_buttons
from chat.attempts.system_prompt import build_system_prompt
from chat.attempts.warnings import CUT_OFF, MAX_WARNINGS, clean_warning, warning_of
from chat.evaluation.checks import Answer
from chat.inbound.stages import StageCrashed, run_stages_for_test
from chat.models import Message, Session, TestResult
from pipelines.models import Pipeline, models_with_fallbacks
from pipelines.runner_settings import settings_for_prompt
from pipelines.runners import RUNNERS
from pipelines.runners.agent_state import AgentState
from pipelines.runners.protocol import Prompt, Restart, RunFailed, Step, Wait
from pipelines.runners.validation import check_event, clean_model_name, clean_step, invalid_event
from pipelines.segments import clean_buttons
from pipelines.stages import find_output_filter
from pipelines.stages.protocol import Command, Stop
from pipelines.stages.triggers import HUMAN_COMMAND
from providers.protocol import Text, Turn, Usage
from tenants.jobs.fair_shares import Throttle
from tenants.jobs.leases import Claim
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import database_now
from toolbox.protocol import Caller, Tool, ToolError

MAX_REPLY_CHARACTERS = 200_000
MAX_RECORDED_CALLS = 100
MAX_ARGUMENTS_LENGTH = 2000
SIMULATED_RESULT = (
    "[Simulated result] This is a test, so the tool was not really called, and it returned no "
    "data. Continue as if the call had succeeded."
)


def prepare_prompt(
    claim: Claim, case: TestResult, pipeline: Pipeline, answer: Answer
) -> Prompt | None:
    """Run the stages and build the prompt, or return None if a stage stops the question.

    This runs in the claim's transaction. It raises `RunFailed` if the case cannot be answered.
    """
    session = Session(id=case.id, chat_type=ChatType.PERSON, pipeline=pipeline)  # Never saved.
    messages, turn = [], 0
    for index, each in enumerate([*case.history, {"role": "user", "text": case.question}]):
        text, stop = each["text"], None
        if each["role"] == Message.Role.USER:
            screened, turn = run_stages_for_test(session, pipeline, text), turn + 1
            text, stop = screened.inbound.text, screened.stop
        if isinstance(stop, StageCrashed):
            raise RunFailed("internal_error", str(stop))
        if stop is None:
            messages.append(Message(role=each["role"], text=text, turn=turn))
        elif index < len(case.history):
            _warn(answer, "turn_stopped", f"A stage stopped an earlier turn. {stop}")
        else:
            answer.handed_over = isinstance(stop, Command) and stop.name == HUMAN_COMMAND
            reason = stop.detail or stop
            _warn(answer, "not_answered", f"The stage {screened.stage} stopped this. {reason}")
            return None
    turns = [built.turn for each in messages for built in build_conversation(session, [each])]
    return _build_prompt(claim, case, pipeline, turns, answer)


def _build_prompt(
    claim: Claim, case: TestResult, tested: Pipeline, turns: list[Turn], answer: Answer
) -> Prompt:
    pipeline, now = copy(tested), database_now().astimezone(ZoneInfo(tested.time_zone))
    pipeline.system_prompt = build_system_prompt(tested.system_prompt, "", None, now)
    pipeline.tools_needing_approval = []
    return Prompt(
        pipeline=pipeline,
        models=models_with_fallbacks(pipeline),
        summary="",
        history=turns[:-1],
        needs_summary=False,
        question=turns[-1],
        origin={
            "session_id": str(case.id),
            "chat": None,
            "sender": {"id": "", "name": ""},
            "test": True,
        },
        steps=[],
        caller=Caller(
            claim,
            case.id,
            0,
            _refuse_file,
            offer_buttons=partial(_offer_buttons, pipeline, answer),
            simulate=partial(_simulate, tested.needs_approval, answer),
            knowledge_bases=pipeline.knowledge_bases,
        ),
        take_steering=_no_steering,
        settings=settings_for_prompt(pipeline),
        wording=Wording(),
    )


def _simulate(
    needs_approval: Callable[[str], bool], answer: Answer, tool: Tool, arguments: dict[str, Any]
) -> str | None:
    """Record a call, and return its simulated result unless it is safe to make without a person."""
    is_simulated = not tool.read_only or needs_approval(tool.name)
    is_new = all(each["tool"] != tool.name for each in answer.tool_calls)
    if is_new or len(answer.tool_calls) < MAX_RECORDED_CALLS:
        text = json.dumps(arguments, ensure_ascii=False)[:MAX_ARGUMENTS_LENGTH]
        answer.tool_calls.append({"tool": tool.name, "arguments": text, "simulated": is_simulated})
    return SIMULATED_RESULT if is_simulated else None


async def _offer_buttons(pipeline: Pipeline, answer: Answer, buttons: list[dict[str, str]]) -> None:
    try:
        await _set_buttons(pipeline, answer, clean_buttons(buttons))
    except (ValueError, Stop) as error:
        raise ToolError(f"The buttons were not accepted. {error}") from None


async def _set_buttons(pipeline: Pipeline, answer: Answer, given: object) -> None:
    *warnings, step = await filter_buttons(find_output_filter(pipeline.stages), given)
    for warning in filter(None, map(warning_of, warnings)):
        _warn(answer, **warning)
    answer.buttons = step.data["buttons"]


def _describe_button(button: dict[str, str]) -> str:
    return f"Button: {button['label']} {button.get('url', '')}".strip()


async def _refuse_file(name: str, content: bytes) -> NoReturn:
    raise ToolError("This is a test, so no file can be sent.")


async def _no_steering() -> str:
    return ""


async def generate_answer(prompt: Prompt, answer: Answer) -> None:
    """Run the runner and the output filter, and fill in `answer`, or raise `RunFailed`."""
    try:
        await _consume_runner_events(prompt, answer)
    except Stop as stop:
        answer.reply = ""
        raise RunFailed("reply_blocked", f"{ReplyBlocked(stop)} {stop.detail}".strip()) from None


async def _consume_runner_events(prompt: Prompt, answer: Answer) -> None:
    output_filter = find_output_filter(prompt.pipeline.stages)
    throttle = Throttle(prompt.caller.claim.context.workspace_id)
    steps: list[Step] = []
    finish_reason, length = "", 0

    async def flush_filter() -> None:
        if output_filter:
            answer.reply += await asyncio.to_thread(output_filter.end)

    async with aclosing(RUNNERS[prompt.pipeline.runner].run(prompt)) as events:
        async for event in events:
            if throttle.spend():  # A runner may never await.
                await throttle.pause()
            check_event(event)
            match event:
                case Text(text):
                    if (length := length + len(text)) > MAX_REPLY_CHARACTERS:
                        limit = f"{MAX_REPLY_CHARACTERS:,} characters"
                        raise RunFailed("reply_too_long", f"A test keeps a reply of {limit}.")
                    text = sanitize_for_postgres(text)
                    answer.reply += output_filter.feed(text) if output_filter else text
                case Usage():
                    answer.usage += replace(event, model=clean_model_name(event.model))
                    finish_reason = event.finish_reason or finish_reason
                case Restart():
                    answer.reply, finish_reason, length = "", "", 0
                    if output_filter:
                        output_filter.restart()
                case Step():
                    steps.append(step := clean_step(event))
                    if warning := warning_of(step):
                        _warn(answer, **warning)
                    if step.kind == "tool_plan":
                        await flush_filter()
                    elif step.kind == "buttons" and "buttons" in step.data:
                        try:
                            await _set_buttons(prompt.pipeline, answer, step.data["buttons"])
                        except ValueError as error:
                            raise invalid_event(step, str(error)) from None
                case Wait():
                    raise RunFailed("approval_needed", "The runner waits for a person's approval.")
    await flush_filter()
    if cut_off := CUT_OFF.get(finish_reason):
        if not (answer.reply.strip() or answer.buttons):
            raise RunFailed(cut_off.data["code"], cut_off.text)
        _warn(answer, cut_off.data["code"], cut_off.text)
    answer.handed_over = AgentState(steps).handoff_reason is not None
    answer.citations = _citations(steps, answer.reply)
    if buttons := "\n".join(map(_describe_button, answer.buttons)):  # A customer reads these too.
        answer.reply = f"{answer.reply}\n\n{buttons}".lstrip()


def _citations(steps: list[Step], reply: str) -> list[dict[str, str]]:
    """Return the documents and pages that the reply cites. A runner also records uncited ones."""
    sources = (step.data for step in steps if step.kind == "source")
    cited = (
        tuple(str(each.get(name) or "") for name in ("title", "url", "document_id"))
        for each in sources
        if f"[{each.get('number')}]" in reply
    )
    return [{"title": t, "url": u, "document_id": d} for t, u, d in dict.fromkeys(cited)]


def _warn(answer: Answer, code: str, message: str) -> None:
    warning = clean_warning({"code": code, "message": message})
    if warning not in answer.warnings and len(answer.warnings) < MAX_WARNINGS:
        answer.warnings.append(warning)
