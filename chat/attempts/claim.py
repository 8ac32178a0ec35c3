"""Claim an attempt for a worker, and load all that its runner needs from the database."""

from dataclasses import replace
from uuid import UUID

from bots.adapters.network import Network
from bots.adapters.protocol import MissingAdapter
from chat.attempts import finish, queue
from chat.attempts.files.documents import find_earlier_files
from chat.attempts.files.quoted import add_quoted_files
from chat.attempts.group_context import add_group_context
from chat.attempts.prompt import (
    SUMMARY_THRESHOLD,
    build_conversation,
    escape_peer_tags,
    is_history_cut,
    read_history,
)
from chat.attempts.scheduled import as_scheduled_run
from chat.attempts.state import Run
from chat.attempts.steps import record_decision, record_step
from chat.attempts.system_prompt import needs_contact
from chat.contacts.actions import contact_info
from chat.memory.prompt import memory_note
from chat.models import Attempt, Session
from chat.models.sessions import adapter_of
from chat.outbound.reply_context import reply_context_of
from chat.sessions.actions import is_disabled
from chat.sessions.events import next_seq
from chat.sessions.locking import lock_session
from chat.sessions.notices import wording_of
from chat.usage import quotas
from pipelines.models import Fallback, Pipeline
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import RunFailed, Step
from providers.costs.charges import Ledger
from providers.models import Provider
from tenants.jobs.leases import acquire_lease, is_due
from tenants.queries.compiled import CompiledQuery
from tenants.unit_of_work import current_unit, database_now

MAX_RUNS = 3
APPROVAL_EXPIRED = "Nobody decided within a day."

_LOCKED = CompiledQuery(
    Attempt.objects.select_for_update(of=["self"], no_key=True).select_related("pipeline__provider")
)


def claim_attempt(attempt_id: UUID) -> Run | None:
    """Claim an attempt that is queued, or whose lease or wait for approval has ended.

    This function locks the session and then the attempt. It returns None if there is nothing to
    run, which includes an attempt that it cancels or fails here. It raises `AtCapacity` if the
    workspace is already running as many attempts as its quota allows.
    """
    with lock_session(attempts__id=attempt_id) as session:
        if session.active_attempt_id != attempt_id:
            return None
        (attempt,) = _LOCKED.filter(id=attempt_id)
        if not is_due(attempt):
            return None
        current_unit().narrow(bot_id=session.bot_id, pipeline_id=attempt.pipeline_id)

        # A disabled bot does not resume after a denial, and an expired approval is one.
        is_denied = bool(attempt.awaited_step_id) and is_disabled(session.bot)
        if is_denied:
            record_decision(session, attempt, False, APPROVAL_EXPIRED)
        if is_denied or attempt.status == Attempt.Status.CANCELLING:
            finish.finish_cancelled_attempt(
                session, acquire_lease(attempt), attempt, attempt.partial_text
            )
            return None
        # A move, a shutdown or a wait for approval clears the token. If a token is still set, its
        # worker died or stalled.
        abandoned = attempt.lease_token is not None
        attempt.workers_lost += abandoned
        models = _load_models(attempt.pipeline) if attempt.pipeline else []
        if failure := _permanent_failure(session, attempt):
            finish.fail_attempt(session, acquire_lease(attempt, "workers_lost"), attempt, failure)
            return None
        quotas.check_concurrency_quota()
        return _begin_run(session, attempt, abandoned, models)


def _load_models(pipeline: Pipeline) -> list[tuple[Provider, str]]:
    """Return the pipeline's model and the fallbacks of the same revision.

    If the pipeline has changed since it was loaded, this loads it again.
    """
    fallbacks = []
    while pipeline.has_fallbacks:
        revision = pipeline.revision
        rows = pipeline.fallbacks.filter(pipeline__revision=revision).select_related("provider")
        if fallbacks := list(rows):
            break
        pipeline.refresh_from_db()
        if pipeline.revision == revision:
            break
    chain: list[Pipeline | Fallback] = [pipeline, *fallbacks]
    return [(each.provider, each.model) for each in chain if each.provider]


