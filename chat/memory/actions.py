"""Store, correct and delete the facts about a contact.

A fact is added or changed only under its contact's lock, so the limit holds, and the same fact
makes one row, however many chats the person writes in at once.
"""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Now

from chat.contacts.actions import change_contact
from chat.memory.access import MemoryScope
from chat.models import Contact, Memory, Message, Session
from chat.models.memories import MAX_FACT_LENGTH, MAX_FACTS
from tenants import audit
from tenants.errors import Invalid, NotFound, Refusal
from tenants.lib.text import sanitize_for_postgres

RETENTION_BATCH_SIZE = 500


class MemoryFull(Refusal):
    code = "memory_full"


def clean_fact(text: str) -> str:
    """Return a fact as one line, or raise `Invalid`."""
    fact = " ".join(sanitize_for_postgres(text).split())
    if not 0 < len(fact) <= MAX_FACT_LENGTH:
        problem = f"A fact must have 1 to {MAX_FACT_LENGTH} characters, and this has {len(fact):,}."
        raise Invalid(f"{problem} Nothing was stored.", field="text")
    return fact


def find_same(memories: Iterable[Memory], text: str) -> Memory | None:
    """Return the fact that differs from the text only in case, spacing or a final full stop."""

    def key(fact: str) -> str:
        return " ".join(fact.casefold().split()).rstrip(".。")

    return next((each for each in memories if key(each.text) == key(text)), None)


def lock_contact(contact_id: UUID) -> Contact:
    if contact := Contact.objects.select_for_update(no_key=True).filter(id=contact_id).first():
        return contact
    raise NotFound("There is no such contact in this workspace.")


def store_fact(scope: MemoryScope, text: str, source: Message) -> Memory:
    """Store a fact that a message gave, unless it is known. The caller must lock the contact."""
    return find_same(scope.memories, text) or _create(
        scope.contact_id,
        text=text,
        session_id=scope.session_id,
        message_id=source.id,
        is_private=scope.is_private,
    )


def forget_contact(contact_id: UUID, memories: QuerySet[Memory]) -> None:
    """Lock the contact, delete the facts, and refuse new ones from all messages so far."""
    Contact.objects.filter(id=contact_id).update(memory_cleared_at=Now())
    memories.delete()


def keep_forgotten(session: Session, copied: Iterable[Message]) -> None:
    """Refuse facts from the new copies of messages that were written before a /forget.

    This may lock contacts, so call it after the quotas have locked the meter.
    """
    for message in copied:
        if session.bot_id and message.role == Message.Role.USER:
            senders = Contact.objects.filter(bot_id=session.bot_id, external_id=message.sender_id)
            cleared_since = senders.filter(memory_cleared_at__gte=message.created_at)
            cleared_since.update(memory_cleared_at=Now())


def add_memory(contact_id: UUID, text: str) -> Memory:
    """Lock the contact, and store a fact from staff. If it is known, return the stored one."""
    text = clean_fact(text)
    change_contact(contact_id)  # This marks it as active, or retention could delete it at once.
    if known := find_same(Memory.objects.filter(contact_id=contact_id), text):
        return known
    memory = _create(contact_id, text=text)
    audit.record("memory.created", contact_id=contact_id, memory_id=memory.id)
    return memory


def change_memory(contact_id: UUID, memory_id: UUID, text: str) -> Memory:
    """Lock the contact, and correct a fact. It keeps its date and its source."""
    memory, text = _lock_memory(contact_id, memory_id), clean_fact(text)
    if memory.text != text:
        memory.text = text
        memory.save(update_fields=["text"])
        audit.record("memory.changed", contact_id=contact_id, memory_id=memory_id)
    return memory


def delete_memory(contact_id: UUID, memory_id: UUID) -> None:
    _lock_memory(contact_id, memory_id).delete()
    audit.record("memory.deleted", contact_id=contact_id, memory_id=memory_id)


def delete_expired_memories(cutoff: datetime) -> bool:
    """Delete a batch of staff's old facts, and return whether more may remain.

    The other facts expire with their messages.
    """
    old = Memory.objects.filter(message=None, created_at__lt=cutoff)
    batch = Memory.objects.filter(id__in=old.values("id")[:RETENTION_BATCH_SIZE])
    return batch.delete()[0] == RETENTION_BATCH_SIZE


def _create(contact_id: UUID, **fields: object) -> Memory:
    if Memory.objects.filter(contact_id=contact_id).count() >= MAX_FACTS:
        raise MemoryFull(
            f"Nothing was stored, because {MAX_FACTS} facts are kept about this person, which is "
            "the limit. Replace or remove one first."
        )
    return Memory.objects.create(contact_id=contact_id, **fields)


def _lock_memory(contact_id: UUID, memory_id: UUID) -> Memory:
    lock_contact(contact_id)
    rows = Memory.objects.select_for_update().filter(contact_id=contact_id, id=memory_id)
    if memory := rows.first():
        return memory
    raise NotFound("This contact has no such fact. It may have been deleted.")
