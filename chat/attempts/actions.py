"""Cancel, delete or retry an attempt."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from bots.messages import attachment_ids
from chat.attachments.linking import discard
from chat.attempts import finish, handoff, queue
from chat.memory.actions import keep_forgotten
from chat.models import LIVE_STATUSES, Attachment, Attempt, Handoff, Memory, Message, Session
from chat.outbound import deliveries
from chat.sessions.actions import (
    AttemptInProgress,
    require_active,
    require_answerable,
    require_bot_may_reply,
    set_pipeline,
    set_title,
)
from chat.sessions.events import append_event, redact_events
from chat.sessions.handling import erase_reasons
from chat.sessions.locking import lock_session
from chat.sessions.quotes import empty_quotes, relink_quotes
from chat.usage import quotas
from chat.usage.costs import record_costs_before_deleting
from tenants.errors import NotFound
from tenants.jobs.leases import acquire_lease, is_due

_FIELDS_COPIED_ON_RETRY = (
    "role",
    "text",
    "segments",
    "sender_id",
    "sender_name",
    "outside_id",
    "routed_by_rule",
    "rule",
    "envelope",
)


@dataclass(frozen=True, slots=True)
class Retried:
    """The result of retrying an attempt."""

    attempt: Attempt
    message_id: UUID
    """The id of the copy of the last message that the old attempt answered."""
    duplicate: bool = False


def cancel_attempt(session_id: UUID, attempt_id: UUID) -> bool:
    """Lock the session and cancel this attempt. Return False if it has already ended."""
    with lock_session(id=session_id) as session:
        return request_cancel(session, attempt_id)


def request_cancel(session: Session, attempt_id: UUID) -> bool:
    """Cancel an attempt, or ask its worker to stop. Return False if it has already ended.

    The caller must hold the session's lock, and this function locks the attempt. A worker sees the
    status `cancelling` in `wait_for_cancel()`, and ends the attempt in `finish_attempt()`.
    """
    attempt = _lock_attempt(session, attempt_id)
    if attempt.status not in LIVE_STATUSES:
        return False
    if attempt.lease_token is None or is_due(attempt):  # No worker holds the attempt.
        finish.finish_cancelled_attempt(
            session, acquire_lease(attempt), attempt, attempt.partial_text
        )
    elif attempt.status != Attempt.Status.CANCELLING:
        attempt.status = Attempt.Status.CANCELLING
        attempt.save(update_fields=["status"])
        queue.append_attempt_event(session, "attempt.cancelling", attempt)
    return True


def request_handoff(
    session: Session, reason: str, source: str, reply_to: Sequence[UUID] = ()
) -> bool:
    """Put the session in `waiting`, tell the customer, and cancel the active attempt.

    Return False, and do nothing, if a person is already awaited or present. The caller must hold
    the session's lock.
    """
    require_active(session)
    if not handoff.begin_wait(session, reason, source, reply_to):
        return False
    if session.active_attempt_id:
        request_cancel(session, session.active_attempt_id)
    return True


def delete_attempt(session_id: UUID, attempt_id: UUID) -> bool:
    """Lock the session, and delete an attempt with its messages.

    A live attempt is only cancelled, and the result is then False. An attempt whose worker was lost
    is deleted at once.
    """
    with lock_session(id=session_id) as session:
        require_active(session)
        attempt = _lock_attempt(session, attempt_id)
        if attempt.status in LIVE_STATUSES and not _is_abandoned(attempt):
            request_cancel(session, attempt.id)
            return False
        delete_messages(session, _messages_of(attempt))
    return True


def delete_messages(session: Session, chosen: list[Message]) -> int:
    """Delete messages with their attempts, and return how many messages were deleted.

    The other messages of those attempts are deleted too, and a live attempt stops. None of the
    messages may be in a buffer. The caller must hold the session's lock.
    """
    attempt_ids = {message.attempt_id for message in chosen if message.attempt_id}
    messages = [message for message in chosen if not message.attempt_id]
    messages += Message.objects.filter(attempt_id__in=attempt_ids).order_by("position")
    if not messages:
        return 0
    _remove(session, messages)
    if session.title_message_id in {message.id for message in messages}:
        questions = Message.objects.filter(session_id=session.id, role=Message.Role.USER)
        set_title(session, questions.order_by("position").first())
    queue.enqueue_next_attempt(session)
    return len(messages)


def replacement_id(replaced_id: UUID) -> UUID:
    """Return the id of the copy that replaces an attempt or a message.

    It is derived from the old id, so that a repeated request or an old link can find the copy.
    """
    return uuid.uuid5(replaced_id, "replacement")


def retry_attempt(session_id: UUID, attempt_id: UUID) -> Attempt:
    """Return the new attempt of `retry_once()`."""
    return retry_once(session_id, attempt_id).attempt


def retry_once(session_id: UUID, attempt_id: UUID) -> Retried:
    """Lock the session, and replace an attempt with a new one for the same messages.

    A repeated request changes nothing, and returns the first result.
    """
    with lock_session(id=session_id) as session:
        replacements = Attempt.objects.filter(session_id=session.id, id=replacement_id(attempt_id))
        if first := replacements.first():
            # Steering may have added later messages to the attempt.
            copies = first.messages.filter(id__in=first.message_ids, created_at=first.created_at)
            last = copies.order_by("position").values_list("id", flat=True).last()
            return Retried(first, last or first.message_ids[-1], duplicate=True)
        require_active(session)
        new = replace_attempt(session, attempt_id)
        return Retried(new, new.message_ids[-1])


def replace_attempt(session: Session, attempt_id: UUID, is_admitted: bool = False) -> Attempt:
    """Delete an attempt, and queue a new one for copies of the messages that it answered.

    `is_admitted` says that the caller has already counted the copies against the quotas.
    The caller must hold the session's lock. After the commit, a wake-up runs `claim_attempt_job()`.
    """
    old = _lock_attempt(session, attempt_id)
    require_bot_may_reply(session)
    if session.active_attempt_id and not _is_abandoned(old):
        message = "Wait for the running attempt to end, or cancel it."
        raise AttemptInProgress(message, session.active_attempt_id)
    messages = _messages_of(old)
    copies = remove_for_copies(session, messages, old.message_ids)
    if not is_admitted:
        quotas.admit_message(session, size=0, answers=len(copies))
    keep_forgotten(session, messages)
    require_answerable(session)
    routed_to = old.pipeline_id if any(message.routed_by_rule for message in messages) else None
    set_pipeline(session, routed_to or (session.bot or session).pipeline_id)
    new = queue.enqueue_attempt(
        session, session.pipeline_id, *copies.values(), attempt_id=replacement_id(old.id)
    )
    if session.title_message_id in copies:
        set_title(session, Message(**copies[session.title_message_id]))
    return new


def remove_for_copies(
    session: Session, messages: list[Message], copied_ids: list[UUID]
) -> dict[UUID, dict[str, Any]]:
    """Delete messages, and return the fields for a copy of each of `copied_ids`, by its old id.

    Files, quotes and remembered facts now refer to the copies, so the caller must store them. The
    caller must hold the session's lock.
    """
    relink_quotes(session, {str(each): str(replacement_id(each)) for each in copied_ids})
    copies = {}
    # Read the messages again, because one of them may quote another.
    for message in Message.objects.filter(id__in=copied_ids).order_by("position"):
        copy = {name: getattr(message, name) for name in _FIELDS_COPIED_ON_RETRY}
        copies[message.id] = copy | {"id": replacement_id(message.id)}
        if ids := attachment_ids(message.segments):
            Attachment.objects.filter(id__in=ids).update(message_id=replacement_id(message.id))
        Memory.objects.filter(message_id=message.id).update(message_id=replacement_id(message.id))
    _remove(session, messages)
    return copies


def _lock_attempt(session: Session, attempt_id: UUID) -> Attempt:
    rows = Attempt.objects.select_for_update(no_key=True)
    if attempt := rows.filter(id=attempt_id, session_id=session.id).first():
        return attempt
    raise NotFound("There is no such attempt in this session.")


def _is_abandoned(attempt: Attempt) -> bool:
    """Return whether the attempt's lease expired while a worker held it."""
    return attempt.lease_token is not None and is_due(attempt)


