"""Taking a message in. Once the unit of work commits, the message will be answered."""

import uuid
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from bots.messages import Chat, Inbound
from bots.models import Bot
from bots.routing import Route, route
from chat import aggregation, quotas, sessions, turns
from chat.attachments.linking import attach
from chat.log import append_message, lock_row, locked, logging_events, next_seq
from chat.models import Message, Receipt, Session
from chat.revising import request_stop
from pipelines.models import Pipeline, WhenBusy
from tenants.errors import Refusal
from tenants.statements import Compiled, insert
from tenants.unit_of_work import current_unit, database_now

_RECEIPTS = Compiled(Receipt.objects.all())


class IdReused(Refusal):
    code = "id_reused"


@dataclass(frozen=True, slots=True)
class Handling:
    """What the sender asks for, beyond the content."""

    respond: bool = True
    when_busy: str | None = None
    """None leaves it to the pipeline."""


USUAL = Handling()


@dataclass(frozen=True, slots=True)
class Accepted:
    message_id: UUID
    session_id: UUID
    attempt_id: UUID | None
    """None while the message is buffered or waits its turn."""
    duplicate: bool = False


def accept_from_chat(
    bot: Bot, chat: Chat, inbound: Inbound, handling: Handling = USUAL
) -> Accepted:
    """Store a message from a chat network, in the chat's session. Locks that session."""
    where = {"bot_id": bot.id, "chat_type": chat.type, "chat_id": chat.id}
    session = lock_row(**where) or sessions.insert_and_lock(where, pipeline_id=bot.pipeline_id)
    with logging_events(session):
        return accept(session, route(bot), inbound, handling)


def accept_in_session(session_id: UUID, inbound: Inbound, handling: Handling = USUAL) -> Accepted:
    """Locks the session."""
    with locked(id=session_id) as session:
        way = route(session.bot) if session.bot else Route(session.pipeline)
        return accept(session, way, inbound, handling)


def accept(
    session: Session, route: Route, inbound: Inbound, handling: Handling = USUAL
) -> Accepted:
    """Needs the session's lock."""
    pipeline = route.pipeline
    current_unit().narrow(bot_id=session.bot_id, pipeline_id=pipeline.id if pipeline else None)
    message_id = uuid.uuid4()
    if inbound.id is not None and (first := _claim_id(session, inbound, message_id)):
        return first
    sessions.require_active(session)
    sessions.follow_pipeline(session, pipeline.id if pipeline else None)
    quotas.admit_message(session, len(inbound.text.encode()), answers=int(handling.respond))

    fields: dict[str, Any] = {
        "id": message_id,
        "role": Message.Role.USER,
        "text": inbound.text,
        "segments": attach(session, message_id, inbound.segments),
        "sender_id": inbound.sender.id,
        "sender_name": inbound.sender.name,
        "routed_by_rule": route.by_rule,
    }
    attempt_id = None
    if handling.respond:
        when_busy = handling.when_busy or (pipeline.when_busy if pipeline else WhenBusy.QUEUE)
        attempt_id = _put_in_line(session, pipeline, fields, when_busy)
    else:
        append_message(session, turn=next_seq(session), **fields)
    if handling.respond and not session.title:
        sessions.entitle(session, Message(**fields))
    session.active_at = database_now()
    return Accepted(message_id, session.id, attempt_id)


def _put_in_line(
    session: Session, pipeline: Pipeline | None, fields: dict[str, Any], when_busy: str
) -> UUID | None:
    """Store a message that wants an answer. Returns its attempt, if it has one already."""
    busy_with = session.active_attempt_id
    if busy_with and when_busy == WhenBusy.REJECT:
        raise sessions.AttemptInProgress("The session is busy with another message.", busy_with)
    if not busy_with and session.buffer_count == 0 and aggregation.delay_of(pipeline) is None:
        return turns.start_with(session, pipeline.id if pipeline else None, fields).id

    buffer = aggregation.add(session, pipeline, append_message(session, **fields))
    if busy_with and when_busy == WhenBusy.INTERRUPT:
        aggregation.join_waiting(session, buffer)
        request_stop(session, busy_with)
    turns.start_next(session)
    return _attempt_of(fields["id"]) if session.active_attempt_id != busy_with else None


def _claim_id(session: Session, inbound: Inbound, message_id: UUID) -> Accepted | None:
    """Note the sender's id or, if it is known already, return what it was answered then."""
    key = {"session_id": session.id, "client_id": inbound.id}
    receipt = _RECEIPTS.find(**key)
    if receipt is None:
        insert(Receipt(digest=inbound.digest, message_id=message_id, **key))
        return None
    if receipt.digest != inbound.digest:
        raise IdReused("This id was already used for another message in this chat.")
    return Accepted(receipt.message_id, session.id, _attempt_of(receipt.message_id), duplicate=True)


def _attempt_of(message_id: UUID) -> UUID | None:
    return Message.objects.filter(id=message_id).values_list("attempt_id", flat=True).first()
