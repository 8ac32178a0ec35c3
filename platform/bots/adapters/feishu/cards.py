"""Build a reply's card in Feishu's card JSON 2.0, and read the callback that a press sends."""

from collections.abc import Sequence
from typing import Any

from bots.adapters.feishu.dialect import request_bytes
from bots.adapters.feishu.open_api import text_at, value_at
from bots.adapters.network import SendOptions, has_only_web_links
from bots.markup import Part
from bots.messages import Button, Chat, ChatType, Inbound, Sender

SUMMARY_CHARACTERS = 100
MAX_LABEL_CHARACTERS = 100
MAX_BUTTON_TEXT_BYTES = 5000


def can_show(buttons: Sequence[Button]) -> bool:
    return (
        has_only_web_links(buttons)
        and all(len(each.label) <= MAX_LABEL_CHARACTERS for each in buttons)
        and sum(request_bytes(each.label + each.url) for each in buttons) <= MAX_BUTTON_TEXT_BYTES
    )


def card_for(chat: Chat, part: Part, sending: SendOptions) -> dict[str, Any]:
    text: dict[str, Any] = {"tag": "markdown", "content": part.text}
    if sending.is_plain_text:
        text = {"tag": "div", "text": _plain_text(part.plain)}
    return {
        "schema": "2.0",
        "config": {
            "update_multi": True,  # Only a card that is the same for everyone can be edited.
            "enable_forward": not any(each.token for each in sending.buttons),
            "summary": {"content": " ".join(part.plain[:SUMMARY_CHARACTERS].split())},
        },
        "body": {"elements": [text, *(_button(chat, each) for each in sending.buttons)]},
    }


def read_press(payload: Any) -> tuple[Chat, Inbound] | None:
    """Return a callback's chat and press, or None if it is not from one of our buttons."""
    event, event_id = value_at(payload, "event"), text_at(payload, "header", "event_id")
    token, kind, chat_id = (
        text_at(event, "action", "value", name) for name in ("token", "chat_type", "chat_id")
    )
    sender = Sender(text_at(event, "operator", "open_id"))
    is_in_its_chat = chat_id.partition(":")[0] == text_at(event, "context", "open_chat_id")
    if not (token and chat_id and event_id and sender.id and is_in_its_chat):
        return None
    chat = Chat(ChatType.PERSON if kind == ChatType.PERSON else ChatType.GROUP, chat_id)
    return chat, Inbound("", sender=sender, id=f"press:{event_id}", button_token=token)


def _button(chat: Chat, button: Button) -> dict[str, Any]:
    # A callback names neither the type of its chat nor its thread, so the button carries both.
    value = {"token": button.token, "chat_type": chat.type, "chat_id": chat.id}
    behavior: dict[str, Any] = {"type": "callback", "value": value}
    if button.url:
        behavior = {"type": "open_url", "default_url": button.url}
    return {"tag": "button", "text": _plain_text(button.label), "behaviors": [behavior]}


def _plain_text(text: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": text}
