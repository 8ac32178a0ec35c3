"""End an attempt as completed, failed or cancelled, and queue the session's next attempt.

A worker ends its run with `finish_attempt()`. The other functions need the session's lock and a
claim on the attempt.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from bots.notices import NOTICES
from chat.attempts import queue
from chat.attempts.handoff import begin_wait, can_hand_over
from chat.attempts.scheduled import is_silence
from chat.attempts.state import Outcome, Run
from chat.attempts.steps import record_step, remove_search_results
from chat.attempts.warnings import CUT_OFF, add_warning
from chat.models import Attachment, Attempt, Handoff, Message, Session
from chat.outbound import deliveries, schedule_runs
from chat.sessions.events import append_message
from chat.sessions.locking import lock_session
from chat.sessions.notices import notice_text
from chat.usage.costs import final_costs, record_charges
from chat.usage.metrics import record_attempt_metrics
from chat.usage.tokens import count_attempt
from chat.webhooks.quota_warnings import warn_about_quotas
from pipelines.runners.agent_state import AgentState
from pipelines.runners.protocol import RunFailed, Step, Wait, usage_from_data
from pipelines.segments import ButtonsSegment, TextSegment
from pipelines.stages.protocol import Stop
from providers.protocol import Usage
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, LeaseLost, acquire_lease
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import database_now
from toolbox.protocol import HISTORY_TOOL

FAILURE_NOTICE = NOTICES["failure"].text
APPROVAL_TIMEOUT = timedelta(days=1)
MAX_ERROR_CODE_LENGTH = 50

BEFORE_QUEUED_MESSAGES: list[Callable[[Session], None]] = []
"""Functions that may start an attempt between two answers, ahead of the messages that wait."""


class ReplyBlocked(RunFailed):
    """The output filter stopped the reply."""

    def __init__(self, stop: Stop) -> None:
        super().__init__("reply_blocked", f"The reply was filtered. {stop}")
        self.detail = sanitize_for_postgres(str(stop.detail))


def finish_attempt(run: Run, text: str, outcome: Outcome) -> None:
    """Store a run's outcome: complete or fail the attempt, or pause it for an approval.

    This function locks the session. The reply, its events, its usage and its delivery commit
    together. If a cancel was requested first, the attempt is cancelled whatever the outcome.
    """
    claim, attempt = run.claim, run.attempt
    attempt.charges = run.ledger.to_json()
    with lock_session(id=attempt.session_id) as session:
        with suppress(LeaseLost):
            match outcome:
                case Usage():
                    return complete_attempt(session, claim, attempt, text, outcome, run.steps)
                case RunFailed():
                    return fail_attempt(session, claim, attempt, outcome)
                case Wait(step):
                    return _pause_for_approval(session, run, text, step)
        if Attempt.objects.filter(id=attempt.id, status=Attempt.Status.CANCELLING).exists():
            return finish_cancelled_attempt(session, claim, attempt, text)
        # The run stopped because its lease seemed lost. If it really is lost, this raises.
        claim.renew(charges=attempt.charges)
        return claim.requeue()


def complete_attempt(
    session: Session, claim: Claim, attempt: Attempt, text: str, usage: Usage, steps: list[Step]
) -> None:
    """Store the reply, enqueue its delivery, and mark the attempt as completed.

    A reply that was cut off is stored as partial, and is still delivered. If the runner produced
    no text and no file, the turn ends with no reply. If the model asked for a person, the session
    begins to wait for one.

    The caller must hold the session's lock. Raise `LeaseLost` if the lease has ended or a cancel
    was requested. After the commit, the delivery continues as `enqueue()` describes.
    """
    state, cut_off = AgentState(steps), CUT_OFF.get(usage.finish_reason)
    is_empty = not (text.strip() or state.file_ids or state.buttons)
    if is_empty and cut_off:
        fail_attempt(session, claim, attempt, RunFailed(cut_off.data["code"], cut_off.text))
        return
    is_empty = is_empty or (attempt.is_scheduled and is_silence(text))
    reason = usage.finish_reason if cut_off else Attempt.FinishReason.STOP.value
    _save_outcome(claim, attempt, usage, status=Attempt.Status.COMPLETED, finish_reason=reason)
    if any(step.data.get("tool") == HISTORY_TOOL for step in steps):
        remove_search_results(session, attempt)
    if is_empty:
        handed_over = _hand_over_if_asked(session, attempt, state, attempt.preview_id)
        why = "The model asked for a person." if handed_over else "The runner chose not to reply."
        step = Step("no_reply", why)
        record_step(session, attempt, step)
        # Frequent runs with nothing to say would otherwise push the chat out of the history.
        forgotten = {"turn": None} if attempt.is_scheduled else {}
        unanswered = _mark_unanswered(attempt, "runner", step.text, **forgotten)
        _end_turn_without_reply(session, attempt, state, unanswered=unanswered, **handed_over)
        return
    if cut_off and add_warning(attempt, {**cut_off.data, "message": cut_off.text}, is_last=True):
        record_step(session, attempt, cut_off)
    reply = _store_reply(session, attempt, text, state, partial=bool(cut_off))
    deliveries.enqueue(session, reply, attempt.message_ids, preview_id=attempt.preview_id)
    handed_over = _hand_over_if_asked(session, attempt, state)
    _end_turn(session, attempt, message_id=str(reply.id), text=text, **handed_over)


def _hand_over_if_asked(
    session: Session, attempt: Attempt, state: AgentState, preview_id: str = ""
) -> dict[str, str]:
    """Begin a wait if the model asked for a person. Return what that adds to the final event."""
    if (reason := state.handoff_reason) is None or not can_hand_over(session):
        return {}
    # A lost worker's attempt can end after the handoff that cancelled it has been resolved.
    if Handoff.objects.filter(session_id=session.id, position__gte=attempt.turn).exists():
        return {}
    source = Handoff.Source.TOOL
    notice = begin_wait(session, reason, source, attempt.message_ids, attempt, preview_id)
    return {"notice": notice.text} if notice else {}


def fail_attempt(session: Session, claim: Claim, attempt: Attempt, failure: RunFailed) -> None:
    """Mark the attempt as failed and, in a bot's session, enqueue a failure notice.

    If the pipeline hands over on a failure, the notice of the handoff is sent instead.

    The caller must hold the session's lock. Raise `LeaseLost` if the lease has ended or a cancel
    was requested.
    """
    # A plugin may have chosen the code and the text.
    code = sanitize_for_postgres(str(failure.code))[:MAX_ERROR_CODE_LENGTH]
    error = sanitize_for_postgres(str(failure))
    outcome = {"status": Attempt.Status.FAILED, "error_code": code, "error": error}
    _save_outcome(claim, attempt, _usage_of_steps(attempt), awaited_step_id=None, **outcome)
    # Remove the question from the history. If it caused the failure, every later turn would fail
    # too.
    detail = failure.detail if isinstance(failure, ReplyBlocked) else ""
    unanswered = _mark_unanswered(attempt, "runner", error, turn=None, stop_detail=detail)
    if attempt.is_scheduled:  # Nobody asked, so nobody is told. The schedule shows the failure.
        _end_turn(session, attempt, notice="", unanswered=unanswered)
        return
    if attempt.pipeline and attempt.pipeline.handoff_on_failure and can_hand_over(session):
        reason, source = f"The bot could not answer ({code}).", Handoff.Source.FAILURE
        ids, preview_id = attempt.message_ids, attempt.preview_id
        if announced := begin_wait(session, reason, source, ids, attempt, preview_id):
            _end_turn(session, attempt, notice=announced.text, unanswered=unanswered)
            return
    text = notice_text(session, "failure")
    if session.bot_id:  # Clients of other sessions get the notice in the event.
        notice = append_message(session, attempt_id=attempt.id, role=Message.Role.NOTICE, text=text)
        deliveries.enqueue(session, notice, attempt.message_ids, preview_id=attempt.preview_id)
    _end_turn(session, attempt, notice=text, unanswered=unanswered)


def finish_cancelled_attempt(session: Session, claim: Claim, attempt: Attempt, text: str) -> None:
    """Mark the attempt as cancelled. The caller must hold the session's lock.

    The partial text, the attached files and the finished tool calls stay in the history, but
    nothing is delivered. A finished request for a person still takes effect, unless a handoff or
    a takeover has begun since the attempt did.
    """
    state = AgentState(load_steps(attempt))
    _save_outcome(
        claim, attempt, state.usage, status=Attempt.Status.CANCELLED, awaited_step_id=None
    )
    if (text.strip() or state.file_ids) and not attempt.is_scheduled:
        reply = _store_reply(session, attempt, text, state, partial=True)
        _hand_over_if_asked(session, attempt, state)
        _end_turn(session, attempt, message_id=str(reply.id), text=text)
        return
    forgotten = {"turn": None} if attempt.is_scheduled else {}
    reason = "The attempt was cancelled before any reply."
    unanswered = _mark_unanswered(attempt, "cancel", reason, **forgotten)
    _hand_over_if_asked(session, attempt, state)
    _end_turn_without_reply(session, attempt, state, unanswered=unanswered)


def give_up_attempt(attempt_id: UUID, reason: str) -> None:
    """Lock the session, and fail an attempt, or cancel it if that was requested.

    Of what its runner produced, only the token counts are used.
    """
    with lock_session(attempts__id=attempt_id) as session:
        if (attempt := lock_unclaimed(Attempt, attempt_id)) is None:
            return
        claim = acquire_lease(attempt)
        if attempt.status != Attempt.Status.CANCELLING:
            fail_attempt(session, claim, attempt, RunFailed("internal_error", reason))
            return
        _save_outcome(claim, attempt, _usage_of_steps(attempt), status=Attempt.Status.CANCELLED)
        unanswered = _mark_unanswered(attempt, "cancel", reason, turn=None)
        _end_turn(session, attempt, message_id=None, text="", unanswered=unanswered)


def record_costs_if_deleted(run: Run) -> None:
    """Count the model calls of an attempt that was deleted before it could end."""
    charges = run.ledger.charges()
    if charges and not Attempt.objects.filter(id=run.attempt.id).exists():
        record_charges(charges)


def _usage_of_steps(attempt: Attempt) -> Usage:
    return sum((usage_from_data(step.data) for step in load_steps(attempt)), Usage())


def load_steps(attempt: Attempt) -> list[Step]:
    """Load the attempt's committed steps, in the form that runners use."""
    return [Step(step.kind, step.text, step.data) for step in attempt.steps.all()]


