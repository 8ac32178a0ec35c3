"""Find contacts, and the sessions that they wrote in."""

from django.db.models import Exists, Func, OuterRef, Q, QuerySet, TextField

from bots.messages import ChatType
from chat.models import Contact, Message, Session

SENDERS_CHECKED = 1000

_FROM_USERS = Message.objects.filter(role=Message.Role.USER)


def search_contacts(contacts: QuerySet[Contact], text: str) -> QuerySet[Contact]:
    """Keep the contacts that have the text in their name, external id or an attribute's value."""
    values = Func(
        "attributes",
        template="(SELECT string_agg(value, chr(10)) FROM jsonb_each_text(%(expressions)s))",
        output_field=TextField(),
    )
    return contacts.alias(attribute_values=values).filter(
        Q(name__icontains=text)
        | Q(external_id__icontains=text)
        | Q(attribute_values__icontains=text)
    )


def sessions_of(contact: Contact) -> Q:
    """Return the condition that selects the sessions that hold a message from the contact."""
    written = _FROM_USERS.filter(sender_id=contact.external_id)
    return Q(bot_id=contact.bot_id, id__in=written.values("session"))


def sessions_of_any(contacts: QuerySet[Contact]) -> Q:
    """Return the condition that selects the sessions with a message from any of the contacts."""
    sender = contacts.filter(external_id=OuterRef("sender_id"), bot=OuterRef("session__bot"))
    return Q(id__in=_FROM_USERS.filter(Exists(sender)).values("session"))


def without_messages(contacts: QuerySet[Contact]) -> QuerySet[Contact]:
    written = _FROM_USERS.filter(sender_id=OuterRef("external_id"), session__bot=OuterRef("bot"))
    return contacts.filter(~Exists(written))


def is_shared_session(session: Session, sender_id: str) -> bool:
    """Return whether others read the session. An API client may put several in a private chat."""
    if session.chat_type == ChatType.GROUP:
        return True
    latest = _FROM_USERS.filter(session_id=session.id).order_by("-position")
    senders = latest.values_list("sender_id", flat=True)[:SENDERS_CHECKED]
    return bool(set(senders) - {sender_id, ""})
