"""Build the content of the messages that the bot sends: text, buttons, templates and files."""

import mimetypes
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bots.adapters.network import ButtonsRefused, has_only_web_links
from bots.adapters.whatsapp.cloud_api import Json
from bots.markup import Dialect, Part, split
from bots.markup.dialects import break_fences, utf16_units
from bots.markup.syntax import Syntax
from bots.messages import Button, Chat

WHATSAPP = Dialect(
    limit=4096,
    size=utf16_units,
    syntax=Syntax(
        templates={"strong": "*{}*", "em": "_{}_", "s": "~{}~", "pre": "```{}```"},
        escape=break_fences,
        escape_code=break_fences,
        code_span=lambda code: break_fences(code) if "`" in code else f"`{code}`",
        between_words=frozenset({"strong", "em", "s", "code"}),
    ),
)
INTERACTIVE = replace(WHATSAPP, limit=1024)

MAX_BUTTONS, MAX_BUTTON_LABEL = 3, 20
MAX_ROWS, MAX_ROW_LABEL = 10, 24
MAX_IMAGE_BYTES = 5_000_000
AUDIO_TYPES = {"aac": "audio/aac", "amr": "audio/amr", "m4a": "audio/mp4", "mp3": "audio/mpeg"}
# A server's own table of types may lack these.
_OFFICE = "application/vnd.openxmlformats-officedocument."
DOCUMENT_TYPES = {
    "pdf": "application/pdf",
    "docx": f"{_OFFICE}wordprocessingml.document",
    "xlsx": f"{_OFFICE}spreadsheetml.sheet",
    "pptx": f"{_OFFICE}presentationml.presentation",
}


def address_of(chat: Chat) -> Json:
    """Return the fields that address a person, by phone number or by business-scoped user id."""
    return {"recipient_type": "individual", "to" if chat.id.isdigit() else "recipient": chat.id}


def typed(kind: str, content: Json) -> Json:
    return {"type": kind, kind: content}


def can_show(buttons: Sequence[Button]) -> bool:
    """Return whether the choices fit, or else one link. Links beside choices go into the text."""
    if choices := [each for each in buttons if not each.url]:
        return _fit(choices, MAX_ROWS, MAX_ROW_LABEL)
    return _fit(buttons, 1, MAX_BUTTON_LABEL) and has_only_web_links(buttons)


def text_message(part: Part, buttons: Sequence[Button], list_label: str) -> Json:
    """Return a text with its buttons. `list_label` is on the button that opens a list."""
    if not buttons:
        return typed("text", {"body": part.text, "preview_url": False})
    action: Json
    if any(each.url for each in buttons):
        if len(buttons) > 1:
            raise ButtonsRefused("WhatsApp cannot show a link beside other buttons.")
        link = {"display_text": buttons[0].label, "url": buttons[0].url}
        kind, action = "cta_url", {"name": "cta_url", "parameters": link}
    else:
        rows = [{"id": each.token, "title": each.label} for each in buttons]
        if _fit(buttons, MAX_BUTTONS, MAX_BUTTON_LABEL):
            kind, action = "button", {"buttons": [typed("reply", row) for row in rows]}
        else:
            sections = [{"title": list_label, "rows": rows}]
            kind, action = "list", {"button": list_label, "sections": sections}
    return typed("interactive", {"type": kind, "body": {"text": part.text}, "action": action})


def template_messages(part: Part, config: Mapping[str, Any]) -> list[Json]:
    """Return as many messages of the bot's template as the text needs.

    WhatsApp rejects a variable with a line break, a tab or more than four spaces in a row.
    """
    line = " ".join(part.plain.split())
    name = {"parameter_name": config["template_variable"]} if config["template_variable"] else {}
    template = {"name": config["template"], "language": {"code": config["template_language"]}}
    messages = []
    for piece in split(line, Dialect(config["template_max_length"], utf16_units), True):
        body = {"type": "body", "parameters": [{"type": "text", "text": piece.plain, **name}]}
        messages.append(typed("template", template | {"components": [body]}))
    return messages


def media_kind(name: str, content: bytes) -> tuple[str, str]:
    """Return the type of message that carries a file, and the MIME type to upload it with."""
    extension = name.rpartition(".")[2].lower()
    if content.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        mime_type = "image/png" if content.startswith(b"\x89PNG") else "image/jpeg"
        return "image" if len(content) <= MAX_IMAGE_BYTES else "document", mime_type
    if content.startswith(b"OggS") and b"OpusHead" in content[:100]:
        return "audio", "audio/ogg"
    if extension in AUDIO_TYPES:
        return "audio", AUDIO_TYPES[extension]
    if extension == "mp4":
        return "video", "video/mp4"
    if extension in DOCUMENT_TYPES:
        return "document", DOCUMENT_TYPES[extension]
    if not re.search(rb"[\x00-\x08]", content[:8192]):  # WhatsApp has no type for CSV or JSON.
        return "document", "text/plain"
    return "document", mimetypes.guess_type(name)[0] or "application/octet-stream"


def _fit(buttons: Sequence[Button], max_count: int, max_length: int) -> bool:
    labels = {each.label for each in buttons}  # WhatsApp rejects a label that occurs twice.
    are_short = all(utf16_units(Part(label, label)) <= max_length for label in labels)
    return are_short and len(labels) == len(buttons) <= max_count
