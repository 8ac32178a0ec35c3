"""Pause the bot until a person comes, and tell the customer so.

The state, the notice and the event commit together, and a paused session is left as it is, so a
handoff is announced once. Every function here requires the caller to hold the session's lock.
"""

from collections.abc import Sequence
from uuid import UUID

from bots.messages import ChatType
from chat.models import Attempt, Buffer, Message, Session
from chat.models.sessions import MAX_REASON_LENGTH
from chat.outbound import deliveries
from chat.sessions import handling
from chat.sessions.actions import TAKEOVER, pause_reason
from chat.sessions.events import append_event, append_message
from chat.sessions.notices import notice_text
from chat.usage.activity import Outcome, count_activity
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import database_now


def can_hand_over(session: Session) -> bool:
    """Return whether a customer, the model or a failure may pause the bot in this session.

    One member must not silence the bot for a whole group, though they may for a thread. A client
    that only waits for each reply, as on the OpenAI endpoint, would never get a person's reply.
    """
    is_whole_group = session.chat_type == ChatType.GROUP and not session.parent_chat_id
    return session.delivers and not is_whole_group


def begin_wait(
    session: Session,
    reason: str,
    source: str,
    reply_to: Sequence[UUID] = (),
    attempt: Attempt | None = None,
    preview_id: str = "",
) -> Message | None:
    """Put the session in `waiting`, and return the notice. Return None if it is already paused.

    `attempt` is the attempt that hands over as it ends. The caller must cancel any other.
    """
    if session.is_bot_paused:
        return None
    handoff = handling.current_handoff(session, source)
    handoff.reason = " ".join(sanitize_for_postgres(reason).split())
    if len(handoff.reason) > MAX_REASON_LENGTH:
        handoff.reason = handoff.reason[: MAX_REASON_LENGTH - 1] + "…"
    handoff.attempt_id = attempt.id if attempt else None
    handling.set_handling(session, Session.Handling.WAITING)
    handling.set_reason(session, handoff.reason, handoff.id)
    handling.restart_timer(session, handoff)
    data = {"session_id": str(session.id), "reason": handoff.reason, "source": str(source)}
    append_event(session, "handoff.requested", data, about=handoff.id)
    notice = append_message(
        session, attempt_id=handoff.attempt_id, role=Message.Role.NOTICE, text=_notice(session)
    )
    deliveries.enqueue(session, notice, list(reply_to), in_worker=False, preview_id=preview_id)
    leave_buffers_to_staff(session)
    return notice


def leave_buffers_to_staff(session: Session) -> None:
    """Delete a paused session's buffers, and keep their messages, marked as unanswered."""
    buffers = Buffer.objects.filter(session_id=session.id)
    if ids := [each for buffer in buffers.order_by("position") for each in buffer.message_ids]:
        unanswered = {"stage": TAKEOVER, "reason": pause_reason(session)}
        append_event(
            session, "messages.unanswered", {"message_ids": list(map(str, ids)), **unanswered}, None
        )
        Message.objects.filter(id__in=ids).update(
            turn=session.last_seq, stopped_by=unanswered["stage"], stop_reason=unanswered["reason"]
        )
        count_activity(session, Outcome.STOPPED, messages=len(ids))
        buffers.delete()
        session.buffer_count = 0


def _notice(session: Session) -> str:
    pipeline = handling.pipeline_of(session)
    if pipeline is None or (opens := handling.next_opening(pipeline)) == database_now():
        return notice_text(session, "handoff")
    if opens is None:
        return notice_text(session, "handoff_away")
    zone = handling.office_zone(pipeline)
    when = f"{opens.astimezone(zone):%Y-%m-%d %H:%M} ({zone.key})"
    return notice_text(session, "handoff_closed", time=when)
