"""Accept an incoming message: deduplicate it, run its stages, store it and queue it.

This is the first step in the path of a message. Everything here runs in the caller's unit of work.
Once that commits, a message that needs a reply will get one, even if a process crashes.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from bots.messages import Chat, Inbound, attachment_ids
from bots.models import Bot
from bots.notices import NOTICES
from chat.attachments.linking import attach, start_downloads
from chat.attempts import queue
from chat.attempts.actions import remove_for_copies, request_cancel
from chat.buttons.presses import DoubleClick, resolve_press
from chat.contacts.actions import record_sender
from chat.inbound import aggregation, commands
from chat.inbound.stages import StageResult, run_remaining_stages, run_stages
from chat.memory.actions import keep_forgotten
from chat.models import Message, Receipt, Session
from chat.sessions.actions import (
    TAKEOVER,
    AttemptInProgress,
    IdReused,
    TakenOver,
    insert_and_lock,
    pause_reason,
    require_answerable,
    require_enabled,
    set_pipeline,
    set_title,
)
from chat.sessions.events import append_message, next_seq
from chat.sessions.handling import pipeline_of, set_handling
from chat.sessions.locking import lock_session, lock_session_row, saving_changes
from chat.sessions.notices import notice_text
from chat.usage import quotas
from chat.usage.activity import Outcome, count_activity
from chat.usage.refusals import count_refused_message, counting_refusal
from pipelines.models import Pipeline, WhenBusy
from pipelines.segments import attachments_in
from pipelines.stages.protocol import Command, Stop
from pipelines.stages.triggers import HUMAN_COMMAND
from tenants.errors import NotFound, Refusal
from tenants.lib.text import sanitize_for_postgres
from tenants.queries.compiled import CompiledQuery, insert
from tenants.unit_of_work import current_unit, current_workspace_id, database_now
from tenants.workspaces.quotas import OverQuota

BUSY_NOTICE = NOTICES["busy"].text

_BOTS = CompiledQuery(Bot.objects.select_related("pipeline"))
_RECEIPTS = CompiledQuery(Receipt.objects.all())


class ChatTaken(Refusal):
    code = "chat_taken"


@dataclass(frozen=True, slots=True)
class AcceptOptions:
    """The sender's options for how a message is handled."""

    respond: bool = True
    """If false, the message is stored but not answered."""
    when_busy: str | None = None
    """What to do if an attempt is already running. None uses the pipeline's busy policy."""
    may_reject: bool = True
    """If false, a busy session stores the message and sends a notice, instead of raising."""
    skip_aggregation: bool = False
    """If true, the sender waits for the reply, so the aggregation delay is skipped."""
    counts_refusal: bool = True
    """If false, the caller counts a quota's refusal, because it may offer the message again."""
    over_quota: str = ""
    """A quota's refusal. If given, the message is stored with this reason, and is not answered."""
    unless_taken_over: bool = False
    """If true, the message is refused while a person has taken the session over."""
    language: str | None = None
    """The sender's language, for this and later notices. None leaves the session's as it is."""


DEFAULT_OPTIONS = AcceptOptions()


@dataclass(frozen=True, slots=True)
class Accepted:
    """The result of accepting a message."""

    message_id: UUID
    session_id: UUID
    attempt_id: UUID | None
    """None if the message is buffered, waits for an earlier attempt, or will not be answered."""
    duplicate: bool = False
    unanswered: dict[str, str] | None = None
    """The stage and the reason, if the message will not be answered."""


def find_bot(bot_id: UUID) -> Bot:
    if bot := _BOTS.find(id=bot_id):
        return bot
    raise NotFound("There is no such object in this workspace.")


@contextmanager
def lock_chat_session(bot: Bot, chat: Chat, *, delivers: bool = True) -> Iterator[Session]:
    """Lock the session of a bot's chat, and create the session if it does not exist.

    Raise `ChatTaken` if the session exists with a different value of `delivers`.
    """
    where = {"bot_id": bot.id, "chat_type": chat.type, "chat_id": chat.id}
    session = lock_session_row(**where) or insert_and_lock(
        where, pipeline_id=bot.pipeline_id, delivers=delivers
    )
    if session.delivers != delivers:
        raise ChatTaken("This chat id is already in use through another endpoint. Use another id.")
    session.bot = bot
    with saving_changes(session):
        yield session


def accept_from_chat(
    bot: Bot, chat: Chat, inbound: Inbound, options: AcceptOptions = DEFAULT_OPTIONS
) -> Accepted:
    """Lock the session of a bot's chat, creating it if necessary, and `accept()` the message."""
    with lock_chat_session(bot, chat) as session:
        return accept(session, inbound, options)


def accept_in_session(
    session_id: UUID, inbound: Inbound, options: AcceptOptions = DEFAULT_OPTIONS
) -> Accepted:
    """Lock an existing session and `accept()` the message."""
    with lock_session(id=session_id) as session:
        return accept(session, inbound, options)


