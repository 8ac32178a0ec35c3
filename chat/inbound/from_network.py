"""Accept messages that arrive from a chat network.

A network cannot resend a corrected message, so invalid fields are repaired, not rejected.
"""

import json
import logging
import uuid
from asyncio import to_thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import F, JSONField, QuerySet, Value
from django.db.models.expressions import CombinedExpression
from django.db.models.functions import Cast

from bots.actions import record_connection_error, record_connection_notice
from bots.adapters.network import Ingress, Network
from bots.adapters.protocol import SendFailed
from bots.messages import Chat, Inbound, Quoted, is_plain, text_of
from bots.models import Bot, Connection, webhook_url_of
from chat.buttons.notices import send_stale_notice
from chat.buttons.presses import StaleButton
from chat.inbound.accept import (
    AcceptOptions,
    accept_from_chat,
    deduplicate,
    find_bot,
    lock_chat_session,
)
from chat.inbound.aggregation import LONG_TEXT
from chat.inbound.quota_notices import NOTICE_INTERVAL, send_quota_notice
from chat.inbound.stages import is_sender_blocked
from chat.models import MAX_ID_LENGTH, Attachment, Message
from chat.models.messages import attachment_path
from chat.outbound.deliveries import report_failure
from chat.outbound.reply_context import record_reply_context
from chat.sessions.actions import SessionArchived
from chat.sessions.events import append_message
from chat.usage import quotas
from chat.usage.activity import Outcome, count_activity
from chat.usage.refusals import count_refused_message
from pipelines.segments import (
    MAX_ATTACHMENTS,
    ButtonPressSegment,
    ButtonsSegment,
    TextSegment,
    attachments_in,
    parse_segments,
)
from tenants.context import ExecutionContext
from tenants.errors import Invalid, Refusal, Unavailable
from tenants.jobs.event_loop import in_unit
from tenants.jobs.failures import is_outage
from tenants.jobs.supervision import CRASHES
from tenants.lib.ratelimit import ExpiringCache
from tenants.lib.text import sanitize_for_postgres, sanitize_json_for_postgres
from tenants.unit_of_work import current_unit, database_now
from tenants.workspaces.quotas import LASTING_QUOTAS, OverQuota

MAX_TRIES = 2
REFUSALS_REMEMBERED_SECONDS = 24 * 3600

_NETWORK_OPTIONS = AcceptOptions(may_reject=False, counts_refusal=False)

_counted_messages: ExpiringCache[bool] = ExpiringCache(bounded=True)
"""The refused messages that are counted already. A network offers each of them many times."""
_notified_chats: ExpiringCache[bool] = ExpiringCache(bounded=True)
"""The chats that have just had the quota notice, so that their refusals need no further query."""

logger = logging.getLogger(__name__)


def accept_from_network(bot_id: UUID, chat: Chat, inbound: Inbound, over_quota: str = "") -> None:
    """Repair a network's message and pass it to `accept_from_chat()`, which locks the session.

    Empty messages are ignored, and so are other bots' unless `answer_bots` is set. A `Refusal` is
    raised only if the network should send the message again later. With `over_quota`, which is a
    quota's refusal, the message is stored but not answered.
    """
    bot, inbound = find_bot(bot_id), _repair(inbound)
    if not (inbound.text.strip() or inbound.button_token) and is_plain(inbound.segments):
        logger.info("Bot %s ignored a message that has no content.", bot.id)
        return
    if inbound.sender.is_bot and not bot.config.get("answer_bots"):
        logger.info("Bot %s ignored another bot's message, because answer_bots is off.", bot.id)
        return
    if not inbound.album and _may_be_split(bot, inbound):
        inbound = replace(inbound, album=LONG_TEXT)
    try:
        _open_reply_window(bot, _repair_chat(chat), inbound)
        options = replace(_NETWORK_OPTIONS, over_quota=over_quota)
        _accept_or_stop(bot, _repair_chat(chat), inbound, options)
    except SessionArchived:
        record_connection_error(
            bot, f"A message was dropped: the session of chat {_truncate(chat.id)} is archived."
        )
    except Exception as error:
        if isinstance(error, Refusal) or is_outage(error):
            raise
        # The callers would take any other error for a malformed event, and blame the network.
        logger.exception("Bot %s could not store a message", bot.id)
        raise Unavailable(_describe_crash(error)) from error


