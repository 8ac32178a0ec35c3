"""Store what a running attempt produces before it ends: steps, files, summaries and restarts.

Each function that takes a `Run` locks the session. It renews the lease before it writes, so it
raises `LeaseLost` if the worker no longer holds the attempt.
"""

from typing import Any
from uuid import UUID

from chat import models
from chat.attempts import queue
from chat.attempts.state import Run
from chat.attempts.warnings import add_warning, warning_of
from chat.models import Attachment, Attempt, Buffer, Event, Message, Session
from chat.sessions.events import append_event, next_seq
from chat.sessions.locking import lock_session
from chat.sessions.quotes import has_or_quotes_files
from chat.sessions.serializers import describe_step
from pipelines.runners.protocol import Step, Summary, warning_step
from tenants.queries.compiled import insert
from toolbox.protocol import HISTORY_TOOL

RESULTS_REMOVED = "The messages that were found are not kept after the attempt ends."


def restart_attempt(run: Run, reason: str) -> int:
    """Lock the session, discard the attempt's partial text, and return the new draft's number."""
    with lock_session(id=run.attempt.session_id) as session:
        draft = next_seq(session)
        run.claim.renew(draft=draft, partial_text="", charges=run.ledger.to_json())
        record_step(session, run.attempt, Step("restart", reason))
        return draft


def add_step(run: Run, step: Step) -> None:
    """Lock the session, renew the lease, and store one step with the warning that it gives.

    A `warning` step that adds nothing to the attempt's warnings is not stored.
    """
    with lock_session(id=run.attempt.session_id) as session:
        # A tool call must not start after a cancel was requested.
        run.claim.renew(
            only_if_wanted=step.kind == "tool_call",
            usage_estimated=run.attempt.usage_estimated,
            charges=run.ledger.to_json(),
        )
        warning = warning_of(step)
        is_new_warning = warning is not None and add_warning(run.attempt, warning)
        if is_new_warning or step.kind != "warning":
            record_step(session, run.attempt, step)


def add_file(run: Run, step: Step) -> None:
    """Lock the session, store a file step, and keep its upload for the reply.

    The file belongs to the attempt's first message until the reply is stored.
    """
    add_step(run, step)
    Attachment.objects.filter(id=step.data["attachment_id"]).update(
        session_id=run.attempt.session_id, message_id=run.attempt.message_ids[0], due_at=None
    )


def save_summary(run: Run, summary: Summary) -> None:
    """Lock the session, and store a summary of its older turns.

    The summary is dropped if the session was reset, or a message was deleted, after the history was
    read.
    """
    with lock_session(id=run.attempt.session_id) as session:
        run.claim.renew(charges=run.ledger.to_json())
        later = Event.objects.filter(session_id=session.id, seq__gt=run.attempt.draft)
        if (
            session.reset_at_seq == run.epoch
            and not later.filter(type__endswith=".deleted").exists()
        ):
            session.summary, session.summary_until = summary.text, summary.last_exchange
            record_step(session, run.attempt, Step("summary", "Older turns were summarised."))


def take_steering_messages(run: Run) -> list[Message]:
    """Add steering messages from the front of the queue to this attempt, and return them.

    Only messages with the same sender and pipeline are taken. Steering passes on text alone, so a
    message that has or quotes a file waits for its own turn. This function locks the session.
    """
    attempt = run.attempt
    with lock_session(id=attempt.session_id) as session:
        taken: list[UUID] = []
        queued = Buffer.objects.filter(session_id=session.id, due_at=None).order_by("position")
        for buffer in queued if session.buffer_count else ():
            if not buffer.steers or buffer.pipeline_id != attempt.pipeline_id:
                break
            if buffer.sender_id != run.origin["sender"]["id"]:
                break
            if has_or_quotes_files(list(Message.objects.filter(id__in=buffer.message_ids))):
                break
            taken += buffer.message_ids
            buffer.delete()
            session.buffer_count -= 1
        if not taken:
            return []
        # The list in memory may already hold these, from a transaction that was rolled back.
        attempt.refresh_from_db(fields=["message_ids"])
        attempt.message_ids += taken
        run.claim.renew(only_if_wanted=True, message_ids=attempt.message_ids)
        messages = Message.objects.filter(id__in=taken).order_by("position")
        messages.update(attempt=attempt, turn=attempt.turn)
        queue.append_attempt_event(session, "attempt.steered", attempt)
        return list(messages)


def record_step(session: Session, attempt: Attempt, step: Step, **fields: Any) -> None:
    """Store a step and append an `attempt.step` event. The caller must hold the session's lock."""
    fields |= {"kind": step.kind, "text": step.text, "data": step.data}
    row = insert(models.Step(attempt=attempt, position=next_seq(session), **fields))
    data = {**describe_step(row), "attempt_id": str(attempt.id)}
    if warning_of(step):
        data["warnings"] = attempt.warnings
    append_event(session, "attempt.step", data, about=attempt.id)


def remove_search_results(session: Session, attempt: Attempt) -> None:
    """Blank an ended attempt's quotations from `search_history`. The caller must hold the lock.

    They may come from other sessions, and must not outlive a message that is deleted there.
    """
    results = attempt.steps.filter(kind="tool_result", data__tool=HISTORY_TOOL, data__failed=False)
    if positions := list(results.values_list("position", flat=True)):
        results.update(text=RESULTS_REMOVED)
        for event in Event.objects.filter(session_id=session.id, seq__in=positions):
            event.data["text"] = RESULTS_REMOVED
            event.save(update_fields=["data"])


def record_warning(session: Session, attempt: Attempt, code: str, message: str) -> None:
    """Give the attempt a warning, with a step if it is new. The caller must hold the lock."""
    if add_warning(attempt, {"code": code, "message": message}):
        record_step(session, attempt, warning_step(code, message))


def record_decision(session: Session, attempt: Attempt, allowed: bool, why: str) -> None:
    """Record the decision on the awaited approval, and clear `awaited_step_id`.

    The caller must hold the session's lock, and must save the attempt.
    """
    approval = attempt.steps.get(id=str(attempt.awaited_step_id))
    data = {
        "call_id": approval.data.get("call_id", ""),
        "approval_id": str(approval.id),
        "allowed": allowed,
    }
    record_step(session, attempt, Step("decision", why, data))
    attempt.awaited_step_id = None
