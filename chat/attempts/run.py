"""Run a claimed attempt: build its prompt, stream its runner's events, and finish it.

The coroutines here run on the worker's event loop and hold no lock or transaction. Each write goes
through `run_in_transaction()`, which opens a short unit of work.
"""

import asyncio
import logging
from contextlib import aclosing, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from uuid import UUID
from zoneinfo import ZoneInfo

from django.core.files.base import ContentFile
from django.db import OperationalError

from chat.attachments.storage import store_upload
from chat.attempts import steps
from chat.attempts.claim import claim_attempt
from chat.attempts.files.documents import read_page, without_page
from chat.attempts.files.loading import load_attachments
from chat.attempts.finish import ReplyBlocked, finish_attempt, record_costs_if_deleted
from chat.attempts.previews import mark_if_cancelled, show_preview
from chat.attempts.prompt import burst_text
from chat.attempts.state import Outcome, Run
from chat.attempts.streaming import Draft
from chat.attempts.system_prompt import build_system_prompt
from chat.attempts.warnings import warning_of
from chat.sessions.locking import SessionGone
from pipelines.runner_settings import settings_for_prompt
from pipelines.runners import RUNNERS
from pipelines.runners.agent_state import AgentState
from pipelines.runners.protocol import (
    Prompt,
    Restart,
    RunFailed,
    Step,
    Summary,
    Wait,
    warning_step,
)
from pipelines.runners.validation import (
    check_event,
    clean_approval,
    clean_model_name,
    clean_step,
    invalid_event,
)
from pipelines.segments import clean_buttons
from pipelines.stages.protocol import Stop
from providers.costs.charges import charging_to
from providers.protocol import Text, Usage
from tenants.errors import Fenced, Refusal
from tenants.jobs.cancellation import wait_for_cancel
from tenants.jobs.event_loop import in_thread_for, in_unit
from tenants.jobs.executor import Job, run_in_transaction
from tenants.jobs.fair_shares import Throttle
from tenants.jobs.leases import LeaseLost
from tenants.jobs.supervision import CRASHES
from tenants.lib.text import sanitize_for_postgres
from toolbox.protocol import SCHEDULE_TOOL, Caller, ToolError

MAX_RUN_SECONDS = 30 * 60
MAX_FILES = 20
# A long text is added in pieces, because the output filter runs on the event loop.
PIECE_CHARACTERS = 8192
CHARACTERS_PER_UNIT = 128

logger = logging.getLogger(__name__)


def claim_attempt_job(attempt_id: UUID) -> Job | None:
    """Handle an attempt's wake-up: claim the attempt, and return the job that runs it.

    `claim_attempt()` locks the session. After the claim commits, the worker runs `_run_attempt()`
    on its event loop and keeps the lease renewed.
    """
    run = claim_attempt(attempt_id)
    return Job(run.claim, partial(_run_and_account, run)) if run else None


async def _run_and_account(run: Run) -> None:
    """Run the attempt. If it is deleted meanwhile, its model calls are still counted."""
    try:
        await _run_attempt(run)
    except (SessionGone, LeaseLost):
        with suppress(Fenced):
            await in_unit(run.claim.context, record_costs_if_deleted, run)
        raise


async def _run_attempt(run: Run) -> None:
    """Generate the reply, and pass the outcome to `finish_attempt()`."""
    draft = Draft(run)
    outcome: Outcome
    try:
        async with show_preview(run, draft):
            outcome = await _generate_reply(run, draft)
    except RunFailed as failure:
        outcome = failure
    except Stop as stop:
        outcome = ReplyBlocked(stop)
    except LeaseLost:
        outcome = None  # The attempt is being cancelled, or else the commit below fails too.
    except (Fenced, OperationalError):
        raise
    except CRASHES:
        logger.exception("The runner of attempt %s crashed", run.attempt.id)
        outcome = RunFailed(
            "internal_error", "The runner crashed. See the server log for the cause."
        )
    await run_in_transaction(run.claim, finish_attempt, run, draft.text, outcome, ends_lease=True)
    await mark_if_cancelled(run, draft.text)


