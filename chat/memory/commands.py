"""Answer /memory and /forget. The caller must hold the session's lock."""

from zoneinfo import ZoneInfo

from chat.contacts.actions import contact_info
from chat.memory.access import scope_of
from chat.memory.actions import forget_contact
from chat.models import Memory, Session
from chat.sessions.notices import notice_text


def show_memory(session: Session, sender_id: str) -> str:
    """Return the facts that this session may show. The answer never reveals that others exist."""
    if (contact := contact_info(session, sender_id)) is None:
        return notice_text(session, "memory_empty")
    scope = scope_of(session, contact)
    zone = ZoneInfo(session.pipeline.time_zone if session.pipeline else "UTC")
    lines = [f"{each.created_at.astimezone(zone).date()}: {each.text}" for each in scope.memories]
    if scope.is_private:
        heading = "memory" if lines else "memory_empty"
    else:
        heading = "memory_of_chat" if lines else "memory_of_chat_empty"
    return "\n".join([notice_text(session, heading), *lines])


def clear_memory(session: Session, sender_id: str) -> str:
    """Delete all of a verified sender's facts, or an unverified sender's facts in this session."""
    if (contact := contact_info(session, sender_id)) is None:
        return notice_text(session, "memory_empty")
    if contact.verified:
        forget_contact(contact.id, Memory.objects.filter(contact_id=contact.id))
        return notice_text(session, "forgotten")
    forget_contact(contact.id, scope_of(session, contact).memories)
    return notice_text(session, "forgotten_in_chat")
