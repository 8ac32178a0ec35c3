"""Taking a message in. Once the unit of work commits, the message will be answered."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from bots.messages import Chat, Inbound
from bots.models import Bot
from bots.segments import ATTACHMENT_TYPES
from chat import aggregation, commands, quotas, sessions, turns
from chat.activity import Outcome, count_activity
from chat.attachments.linking import attach
from chat.log import append_message, lock_row, locked, logging_events, next_seq
from chat.models import Message, Receipt, Session
from chat.revising import request_stop
from chat.screening import Screened, screen
from pipelines.models import Pipeline, WhenBusy
from pipelines.stages.protocol import Command, Stop
from tenants.errors import NotFound, Refusal
from tenants.statements import Compiled, insert
from tenants.unit_of_work import current_unit, database_now

STILL_BUSY = "I am still working on the last question. Please ask again when I have answered."

_BOTS = Compiled(Bot.objects.select_related("pipeline"))
_RECEIPTS = Compiled(Receipt.objects.all())


class BotDisabled(Refusal):
    code = "bot_disabled"


class ChatTaken(Refusal):
    code = "chat_taken"


class IdReused(Refusal):
    code = "id_reused"

    def __init__(self) -> None:
        super().__init__("This id was already used for another message in this chat.")


@dataclass(frozen=True, slots=True)
class Handling:
    """What the sender asks for, beyond the content."""

    respond: bool = True
    when_busy: str | None = None
    """None leaves it to the pipeline."""
    may_refuse: bool = True
    """If not, a message that a busy session would reject is kept, and its sender is told."""
    is_whole: bool = False
    """Its sender waits for the reply, so no more of a burst is to come."""


USUAL = Handling()


@dataclass(frozen=True, slots=True)
class Accepted:
    message_id: UUID
    session_id: UUID
    attempt_id: UUID | None
    """None while the message is buffered or waits its turn."""
    duplicate: bool = False
    unanswered: dict[str, str] | None = None


def find_bot(bot_id: UUID) -> Bot:
    if bot := _BOTS.find(id=bot_id):
        return bot
    raise NotFound("There is no such object in this workspace.")


def require_enabled(bot: Bot | None) -> None:
    if bot and not bot.enabled:
        raise BotDisabled("This bot is disabled.")


@contextmanager
def locked_chat(bot: Bot, chat: Chat, *, delivers: bool = True) -> Iterator[Session]:
    """Lock the chat's session, which is made if need be."""
    where = {"bot_id": bot.id, "chat_type": chat.type, "chat_id": chat.id}
    session = lock_row(**where) or sessions.insert_and_lock(
        where, pipeline_id=bot.pipeline_id, delivers=delivers
    )
    if session.delivers != delivers:
        raise ChatTaken("This id names a chat that reaches the bot in another way. Use another.")
    session.bot = bot
    with logging_events(session):
        yield session


def accept_from_chat(
    bot: Bot, chat: Chat, inbound: Inbound, handling: Handling = USUAL
) -> Accepted:
    """Store a message from a chat network, in the chat's session. Locks that session."""
    with locked_chat(bot, chat) as session:
        return accept(session, inbound, handling)


def accept_in_session(session_id: UUID, inbound: Inbound, handling: Handling = USUAL) -> Accepted:
    """Locks the session."""
    with locked(id=session_id) as session:
        return accept(session, inbound, handling)


def accept(session: Session, inbound: Inbound, handling: Handling = USUAL) -> Accepted:
    """Needs the session's lock."""
    message_id = uuid.uuid4()
    if inbound.id is not None and (first := claim_id(session, inbound, message_id)):
        return first
    if inbound.refusal:
        raise inbound.refusal
    sessions.require_answerable(session)
    require_enabled(session.bot)
    screened = screen(session, inbound)
    way = screened.route
    when_busy = handling.when_busy or (way.pipeline.busy_policy if way.pipeline else "")
    is_rejected = session.active_attempt_id and when_busy == WhenBusy.REJECT
    if session.taken_over_by and isinstance(screened.stop, Command | None):
        screened = replace(screened, stage=sessions.TAKEOVER, stop=Stop(sessions.LEFT_TO_A_PERSON))
    elif is_rejected and not (handling.may_refuse or screened.stop):
        screened = replace(screened, stage="busy", stop=Stop("The session was busy."))
    if way.pipeline:
        sessions.follow_pipeline(session, way.pipeline.id)
    inbound, stop = screened.inbound, screened.stop
    wants_answer = handling.respond and stop is None
    is_heard = stop is None or screened.stage == sessions.TAKEOVER
    quotas.admit_message(session, quotas.size_of(inbound), answers=int(wants_answer))
    session.active_at = database_now()

    fields: dict[str, Any] = {
        "id": message_id,
        "role": Message.Role.USER,
        "text": inbound.text,
        "segments": attach(session, message_id, inbound.segments, download=is_heard),
        "sender_id": inbound.sender.id,
        "sender_name": inbound.sender.name,
        "outside_id": inbound.outside_id,
        "routed_by_rule": bool(way.rule),
        "pipeline_id": way.pipeline and way.pipeline.id,
        "rule": way.rule,
    }
    if not wants_answer:
        fields["turn"] = next_seq(session) if is_heard else None
        return _keep_unanswered(session, fields, screened, handling)
    assert way.pipeline is not None
    attempt_id = _put_in_line(
        session, way.pipeline, fields, when_busy, inbound.album, handling.is_whole
    )
    if not session.title:
        sessions.entitle(session, Message(**fields))
    return Accepted(message_id, session.id, attempt_id)


