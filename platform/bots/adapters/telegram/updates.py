"""Convert Telegram's updates to inbound messages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bots.adapters.descriptions import plain_text
from bots.adapters.telegram import content
from bots.adapters.telegram.content import Json, name_of
from bots.adapters.telegram.text import entity_segments, on_lines, rich_segments, words_at
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender, text_of
from pipelines.segments import (
    MAX_QUOTE_CHARACTERS,
    MentionSegment,
    QuoteSegment,
    TextSegment,
    attachments_in,
)

TOPIC_MARK = ":"
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


@dataclass(frozen=True, slots=True)
class Reader:
    """Parses the updates of one Telegram account."""

    id_prefix: str
    """A prefix for update ids, because another account's updates may have the same ids."""
    user_id: str
    """The bot's user id on Telegram."""
    username: str
    """The bot's username. It is empty until Telegram has returned it."""
    bot_id: str
    bot_mention: Callable[[str], Segment]

    def read(self, update: Any) -> tuple[Chat, Inbound] | None:
        """Return the chat and message, or None if it is malformed, a notice, or the bot's own."""
        try:
            if content.is_service_message(update["message"]):
                return None
            chat, inbound = self._message(int(update["update_id"]), update["message"])
        except MALFORMED:
            return None
        return None if inbound.sender.id == self.user_id else (chat, inbound)

    def _message(self, update_id: int, message: Json) -> tuple[Chat, Inbound]:
        chat, segments = chat_of(message), self._content(message)
        if chat.type == ChatType.GROUP and self._has_command(message):
            # The trigger stage removes this mention again.
            segments.insert(0, self.bot_mention(self.username or "bot"))
        reply_to, quote = self._reply(message) if segments else (None, [])
        return chat, Inbound(
            text=text_of(segments),
            segments=[*quote[:1], *segments, *quote[1:]],
            sender=_sender(message),
            reply_to=reply_to,
            id=f"{self.id_prefix}:{update_id}",
            outside_id=str(message["message_id"]),
            album=str(message.get("media_group_id") or ""),
        )

    def _content(self, message: Json) -> list[Segment]:
        """Return everything that a person sees in a message, except what it replies to."""
        text, entities = _text_and_entities(message)
        media = list(content.media_segments(message))
        rich = rich_segments(message.get("rich_message", {}).get("blocks", []), self._replace)
        if not (media or rich or "text" in message):
            media = list(content.unknown_segments(message))
        rows = message.get("reply_markup", {}).get("inline_keyboard", ())
        files = attachments_in(media)
        return on_lines(
            [
                [TextSegment(f"[forwarded from {_origin(message['forward_origin']).name}]")]
                if _is_forward(message)
                else [],
                entity_segments(text, entities, self._replace),
                rich,
                *([each] for each in media if each not in files),
                content.button_segments(button for row in rows for button in row),
                files,
            ]
        )

    def _reply(self, message: Json) -> tuple[Quoted | None, list[Segment]]:
        """Return a reference to the message that this one replies to, its quote and its files."""
        quoted, reference = message.get("reply_to_message"), None
        if external := message.get("external_reply"):
            quoted, author = external, _origin(external["origin"])
        elif story := message.get("reply_to_story"):
            quoted, author = {"story": story}, _chat_as_sender(story["chat"], {})
        # In a topic, a message that is not a reply appears as a reply to the topic's creation.
        elif quoted and "forum_topic_created" not in quoted:
            author = _sender(quoted) if quoted.keys() & {"from", "sender_chat"} else Sender()
            is_notice = content.is_service_message(quoted)
            message_id = "" if is_notice else str(quoted.get("message_id", ""))
            reference = Quoted(message_id, self._own_id(author))
            if is_notice:
                return reference, []
        else:
            return None, []
        shown = self._content(quoted)
        text = _chosen_part(message, quoted) or plain_text(shown)
        quote = QuoteSegment(text[: MAX_QUOTE_CHARACTERS + 1], author.name, self._own_id(author))
        # In a group, the model has not seen a file that was sent without addressing the bot. Only
        # the sender's own file is copied, because erasing another person would not reach the copy.
        is_own = chat_of(message).type == ChatType.GROUP and author.id == _sender(message).id
        return reference, [quote, *attachments_in(shown if is_own else [])] if text else []

    def _own_id(self, author: Sender) -> str:
        return self.bot_id if author.id == self.user_id else author.id

    def _has_command(self, message: Json) -> bool:
        """Return whether the sender wrote a command that names the bot, or a leading one."""
        text, entities = _text_and_entities(message)
        commands = [each for each in entities if each["type"] == "bot_command"]
        return not _is_forward(message) and any(
            self._replace(each, words_at(text, each["offset"], each["offset"] + each["length"]))
            for each in commands
        )

    def _replace(self, entity: Json, words: str) -> Segment | None:
        """Return the segment that replaces an entity's text, or None to keep the text."""
        name, _, username = words.partition("@")
        is_the_bot = bool(username) and username.lower() == self.username.lower()
        match entity.get("type"):
            case "mention" if is_the_bot:
                return self.bot_mention(username)
            case "text_mention" if str(entity["user"]["id"]) == self.user_id:
                return self.bot_mention(words)
            case "text_mention":
                return MentionSegment(str(entity["user"]["id"]), words)
            case "bot_command" if is_the_bot or not (username or entity.get("offset")):
                return TextSegment(name)
        return None


def _text_and_entities(message: Json) -> tuple[str, list[Json]]:
    text = message.get("text") or message.get("caption") or ""
    return text, message.get("entities") or message.get("caption_entities") or []


def _is_forward(message: Json) -> bool:
    # Telegram forwards each post of a channel to its discussion group, with the channel as sender.
    return "forward_origin" in message and not message.get("is_automatic_forward")


def _chosen_part(message: Json, quoted: Json) -> str:
    """Return the passage, checklist task or poll option that the sender chose to reply to."""
    for task in quoted.get("checklist", {}).get("tasks", ()):
        if task["id"] == message.get("reply_to_checklist_task_id"):
            return content.task_text(task)
    for option in quoted.get("poll", {}).get("options", ()):
        if option.get("persistent_id", "") == message.get("reply_to_poll_option_id"):
            return str(option["text"])
    return str(message.get("quote", {}).get("text", ""))


def chat_of(message: Json) -> Chat:
    kind = ChatType.PERSON if message["chat"]["type"] == "private" else ChatType.GROUP
    chat_id = str(message["chat"]["id"])
    # Outside a forum, a chain of replies also has a thread id, which is not a topic.
    if message.get("is_topic_message"):
        chat_id += f"{TOPIC_MARK}{message['message_thread_id']}"
    return Chat(kind, chat_id)


def _sender(message: Json) -> Sender:
    # For a channel or an anonymous admin, `from` is only a placeholder that is marked as a bot.
    if chat := message.get("sender_chat"):
        return _chat_as_sender(chat, message)
    user = message["from"]
    return Sender(str(user["id"]), name_of(user), bool(user.get("is_bot")))


def _origin(origin: Json) -> Sender:
    """Return the author of a forwarded message, or of one that is in another chat."""
    if user := origin.get("sender_user"):
        return Sender(str(user["id"]), name_of(user))
    if chat := origin.get("sender_chat") or origin.get("chat"):
        return _chat_as_sender(chat, origin)
    return Sender(name=str(origin.get("sender_user_name", "someone")))


def _chat_as_sender(chat: Json, post: Json) -> Sender:
    return Sender(str(chat["id"]), str(post.get("author_signature") or name_of(chat)))
