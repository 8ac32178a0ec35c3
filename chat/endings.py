"""The three ways in which an attempt ends. Each needs the session's lock and a claim."""

from typing import Any

from chat import deliveries, turns
from chat.log import append_message
from chat.models import Attempt, Message, Session
from chat.usage import count_attempt
from pipelines.runners.protocol import RunFailed
from providers.protocol import Usage
from tenants.unit_of_work import database_now
from tenants.work.leases import Claim

FAILURE_NOTICE = "Sorry, I could not answer that. Please try again."


def complete(session: Session, claim: Claim, attempt: Attempt, text: str, usage: Usage) -> None:
    tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    _settle(claim, attempt, status=Attempt.Status.COMPLETED, **tokens)
    reply = _reply(session, attempt, text)
    deliveries.enqueue(session, reply, reply_to=attempt.message_ids)
    _close(session, attempt, message_id=str(reply.id), text=text)


def fail(session: Session, claim: Claim, attempt: Attempt, failure: RunFailed) -> None:
    reason = {"error_code": failure.code, "error": str(failure)}
    _settle(claim, attempt, status=Attempt.Status.FAILED, **reason)
    # The question may be what the model refuses, and would then fail every later turn too.
    Message.objects.filter(attempt_id=attempt.id).update(turn=None)
    if session.bot_id:  # Other clients read the notice in the event.
        notice = append_message(
            session, attempt_id=attempt.id, role=Message.Role.NOTICE, text=FAILURE_NOTICE
        )
        deliveries.enqueue(session, notice, reply_to=attempt.message_ids)
    _close(session, attempt, notice=FAILURE_NOTICE)


def cancel(session: Session, claim: Claim, attempt: Attempt, text: str) -> None:
    """The text so far stays in the transcript and the history, but is not delivered."""
    _settle(claim, attempt, status=Attempt.Status.CANCELLED)
    reply = _reply(session, attempt, text, partial=True) if text.strip() else None
    _close(session, attempt, message_id=reply and str(reply.id), text=text if reply else "")


def _settle(claim: Claim, attempt: Attempt, **outcome: Any) -> None:
    outcome |= {"finished_at": database_now(), "partial_text": ""}
    # Once a cancel was granted, no other ending is.
    claim.settle(only_if_wanted=outcome["status"] != Attempt.Status.CANCELLED, **outcome)
    for name, value in outcome.items():
        setattr(attempt, name, value)


def _reply(session: Session, attempt: Attempt, text: str, partial: bool = False) -> Message:
    return append_message(
        session,
        attempt_id=attempt.id,
        turn=attempt.turn,
        role=Message.Role.ASSISTANT,
        text=text,
        partial=partial,
    )


def _close(session: Session, attempt: Attempt, **event_data: Any) -> None:
    count_attempt(session, attempt)
    turns.record_attempt(session, f"attempt.{attempt.status}", attempt, **event_data)
    session.active_attempt_id = None
    turns.start_next(session)