async def _generate_reply(run: Run, draft: Draft) -> Outcome:
    """Fill the draft until the runner ends, the attempt is cancelled, or the time limit passes.

    Return None if the attempt was cancelled or its lease was lost.
    """
    with charging_to(run.ledger):
        runner = asyncio.create_task(_consume_runner_events(run, draft))
    tasks: list[asyncio.Task[Outcome]] = [
        runner,
        asyncio.create_task(draft.run_checkpoints()),
        asyncio.create_task(wait_for_cancel(run.claim)),
    ]
    try:
        done, _ = await asyncio.wait(
            tasks, timeout=MAX_RUN_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        for task in tasks:
            task.cancel()
        draft.close()
    if not done:
        raise RunFailed("timeout", f"There was no answer in {MAX_RUN_SECONDS // 60} minutes.")
    return done.pop().result()


async def _consume_runner_events(run: Run, draft: Draft) -> Usage | Wait:
    """Start the pipeline's runner and handle its events.

    Return its usage, or its request to wait.
    """
    prompt, usage = await _build_prompt(run, draft), Usage()
    runner = RUNNERS[prompt.pipeline.runner]
    if prompt.response_format and not runner.supports_response_format:
        prompt = replace(prompt, response_format=None)
        problem = f"The runner {prompt.pipeline.runner} cannot reply in the requested format."
        await _save_step(run, draft, warning_step("response_format_ignored", problem))
    throttle = Throttle(run.claim.context.workspace_id)
    async with aclosing(runner.run(prompt)) as events:
        async for event in events:
            if throttle.spend():  # A runner may never await.
                await throttle.pause()
            check_event(event)
            match event:
                case Text(text):
                    for start in range(0, len(text), PIECE_CHARACTERS):
                        piece = text[start : start + PIECE_CHARACTERS]
                        draft.append(sanitize_for_postgres(piece))
                        if throttle.spend(len(piece) // CHARACTERS_PER_UNIT):
                            await throttle.pause()
                case Usage():
                    usage += replace(event, model=clean_model_name(event.model))
                    run.attempt.usage_estimated |= bool(event.estimated)
                case Restart(reason):
                    usage = replace(usage, finish_reason="")
                    await draft.restart(sanitize_for_postgres(reason))
                case Step():
                    await _save_step(run, draft, event)
                case Summary(text):
                    summary = replace(event, text=sanitize_for_postgres(text))
                    await run_in_transaction(run.claim, steps.save_summary, run, summary)
                case Wait(step):
                    await draft.end()
                    return Wait(clean_approval(step))
    await draft.end()
    return usage


async def _save_step(run: Run, draft: Draft, step: Step) -> None:
    """Filter a runner's step and commit it."""
    if step.kind == "warning" and (warning := warning_of(step)):
        step = warning_step(**warning)
    elif step.kind == "tool_result":
        step = without_page(run, step)
    step = clean_step(step)
    if step.kind == "reasoning":
        step = replace(step, text=await draft.filter_text(step.text))
    elif step.kind == "buttons" and "buttons" in step.data:
        try:
            step = await _filter_buttons(run, draft, step.data["buttons"])
        except ValueError as error:
            raise invalid_event(step, str(error)) from None
    elif step.kind == "tool_plan":  # Filter the text so far before any tool is called.
        await draft.end()
    await run_in_transaction(run.claim, steps.add_step, run, step)
    run.steps.append(step)


async def _filter_buttons(run: Run, draft: Draft, given: object) -> Step:
    """Return the step for a runner's buttons. Raise `ValueError`, or the output filter's `Stop`."""
    *warnings, step = await draft.filter_buttons(given)
    for warning in warnings:
        await _save_step(run, draft, warning)
    return step


async def _offer_buttons(run: Run, draft: Draft, buttons: list[dict[str, str]]) -> None:
    """Commit the buttons that a tool offers, so that the reply has them even after a crash."""
    if run.response_format:
        raise ToolError("A reply in a fixed format cannot have buttons.")
    try:
        step = await _filter_buttons(run, draft, clean_buttons(buttons))
    except (ValueError, Stop) as error:
        raise ToolError(f"The buttons were not accepted. {error}") from None
    await run_in_transaction(run.claim, steps.add_step, run, step)
    run.steps.append(step)


async def _build_prompt(run: Run, draft: Draft) -> Prompt:
    """Build the runner's prompt. This waits for any attachments that are still downloading."""
    pipeline = copy(run.attempt.pipeline)
    assert pipeline is not None
    pipeline.system_prompt = build_system_prompt(
        pipeline.system_prompt,
        run.instructions,
        run.contact,
        run.attempt.created_at.astimezone(ZoneInfo(pipeline.time_zone)),
        with_time=run.attempt.is_scheduled or SCHEDULE_TOOL in pipeline.tools,
    )
    (*history, question), files = await load_attachments(run)
    if run.memory_note:  # After the question, it leaves the system prompt and history cacheable.
        note = "\n".join(filter(None, [question.note, run.memory_note]))
        question = replace(question, note=note, changes_later=True)
    return Prompt(
        pipeline=pipeline,
        models=run.models,
        summary=run.summary,
        history=history,
        needs_summary=run.needs_summary,
        is_history_cut=run.is_history_cut,
        question=question,
        files=files,
        presses=run.conversation[-1].presses,
        origin=run.origin,
        steps=list(run.steps),
        caller=Caller(
            run.claim,
            run.attempt.session_id,
            run.epoch,
            partial(_attach_file, run, draft),
            contact=run.contact,
            read_attachment=partial(read_page, run),
            scratch_clearings=run.scratch_clearings,
            offer_buttons=partial(_offer_buttons, run, draft),
        ),
        take_steering=partial(_take_steering_text, run),
        settings=settings_for_prompt(pipeline),
        response_format=run.response_format,
        wording=run.wording,
    )


async def _take_steering_text(run: Run) -> str:
    """Return the text of the messages that were sent to steer this attempt, if any."""
    messages = await run_in_transaction(run.claim, steps.take_steering_messages, run)
    return burst_text(messages) if messages else ""


async def _attach_file(run: Run, draft: Draft, name: str, content: bytes) -> None:
    """Store a file that a tool produced, so that it is attached to the reply."""
    name = await draft.filter_text(name)
    if len(AgentState(run.steps).file_ids) >= MAX_FILES:
        raise ToolError(f"A reply can carry {MAX_FILES} files at most.")
    try:
        workspace_id = run.claim.context.workspace_id
        file = await in_thread_for(
            workspace_id, store_upload, workspace_id, name, ContentFile(content)
        )
    except Fenced:
        raise
    except Refusal as refusal:
        raise ToolError(str(refusal)) from None
    step = Step("file", file.name, {"attachment_id": str(file.id)})
    await run_in_transaction(run.claim, steps.add_file, run, step)
    run.steps.append(step)
