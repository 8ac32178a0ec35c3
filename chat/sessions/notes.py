"""The staff's private notes on a session.

A note's events carry only its id, because a ticket can open the event log in an end user's browser.
"""

from uuid import UUID, uuid4, uuid5

from django.db.models import QuerySet

from chat.models import Note, Session
from chat.sessions import handling
from chat.sessions.actions import IdReused, require_active
from chat.sessions.events import append_event
from chat.sessions.locking import lock_session
from chat.usage import quotas
from tenants import audit
from tenants.context import Actor
from tenants.errors import NotFound
from tenants.models import ApiKey
from tenants.unit_of_work import current_unit

MAX_NOTE_LENGTH = 10_000


def add_note(session_id: UUID, text: str, client_id: str | None = None) -> Note:
    """Lock the session, and store a note by the current actor. It postpones a return to the bot.

    If the actor has used `client_id` for a note that still exists, return that note.
    """
    actor = current_unit().actor
    with lock_session(id=session_id) as session:
        note_id = uuid5(session.id, f"note {actor.tag} {client_id}") if client_id else uuid4()
        if client_id and (first := Note.objects.filter(id=note_id).first()):
            if first.text != text:
                raise IdReused("note")
            return first
        require_active(session)
        quotas.admit_bytes(len(text.encode()))
        key = ApiKey.objects.filter(id=actor.id).first() if actor.kind == Actor.KEY else None
        note = Note.objects.create(
            id=note_id,
            session_id=session.id,
            text=text,
            author_id=actor.tag,
            author_name=key.name if key else actor.name,
        )
        session.text_bytes += len(text.encode())
        append_event(session, "note.created", {"note_id": str(note.id)}, about=None)
        if session.is_bot_paused:
            handling.restart_timer(session, handling.current_handoff(session))
    return note


def delete_note(session_id: UUID, note_id: UUID) -> None:
    with lock_session(id=session_id) as session:
        require_active(session)
        if not delete_notes(session, Note.objects.filter(id=note_id)):
            raise NotFound("There is no such note in this session.")
        audit.record("note.deleted", session_id=session.id, note_id=note_id)


def delete_notes(session: Session, notes: QuerySet[Note]) -> int:
    """Delete those notes that are the session's, and count them. The caller must hold its lock."""
    notes = notes.filter(session_id=session.id)
    if not (found := list(notes)):
        return 0
    for note in found:
        session.text_bytes -= len(note.text.encode())
        append_event(session, "note.deleted", {"note_id": str(note.id)}, about=None)
    return notes.delete()[0]
