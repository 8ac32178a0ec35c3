"""Turn Feishu's events into messages, and look up the names and quotes that they lack."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from bots.adapters.descriptions import plain_text
from bots.adapters.feishu.cards import read_press
from bots.adapters.feishu.content import read_content
from bots.adapters.feishu.open_api import OpenApi, list_at, text_at, value_at
from bots.adapters.protocol import SendFailed
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender
from pipelines.segments import MAX_QUOTE_CHARACTERS, MentionSegment, QuoteSegment
from tenants.lib.ratelimit import ExpiringCache

# Feishu needs a response within three seconds, and an event can need two lookups in a row.
LOOKUP_SECONDS = 0.8
FRESH_SECONDS = 3600
RETRY_SECONDS = 60

_names: ExpiringCache[str] = ExpiringCache(bounded=True)


@dataclass(frozen=True, slots=True)
class EventReader:
    api: OpenApi
    open_id: str
    """The bot's id on Feishu."""
    bot_id: str
    """The bot's id in Manyroom."""

    async def read(self, payload: Any) -> tuple[Chat, Inbound] | None:
        """Return the message or press, or None if the event is malformed or of another type."""
        kind = text_at(payload, "header", "event_type")
        if kind == "im.message.receive_v1":
            return await self._read_message(value_at(payload, "event"))
        if kind == "card.action.trigger" and (found := read_press(payload)):
            chat, press = found
            sender = replace(press.sender, name=await self._name_of(press.sender.id))
            return chat, replace(press, sender=sender)
        return None

    async def _read_message(self, event: Any) -> tuple[Chat, Inbound] | None:
        message, sender = value_at(event, "message"), value_at(event, "sender")
        sender_id = text_at(sender, "sender_id", "open_id")
        message_id, chat_id = text_at(message, "message_id"), text_at(message, "chat_id")
        if not (message_id and chat_id and sender_id) or sender_id == self.open_id:
            return None
        if text_at(message, "thread_id"):  # A reply reaches a thread through its first message.
            chat_id += f":{text_at(message, 'root_id') or message_id}"
        is_private = text_at(message, "chat_type") == "p2p"
        segments = [self._with_bot_id(each) for each in read_content(message)]
        mentioned = [each.id for each in segments if isinstance(each, MentionSegment)]
        parent_id = text_at(message, "parent_id")
        is_addressed = is_private or self.bot_id in mentioned
        name, quotes = await asyncio.gather(
            self._name_of(sender_id), self._fetch_quote(parent_id if is_addressed else "")
        )
        return Chat(ChatType.PERSON if is_private else ChatType.GROUP, chat_id), Inbound(
            text="",
            segments=[*quotes, *segments],
            sender=Sender(sender_id, name, is_bot=text_at(sender, "sender_type") != "user"),
            reply_to=Quoted(parent_id) if parent_id else None,
            id=message_id,  # A message that is sent again can have a new event id.
            outside_id=message_id,
        )

    def _with_bot_id(self, segment: Segment) -> Segment:
        if isinstance(segment, MentionSegment) and segment.id == self.open_id:
            return segment.replace(id=self.bot_id)
        return segment

    async def _fetch_quote(self, message_id: str) -> list[Segment]:
        """Return a quote of the message, or nothing, so that the stored message is quoted."""
        if not message_id:
            return []
        found = list_at(await self._look_up("im/v1/messages", message_id), "data", "items")
        author = text_at(found[0], "sender", "id") if found else ""
        # The API does not return the text of the bot's own cards.
        if author in ("", self.api.app_id, self.open_id) or value_at(found[0], "deleted"):
            return []
        text = plain_text(read_content(found[0]))[: MAX_QUOTE_CHARACTERS + 1]
        return [QuoteSegment(text, await self._name_of(author), author)]

    async def _name_of(self, open_id: str) -> str:
        if (name := _names.get((self.api, open_id))) is None:
            found = await self._look_up("contact/v3/users", open_id)
            name = text_at(found, "data", "user", "name")[:255]
            _names.set((self.api, open_id), name, FRESH_SECONDS if name else RETRY_SECONDS)
        return name

    async def _look_up(self, collection: str, key: str) -> Any:
        """Return the response, or None if Feishu refuses or does not answer in time."""
        with suppress(SendFailed, TimeoutError):
            async with asyncio.timeout(LOOKUP_SECONDS):
                path = f"{collection}/{quote(key, safe='', errors='replace')}"
                return await self.api.call("GET", path, user_id_type="open_id")
        return None
