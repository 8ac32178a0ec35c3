"""Taking in a network's message. Nobody is there to read a refusal, or to mend the message."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, JSONField, QuerySet, Value
from django.db.models.expressions import CombinedExpression
from django.db.models.functions import Cast

from bots.configuring import note_error
from bots.messages import Chat, Inbound, Sender, is_plain, text_of
from bots.models import Connection, hook_url_of
from bots.segments import ATTACHMENT_TYPES, MAX_ATTACHMENTS
from chat.accepting import Handling, accept_from_chat, find_bot
from chat.models import MAX_ID_LENGTH
from chat.sessions import SessionArchived
from tenants.context import ExecutionContext
from tenants.loop import in_unit
from tenants.text import storable, storable_json

_UNATTENDED = Handling(may_refuse=False)


def take_in(bot_id: UUID, chat: Chat, inbound: Inbound) -> None:
    """Raises a `Refusal` only if the network should offer the message again later."""
    bot, inbound = find_bot(bot_id), _storable(inbound)
    is_empty = not inbound.text.strip() and is_plain(inbound.segments)
    if is_empty or (inbound.sender.is_bot and not bot.config.get("answer_bots")):
        return
    try:
        with transaction.atomic():
            accept_from_chat(bot, Chat(chat.type, _short(chat.id)), inbound, _UNATTENDED)
    except SessionArchived:
        note_error(
            bot, f"A message was dropped: the session of chat {_short(chat.id)} is archived."
        )


class HookLine:
    """The way in for a webhook's request, which holds no lease."""

    def __init__(self, scope: ExecutionContext | UUID, connection: Connection) -> None:
        self.state, self.hook_url = connection.state, hook_url_of(connection)
        self._scope, self._connection = scope, connection

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        def write() -> None:
            take_in(self._connection.bot_id, chat, inbound)
            self._write_state(state)

        await self._commit(write)
        self.state = self.state | state

    async def save(self, **state: Any) -> None:
        await self._commit(partial(self._write_state, state))
        self.state = self.state | state

    async def connected(self) -> None:
        if self._connection.status != Connection.Status.CONNECTED:
            await self._commit(partial(self._row.update, status=Connection.Status.CONNECTED))
            self._connection.status = Connection.Status.CONNECTED

    async def note_error(self, error: str) -> None:
        await self._commit(lambda: note_error(self._connection.bot, error))

    async def _commit(self, write: Callable[[], object]) -> None:
        await in_unit(self._scope, write)

    @property
    def _row(self) -> QuerySet[Connection]:
        return Connection.objects.filter(id=self._connection.id)

    def _write_state(self, changes: dict[str, Any]) -> None:
        if changes:  # Merged by the database, since webhooks and a holder may write at once.
            new = Cast(Value(json.dumps(storable_json(changes))), JSONField())
            self._row.update(state=CombinedExpression(F("state"), "||", new, JSONField()))


def _storable(inbound: Inbound) -> Inbound:
    segments = storable_json(inbound.segments)
    files = [each for each in segments if each["type"] in ATTACHMENT_TYPES]
    for surplus in files[MAX_ATTACHMENTS:]:
        segments.remove(surplus)
    text = text_of(segments) if segments else storable(inbound.text)
    sender = inbound.sender
    return replace(
        inbound,
        text=text,
        segments=[] if is_plain(segments) else segments,
        sender=Sender(_short(sender.id), _short(sender.name), sender.is_bot),
        id=inbound.id and _short(inbound.id),
        outside_id=_short(inbound.outside_id),
        album=_short(inbound.album),
    )


def _short(text: str) -> str:
    return storable(text)[:MAX_ID_LENGTH]
