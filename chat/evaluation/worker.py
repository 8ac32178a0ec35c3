"""Claim one case of a test run, answer and check it, and store its result.

Each case is leased work of its own, so a crash or a move repeats only the case that was running.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import OperationalError

from chat.attempts.claim import MAX_RUNS
from chat.attempts.run import MAX_RUN_SECONDS
from chat.evaluation.answering import generate_answer, prepare_prompt
from chat.evaluation.checks import Answer, Check, CheckType, VerdictStatus, apply_check
from chat.evaluation.judge import judge_rubric
from chat.evaluation.runs import advance_run, end_run, lock_run, require_testable_runner
from chat.models import TestResult, TestRun
from chat.usage.costs import record_charges, with_unpriced_usage
from chat.usage.quotas import check_monthly_quotas
from chat.usage.tokens import count_other_tokens
from pipelines.models import Pipeline
from pipelines.revisions.settings import build_pipeline, upgrade_settings
from pipelines.runners.protocol import Prompt, RunFailed
from providers.costs.charges import CHAT, Charge, Ledger, charging_to, total_cost
from providers.models import Provider
from tenants.errors import Fenced, Invalid, NotFound
from tenants.jobs.cancellation import wait_for_cancel
from tenants.jobs.event_loop import in_thread
from tenants.jobs.executor import Job, run_in_transaction
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, LeaseLost, acquire_lease, is_due
from tenants.jobs.supervision import CRASHES
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import current_unit, unit_of_work
from tenants.workspaces.quotas import OverQuota

Status = TestResult.Status

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Work:
    """What a worker keeps in memory about the case that it runs."""

    claim: Claim
    case: TestResult
    judge: tuple[Provider, str] | None
    prompt: Prompt | None = None
    answer: Answer = field(default_factory=Answer)
    verdicts: list[Check] = field(default_factory=list)
    seconds: float = 0
    answer_ledger: Ledger = field(default_factory=Ledger)
    judge_ledger: Ledger = field(default_factory=Ledger)

    @property
    def answer_charges(self) -> list[Charge]:
        return with_unpriced_usage(self.answer_ledger.charges(), self.answer.usage)


def claim_case_job(result_id: UUID) -> Job | None:
    """Handle a wake-up: lock the run and the result, and claim the result if it is due."""
    run = lock_run(results__id=result_id)
    case = TestResult.objects.select_for_update(no_key=True).filter(id=result_id).first()
    if run is None or case is None or not is_due(case):
        return None
    # A move or a shutdown clears the token. If one is still set, its worker died or stalled.
    case.workers_lost += case.lease_token is not None
    if case.status != Status.PENDING or case.workers_lost >= MAX_RUNS:
        _end_unanswered(run, case.id, f"The case's worker stopped responding {MAX_RUNS} times.")
        return None
    try:
        check_monthly_quotas()
        pipeline = _tested_pipeline(run)
    except (OverQuota, Invalid, NotFound) as refusal:
        end_run(run, TestRun.Status.FAILED, str(refusal))
        return None
    if run.status == TestRun.Status.QUEUED:
        run.status = TestRun.Status.RUNNING
        run.save(update_fields=["status"])

    current_unit().narrow(bot_id=None, pipeline_id=pipeline.id)
    judge = run.judge_provider_id and Provider.objects.filter(id=run.judge_provider_id).first()
    claim = acquire_lease(case, "workers_lost")
    work = _Work(claim, case, (judge, run.judge_model) if judge else None)
    try:
        work.prompt = prepare_prompt(claim, case, pipeline, work.answer)
    except RunFailed as failure:
        work.answer.error = str(failure)
    return Job(claim, partial(_run_case, work))


def _tested_pipeline(run: TestRun) -> Pipeline:
    """Return a pipeline with the run's copy of the settings, and the saved pipeline's secrets."""
    if (saved := Pipeline.objects.filter(id=run.pipeline_id).first()) is None:
        raise NotFound("The pipeline was deleted.")
    try:
        pipeline = build_pipeline(upgrade_settings(run.settings), saved)
    except ValidationError as error:
        problems = (f"{name}: {' '.join(texts)}" for name, texts in error.message_dict.items())
        raise Invalid(f"The tested settings are no longer valid. {' '.join(problems)}") from None
    require_testable_runner(run.test_set, pipeline)
    return pipeline


async def _run_case(work: _Work) -> None:
    evaluating = asyncio.create_task(_evaluate(work))
    cancelled = asyncio.create_task(wait_for_cancel(work.claim))
    try:
        try:
            await asyncio.wait([evaluating, cancelled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_complete = evaluating.done()
            evaluating.cancel()
            cancelled.cancel()
        if is_complete:
            evaluating.result()
        await run_in_transaction(work.claim, _finish, work, is_complete)
    except (Fenced, asyncio.CancelledError):  # After a move or a shutdown, the case runs again.
        unit = unit_of_work(work.claim.context.workspace_id, even_if_suspended=True)
        with suppress(Fenced):
            await in_thread(unit(_record_usage), work)
        raise


async def _evaluate(work: _Work) -> None:
    answer, started_at = work.answer, time.monotonic()
    try:
        if work.prompt:
            with charging_to(work.answer_ledger):
                async with asyncio.timeout(MAX_RUN_SECONDS):
                    await generate_answer(work.prompt, answer)
    except RunFailed as failure:
        answer.error = sanitize_for_postgres(str(failure)) or "The runner failed."
    except TimeoutError:
        answer.error = f"There was no answer in {MAX_RUN_SECONDS // 60} minutes."
    except (Fenced, OperationalError):
        raise
    except CRASHES:
        logger.exception("The runner of test case %s crashed", work.case.id)
        answer.error = "The runner crashed. See the server log for the cause."
    work.seconds = time.monotonic() - started_at
    with charging_to(work.judge_ledger):
        for check in () if answer.error else work.case.checks:
            if check["type"] == CheckType.RUBRIC:
                work.verdicts.append(await judge_rubric(check, work.case, answer, work.judge))
            else:
                work.verdicts.append(await asyncio.to_thread(apply_check, check, answer))


def _finish(work: _Work, is_complete: bool) -> None:
    """Lock the run, store the case's result and its usage, and queue the next case."""
    run, claim, answer = lock_run(id=work.case.run_id), work.claim, work.answer
    with suppress(LeaseLost):  # The case was deleted, or another worker has it.
        if run and run.finished_at:
            claim.release(**_figures(work))
        elif not is_complete:
            claim.requeue()
        elif run:
            names = ("reply", "error", "tool_calls", "citations", "warnings", "handed_over")
            stored = {name: getattr(answer, name) for name in names} | _figures(work)
            claim.release(status=_status_of(work), verdicts=work.verdicts, **stored)
            advance_run(run)
    _record_usage(work)


