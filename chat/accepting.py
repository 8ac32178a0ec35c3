"""Taking a message in. Once the unit of work commits, the message will be answered."""

import hashlib
import json
import uuid
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from bots.messages import Chat, Inbound
from bots.models import Bot
from bots.routing import Route, route
from chat import aggregation, turns
from chat.log import append_message, lock_row, logging_events
from chat.models import Message, Receipt, Session
from tenants.errors import Refusal
from tenants.unit_of_work import current_unit


class IdReused(Refusal):
    code = "id_reused"


@dataclass(frozen=True, slots=True)
class Accepted:
    message_id: UUID
    session_id: UUID
    attempt_id: UUID | None
    """None while the message is buffered or waits its turn."""
    duplicate: bool = False


def accept_from_chat(bot: Bot, chat: Chat, inbound: Inbound) -> Accepted:
    """Store a message from a chat network, in the chat's session. Locks that session."""
    where = {"bot_id": bot.id, "chat_type": chat.type, "chat_id": chat.id}
    session = lock_row(**where)
    while session is None:
        new = Session(pipeline_id=bot.pipeline_id, **where)
        Session.objects.bulk_create([new], ignore_conflicts=True)
        session = lock_row(**where)
    with logging_events(session):
        return accept(session, route(bot), inbound)


def accept(session: Session, route: Route, inbound: Inbound) -> Accepted:
    """Needs the session's lock."""
    pipeline_id = route.pipeline.id if route.pipeline else None
    current_unit().narrow(bot_id=session.bot_id, pipeline_id=pipeline_id)
    message_id = uuid.uuid4()
    if inbound.id is not None and (first := _claim_id(session, inbound, message_id)):
        return first

    fields: dict[str, Any] = {
        "id": message_id,
        "role": Message.Role.USER,
        "text": inbound.text,
        "segments": inbound.segments,
        "sender_id": inbound.sender.id,
        "sender_name": inbound.sender.name,
        "routed_by_rule": route.by_rule,
    }
    nothing_ahead = session.active_attempt_id is None and session.buffer_count == 0
    if nothing_ahead and aggregation.delay_of(route.pipeline) is None:
        return Accepted(message_id, session.id, turns.start_with(session, pipeline_id, fields).id)

    aggregation.add(session, route.pipeline, append_message(session, **fields))
    attempt = turns.start_next(session)
    attempt_id = attempt.id if attempt and message_id in attempt.message_ids else None
    return Accepted(message_id, session.id, attempt_id)


def _claim_id(session: Session, inbound: Inbound, message_id: UUID) -> Accepted | None:
    """Note the sender's id or, if it is known already, return what it was answered then."""
    content = json.dumps([inbound.sender.id, inbound.text, inbound.segments], sort_keys=True)
    digest = hashlib.sha256(content.encode()).hexdigest()
    key = {"session_id": session.id, "client_id": inbound.id}
    receipt = next(iter(Receipt.objects.filter(**key)), None)
    if receipt is None:
        Receipt.objects.create(digest=digest, message_id=message_id, **key)
        return None
    if receipt.digest != digest:
        raise IdReused("This id was already used for another message in this chat.")
    attempt = Message.objects.filter(id=receipt.message_id).values_list("attempt_id", flat=True)
    return Accepted(receipt.message_id, session.id, attempt.first(), duplicate=True)
