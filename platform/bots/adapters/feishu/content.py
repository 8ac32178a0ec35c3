"""Convert the content of a Feishu message to segments."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bots.adapters.descriptions import describe, location_segment, merge_text
from bots.adapters.feishu.open_api import list_at, text_at, value_at
from bots.adapters.network import file_segment
from pipelines.segments import MentionSegment, Segment, TextSegment

FILE_REFERENCE = re.compile(r"([\w-]+)/(image|file)/([\w-]+)", re.ASCII)
"""A file's reference holds its message's id, its type and its key."""

_PLACEHOLDER = re.compile(r"(@_user_\d+|@_all)")
_DESCRIBED_AS = {
    "folder": "folder",
    "hongbao": "red packet",
    "merge_forward": "forwarded messages, which cannot be read",
    "share_chat": "shared group",
    "share_user": "contact",
    "video_chat": "call",
    "vote": "poll",
    "todo": "task",
    **dict.fromkeys(("calendar", "general_calendar", "share_calendar_event"), "event"),
}


def read_content(message: Any) -> list[Segment]:
    """Read a message from an event, or from the API, which names its fields differently."""
    kind = text_at(message, "message_type") or text_at(message, "msg_type")
    try:
        content = json.loads(text_at(message, "content") or text_at(message, "body", "content"))
    except (ValueError, RecursionError):
        content = None
    return merge_text(_Reader(message).segments(kind, content))


class _Reader:
    def __init__(self, message: Any) -> None:
        self._message_id = text_at(message, "message_id")
        self._mentions: dict[str, Segment] = {"@_all": TextSegment("@all")}
        for each in list_at(message, "mentions"):
            if open_id := text_at(each, "id", "open_id") or text_at(each, "id"):
                mention = MentionSegment(open_id, text_at(each, "name"))
                self._mentions[text_at(each, "key")] = mention

    def segments(self, kind: str, content: Any) -> Iterator[Segment]:
        name = text_at(content, "file_name")
        match kind:
            case "text":
                for piece in _PLACEHOLDER.split(text_at(content, "text")):
                    yield self._mentions.get(piece) or TextSegment(piece)
            case "post" | "interactive":
                yield from self._rich_text(content) or [describe("card")]
            case "image":
                yield self._file("image", content)
            case "audio":
                yield self._file("file", content, "voice.ogg", is_audio=True)
            case "file":
                yield self._file("file", content, name)
            case "media":
                yield from (describe("video", name), self._file("file", content, name))
            case "location":
                fields = ("latitude", "longitude", "name")
                yield location_segment(*(value_at(content, each) for each in fields))
            case "system":
                pass
            case _:
                names = ("file_name", "topic", "summary", "text")
                details = [text_at(content, each) for each in names]
                details.append(text_at(content, "summary", "title"))
                label = _DESCRIBED_AS.get(kind, kind or "message")
                yield describe(label, *details, list_at(content, "options"))

    def _rich_text(self, post: Any) -> list[Segment]:
        """Read a post, or a card, which Feishu delivers in the form of a post."""
        if isinstance(post, dict) and not post.keys() & {"content", "elements", "title"}:
            post = next(iter(post.values()), None)  # It is keyed by language.
        lines: list[list[Segment]] = []
        if title := text_at(post, "title"):
            lines.append([TextSegment(title)])
        for row in list_at(post, "content") or list_at(post, "elements"):
            lines.append([self._element(it) for it in (row if isinstance(row, list) else [row])])
        return [each for line in lines for each in (TextSegment("\n"), *line)][1:]

    def _element(self, element: Any) -> Segment:
        text = text_at(element, "text")
        match tag := text_at(element, "tag"):
            case "at":
                name = text_at(element, "user_name")
                return self._mentions.get(text_at(element, "user_id")) or TextSegment(f"@{name}")
            case "a" if (url := text_at(element, "href")) not in ("", text):
                return TextSegment(f"{text} ({url})" if text else url)
            case "img":
                return self._file("image", element)
            case "media":
                return self._file("file", element, "video.mp4")
            case "code_block":
                language = text_at(element, "language").lower()
                return TextSegment(f"```{language}\n{text.rstrip()}\n```")
            case "emotion":
                return describe("emoji", text_at(element, "emoji_type"))
            case "hr":
                return TextSegment("---")
            case "text" | "a" | "md" | "":
                return TextSegment(text)
        return describe(tag, text)

    def _file(self, kind: str, holder: Any, name: str = "", *, is_audio: bool = False) -> Segment:
        reference = f"{self._message_id}/{kind}/{text_at(holder, f'{kind}_key')}"
        if not FILE_REFERENCE.fullmatch(reference):
            return describe(kind, name, "not available")
        return file_segment(reference, name, is_image=kind == "image", is_audio=is_audio)
