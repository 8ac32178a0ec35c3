"""An attempt's life in the database: claimed, restarted and ended."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from chat import deliveries, turns
from chat.history import build_prompt
from chat.log import append_message, locked, next_seq, record
from chat.models import Attempt, Message, Session, Step
from chat.shapes import describe_step
from pipelines.runners.protocol import Prompt, RunFailed
from providers.protocol import Usage
from tenants.unit_of_work import current_unit, database_now
from tenants.work.leases import Claim, is_due, take

MAX_RUNS = 3
FAILURE_NOTICE = "Sorry, I could not answer that. Please try again."


@dataclass(frozen=True, slots=True)
class Run:
    claim: Claim
    attempt: Attempt
    prompt: Prompt


def claim_attempt(attempt_id: UUID) -> Run | None:
    """Take an attempt that is queued, or whose lease has run out. Locks its session."""
    with locked(attempts__id=attempt_id) as session:
        if session.active_attempt_id != attempt_id:
            return None
        attempt = (
            Attempt.objects.select_for_update(of=["self"], no_key=True)
            .select_related("pipeline__provider")
            .get(id=attempt_id)
        )
        if not is_due(attempt):
            return None
        current_unit().narrow(bot_id=session.bot_id, pipeline_id=attempt.pipeline_id)

        # A move or a shutdown takes the token back. One that is still here was abandoned.
        abandoned = attempt.lease_token is not None
        attempt.workers_lost += abandoned
        if failure := _why_hopeless(attempt):
            _fail(session, take(attempt, "workers_lost"), attempt, failure)
            return None

        attempt.draft, attempt.partial_text = next_seq(session), ""
        assert attempt.pipeline is not None
        attempt.model = attempt.pipeline.model
        if attempt.status == Attempt.Status.QUEUED:
            attempt.status, attempt.started_at = Attempt.Status.RUNNING, database_now()
            turns.record_attempt(session, "attempt.started", attempt)
        else:
            reason = "Its worker stopped responding." if abandoned else "Another worker took over."
            _add_step(session, attempt, "restart", reason)
        changed = ["status", "started_at", "workers_lost", "draft", "partial_text", "model"]
        return Run(take(attempt, *changed), attempt, build_prompt(session, attempt))


def restart_attempt(run: Run, reason: str) -> int:
    """Void the text so far, and return the new draft's number. Locks the session."""
    with locked(id=run.attempt.session_id) as session:
        draft = next_seq(session)
        run.claim.renew(draft=draft, partial_text="")
        _add_step(session, run.attempt, "restart", reason)
        return draft


def complete_attempt(run: Run, text: str, usage: Usage) -> None:
    """Commit the reply, its events, its usage and its delivery together. Locks the session."""
    attempt = run.attempt
    with locked(id=attempt.session_id) as session:
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        _settle(run.claim, attempt, status=Attempt.Status.COMPLETED, **tokens)
        reply = _say(session, attempt, role=Message.Role.ASSISTANT, text=text, turn=attempt.turn)
        _close(session, attempt, message_id=str(reply.id), text=text)


def fail_attempt(run: Run, failure: RunFailed) -> None:
    """Locks the session."""
    with locked(id=run.attempt.session_id) as session:
        _fail(session, run.claim, run.attempt, failure)


def _why_hopeless(attempt: Attempt) -> RunFailed | None:
    if attempt.workers_lost >= MAX_RUNS:
        return RunFailed("worker_lost", f"Its worker stopped responding {MAX_RUNS} times.")
    if attempt.pipeline is None:
        return RunFailed("no_pipeline", "Its pipeline was deleted.")
    return None


def _fail(session: Session, claim: Claim, attempt: Attempt, failure: RunFailed) -> None:
    _settle(
        claim, attempt, status=Attempt.Status.FAILED, error_code=failure.code, error=str(failure)
    )
    # The question may be what the model refuses, and would then fail every later turn too.
    Message.objects.filter(attempt_id=attempt.id).update(turn=None)
    if session.bot_id:  # Other clients read the notice in the event.
        _say(session, attempt, role=Message.Role.NOTICE, text=FAILURE_NOTICE)
    _close(session, attempt, notice=FAILURE_NOTICE)


def _settle(claim: Claim, attempt: Attempt, **outcome: Any) -> None:
    outcome |= {"finished_at": database_now(), "partial_text": ""}
    claim.settle(**outcome)
    for name, value in outcome.items():
        setattr(attempt, name, value)


def _say(session: Session, attempt: Attempt, **fields: Any) -> Message:
    message = append_message(session, attempt_id=attempt.id, **fields)
    deliveries.enqueue(session, message, reply_to=attempt.message_ids)
    return message


def _close(session: Session, attempt: Attempt, **event_data: Any) -> None:
    turns.record_attempt(session, f"attempt.{attempt.status}", attempt, **event_data)
    session.active_attempt_id = None
    turns.start_next(session)


def _add_step(session: Session, attempt: Attempt, kind: str, text: str) -> None:
    step = Step.objects.create(attempt=attempt, position=next_seq(session), kind=kind, text=text)
    record(session, "attempt.step", {**describe_step(step), "attempt_id": str(attempt.id)})
