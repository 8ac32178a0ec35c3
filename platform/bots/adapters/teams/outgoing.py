"""Build the activities that the bot sends: HTML text, cards with buttons, and inline images."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from bots.markup.dialects import html_syntax, utf16_units
from bots.markup.syntax import Dialect
from bots.messages import Button

ADAPTIVE_CARD = "application/vnd.microsoft.card.adaptive"
BUTTON_KEY = "manyroom_button"
ACTIONS_PER_ROW = 6
MAX_IMAGE_BYTES = 1_000_000
MAX_IMAGE_SIDE = 1024
MAX_DECODED_PIXELS = 30_000_000

# A mention needs an `<at>` tag and an entity, and a reply can contain neither.
TEAMS = Dialect(
    limit=20_000,  # An activity holds about 100 KB of UTF-16, which includes its card.
    size=utf16_units,
    syntax=html_syntax(dict.fromkeys(("h4", "h5", "h6"), "<p><strong>{}</strong></p>")),
)


def message(html: str = "", buttons: Sequence[Button] = ()) -> dict[str, Any]:
    activity: dict[str, Any] = {"type": "message"}
    if html:
        activity |= {"text": html, "textFormat": "xml"}
    if buttons:
        activity["attachments"] = [{"contentType": ADAPTIVE_CARD, "content": _card(buttons)}]
    return activity


def image_message(name: str, content: bytes) -> dict[str, Any] | None:
    """Return a message with the image, reduced to Teams' limits, or None if it cannot be read.

    Teams accepts an image beyond its limits, and then may not show it.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            kind = (image.format or "").lower()
            fits = len(content) <= MAX_IMAGE_BYTES and max(image.size) <= MAX_IMAGE_SIDE
            if not fits or kind not in ("png", "jpeg"):
                image.draft("RGB", (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
                if image.width * image.height > MAX_DECODED_PIXELS:
                    return None
                small = ImageOps.exif_transpose(image).convert("RGBA")
                small.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
                flat = Image.new("RGB", small.size, "white")
                flat.paste(small, mask=small)
                flat.save(encoded := BytesIO(), "JPEG", quality=85)
                kind, content = "jpeg", encoded.getvalue()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    if len(content) > MAX_IMAGE_BYTES:
        return None
    url = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    attachment = {"contentType": f"image/{kind}", "contentUrl": url, "name": name}
    return {"type": "message", "attachments": [attachment]}


def _card(buttons: Sequence[Button]) -> dict[str, Any]:
    actions = [
        {"type": "Action.OpenUrl", "title": each.label, "url": each.url}
        if each.url
        else {"type": "Action.Submit", "title": each.label, "data": {BUTTON_KEY: each.token}}
        for each in buttons
    ]
    rows = [
        {"type": "ActionSet", "actions": actions[start : start + ACTIONS_PER_ROW]}
        for start in range(0, len(actions), ACTIONS_PER_ROW)
    ]
    return {"type": "AdaptiveCard", "version": "1.2", "body": rows}
