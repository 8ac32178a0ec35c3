"""Read a webhook's batch, and convert WhatsApp's messages to Manyroom's."""

import mimetypes
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from bots.adapters.descriptions import describe, location_segment
from bots.adapters.network import file_segment
from bots.adapters.whatsapp.cloud_api import Json
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender
from pipelines.segments import TextSegment

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, OSError)
"""What reading an item raises if it lacks a field, or has one of the wrong type."""
IGNORED_TYPES = ("reaction", "system", "request_welcome", "edit", "revoke")
MEDIA_TYPES = ("image", "document", "audio", "video")


def values_for(number_id: str, payload: Any) -> Iterator[Json]:
    """Yield the value of every change to this number's messages. An app can have other numbers."""
    for entry in objects_in(payload, "entry"):
        for change in objects_in(entry, "changes"):
            match change:
                case {"field": "messages", "value": {"metadata": {"phone_number_id": found}}}:
                    if found == number_id:
                        yield change["value"]


def objects_in(holder: Any, name: str) -> list[Json]:
    items = holder.get(name) if isinstance(holder, dict) else None
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def read_message(message: Json, contacts: list[Json]) -> tuple[Chat, Inbound] | None:
    """Return a message with its chat, or None if it is not something to answer."""
    kind, message_id = message["type"], _text(message["id"])
    if kind in IGNORED_TYPES:
        return None
    sender, token = _sender(message, contacts), _pressed_token(message)
    quoted = message.get("context", {}).get("id")
    return Chat(ChatType.PERSON, sender.id), Inbound(
        "",
        [] if token else list(_segments(kind, message.get(kind))),
        sender,
        Quoted(_text(quoted)) if quoted and not token else None,
        id=message_id,
        outside_id=message_id,
        button_token=token,
        sent_at=datetime.fromtimestamp(int(message["timestamp"]), UTC),
        reply_handle={"message_id": message_id},  # The typing indicator needs it.
    )


def _sender(message: Json, contacts: list[Json]) -> Sender:
    """Identify the sender by user id, because a person with a username can hide their number."""
    ids = {"user_id": message.get("from_user_id"), "wa_id": message.get("from")}
    theirs = (each for each in contacts if any(v and each.get(k) == v for k, v in ids.items()))
    contact = next(theirs, {})
    profile = contact.get("profile") or {}
    known = {"phone": ids["wa_id"] or contact.get("wa_id"), "username": profile.get("username")}
    return Sender(
        _text(ids["user_id"] or contact.get("user_id") or ids["wa_id"]),
        str(profile.get("name") or profile.get("username") or ""),
        attributes={name: _text(value) for name, value in known.items() if value},
    )


def _pressed_token(message: Json) -> str:
    reply = message.get("interactive", {})
    is_press = reply.get("type") in ("button_reply", "list_reply")
    return _text(reply[reply["type"]]["id"]) if is_press else ""


def _segments(kind: str, content: Any) -> Iterator[Segment]:
    if kind == "text":
        yield TextSegment(_text(content["body"]))
    elif kind == "button":  # This is a quick reply of a template.
        yield TextSegment(_text(content["text"]))
    elif kind in MEDIA_TYPES:
        yield from _media(kind, content)
    elif kind == "location":
        names = content.get("name"), content.get("address")
        yield location_segment(content.get("latitude"), content.get("longitude"), *names)
    elif kind == "contacts":
        for card in content:
            phones = [each.get("phone") for each in objects_in(card, "phones")]
            yield describe("contact", card.get("name", {}).get("formatted_name"), phones)
    elif kind == "order":
        items = objects_in(content, "product_items")
        lines = [f"{each.get('quantity')} of {each.get('product_retailer_id')}" for each in items]
        yield describe("order", content.get("text"), lines)
    elif kind == "sticker":
        yield describe("sticker")
    else:
        yield describe("unsupported content", "" if kind == "unsupported" else kind)


def _media(kind: str, file: Json) -> Iterator[Segment]:
    if caption := file.get("caption"):
        yield TextSegment(_text(caption))
    mime_type = file.get("mime_type", "").partition(";")[0]
    extension = ".ogg" if mime_type == "audio/ogg" else mimetypes.guess_extension(mime_type) or ""
    yield file_segment(
        _text(file["id"]),
        str(file.get("filename") or ("voice" if file.get("voice") else kind) + extension),
        is_image=kind == "image" or mime_type in ("image/png", "image/jpeg", "image/webp"),
        is_audio=kind == "audio" or mime_type.startswith("audio/"),
    )


def _text(value: Any) -> str:
    if not (value and isinstance(value, str)):
        raise TypeError("The value must be a string that is not empty.")
    return value