def _pause_for_approval(session: Session, run: Run, text: str, step: Step) -> None:
    """Release the lease and store the approval step.

    The attempt is claimed again when `decide()` wakes it, or when the approval expires.
    """
    step_id, until = uuid4(), database_now() + APPROVAL_TIMEOUT
    saved = {
        "partial_text": "" if run.attempt.is_scheduled else text,
        "charges": run.attempt.charges,
    }
    run.claim.release(only_if_wanted=True, due_at=until, awaited_step_id=step_id, **saved)
    record_step(session, run.attempt, step, id=step_id)


def _mark_unanswered(attempt: Attempt, stage: str, reason: str, **more: Any) -> dict[str, str]:
    """Record on the attempt's messages why they got no reply, and return that for the event."""
    Message.objects.filter(attempt_id=attempt.id).update(
        stopped_by=stage, stop_reason=reason, **more
    )
    return {"stage": stage, "reason": reason}


def _save_outcome(claim: Claim, attempt: Attempt, usage: Usage, **outcome: Any) -> None:
    """Release the lease, and save the attempt's final status, usage and cost."""
    outcome |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    has_tokens = bool(usage.input_tokens or usage.output_tokens)
    outcome |= {
        "usage_estimated": has_tokens and bool(usage.estimated or attempt.usage_estimated),
        "model": usage.model or attempt.model,
        "finished_at": database_now(),
        "partial_text": "",
        **final_costs(attempt, usage),
    }
    # After a cancel was requested, the attempt can end only as cancelled.
    claim.release(only_if_wanted=outcome["status"] != Attempt.Status.CANCELLED, **outcome)
    for name, value in outcome.items():
        setattr(attempt, name, value)


