"""Erase one end user: their contact, their private chats, and their words elsewhere."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from bots.messages import ChatType
from bots.models import Bot
from chat.attempts.actions import delete_messages
from chat.evaluation.runs import erase_cases
from chat.models import Buffer, Contact, Feedback, Handoff, Message, Note, Receipt, Session
from chat.models.schedules import Schedule
from chat.outbound.reply_context import handle_sender_id
from chat.privacy import remnants
from chat.sessions.actions import delete_session
from chat.sessions.handling import erase_reasons
from chat.sessions.locking import SessionGone, lock_session
from chat.sessions.notes import delete_notes
from chat.sessions.quotes import empty_quotes, messages_quoting
from chat.sessions.ratings import delete_ratings
from tenants import audit
from tenants.context import Actor
from tenants.unit_of_work import unit_of_work

BATCH = 500


@dataclass(slots=True)
class Erased:
    sessions: int = 0
    messages: int = 0
    contacts: int = 0
    found: bool = False
    """Whether anything was erased. It may have been only a quote or a receipt."""


def erase_sender(workspace_id: UUID, actor: Actor, sender_id: str, bot: Bot | None) -> Erased:
    """Erase a sender's data, with one unit of work per batch. If interrupted, call it again."""
    if not sender_id:
        raise ValueError("An empty id would match every message that has no sender.")
    unit = unit_of_work(workspace_id, even_if_suspended=True, actor=actor)
    erased = Erased()
    session_ids = unit(_find_sessions)(sender_id, bot)
    erased.found = unit(erase_cases)(sender_id, bot, session_ids) > 0
    for session_id in session_ids:
        with suppress(SessionGone):
            while unit(_erase_batch)(session_id, sender_id, erased):
                pass
    # A person can be quoted in a session in which they never wrote, such as a thread.
    for session_id in unit(_find_quoting_sessions)(sender_id, bot):
        with suppress(SessionGone):
            while unit(_erase_quotes_batch)(session_id, sender_id, erased):
                pass
    # A turn may have been saved as a test case while its message was still there.
    erased.found |= unit(erase_cases)(sender_id, bot, session_ids) > 0
    # The contact goes last, so that an interrupted erasure can be repeated from its page.
    unit(_delete_contacts_and_audit)(sender_id, bot, erased)
    return erased


def _delete_contacts_and_audit(sender_id: str, bot: Bot | None, erased: Erased) -> None:
    contacts = Contact.objects.filter(external_id=sender_id)
    erased.contacts = (contacts.filter(bot=bot) if bot else contacts).delete()[0]
    erased.found |= bool(erased.sessions or erased.messages or erased.contacts)
    if erased.found:
        audit.record("end_user.erased", bot, sessions=erased.sessions, messages=erased.messages)


def _find_sessions(sender_id: str, bot: Bot | None) -> set[UUID]:
    sessions = Session.objects.filter(bot=bot) if bot else Session.objects.all()
    named = sessions.filter(chat_type=ChatType.PERSON, chat_id=sender_id)
    written_in = (
        sessions.filter(id__in=kind.objects.filter(sender_id=sender_id).values("session"))
        for kind in (Message, Feedback, Receipt, Schedule)
    )
    return {each for rows in (named, *written_in) for each in rows.values_list("id", flat=True)}


def _erase_batch(session_id: UUID, sender_id: str, erased: Erased) -> bool:
    """Lock the session and erase one batch. Return whether more may remain."""
    with lock_session(id=session_id) as session:
        if _is_private_chat_of(session, sender_id):
            delete_session(session.id)
            erased.sessions += 1
            erased.messages += session.message_count
            return False
        by_sender = {"session_id": session.id, "sender_id": sender_id}
        session.buffer_count -= Buffer.objects.filter(**by_sender).delete()[0]
        erased.found |= delete_ratings(session, Feedback.objects.filter(**by_sender)) > 0
        if handle_sender_id(session) == sender_id:
            session.reply_handle, erased.found = None, True
        erased.found |= Schedule.objects.filter(**by_sender).delete()[0] > 0
        newest = list(Message.objects.filter(**by_sender).order_by("-position")[:BATCH])
        # A receipt's digest could confirm a guess at the message's text.
        receipts = Receipt.objects.filter(**by_sender).delete()[0]
        if newest or receipts:
            erased.found = True
            # Any tool may have written the person's words to any file, so all the files go.
            session.scratch_clearings += 1
            # Likewise, any note or reason may be about the person.
            delete_notes(session, Note.objects.all())
            erase_reasons(session, Handoff.objects.all())
        if newest:
            remnants.attribute_quotes(session, newest)
            remnants.erase_presses(session, newest)
            remnants.erase_tool_remnants(session, newest)
            notices = remnants.notices_answering(session, newest)
            erased.messages += delete_messages(session, newest + notices)
        return len(newest) == BATCH


def _find_quoting_sessions(sender_id: str, bot: Bot | None) -> set[UUID]:
    messages = messages_quoting("sender_id", [sender_id])
    messages = messages.filter(session__bot=bot) if bot else messages
    return set(messages.values_list("session_id", flat=True).distinct())


def _erase_quotes_batch(session_id: UUID, sender_id: str, erased: Erased) -> bool:
    """Lock the session and empty one batch of quotes. Return whether more may remain."""
    with lock_session(id=session_id) as session:
        emptied = empty_quotes(session, "sender_id", [sender_id], BATCH)
        erased.found |= emptied > 0
        return emptied == BATCH


def _is_private_chat_of(session: Session, sender_id: str) -> bool:
    """Return whether the session is this sender's private chat.

    The chat id is not enough: on some networks it differs from the user's id, and may equal another
    user's.
    """
    if session.chat_type != ChatType.PERSON:
        return False
    messages = Message.objects.filter(session_id=session.id, role=Message.Role.USER)
    if not messages.exclude(sender_id__in=["", sender_id]).exists():
        return True
    return session.chat_id == sender_id and messages.filter(sender_id=sender_id).exists()
