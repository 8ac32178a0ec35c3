"""What LangBot's requests do to a session. Each function locks it."""

from uuid import UUID

from django.db.models import Q

from bots.adapters.langbot import sync_mark
from bots.messages import Chat, Inbound
from bots.models import Bot
from chat import sessions
from chat.accepting import Handling, locked_chat
from chat.doors.asking import Asked, ask
from chat.log import lock_row, locked, logging_events
from chat.models import Message, Session
from tenants.errors import Refusal
from tenants.statements import update


class Duplicate(Refusal):
    pass


def take_in(bot: Bot, chat: Chat, inbound: Inbound, *, is_sync: bool) -> Asked:
    with locked_chat(bot, chat) as session:
        if is_sync and _awaited_by_sync(session):
            raise Duplicate("a sync request is already in flight for this session")
        # LangBot's clients read a 409 as "already accepted", so a busy session sends a notice.
        asked = ask(session, inbound, Handling(may_refuse=False, is_whole=is_sync))
        if asked.accepted.duplicate:
            raise Duplicate("idempotency key already accepted")
        if is_sync:
            message_id = asked.accepted.message_id
            update(Message, {"id": message_id}, outside_id=sync_mark(message_id))
    return asked


def leave_to_callback(asked: Asked) -> bool:
    """Nobody waits any more. False if it is too late: the callback has been passed over."""
    with locked(id=asked.accepted.session_id) as session:
        if asked.accepted.message_id not in _awaited_by_sync(session):
            return bool(asked.accepted.unanswered)
        update(Message, {"id": asked.accepted.message_id}, outside_id="")
        return True


def forget(bot: Bot, chat: Chat) -> bool:
    """Returns whether there was anything to forget."""
    session = lock_row(bot_id=bot.id, chat_type=chat.type, chat_id=chat.id)
    if session is None or session.reset_at_seq == session.last_seq:
        return False
    sessions.require_active(session)
    with logging_events(session):
        sessions.forget_history(session)
    return True


def _awaited_by_sync(session: Session) -> list[UUID]:
    if not (session.active_attempt_id or session.buffer_count):
        return []
    unanswered = Message.objects.filter(
        Q(attempt=None) | Q(attempt_id=session.active_attempt_id), session=session, stopped_by=""
    )
    marks = unanswered.exclude(outside_id="").values_list("id", "outside_id")
    return [message_id for message_id, mark in marks if mark == sync_mark(message_id)]