def _store_reply(
    session: Session, attempt: Attempt, text: str, state: AgentState, partial: bool = False
) -> Message:
    """Store the assistant's message, with its files and its tool history."""
    reply_id, segments = uuid4(), []
    if state.file_ids:
        # An erasure may have discarded a file while the attempt was running.
        kept = Attachment.objects.exclude(status=Attachment.Status.DISCARDED)
        files = kept.filter(id__in=state.file_ids).order_by("created_at")
        files.update(message_id=reply_id)
        segments = [TextSegment(text), *(file.as_segment() for file in files)]
    if state.buttons and attempt.status == Attempt.Status.COMPLETED:
        segments = [*(segments or [TextSegment(text)]), ButtonsSegment(state.buttons)]
    return append_message(
        session,
        id=reply_id,
        attempt_id=attempt.id,
        turn=attempt.turn,
        role=Message.Role.ASSISTANT,
        text=text,
        segments=segments,
        trail=[turn.to_json() for turn in state.tool_history],
        partial=partial,
    )


def _end_turn_without_reply(
    session: Session, attempt: Attempt, state: AgentState, **event_data: Any
) -> None:
    """End the turn, and keep its tool history on the question, because no reply can hold it."""
    if tool_history := [turn.to_json() for turn in state.tool_history]:
        Message.objects.filter(id=attempt.message_ids[-1]).update(trail=tool_history)
    _end_turn(session, attempt, message_id=None, text="", **event_data)


def _end_turn(session: Session, attempt: Attempt, **event_data: Any) -> None:
    """Record the attempt's usage and its final event, and then call `enqueue_next_attempt()`."""
    count_attempt(session, attempt, has_reply=bool(event_data.get("message_id")))
    if attempt.is_scheduled:
        schedule_runs.record_attempt(session, attempt, bool(event_data.get("message_id")))
    if attempt.status != Attempt.Status.COMPLETED:  # A completed one has checked its steps.
        remove_search_results(session, attempt)
    warn_about_quotas()
    record_attempt_metrics(attempt)
    queue.append_attempt_event(session, f"attempt.{attempt.status}", attempt, **event_data)
    session.active_attempt_id = session.response_format = None
    is_cancelled = attempt.status == Attempt.Status.CANCELLED
    if session.buffer_count and not (attempt.is_scheduled or is_cancelled):
        for hook in BEFORE_QUEUED_MESSAGES:
            hook(session)
    queue.enqueue_next_attempt(session)