def _status_of(work: _Work) -> str:
    statuses = {each["status"] for each in work.verdicts}
    if work.answer.error or VerdictStatus.ERROR in statuses:
        return Status.ERROR
    if VerdictStatus.FAILED in statuses:
        return Status.FAILED
    return Status.PASSED if statuses else Status.UNCHECKED


def _figures(work: _Work) -> dict[str, Any]:
    charges, judging = work.answer_charges, work.judge_ledger.charges()
    chats = [each for each in charges if each.kind == CHAT]
    return {
        "input_tokens": sum(each.input_tokens for each in chats),
        "output_tokens": sum(each.output_tokens for each in chats),
        "cost": total_cost(charges),
        "judge_tokens": sum(each.input_tokens + each.output_tokens for each in judging),
        "judge_cost": total_cost(judging),
        "seconds": round(work.seconds, 3),
    }


def _record_usage(work: _Work) -> None:
    charges = [*work.answer_charges, *work.judge_ledger.charges()]
    count_other_tokens(charges)
    record_charges(charges)


def give_up_case(result_id: UUID, reason: str) -> None:
    """Lock the run, give the case an error, and go on with the next one."""
    if (run := lock_run(results__id=result_id)) and lock_unclaimed(TestResult, result_id):
        _end_unanswered(run, result_id, reason)


def _end_unanswered(run: TestRun, result_id: UUID, reason: str) -> None:
    result = run.results.filter(id=result_id)
    result.filter(status=Status.PENDING).update(status=Status.ERROR, error=reason)
    result.update(due_at=None, lease_token=None)
    advance_run(run)
