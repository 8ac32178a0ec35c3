"""The three ways in which an attempt ends. Each needs the session's lock and a claim."""

import uuid
from typing import Any

from chat import deliveries, turns
from chat.log import append_message
from chat.models import Attachment, Attempt, Message, Session
from chat.monitoring import note_attempt
from chat.usage import count_attempt
from pipelines.runners.journal import Journal
from pipelines.runners.protocol import RunFailed, Step
from providers.protocol import Usage
from tenants.unit_of_work import database_now
from tenants.work.leases import Claim

FAILURE_NOTICE = "Sorry, I could not answer that. Please try again."


def complete(
    session: Session, claim: Claim, attempt: Attempt, text: str, usage: Usage, steps: list[Step]
) -> None:
    _settle(claim, attempt, usage, status=Attempt.Status.COMPLETED)
    reply = _reply(session, attempt, text, Journal(steps))
    deliveries.enqueue(session, reply, attempt.message_ids, preview_id=attempt.preview_id)
    _close(session, attempt, message_id=str(reply.id), text=text)


def fail(session: Session, claim: Claim, attempt: Attempt, failure: RunFailed) -> None:
    reason = {"error_code": failure.code, "error": str(failure)}
    usage = Journal(steps_of(attempt)).usage
    _settle(claim, attempt, usage, status=Attempt.Status.FAILED, **reason)
    # The question may be what the model refuses, and would then fail every later turn too.
    why = _leave_unanswered(attempt, "runner", str(failure), turn=None)
    if session.bot_id:  # Other clients read the notice in the event.
        notice = append_message(
            session, attempt_id=attempt.id, role=Message.Role.NOTICE, text=FAILURE_NOTICE
        )
        deliveries.enqueue(session, notice, attempt.message_ids, preview_id=attempt.preview_id)
    _close(session, attempt, notice=FAILURE_NOTICE, unanswered=why)


def cancel(session: Session, claim: Claim, attempt: Attempt, text: str) -> None:
    """The text so far and the finished calls stay in the history, but nothing is delivered."""
    journal = Journal(steps_of(attempt))
    _settle(claim, attempt, journal.usage, status=Attempt.Status.CANCELLED, awaited_step_id=None)
    if text.strip():
        reply = _reply(session, attempt, text, journal, partial=True)
        _close(session, attempt, message_id=str(reply.id), text=text)
        return
    why = _leave_unanswered(attempt, "cancel", "It was cancelled before any reply.")
    if trail := [turn.to_json() for turn in journal.trail]:
        Message.objects.filter(id=attempt.message_ids[-1]).update(trail=trail)
    _close(session, attempt, message_id=None, text="", unanswered=why)


def steps_of(attempt: Attempt) -> list[Step]:
    return [Step(step.kind, step.text, step.data) for step in attempt.steps.all()]


def _leave_unanswered(attempt: Attempt, stage: str, reason: str, **more: Any) -> dict[str, str]:
    Message.objects.filter(attempt_id=attempt.id).update(
        stopped_by=stage, stop_reason=reason, **more
    )
    return {"stage": stage, "reason": reason}


def _settle(claim: Claim, attempt: Attempt, usage: Usage, **outcome: Any) -> None:
    outcome |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    outcome |= {
        "model": usage.model or attempt.model,
        "finished_at": database_now(),
        "partial_text": "",
    }
    # Once a cancel was granted, no other ending is.
    claim.settle(only_if_wanted=outcome["status"] != Attempt.Status.CANCELLED, **outcome)
    for name, value in outcome.items():
        setattr(attempt, name, value)


def _reply(
    session: Session, attempt: Attempt, text: str, journal: Journal, partial: bool = False
) -> Message:
    reply_id, segments = uuid.uuid4(), []
    if journal.file_ids:
        files = Attachment.objects.filter(id__in=journal.file_ids).order_by("created_at")
        files.update(message_id=reply_id)
        segments = [{"type": "text", "text": text}, *(file.as_segment() for file in files)]
    return append_message(
        session,
        id=reply_id,
        attempt_id=attempt.id,
        turn=attempt.turn,
        role=Message.Role.ASSISTANT,
        text=text,
        segments=segments,
        trail=[turn.to_json() for turn in journal.trail],
        partial=partial,
    )


def _close(session: Session, attempt: Attempt, **event_data: Any) -> None:
    count_attempt(session, attempt)
    note_attempt(attempt)
    turns.record_attempt(session, f"attempt.{attempt.status}", attempt, **event_data)
    session.active_attempt_id = None
    turns.start_next(session)