def accept(
    session: Session, inbound: Inbound, options: AcceptOptions = DEFAULT_OPTIONS
) -> Accepted:
    """Store an incoming message and, if it needs a reply, queue it for an attempt.

    The caller must hold the session's lock. A repeated message id returns the first result. A
    message that a stage stops is stored without a reply. Any other goes to `_enqueue()`, whose
    wake-up continues the work after the commit.
    """
    message_id = uuid.uuid4()
    if inbound.id is not None and (first := deduplicate(session, inbound, message_id)):
        return first
    if inbound.refusal:
        with counting_refusal(session.bot_id):
            raise inbound.refusal
    require_answerable(session)
    require_enabled(session.bot)
    if options.language is not None:
        session.language = options.language
    if options.unless_taken_over and session.is_bot_paused:
        name = session.taken_over_by
        raise TakenOver(f"{name} has taken the session over." if name else pause_reason(session))
    try:
        inbound = resolve_press(session, inbound, message_id)
    except DoubleClick as repeat:
        receipt = Receipt.objects.filter(session_id=session.id, client_id=inbound.id)
        receipt.update(message_id=repeat.first_message_id)
        return _first_result(session, repeat.first_message_id)
    result = run_stages(session, inbound, respond=options.respond)
    route = result.route
    when_busy = options.when_busy or (route.pipeline.busy_policy if route.pipeline else "")
    when_busy = queue.busy_policy(session, when_busy)
    is_rejected = session.active_attempt_id and when_busy == WhenBusy.REJECT
    is_for_the_bot = isinstance(result.stop, Command | None) and not commands.always_runs(
        result.stop
    )
    asks_for_person = isinstance(result.stop, Command) and result.stop.name == HUMAN_COMMAND
    if session.is_bot_paused and is_for_the_bot:
        detail = "A command is not run while the bot is paused." if result.stop else ""
        result = replace(result, stage=TAKEOVER, stop=Stop(pause_reason(session), detail=detail))
    elif inbound.stop_reason and is_for_the_bot:
        result = replace(result, stage="adapter", stop=Stop(inbound.stop_reason))
    elif options.over_quota and is_for_the_bot and not asks_for_person:  # `/retry` needs tokens.
        result = replace(result, stage=result.stage or "quota", stop=Stop(options.over_quota))
    elif is_rejected and not (options.may_reject or result.stop):
        result = replace(result, stage="busy", stop=Stop("The session was busy."))
    if route.pipeline:
        set_pipeline(session, route.pipeline.id)
    inbound, stop = result.inbound, result.stop
    wants_answer = options.respond and stop is None
    joins_history = stop is None or result.stage == TAKEOVER
    with _reporting_refusal(session, result, options):
        quotas.admit_message(
            session, commands.size_to_admit(inbound, stop), answers=int(wants_answer)
        )
    record_sender(session, inbound.sender, options.may_reject)
    session.active_at = database_now()
    if session.handling == Session.Handling.RESOLVED and not session.is_bot_paused:
        set_handling(session, Session.Handling.BOT)

    fields: dict[str, Any] = {
        "id": message_id,
        "role": Message.Role.USER,
        "text": inbound.text,
        "segments": attach(
            session, message_id, inbound.segments, joins_history, is_context=result.is_context
        ),
        "sender_id": inbound.sender.id,
        "sender_name": inbound.sender.name,
        "outside_id": inbound.outside_id,
        "routed_by_rule": bool(route.rule),
        "pipeline_id": route.pipeline and route.pipeline.id,
        "rule": route.rule,
    }
    if not wants_answer:
        fields["turn"] = next_seq(session) if joins_history else None
        fields["is_context"] = result.is_context
        return _store_unanswered(session, fields, result, options)
    assert route.pipeline is not None
    attempt_id = _enqueue(
        session, route.pipeline, fields, when_busy, inbound.album, options.skip_aggregation
    )
    if not session.title:
        set_title(session, Message(**fields))
    return Accepted(message_id, session.id, attempt_id)


def accept_from_peer(session: Session, fields: dict[str, Any], within_quotas: bool) -> None:
    """Store a message or notice from another session, and queue it for an attempt.

    No stages are run. If the bot is paused, the message is only stored. The
    caller must hold the session's lock.
    """
    require_answerable(session)
    require_enabled(session.bot)
    # A bot with rules keeps the last message's pipeline, which may be waiting for this reply.
    pipeline: Any = pipeline_of(session)
    if within_quotas:
        with counting_refusal(session.bot_id):
            quotas.admit_message(session, len(fields["text"].encode()), answers=1)
    session.active_at = database_now()
    if session.is_bot_paused:
        stop_fields = {"stopped_by": TAKEOVER, "stop_reason": pause_reason(session)}
        append_message(session, turn=next_seq(session), **fields, **stop_fields)
    else:
        _enqueue(session, pipeline, fields, WhenBusy.QUEUE, skip_aggregation=True)