def _open_reply_window(bot: Bot, chat: Chat, inbound: Inbound) -> None:
    """Lock the session and store the message's reply context, if the adapter needs it."""
    if bot.get_adapter().needs_reply_context:
        with lock_chat_session(bot, chat) as session:
            record_reply_context(session, inbound)


def _accept_or_stop(bot: Bot, chat: Chat, inbound: Inbound, options: AcceptOptions) -> None:
    """Accept the message. If that keeps failing, store its text as a stopped message.

    The network would otherwise send it again for ever, and all of the bot's chats would wait.
    """
    for _ in range(MAX_TRIES):
        try:
            with _savepoint():
                accept_from_chat(bot, chat, inbound, options)
            return
        except StaleButton:
            _report_stale_button(bot, chat, inbound)
            return
        except Invalid as refusal:
            reason = sanitize_for_postgres(f"The message is not valid. {refusal}")
        except CRASHES as error:
            if isinstance(error, Refusal) or is_outage(error):
                raise
            logger.exception("Bot %s could not accept a message", bot.id)
            reason = _describe_crash(error)
    with _savepoint():
        _store_stopped(bot, chat, inbound, reason)
    record_connection_error(bot, f"A message in chat {chat.id} was not answered. {reason}")


def _report_stale_button(bot: Bot, chat: Chat, inbound: Inbound) -> None:
    """Send the notice, once for a press, unless the bot would not answer this person anyway."""
    with lock_chat_session(bot, chat) as session:
        if inbound.id is not None and deduplicate(session, inbound, uuid.uuid4()):
            return
        if not is_sender_blocked(session, inbound.sender):
            send_stale_notice(session)


@contextmanager
def _savepoint() -> Iterator[None]:
    """Open a savepoint whose rollback also drops its hooks, which would publish its events."""
    hooks = current_unit().after_commit
    count = len(hooks)
    try:
        with transaction.atomic():
            yield
    except BaseException:
        del hooks[count:]
        raise


def _store_stopped(bot: Bot, chat: Chat, inbound: Inbound, reason: str) -> None:
    message_id = uuid.uuid4()
    with lock_chat_session(bot, chat) as session:
        if inbound.id is not None and deduplicate(session, inbound, message_id):
            return
        quotas.admit_message(session, len(inbound.text.encode()), answers=0)
        session.active_at = database_now()
        append_message(
            session,
            id=message_id,
            role=Message.Role.USER,
            text=inbound.text,
            sender_id=inbound.sender.id,
            sender_name=inbound.sender.name,
            outside_id=inbound.outside_id,
            stopped_by="error",
            stop_reason=reason,
        )
        count_activity(session, Outcome.STOPPED, messages=1)


def _describe_crash(error: BaseException) -> str:
    return f"Manyroom failed with {type(error).__name__}. See the server log for the cause."


def _may_be_split(bot: Bot, inbound: Inbound) -> bool:
    """Return whether the text may go on in the sender's next message.

    A client splits a long paste at a line break or a space, which can be well before the limit.
    """
    adapter = bot.get_adapter()
    return isinstance(adapter, Network) and len(inbound.text) >= adapter.dialect.limit // 2


def _read_stored(path: str) -> bytes | None:
    try:
        with default_storage.open(path) as file:
            return bytes(file.read())
    except FileNotFoundError:
        return None


