"""How a model sees another session's message. No person's or peer's text can look like this."""

import re

from chat.models import Message

_TAG = re.compile(r"<(?=\s{0,10}/?\s{0,10}session_(?:message|notice))", re.IGNORECASE)


def defused(text: str) -> str:
    return _TAG.sub("&lt;", text)


def framed(message: Message) -> str:
    if message.role == Message.Role.NOTICE:
        return f"<session_notice>{message.text}</session_notice>"
    source, text = message.envelope["source"]["address"], defused(message.text)
    framing = f'<session_message from="{source}">\n{text}\n</session_message>'
    if message.envelope["expect_reply"]:
        return f"{framing}\n{source} waits for your answer. Send it with send_session_message."
    return framing