def enqueue_copy(session: Session, message: Message) -> Accepted:
    """Replace an unanswered message with a queued copy. The caller must hold the session's lock."""
    rule_pipeline_id = message.pipeline_id if message.rule else None
    routed_to = rule_pipeline_id and Pipeline.objects.filter(id=rule_pipeline_id).first()
    pipeline: Any = routed_to or (session.bot or session).pipeline
    inbound = run_remaining_stages(session, pipeline, message)
    fields: dict[str, Any] = remove_for_copies(session, [message], [message.id])[message.id]
    keep_forgotten(session, [message])
    fields |= {
        "text": inbound.text,
        "segments": inbound.segments,
        "pipeline_id": pipeline.id,
        "routed_by_rule": bool(routed_to),
        "rule": message.rule if routed_to else 0,
    }
    start_downloads(attachment_ids(message.segments))
    set_pipeline(session, pipeline.id)
    session.active_at = database_now()
    attempt_id = _enqueue(session, pipeline, fields, WhenBusy.QUEUE, skip_aggregation=True)
    if not session.title or session.title_message_id == message.id:
        set_title(session, Message(**fields))
    return Accepted(fields["id"], session.id, attempt_id)


@contextmanager
def _reporting_refusal(
    session: Session, result: StageResult, options: AcceptOptions
) -> Iterator[None]:
    """If the block raises `OverQuota`, count it, and mark whether the sender expects a reply."""
    try:
        yield
    except OverQuota as refusal:
        is_for_the_bot = result.stage in (TAKEOVER, "busy", "quota")
        refusal.sender_waits = is_for_the_bot or isinstance(result.stop, Command | None)
        if options.counts_refusal:
            count_refused_message(current_workspace_id(), session.bot_id, refusal.quota)
        raise


def _store_unanswered(
    session: Session, fields: dict[str, Any], result: StageResult, options: AcceptOptions
) -> Accepted:
    """Store a message that gets no attempt, then run its command or send the busy notice."""
    if result.stop:
        reason = sanitize_for_postgres(str(result.stop))
        detail = sanitize_for_postgres(str(result.stop.detail))
        stop_fields = {"stopped_by": result.stage, "stop_reason": reason, "stop_detail": detail}
    else:
        stop_fields = {
            "stopped_by": "request",
            "stop_reason": "The message was sent with `respond: false`.",
        }
    message = append_message(session, **fields, **stop_fields)
    count_activity(session, Outcome.STOPPED, messages=1)
    if isinstance(result.stop, Command) and options.respond:
        with _reporting_refusal(session, result, options):
            commands.run_command(session, result.stop, message)
    elif result.stage == "busy":
        commands.send_notice(session, notice_text(session, "busy"), message)
    return Accepted(message.id, session.id, None, unanswered=message.unanswered)


def _enqueue(
    session: Session,
    pipeline: Pipeline,
    fields: dict[str, Any],
    when_busy: str,
    album: str = "",
    skip_aggregation: bool = False,
) -> UUID | None:
    """Store a message that needs a reply. Return the id of its attempt, if it has one already.

    If the session is idle and the message need not wait for others, its attempt is created now, and
    a worker continues in `claim_attempt_job()`. Otherwise the message goes into a buffer. An open
    buffer continues in `flush_when_due()`, and a flushed one in `enqueue_next_attempt()` when the
    session is idle. The caller must hold the session's lock.
    """
    current_unit().narrow(bot_id=session.bot_id, pipeline_id=pipeline.id)
    busy_with = session.active_attempt_id
    if busy_with and when_busy == WhenBusy.REJECT:
        raise AttemptInProgress("The session is busy with another message.", busy_with)
    has_files = bool(attachments_in(fields.get("segments", ())))
    steers = bool(busy_with) and when_busy == WhenBusy.STEER and not has_files
    at_once = skip_aggregation or steers or aggregation.delay_of(pipeline) is None
    if not busy_with and session.buffer_count == 0 and at_once and not album:
        return queue.enqueue_attempt(session, pipeline.id, fields).id

    message = append_message(session, **fields)
    buffer = aggregation.add_to_buffer(
        session, pipeline, message, at_once=at_once, steers=steers, album=album
    )
    if busy_with and when_busy == WhenBusy.INTERRUPT:
        aggregation.merge_earlier_buffers(session, buffer)
        request_cancel(session, busy_with)
    queue.enqueue_next_attempt(session)
    return _attempt_id_of(fields["id"]) if session.active_attempt_id != busy_with else None


def deduplicate(session: Session, inbound: Inbound, message_id: UUID) -> Accepted | None:
    """Store a receipt for the client's message id, or return the first result if it is a repeat.

    Return None for a new id. Raise `IdReused` if the id was used for different content. The caller
    must hold the session's lock.
    """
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
    return _first_result(session, receipt.message_id)


def _first_result(session: Session, message_id: UUID) -> Accepted:
    first = Message.objects.filter(id=message_id).first() or Message()
    return Accepted(message_id, session.id, first.attempt_id, True, first.unanswered)


def _attempt_id_of(message_id: UUID) -> UUID | None:
    return Message.objects.filter(id=message_id).values_list("attempt_id", flat=True).first()
