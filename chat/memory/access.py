"""Decide whose facts a session may use, and which of them."""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from chat.contacts.queries import is_shared_session
from chat.models import Memory, Message, Session
from pipelines.models import Pipeline
from toolbox.protocol import MEMORY_TOOLS, ContactInfo


def keeps_memories(pipeline: Pipeline | None) -> bool:
    return pipeline is not None and any(name in pipeline.tools for name in MEMORY_TOOLS)


@dataclass(frozen=True, slots=True)
class MemoryScope:
    """One contact, in one session."""

    contact_id: UUID
    session_id: UUID
    is_private: bool
    """Whether the contact is verified, and nobody else writes in the session."""

    @property
    def memories(self) -> QuerySet[Memory]:
        """The facts that may be shown or changed here, newest first."""
        rows = Memory.objects.filter(contact_id=self.contact_id).order_by("-created_at", "id")
        if self.is_private:
            return rows
        return rows.filter(session_id=self.session_id, is_private=False)


def scope_of(session: Session, contact: ContactInfo) -> MemoryScope:
    is_private = contact.verified and not is_shared_session(session, contact.external_id)
    return MemoryScope(contact.id, session.id, is_private)


def own_questions(attempt_id: UUID, contact: ContactInfo) -> list[Message]:
    """Return the messages that an attempt answers, or none unless the contact wrote them all."""
    messages = Message.objects.filter(attempt_id=attempt_id).order_by("position")
    asked = list(messages.filter(role__in=[Message.Role.USER, Message.Role.PEER]))
    is_theirs = all(
        each.role == Message.Role.USER and each.sender_id == contact.external_id for each in asked
    )
    return asked if is_theirs else []
