"""An attempt's life in the database: claimed, and then finished or set to wait."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from bots.adapters.network import Network
from chat import endings, models, quotas, turns
from chat.deliveries import adapter_of
from chat.history import CROWDED, Said, conversation_of, read_history
from chat.log import locked, next_seq, record
from chat.models import Attempt, Session
from chat.peers.framing import defused
from chat.shapes import describe_step
from pipelines.models import models_of
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import RunFailed, Step, Wait
from providers.models import Provider
from providers.protocol import Usage
from tenants.statements import Compiled, insert
from tenants.unit_of_work import current_unit, database_now
from tenants.work.leases import Claim, LeaseLost, is_due, take

MAX_RUNS = 3
APPROVAL_LASTS = timedelta(days=1)

Outcome = Usage | RunFailed | Wait | None
"""None if the runner was stopped."""

_LOCKED = Compiled(
    Attempt.objects.select_for_update(of=["self"], no_key=True).select_related("pipeline__provider")
)


@dataclass(frozen=True, slots=True)
class Run:
    """A claim, with all that a runner needs from the database."""

    claim: Claim
    attempt: Attempt
    models: list[tuple[Provider, str]]
    summary: str
    conversation: list[Said]
    is_crowded: bool
    origin: dict[str, Any]
    epoch: int
    steps: list[Step]
    """Those that are committed, to which this run adds its own."""
    instructions: str = ""
    network: Network | None = None
    """The one on which to show the reply while it is written."""
    outside_id: str = ""


def claim_attempt(attempt_id: UUID) -> Run | None:
    """Take an attempt that is queued, or whose lease or wait is over. Locks its session."""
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
        # A move, a shutdown or a wait gives the token up. One that is still here was abandoned.
        abandoned = attempt.lease_token is not None
        attempt.workers_lost += abandoned
        if failure := _why_hopeless(attempt):
            endings.fail(session, take(attempt, "workers_lost"), attempt, failure)
            return None
        quotas.require_room_to_run()
        return _begin_run(session, attempt, abandoned)


def _begin_run(session: Session, attempt: Attempt, abandoned: bool) -> Run:
    assert attempt.pipeline is not None
    if attempt.awaited_step_id:
        record_decision(session, attempt, False, "Nobody decided within a day.")
    attempt.draft, attempt.partial_text = next_seq(session), ""
    attempt.model, steps = attempt.pipeline.model, []
    if attempt.status == Attempt.Status.QUEUED:
        attempt.status, attempt.started_at = Attempt.Status.RUNNING, database_now()
        turns.record_attempt(session, "attempt.started", attempt)
    else:
        steps = endings.steps_of(attempt)
        record_step(session, attempt, _why_again(steps, abandoned))

    changed = ["status", "started_at", "workers_lost", "draft", "partial_text", "model"]
    messages = read_history(session, attempt)
    sender = {"id": messages[-1].sender_id, "name": messages[-1].sender_name}
    chat = {"type": session.chat_type, "id": session.chat_id} if session.chat_id else None
    return Run(
        claim=take(attempt, *changed, "awaited_step_id"),
        attempt=attempt,
        models=models_of(attempt.pipeline),
        summary=defused(session.summary),
        conversation=conversation_of(session, messages),
        is_crowded=len(messages) >= CROWDED,
        origin={"session_id": str(session.id), "chat": chat, "sender": sender},
        epoch=session.reset_at_seq,
        steps=steps,
        instructions=session.instructions,
        network=adapter if isinstance(adapter := adapter_of(session), Network) else None,
        outside_id=messages[-1].outside_id,
    )


def finish_attempt(run: Run, text: str, outcome: Outcome) -> None:
    """Commit the reply, its events, its usage and its delivery together. Locks the session.

    A cancel that was granted wins, whatever the outcome.
    """
    claim, attempt = run.claim, run.attempt
    with locked(id=attempt.session_id) as session:
        with suppress(LeaseLost):
            match outcome:
                case Usage():
                    return endings.complete(session, claim, attempt, text, outcome, run.steps)
                case RunFailed():
                    return endings.fail(session, claim, attempt, outcome)
                case Wait(step):
                    return _wait(session, run, text, step)
        if Attempt.objects.filter(id=attempt.id, status=Attempt.Status.CANCELLING).exists():
            return endings.cancel(session, claim, attempt, text)
        return claim.hand_back()  # It stopped for a lease that seemed lost. If it is, this raises.


def record_step(session: Session, attempt: Attempt, step: Step, **fields: Any) -> None:
    """Needs the session's lock."""
    fields |= {"kind": step.kind, "text": step.text, "data": step.data}
    row = insert(models.Step(attempt=attempt, position=next_seq(session), **fields))
    data = {**describe_step(row), "attempt_id": str(attempt.id)}
    record(session, "attempt.step", data, about=attempt.id)


def record_decision(session: Session, attempt: Attempt, allowed: bool, why: str) -> None:
    """End the attempt's wait, which the caller must save. Needs the session's lock."""
    asked = attempt.steps.get(id=str(attempt.awaited_step_id))
    data = {"call_id": asked.data["call_id"], "approval_id": str(asked.id), "allowed": allowed}
    record_step(session, attempt, Step("decision", why, data))
    attempt.awaited_step_id = None


def _wait(session: Session, run: Run, text: str, step: Step) -> None:
    step_id, until = uuid4(), database_now() + APPROVAL_LASTS
    run.claim.settle(only_if_wanted=True, due_at=until, awaited_step_id=step_id, partial_text=text)
    record_step(session, run.attempt, step, id=step_id)


def _why_again(steps: list[Step], abandoned: bool) -> Step:
    if abandoned:
        return Step("restart", "Its worker stopped responding.")
    if steps and steps[-1].kind == "decision":
        return Step("restart", "It goes on after the decision.", {"resumed": True})
    return Step("restart", "Another worker took over.")


def _why_hopeless(attempt: Attempt) -> RunFailed | None:
    if attempt.workers_lost >= MAX_RUNS:
        return RunFailed("worker_lost", f"Its worker stopped responding {MAX_RUNS} times.")
    if attempt.pipeline is None:
        return RunFailed("no_pipeline", "Its pipeline was deleted.")
    if attempt.pipeline.runner not in RUNNERS:
        return RunFailed("no_runner", f"The runner {attempt.pipeline.runner} is not installed.")
    return None
