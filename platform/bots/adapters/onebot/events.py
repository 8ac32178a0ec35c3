"""Reading a message event, whose content is a string with CQ codes or an array of segments."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any

from bots.adapters.network import Network, file_segment
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender

FILE_TYPES = ("image", "file", "record", "video")
_CQ_CODE = re.compile(r"\[CQ:([^\[\]]+)\]")
_ESCAPE = re.compile("&(?:amp|#91|#93|#44);")
_ESCAPED = {"&amp;": "&", "&#91;": "[", "&#93;": "]", "&#44;": ","}


def read_message(
    event: dict[str, Any], network: Network, sent_ids: Container[str]
) -> tuple[Chat, Inbound] | None:
    """None for anything but a well-formed message from someone else."""
    fields = _texts(event)
    user_id, message_id, own_id = (fields.get(f"{n}_id", "") for n in ("user", "message", "self"))
    chat = {
        "private": Chat(ChatType.PERSON, user_id),
        "group": Chat(ChatType.GROUP, fields.get("group_id", "")),
    }.get(fields.get("message_type", ""))
    if not (chat and chat.id and user_id and message_id) or user_id == own_id:
        return None

    segments: list[Segment] = []
    quoted = None
    for kind, data in _pieces(event.get("message")):
        if kind == "text" and data.get("text"):
            segments.append({"type": "text", "text": data["text"]})
        elif kind == "at" and data.get("qq"):
            segments.append(_mention(data, own_id, network))
        elif kind == "reply" and data.get("id") in sent_ids:
            quoted = Quoted(sender_id=str(network.bot.id))
        elif kind in FILE_TYPES:
            segments.append(_file(kind, data, chat))
    sender = _texts(event.get("sender"))
    return chat, Inbound(
        text="",
        segments=segments,
        sender=Sender(user_id, sender.get("card") or sender.get("nickname", "")),
        reply_to=quoted,
        # Ids have 32 bits, and nothing forbids an implementation to use one again.
        id=f"{message_id}@{fields.get('time', '')}",
        outside_id=message_id,
    )


def sent_id_in(answer: dict[str, Any]) -> str:
    """The id of the message that an API call has sent, if it has."""
    return _texts(answer.get("data")).get("message_id", "")[:64]


def _pieces(message: Any) -> Iterator[tuple[str, dict[str, str]]]:
    if isinstance(message, list):
        for each in message:
            if isinstance(each, dict):
                yield str(each.get("type")), _texts(each.get("data"))
    elif isinstance(message, str):
        for index, piece in enumerate(_CQ_CODE.split(message)):
            yield _code(piece) if index % 2 else ("text", {"text": _unescaped(piece)})


def _code(code: str) -> tuple[str, dict[str, str]]:
    kind, *settings = code.split(",")
    pairs = (each.partition("=") for each in settings)
    return kind, {name: _unescaped(value) for name, _, value in pairs}


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: _ESCAPED[found[0]], text)


def _texts(fields: Any) -> dict[str, str]:
    """Implementations differ on what is a number and what a string, and `data` may be null."""
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {name: str(value) for name, value in pairs if isinstance(value, str | int)}


def _mention(data: dict[str, str], own_id: str, network: Network) -> Segment:
    name = data.get("name", "").removeprefix("@")
    if data["qq"] == own_id:
        return network.mention_of_the_bot(name or network.bot.name)
    if data["qq"] == "all":
        return {"type": "text", "text": "@all"}
    return {"type": "mention", "id": data["qq"], "name": name}


def _file(kind: str, data: dict[str, str], chat: Chat) -> Segment:
    """`url` and `file` may each hold a web address, a path on the other machine, or content."""
    sources = (data.get("url", ""), data.get("file", ""))
    url = next((each for each in sources if each.startswith(("http://", "https://"))), "")
    file_id = data.get("file_id", "") if kind == "file" else ""
    name = data.get("name") or data.get("file_name") or data.get("file", "")
    reference = json.dumps({"url": url, "id": file_id, "chat": [chat.type, chat.id]})
    return file_segment(reference, "" if "://" in name else name, is_image=kind == "image")