class WebhookIngress(Ingress):
    """The ingress through which an adapter passes on a webhook's messages. It needs no lease."""

    def __init__(self, scope: ExecutionContext | UUID, connection: Connection) -> None:
        self.state, self.hook_url = connection.state, webhook_url_of(connection)
        self._scope, self._connection = scope, connection

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        """Commit a message together with the adapter's new state, such as its cursor."""
        try:
            await self._commit_message(chat, inbound, state)
        except OverQuota as refusal:
            await self._report_refusal(chat, inbound, refusal)
            raise

    async def save(self, **state: Any) -> None:
        await self._commit(partial(self._write_state, state))
        self.state = self.state | state

    async def mark_connected(self) -> None:
        if self._connection.status != Connection.Status.CONNECTED:
            await self._commit(partial(self._row.update, status=Connection.Status.CONNECTED))
            self._connection.status = Connection.Status.CONNECTED

    async def record_error(self, error: str) -> None:
        await self._commit(lambda: record_connection_error(self._connection.bot, error))

    async def record_notice(self, notice: str) -> None:
        await self._commit(lambda: record_connection_notice(self._connection.bot, notice))

    async def read_sent_file(self, chat: Chat, file_id: str) -> bytes | None:
        paths: list[str] = []

        def find() -> None:
            files = Attachment.objects.filter(
                id=file_id,
                status=Attachment.Status.READY,
                session__bot_id=self._connection.bot_id,
                session__chat_id=_repair_chat(chat).id,
            )
            paths.extend(attachment_path(*row) for row in files.values_list("workspace_id", "id"))

        await self._commit(find)
        return await to_thread(_read_stored, paths[0]) if paths else None

    async def report_failure(self, key: str, failure: SendFailed) -> None:
        await self._commit(partial(report_failure, self._connection.bot_id, key, failure))

    async def _commit_message(
        self, chat: Chat, inbound: Inbound, state: dict[str, Any], over_quota: str = ""
    ) -> None:
        def write() -> None:
            accept_from_network(self._connection.bot_id, chat, inbound, over_quota)
            self._write_state(state)

        await self._commit(write)
        self.state = self.state | state

    async def _report_refusal(self, chat: Chat, inbound: Inbound, refusal: OverQuota) -> None:
        """Count a refused message once, and tell its sender unless it will be answered soon."""
        bot, chat = self._connection.bot, _repair_chat(chat)
        chat_key = bot.id, chat.type, chat.id
        message_key = *chat_key, _truncate(inbound.id) if inbound.id else uuid.uuid4()
        if not _counted_messages.get(message_key):
            _counted_messages.set(message_key, True, REFUSALS_REMEMBERED_SECONDS)
            assert bot.workspace_id is not None
            count_refused_message(bot.workspace_id, bot.id, refusal.quota)
        network = bot.get_adapter()
        comes_again = isinstance(network, Network) and network.redelivers
        is_answered_soon = comes_again and refusal.quota not in LASTING_QUOTAS
        if refusal.sender_waits and not (is_answered_soon or _notified_chats.get(chat_key)):

            def notify() -> None:
                _open_reply_window(bot, chat, _repair(inbound))
                send_quota_notice(bot, chat)

            await self._commit(notify)
            _notified_chats.set(chat_key, True, NOTICE_INTERVAL.total_seconds())

    async def _commit(self, write: Callable[[], object]) -> None:
        await in_unit(self._scope, write)

    @property
    def _row(self) -> QuerySet[Connection]:
        return Connection.objects.filter(id=self._connection.id)

    def _write_state(self, changes: dict[str, Any]) -> None:
        if changes:  # Merge in SQL, because a webhook and a connection may write at the same time.
            new = Cast(Value(json.dumps(sanitize_json_for_postgres(changes))), JSONField())
            self._row.update(state=CombinedExpression(F("state"), "||", new, JSONField()))


def _repair(inbound: Inbound) -> Inbound:
    """Return the message with its text sanitized, long ids cut and excess files only named."""
    segments = parse_segments(sanitize_json_for_postgres(inbound.segments))
    # Only the bot offers buttons, and only a token or a number presses one.
    segments = [s for s in segments if not isinstance(s, ButtonsSegment | ButtonPressSegment)]
    if surplus := attachments_in(segments)[MAX_ATTACHMENTS:]:
        segments = [each for each in segments if not any(each is file for file in surplus)]
        names = ", ".join(file.name or file.type for file in surplus)
        note = f"[A message can have {MAX_ATTACHMENTS} files, so these were left out: {names}]"
        segments.append(TextSegment(f"\n{note}"))
    text = text_of(segments) if segments else sanitize_for_postgres(inbound.text)
    sender, quoted = inbound.sender, inbound.reply_to
    return replace(
        inbound,
        text=text,
        segments=[] if is_plain(segments) else segments,
        sender=replace(sender, id=_truncate(sender.id), name=_truncate(sender.name)),
        reply_to=quoted and Quoted(_truncate(quoted.message_id), _truncate(quoted.sender_id)),
        id=inbound.id and _truncate(inbound.id),
        outside_id=_truncate(inbound.outside_id),
        album=_truncate(inbound.album),
    )


def _repair_chat(chat: Chat) -> Chat:
    return Chat(chat.type, _truncate(chat.id))


def _truncate(text: str) -> str:
    return sanitize_for_postgres(text)[:MAX_ID_LENGTH]