def _messages_of(attempt: Attempt) -> list[Message]:
    return list(Message.objects.filter(attempt_id=attempt.id).order_by("position"))


def _remove(session: Session, messages: list[Message]) -> None:
    """Delete messages with their attempts, files, facts and deliveries; redact events and quotes.

    If `messages` contains one message of an attempt, it must contain all of them.
    """
    by_attempt = defaultdict(list)
    for message in messages:
        by_attempt[message.attempt_id].append(message)
    attempt_ids = [attempt_id for attempt_id in by_attempt if attempt_id]
    message_ids = [message.id for message in messages]
    discard(Attachment.objects.filter(message_id__in=message_ids))
    Memory.objects.filter(message_id__in=message_ids).delete()
    deliveries.delete_deliveries(session, message_ids)
    if any(message.turn and message.turn <= session.summary_until for message in messages):
        session.summary, session.summary_until = "", 0  # The summary may mention them.
    first_position = min(each.position for each in messages)
    redact_events(session, [*attempt_ids, *message_ids], since=first_position)
    erase_reasons(session, Handoff.objects.filter(attempt_id__in=attempt_ids))
    if session.active_attempt_id and session.active_attempt_id in attempt_ids:
        record_costs_before_deleting(session.active_attempt_id)
    Attempt.objects.filter(id__in=attempt_ids).delete()
    Message.objects.filter(id__in=[message.id for message in by_attempt.get(None, ())]).delete()
    session.text_bytes -= sum(message.text_bytes for message in messages)
    empty_quotes(session, "message_id", set(map(str, message_ids)))
    if session.active_attempt_id in attempt_ids:
        session.active_attempt_id = session.response_format = None
    for attempt_id, deleted in by_attempt.items():
        session.message_count -= len(deleted)
        data = {
            "message_ids": [str(message.id) for message in deleted],
            "message_count": session.message_count,
        }
        if attempt_id:
            append_event(
                session, "attempt.deleted", {"attempt_id": str(attempt_id), **data}, about=None
            )
        else:
            append_event(session, "messages.deleted", data, about=None)
