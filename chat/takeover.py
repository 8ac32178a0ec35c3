"""A person answers in the bot's place. Each change locks the session."""

import uuid
from dataclasses import replace
from uuid import UUID

from bots.messages import Inbound
from chat import quotas, sessions
from chat.accepting import Accepted, claim_id
from chat.log import locked, record
from chat.models import MAX_ID_LENGTH, Buffer, Message, Session
from chat.outbound import say
from chat.revising import request_stop
from tenants import audit
from tenants.errors import Refusal
from tenants.unit_of_work import current_unit


class NotTakenOver(Refusal):
    code = "not_taken_over"


def take_over(session_id: UUID, name: str) -> Session:
    """Pause the bot. Its reply stops, and what waited for one is left to the person."""
    with locked(id=session_id) as session:
        sessions.require_active(session)
        _leave_waiting_to_the_person(session)
        if session.active_attempt_id:
            request_stop(session, session.active_attempt_id)
        _set_person(session, name, "session.taken_over")
    return session


def hand_back(session_id: UUID) -> None:
    """The bot answers the next message, and knows all that was said meanwhile."""
    with locked(id=session_id) as session:
        _set_person(session, "", "session.handed_back")


def reply_in_person(session_id: UUID, reply: Inbound) -> Accepted:
    with locked(id=session_id) as session:
        message_id = uuid.uuid4()
        # An id of ours must not pass for one of the network's.
        as_ours = replace(reply, id=f"reply:{reply.id}"[:MAX_ID_LENGTH])
        if reply.id is not None and (first := claim_id(session, as_ours, message_id)):
            return first
        if reply.refusal:
            raise reply.refusal
        sessions.require_active(session)
        if not session.taken_over_by:
            raise NotTakenOver("Take the session over first, or the bot would answer too.")
        quotas.admit_message(session, quotas.size_of(reply), answers=0)
        sender = {"sender_id": current_unit().actor.tag, "sender_name": session.taken_over_by}
        say(session, reply.text, reply.segments, message_id, **sender)
        return Accepted(message_id, session.id, None)


def name_of(user: object) -> str:
    """Never the username, which is half of a login."""
    return str(getattr(user, "first_name", ""))[:100] or "Operator"


def _set_person(session: Session, name: str, action: str) -> None:
    if name != session.taken_over_by:
        session.taken_over_by = name
        sessions.record_update(session, {"taken_over_by": name or None})
        audit.record(action, session_id=session.id)  # Not by its title, which is a user's words.


def _leave_waiting_to_the_person(session: Session) -> None:
    buffers = Buffer.objects.filter(session_id=session.id)
    if ids := [each for buffer in buffers.order_by("position") for each in buffer.message_ids]:
        why = {"stage": sessions.TAKEOVER, "reason": sessions.LEFT_TO_A_PERSON}
        record(session, "messages.unanswered", {"message_ids": list(map(str, ids)), **why}, None)
        Message.objects.filter(id__in=ids).update(
            turn=session.last_seq, stopped_by=why["stage"], stop_reason=why["reason"]
        )
        buffers.delete()
        session.buffer_count = 0
