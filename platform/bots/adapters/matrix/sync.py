"""Receive messages by polling `/sync`.

All state is stored with the cursor, so a batch that is read twice gives the same result.
"""

import hashlib
import json
from collections.abc import AsyncIterator
from typing import Any

from bots.adapters.http_client import TIMEOUT_SECONDS
from bots.adapters.matrix import events
from bots.adapters.matrix.homeserver import (
    Homeserver,
    Json,
    body_of,
    list_at,
    object_at,
    required,
    text_at,
)
from bots.adapters.matrix.invitations import Invitations
from bots.adapters.matrix.rooms import Rooms
from bots.adapters.network import Ingress, Network
from bots.adapters.protocol import SendFailed
from bots.messages import Chat, Inbound, Quoted, Segment, Sender
from bots.notices import NOTICES
from pipelines.segments import QuoteSegment, TextSegment

POLL_SECONDS = 30
ENCRYPTED = NOTICES["encrypted_room"].text
_EVENT_FILTER = {"types": [*events.MESSAGE_EVENTS, "m.room.member", "m.room.encrypted"]}
_NOTHING = {"not_types": ["*"]}


class Listener:
    def __init__(self, adapter: Network, server: Homeserver, user: str, ingress: Ingress) -> None:
        self._adapter, self._server, self._user, self._ingress = adapter, server, user, ingress
        state = ingress.state if ingress.state.get("user") == user else {}
        self._since: str = state.get("next_batch", "")
        self._encryption_notice_sent: set[str] = set(state.get("told_of_encryption", ()))
        self._rooms = Rooms(server, user, state)
        self._invitations = Invitations(server, user, adapter.bot.config["invited_by"], state)

    async def listen(self) -> None:
        await self._process_batch(wait=0)
        await self._ingress.mark_connected()
        while True:
            await self._process_batch(POLL_SECONDS)

    async def _process_batch(self, wait: float) -> None:
        batch = await self._sync(wait)
        next_batch = required(batch, "next_batch")
        for room, update in object_at(batch, "rooms", "join").items():
            self._rooms.record_summary(room, object_at(update, "summary"))
            if self._since:  # The first sync contains only old messages.
                async for event in self._timeline(room, object_at(update, "timeline")):
                    await self._handle_event(room, event)
            self._rooms.joined.add(room)
        self._rooms.joined -= object_at(batch, "rooms", "leave").keys()
        for room, update in object_at(batch, "rooms", "invite").items():
            self._invitations.add_from_sync(room, update)
        await self._invitations.process_due()
        self._since = next_batch
        await self._save()

    async def _sync(self, wait: float) -> Json:
        room = {
            "timeline": _EVENT_FILTER | {"limit": 10 if self._since else 1},
            "state": {"types": ["m.room.member"], "lazy_load_members": True},
            "ephemeral": _NOTHING,
            "account_data": _NOTHING,
        }
        wanted = {"room": room, "presence": _NOTHING, "account_data": _NOTHING}
        query = {"filter": json.dumps(wanted), "timeout": int(wait * 1000)}
        query |= {"since": self._since} if self._since else {}
        seconds = POLL_SECONDS + TIMEOUT_SECONDS
        answer = await self._server.request("GET", "sync", params=query, seconds=seconds)
        if answer.status == 400 and self._since:  # For example, the server was reinstalled.
            await self._ingress.save(next_batch="")
            raise answer.failure(
                "The server no longer accepts the bot's sync token.", retryable=True
            )
        return body_of(answer)

    async def _save(self) -> None:
        state = {
            "user": self._user,
            "next_batch": self._since,
            "told_of_encryption": sorted(self._encryption_notice_sent),
            **self._rooms.as_state(),
            **self._invitations.as_state(),
        }
        if state != self._ingress.state:
            await self._ingress.save(**state)

    async def _timeline(self, room: str, timeline: Json) -> AsyncIterator[Any]:
        """Yield a room's new events, oldest first, including those that the sync omitted."""
        gap_end = text_at(timeline, "prev_batch")
        start = self._since if timeline.get("limited") and gap_end else ""
        while start:
            query = {"from": start, "to": gap_end, "dir": "f", "filter": json.dumps(_EVENT_FILTER)}
            page = await self._server.look_up(room, "messages", limit="100", **query)
            for event in list_at(page, "chunk"):
                yield event
            end = text_at(page, "end")
            start = "" if end == start else end
        for event in list_at(timeline, "events"):
            yield event

    async def _handle_event(self, room: str, event: Any) -> None:
        kind, sender = text_at(event, "type"), text_at(event, "sender")
        content, event_id = events.content_of(event), text_at(event, "event_id")
        if kind == "m.room.member":
            self._rooms.record_membership(room, event)
        elif room not in self._rooms.joined or sender in ("", self._user) or not event_id:
            return
        elif kind == "m.room.encrypted":
            await self._send_encryption_notice(room)
        elif events.should_read(content):
            chat = Chat(await self._rooms.chat_type(room, sender), events.chat_id_of(room, content))
            await self._ingress.accept(chat, await self._inbound(chat, sender, event_id, content))

    async def _inbound(self, chat: Chat, sender: str, event_id: str, content: Json) -> Inbound:
        room, root = events.room_and_thread(chat)
        target, reply_to, quotes = events.replied_to(content), None, []
        if target or root:
            quoted = await self._server.look_up(room, "event", target or root)
            quotes = [await self._quote(room, quoted, content if target else {})]
            if target:
                # Without the id, no stored copy is shown in place of a deleted message.
                is_deleted = quoted and not object_at(quoted, "content")
                reply_to = Quoted("" if is_deleted else target, self._author_id(quoted))
        replies_to_the_bot = bool(reply_to and reply_to.sender_id == str(self._adapter.bot.id))
        words = await self._text_segments(room, content, replies_to_the_bot)
        segments = [*quotes, *words, *events.media_of(content)]
        return Inbound(
            text=events.message_text(content),
            segments=[each for each in segments if each != TextSegment("")],
            sender=Sender(sender, await self._rooms.name_of(room, sender)),
            reply_to=reply_to,
            id=event_id,
            outside_id=event_id,
        )

    async def _quote(self, room: str, quoted: Json, reply: Json) -> QuoteSegment:
        """Quote an event. If the bot may not see it, use the copy that the reply may contain."""
        if not (author := text_at(quoted, "sender")):
            return events.fallback_quote(reply)
        name = await self._rooms.name_of(room, author)
        return QuoteSegment(events.quoted_text(quoted), name, self._author_id(quoted))

    def _author_id(self, event: Json) -> str:
        author = text_at(event, "sender")
        return str(self._adapter.bot.id) if author == self._user else author

    async def _text_segments(
        self, room: str, content: Json, replies_to_the_bot: bool
    ) -> list[Segment]:
        words, name = events.message_text(content), await self._rooms.name_of(room, self._user)
        around = events.split_at_mention(content, self._user, name)
        # Clients list the author of a quoted message as mentioned, but pipelines treat replies and
        # mentions differently.
        if not (around or replies_to_the_bot) and events.lists_as_mentioned(content, self._user):
            around = "", words and f" {words}"
        if not around:
            return [TextSegment(words)]
        mention = self._adapter.bot_mention(name or self._user.removeprefix("@"))
        return [TextSegment(around[0]), mention, TextSegment(around[1])]

    async def _send_encryption_notice(self, room: str) -> None:
        if room in self._encryption_notice_sent:
            return
        transaction = f"encrypted-{hashlib.sha256(room.encode()).hexdigest()}"
        try:
            text = self._adapter.bot.wording().text("encrypted_room")
            await self._server.send(room, transaction, {"msgtype": "m.notice", "body": text})
        except SendFailed as failure:
            if failure.retryable:
                return  # Try again on the room's next message.
        self._encryption_notice_sent.add(room)
