"""Answer a message that a rule or a stage has stopped."""

from uuid import UUID

from chat.attempts.actions import replacement_id
from chat.inbound.accept import Accepted, enqueue_copy
from chat.models import Message
from chat.sessions.actions import (
    require_answerable,
    require_bot_may_reply,
)
from chat.sessions.locking import lock_session
from chat.usage import quotas
from tenants import audit
from tenants.errors import NotFound, Refusal


class NotStopped(Refusal):
    code = "not_stopped"


def answer_anyway(session_id: UUID, message_id: UUID) -> Accepted:
    """Lock the session, and replace a stopped message with a copy that is queued for an attempt.

    The copy waits behind the session's other messages. A repeated request returns the first result.
    """
    with lock_session(id=session_id) as session:
        messages = Message.objects.filter(session_id=session.id)
        if (message := messages.filter(id=message_id).first()) is None:
            if first := messages.filter(id=replacement_id(message_id)).first():
                return Accepted(first.id, session.id, first.attempt_id, duplicate=True)
            raise NotFound("There is no such message in this session.")
        if not message.can_be_answered_anyway:
            raise NotStopped("No rule or stage is keeping this message from being answered.")
        require_bot_may_reply(session)
        require_answerable(session)
        quotas.admit_message(session, size=0, answers=1)
        accepted = enqueue_copy(session, message)
        audit.record(
            "message.answered_anyway",
            session_id=session.id,
            message_id=accepted.message_id,
            stage=message.stopped_by,
        )
        return accepted
