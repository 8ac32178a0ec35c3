"""An attempt's life in the database: claimed, advanced and finished."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from chat import endings, quotas, turns
from chat.history import Said, read_conversation
from chat.log import locked, next_seq, record
from chat.models import Attempt, Session, Step
from chat.shapes import describe_step
from pipelines.runners.protocol import RunFailed
from providers.protocol import Usage
from tenants.statements import Compiled
from tenants.unit_of_work import current_unit, database_now
from tenants.work.leases import Claim, LeaseLost, is_due, take

MAX_RUNS = 3

_LOCKED = Compiled(
    Attempt.objects.select_for_update(of=["self"], no_key=True).select_related("pipeline__provider")
)


@dataclass(frozen=True, slots=True)
class Run:
    claim: Claim
    attempt: Attempt
    conversation: list[Said]


def claim_attempt(attempt_id: UUID) -> Run | None:
    """Take an attempt that is queued, or whose lease has run out. Locks its session."""
    with locked(attempts__id=attempt_id) as session:
        if session.active_attempt_id != attempt_id:
            return None
        (attempt,) = _LOCKED.filter(id=attempt_id)
        if not is_due(attempt):
            return None
        current_unit().narrow(bot_id=session.bot_id, pipeline_id=attempt.pipeline_id)

        if attempt.status == Attempt.Status.CANCELLING:
            endings.cancel(session, take(attempt), attempt, attempt.partial_text)
            return None
        # A move or a shutdown takes the token back. One that is still here was abandoned.
        abandoned = attempt.lease_token is not None
        attempt.workers_lost += abandoned
        if failure := _why_hopeless(attempt):
            endings.fail(session, take(attempt, "workers_lost"), attempt, failure)
            return None

        quotas.require_room_to_run()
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
        return Run(take(attempt, *changed), attempt, read_conversation(session, attempt))


def restart_attempt(run: Run, reason: str) -> int:
    """Void the text so far, and return the new draft's number. Locks the session."""
    with locked(id=run.attempt.session_id) as session:
        draft = next_seq(session)
        run.claim.renew(draft=draft, partial_text="")
        _add_step(session, run.attempt, "restart", reason)
        return draft


def add_step(run: Run, kind: str, text: str) -> None:
    """Locks the session."""
    with locked(id=run.attempt.session_id) as session:
        run.claim.renew()
        _add_step(session, run.attempt, kind, text)


def finish_attempt(run: Run, text: str, outcome: Usage | RunFailed | None) -> None:
    """Commit the reply, its events, its usage and its delivery together. Locks the session.

    `outcome` is None if the runner was stopped. A cancel that was granted wins either way.
    """
    with locked(id=run.attempt.session_id) as session:
        with suppress(LeaseLost):
            if isinstance(outcome, Usage):
                return endings.complete(session, run.claim, run.attempt, text, outcome)
            if isinstance(outcome, RunFailed):
                return endings.fail(session, run.claim, run.attempt, outcome)
        return endings.cancel(session, run.claim, run.attempt, text)


def _why_hopeless(attempt: Attempt) -> RunFailed | None:
    if attempt.workers_lost >= MAX_RUNS:
        return RunFailed("worker_lost", f"Its worker stopped responding {MAX_RUNS} times.")
    if attempt.pipeline is None:
        return RunFailed("no_pipeline", "Its pipeline was deleted.")
    return None


def _add_step(session: Session, attempt: Attempt, kind: str, text: str) -> None:
    step = Step.objects.create(attempt=attempt, position=next_seq(session), kind=kind, text=text)
    data = {**describe_step(step), "attempt_id": str(attempt.id)}
    record(session, "attempt.step", data, about=attempt.id)
