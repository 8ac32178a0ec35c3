"""Erasing one end user: their private chats, and their part in every other session."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from uuid import UUID

from bots.messages import ChatType
from bots.models import Bot
from chat.log import SessionGone, locked
from chat.models import Buffer, Message, Receipt, Session
from chat.revising import delete_messages
from chat.sessions import delete_session
from tenants import audit
from tenants.context import Actor
from tenants.unit_of_work import unit_of_work

BATCH = 500


@dataclass(slots=True)
class Erased:
    sessions: int = 0
    messages: int = 0


def erase_sender(workspace_id: UUID, actor: Actor, sender_id: str, bot: Bot | None) -> Erased:
    """Opens a unit of work for each batch. If it is cut short, call it again."""
    if not sender_id:
        raise ValueError("An empty id would match every message that has no sender.")
    unit = unit_of_work(workspace_id, even_if_suspended=True, actor=actor)
    erased = Erased()
    for session_id in unit(_find_sessions)(sender_id, bot):
        with suppress(SessionGone):
            while unit(_erase_batch)(session_id, sender_id, erased):
                pass
    unit(audit.record)("end_user.erased", bot, **asdict(erased))
    return erased


def _find_sessions(sender_id: str, bot: Bot | None) -> set[UUID]:
    sessions = Session.objects.filter(bot=bot) if bot else Session.objects.all()
    named = sessions.filter(chat_type=ChatType.PERSON, chat_id=sender_id)
    written_in = (
        sessions.filter(id__in=kind.objects.filter(sender_id=sender_id).values("session"))
        for kind in (Message, Receipt)
    )
    return {each for rows in (named, *written_in) for each in rows.values_list("id", flat=True)}


def _erase_batch(session_id: UUID, sender_id: str, erased: Erased) -> bool:
    """Whether more may be left. Locks the session."""
    with locked(id=session_id) as session:
        if _is_private_chat_of(session, sender_id):
            delete_session(session.id)
            erased.sessions += 1
            erased.messages += session.message_count
            return False
        theirs = {"session_id": session.id, "sender_id": sender_id}
        session.buffer_count -= Buffer.objects.filter(**theirs).delete()[0]
        newest = list(Message.objects.filter(**theirs).order_by("-position")[:BATCH])
        # A receipt's digest would confirm a guess at what was said.
        Receipt.objects.filter(**theirs).delete()
        erased.messages += delete_messages(session, newest)
        return len(newest) == BATCH


def _is_private_chat_of(session: Session, sender_id: str) -> bool:
    """On some networks a private chat's id is not its person's, and may equal another's."""
    if session.chat_type != ChatType.PERSON:
        return False
    messages = Message.objects.filter(session_id=session.id, role=Message.Role.USER)
    if not messages.exclude(sender_id__in=["", sender_id]).exists():
        return True
    return session.chat_id == sender_id and messages.filter(sender_id=sender_id).exists()
