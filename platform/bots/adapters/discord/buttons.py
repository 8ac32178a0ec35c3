"""Build Discord's button components, and read the interactions that their presses send."""

from collections.abc import Sequence
from typing import Any

from bots.adapters.discord.content import name_of
from bots.adapters.discord.rest import snowflake
from bots.adapters.protocol import SendFailed
from bots.messages import Button, Chat, ChatType, Inbound, Sender

ACTION_ROW, BUTTON = 1, 2
SECONDARY_STYLE, LINK_STYLE = 2, 5
COMPONENT_INTERACTION = 3
BUTTONS_PER_ROW = 5
MAX_URL_LENGTH = 512


def components_for(buttons: Sequence[Button]) -> dict[str, Any]:
    """Return the fields that show the buttons. Discord allows 5 rows, and labels of 80."""
    components = [_component(button) for button in buttons]
    rows = [
        {"type": ACTION_ROW, "components": components[start : start + BUTTONS_PER_ROW]}
        for start in range(0, len(components), BUTTONS_PER_ROW)
    ]
    return {"components": rows} if rows else {}


def read_press(interaction: Any) -> tuple[Chat, Inbound] | None:
    """Return an interaction's chat and press, or None if it is malformed or of another kind."""
    try:
        data, member = interaction["data"], interaction.get("member")
        if (interaction["type"], data["component_type"]) != (COMPONENT_INTERACTION, BUTTON):
            return None
        user = member["user"] if member else interaction["user"]
        kind = ChatType.GROUP if interaction.get("guild_id") else ChatType.PERSON
        channel_id = interaction.get("channel_id") or interaction["channel"]["id"]
        return Chat(kind, snowflake(channel_id)), Inbound(
            "",
            sender=Sender(snowflake(user["id"]), name_of(user, member)),
            id=snowflake(interaction["id"]),
            button_token=str(data["custom_id"]),
        )
    except (LookupError, TypeError, AttributeError, SendFailed):
        return None


def _component(button: Button) -> dict[str, Any]:
    shown = {"type": BUTTON, "label": button.label}
    if button.url:
        return shown | {"style": LINK_STYLE, "url": button.url}
    return shown | {"style": SECONDARY_STYLE, "custom_id": button.token}