def _begin_run(
    session: Session, attempt: Attempt, abandoned: bool, models: list[tuple[Provider, str]]
) -> Run:
    """Record the start or restart of an attempt, acquire its lease, and load its history."""
    assert attempt.pipeline is not None
    if attempt.awaited_step_id:
        record_decision(session, attempt, False, APPROVAL_EXPIRED)
    attempt.draft, attempt.partial_text = next_seq(session), ""
    attempt.model, steps = attempt.pipeline.model, []
    earlier_revision = attempt.pipeline_revision
    attempt.pipeline_revision = attempt.pipeline.revision or None
    if attempt.status == Attempt.Status.QUEUED:
        attempt.status, attempt.started_at = Attempt.Status.RUNNING, database_now()
        queue.append_attempt_event(session, "attempt.started", attempt)
    else:
        steps = finish.load_steps(attempt)
        step = _restart_step(steps, abandoned)
        if earlier_revision not in (None, attempt.pipeline_revision):
            change = f"from revision {earlier_revision} to {attempt.pipeline_revision}"
            step = replace(step, text=f"{step.text} The pipeline has changed {change}.")
        record_step(session, attempt, step)

    changed = ["status", "started_at", "workers_lost", "draft", "partial_text", "model"]
    messages = read_history(session, attempt)
    conversation = add_quoted_files(
        session, attempt, messages, build_conversation(session, messages)
    )
    sender = {"id": messages[-1].sender_id, "name": messages[-1].sender_name}
    chat = {"type": session.chat_type, "id": session.chat_id} if session.chat_id else None
    run = Run(
        claim=acquire_lease(attempt, *changed, "awaited_step_id", "pipeline_revision"),
        attempt=attempt,
        models=models,
        summary=escape_peer_tags(session.summary),
        conversation=add_group_context(session, attempt, messages, conversation),
        needs_summary=len(messages) >= SUMMARY_THRESHOLD,
        is_history_cut=is_history_cut(session, attempt, messages),
        earlier_files=find_earlier_files(session, messages),
        origin={"session_id": str(session.id), "chat": chat, "sender": sender},
        epoch=session.reset_at_seq,
        scratch_clearings=session.scratch_clearings,
        wording=wording_of(session),
        steps=steps,
        ledger=Ledger(attempt.charges),
        instructions=session.instructions,
        response_format=session.response_format,
        network=adapter if isinstance(adapter := adapter_of(session), Network) else None,
        external_id=messages[-1].outside_id,
        reply_context=reply_context_of(session),
        contact=contact_info(session, sender["id"]) if needs_contact(attempt.pipeline) else None,
    )
    if attempt.is_scheduled:
        run = as_scheduled_run(run, session, messages)
    note = memory_note(session, attempt, run.contact)
    return replace(run, memory_note=note) if note else run


def _restart_step(steps: list[Step], abandoned: bool) -> Step:
    """Return the step that explains why the attempt is running again."""
    if abandoned:
        return Step("restart", "The previous worker stopped responding.")
    if steps and steps[-1].kind == "decision":
        return Step("restart", "The attempt resumed after the decision.", {"resumed": True})
    return Step("restart", "Another worker took over.")


def _permanent_failure(session: Session, attempt: Attempt) -> RunFailed | None:
    """Return the reason why the attempt can never run, or None if it can."""
    if attempt.workers_lost >= MAX_RUNS:
        return RunFailed(
            "worker_lost", f"The attempt's worker stopped responding {MAX_RUNS} times."
        )
    if attempt.pipeline is None:
        return RunFailed("no_pipeline", "The attempt's pipeline was deleted.")
    if attempt.pipeline.runner not in RUNNERS:
        return RunFailed("no_runner", f"The runner {attempt.pipeline.runner} is not installed.")
    if isinstance(adapter := adapter_of(session), MissingAdapter):
        return RunFailed("no_adapter", adapter.problem)
    return None
