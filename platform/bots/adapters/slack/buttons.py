"""Build the blocks of a Slack message with buttons, and read the actions that presses send."""

import json
from dataclasses import replace
from typing import Any

from bots.adapters.network import SendOptions
from bots.adapters.slack.content import unescaped
from bots.adapters.slack.dialect import SLACK
from bots.adapters.slack.web_api import Fields
from bots.markup import Part
from bots.messages import Chat, ChatType, Inbound, Sender

SECTION = replace(SLACK, limit=3000)
"""Beside blocks, Slack shows `text` only in notifications, so a section block holds the text."""


def blocks_for(part: Part, sending: SendOptions) -> str:
    """Return the `blocks` argument for a part, which is empty if the part has no buttons."""
    if not sending.buttons:
        return ""
    # Without `verbatim`, Slack would turn names into mentions.
    text = {"type": "mrkdwn", "text": part.text, "verbatim": True}
    if sending.is_plain_text:
        text = _plain_text(unescaped(part.text))
    elements = [
        {"type": "button", "action_id": f"button-{index}", "text": _plain_text(button.label)}
        | ({"url": button.url} if button.url else {"value": button.token})
        for index, button in enumerate(sending.buttons)
    ]
    section = {"type": "section", "text": text, "expand": True}
    return json.dumps([section, {"type": "actions", "elements": elements}])


def read_press(payload: Any) -> tuple[Chat, Inbound] | None:
    """Return an interaction's chat and press, or None if it is not a press of a value's button.

    A link's button also sends an action, which has no value.
    """
    fields = Fields(payload)
    action = next(iter(fields.each("actions")), Fields(None))
    container, message = fields.within("container"), fields.within("message")
    channel = fields.within("channel").get("id") or container.get("channel_id")
    user, token = fields.within("user").get("id"), action.get("value")
    pressed_at = action.get("action_ts")
    if fields.get("type") != "block_actions" or not (channel and user and token and pressed_at):
        return None
    thread = message.get("thread_ts") or container.get("thread_ts")
    # A message that has become the first of a thread still belongs to its channel's session.
    is_in_thread = thread not in ("", message.get("ts") or container.get("message_ts"))
    kind = ChatType.PERSON if channel.startswith("D") else ChatType.GROUP
    press = Inbound("", sender=Sender(user), id=f"press:{user}:{pressed_at}", button_token=token)
    return Chat(kind, f"{channel}:{thread}" if is_in_thread else channel), press


def _plain_text(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}