def take_in_from_session(session: Session, fields: dict[str, Any], within_quotas: bool) -> None:
    """Have an enveloped message answered in its turn. It passes no stage. Needs the lock."""
    sessions.require_answerable(session)
    # With rules, the pipeline of the last message goes on, since it may be the one that asked.
    is_routed = session.bot and session.bot.has_rules and session.pipeline_id
    pipeline: Any = (session if is_routed else session.bot or session).pipeline
    if within_quotas:
        quotas.admit_message(session, len(fields["text"].encode()), answers=1)
    session.active_at = database_now()
    if session.taken_over_by:
        why = {"stopped_by": sessions.TAKEOVER, "stop_reason": sessions.LEFT_TO_A_PERSON}
        append_message(session, turn=next_seq(session), **fields, **why)
    else:
        _put_in_line(session, pipeline, fields, WhenBusy.QUEUE, is_whole=True)


def _keep_unanswered(
    session: Session, fields: dict[str, Any], screened: Screened, handling: Handling
) -> Accepted:
    if screened.stop:
        why = {"stopped_by": screened.stage, "stop_reason": str(screened.stop)}
    else:
        why = {"stopped_by": "request", "stop_reason": "It was sent with `respond: false`."}
    message = append_message(session, **fields, **why)
    count_activity(session, Outcome.STOPPED, messages=1)
    if isinstance(screened.stop, Command) and handling.respond:
        commands.obey(session, screened.stop, message)
    elif screened.stage == "busy":
        commands.tell(session, STILL_BUSY, message)
    return Accepted(message.id, session.id, None, unanswered=message.unanswered)


def _put_in_line(
    session: Session,
    pipeline: Pipeline,
    fields: dict[str, Any],
    when_busy: str,
    album: str = "",
    is_whole: bool = False,
) -> UUID | None:
    """Store a message that wants an answer. Returns its attempt, if it has one already."""
    current_unit().narrow(bot_id=session.bot_id, pipeline_id=pipeline.id)
    busy_with = session.active_attempt_id
    if busy_with and when_busy == WhenBusy.REJECT:
        raise sessions.AttemptInProgress("The session is busy with another message.", busy_with)
    has_files = any(segment["type"] in ATTACHMENT_TYPES for segment in fields.get("segments", ()))
    steers = bool(busy_with) and when_busy == WhenBusy.STEER and not has_files
    at_once = is_whole or steers or aggregation.delay_of(pipeline) is None
    if not busy_with and session.buffer_count == 0 and at_once and not album:
        return turns.start_with(session, pipeline.id, fields).id

    message = append_message(session, **fields)
    buffer = aggregation.add(
        session, pipeline, message, at_once=at_once, steers=steers, album=album
    )
    if busy_with and when_busy == WhenBusy.INTERRUPT:
        aggregation.join_waiting(session, buffer)
        request_stop(session, busy_with)
    turns.start_next(session)
    return _attempt_of(fields["id"]) if session.active_attempt_id != busy_with else None


def claim_id(session: Session, inbound: Inbound, message_id: UUID) -> Accepted | None:
    """Note the sender's id or, if it is known already, return what it was answered then."""
    key = {"session_id": session.id, "client_id": inbound.id}
    receipt = _RECEIPTS.find(**key)
    if receipt is None:
        insert(
            Receipt(
                digest=inbound.digest, message_id=message_id, sender_id=inbound.sender.id, **key
            )
        )
        return None
    if receipt.digest != inbound.digest:
        raise IdReused
    first = Message.objects.filter(id=receipt.message_id).first() or Message()
    return Accepted(receipt.message_id, session.id, first.attempt_id, True, first.unanswered)


def _attempt_of(message_id: UUID) -> UUID | None:
    return Message.objects.filter(id=message_id).values_list("attempt_id", flat=True).first()
