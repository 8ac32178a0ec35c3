"""Build Telegram's inline keyboards, and read the callback queries that their presses send."""

from collections.abc import Sequence
from typing import Any

from bots.adapters.telegram.content import Json, name_of
from bots.adapters.telegram.updates import MALFORMED, TOPIC_MARK, chat_of
from bots.messages import Button, Chat, Inbound, Sender


def keyboard(chat: Chat, buttons: Sequence[Button]) -> Json:
    """Return a keyboard with a row for each button, because Telegram cuts labels that share one.

    A press on an inaccessible message does not name its topic, so the callback data does. It holds
    64 bytes: a token has at most 40, and a topic's id at most 19.
    """
    _, mark, topic = chat.id.partition(TOPIC_MARK)
    rows = []
    for button in buttons:
        target = (
            {"url": button.url} if button.url else {"callback_data": button.token + mark + topic}
        )
        rows.append([{"text": button.label, **target}])
    return {"inline_keyboard": rows}


def read_press(query: Any) -> tuple[Chat, Inbound] | None:
    """Return a callback query's chat and press, or None if it is malformed or has no message."""
    try:
        message, user = query["message"], query["from"]
        token, _, topic = query["data"].partition(TOPIC_MARK)
        if message.get("date") == 0 and topic:  # The message is inaccessible.
            message = message | {"is_topic_message": True, "message_thread_id": int(topic)}
        sender = Sender(str(user["id"]), name_of(user), bool(user.get("is_bot")))
        press = Inbound("", sender=sender, id=f"press:{query['id']}", button_token=token)
        return chat_of(message), press
    except MALFORMED:
        return None
