"""Read what a person sees in a Slack message, and convert it to segments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bots.adapters.descriptions import describe, merge_text, plain_text
from bots.adapters.network import file_segment
from bots.adapters.slack.blocks import attachment_markup, blocks_markup
from bots.adapters.slack.web_api import Fields
from bots.markup.dialects import escape_angles
from bots.messages import Segment, Sender, text_of
from pipelines.segments import MAX_QUOTE_CHARACTERS, MentionSegment, QuoteSegment, TextSegment

Names = Mapping[str, str]

_CONTROL = re.compile(r"<([^<>]+)>")
# A user's label can be out of date, so it is looked up too.
_UNNAMED = re.compile(r"<@(\w+)[|>]|<(?:#|!subteam\^)(\w+)\|?>")


class Quote(NamedTuple):
    """A message that is shared in another, or that begins its thread."""

    author: Sender
    content: "Content"


@dataclass(frozen=True, slots=True)
class Content:
    """A message's content, in Slack's markup, before names are looked up."""

    markup: str = ""
    attached: str = ""
    """What is shown under the text. A mention in it, as in a link's preview, addresses nobody."""
    files: list[Segment] = field(default_factory=list)
    shared: list[Quote] = field(default_factory=list)

    def mentions(self, user_id: str) -> bool:
        return f"<@{user_id}>" in self.markup or f"<@{user_id}|" in self.markup

    def ids_without_names(self) -> list[str]:
        """Return the ids of the users, channels and user groups whose names `segments()` needs."""
        ids = [each.author.id for each in self.shared if each.author.id and not each.author.name]
        ids += map("".join, _UNNAMED.findall(self.markup + self.attached))
        return ids + [it for each in self.shared for it in each.content.ids_without_names()]

    def segments(self, names: Names) -> list[Segment]:
        quotes = [_quote_segment(each, names) for each in self.shared]
        segments = list(_text_segments(self.markup, names))
        if attached := text_of(_text_segments(self.attached, names)):
            segments.append(TextSegment(f"\n{attached}" if self.markup else attached))
        return merge_text([*quotes, *segments, *self.files])


def read_content(message: Fields) -> Content:
    files, attached, shared = [], [], []
    for attachment in message.each("attachments"):
        if attachment.within("is_share").body or attachment.within("is_msg_unfurl").body:
            shared.append(quote := _shared_message(attachment))
            files += quote.content.files
        else:
            attached.append(attachment_markup(attachment))
    own_files, described = _read_files(message)
    under = "\n".join(filter(None, [*attached, described]))
    return Content(_markup(message), under, own_files + files, shared)


def _shared_message(attachment: Fields) -> Quote:
    originals = [each.within("message") for each in attachment.each("message_blocks")]
    blocks = [each.within("blocks").body for each in (*originals, attachment)]
    markup = attachment.get("text") or next(filter(None, map(blocks_markup, blocks)), "")
    files, described = _read_files(attachment)
    author = Sender(attachment.get("author_id"), attachment.get("author_name"))
    return Quote(author, Content(markup, described, files))


def _markup(message: Fields) -> str:
    """Return the message's body, from its `text`, its blocks, or both."""
    text, kinds = message.get("text"), {each.get("type") for each in message.each("blocks")}
    if text and kinds <= {"rich_text"} and not message.get("bot_id"):
        return text  # Slack has made it from what the person typed.
    shown = blocks_markup(message.within("blocks").body)
    # Beside an app's layout, `text` is the notification, which can hold the only mention.
    return shown if "rich_text" in kinds or text in shown else f"{text}\n{shown}".rstrip("\n")


def _read_files(message: Fields) -> tuple[list[Segment], str]:
    """Return the files to download, and the markup that describes those that cannot be read."""
    files, lines = [], []
    for file in message.each("files"):
        name, address = file.get("name") or file.get("title"), file.get("url_private")
        kind = "audio" if file.get("subtype") == "slack_audio" else file.get("mimetype")[:5]
        if file.within("is_external").body:  # It is on another service, with its own login.
            lines.append(_link_text(address, name, {}) if address else "")
        elif file.get("mode") in ("tombstone", "hidden_by_limit"):
            lines.append(describe("file", "no longer available").text)
        elif reference := address or file.get("id"):
            if file.get("mode") == "snippet" and "." not in name:
                name = f"{name or 'snippet'}.txt"
            lines.append(describe("video", name).text if kind == "video" else "")
            is_image, is_audio = kind == "image", kind == "audio"
            files.append(file_segment(reference, name, is_image=is_image, is_audio=is_audio))
    return files, escape_angles("\n".join(filter(None, lines)))


def _quote_segment(quote: Quote, names: Names) -> Segment:
    author, segments = quote.author, quote.content.segments(names)
    inner = [f"[forwarded: {each.text}]" for each in segments if isinstance(each, QuoteSegment)]
    text = "\n".join(filter(None, [plain_text(segments), *inner]))
    name = author.name or names.get(author.id, "")
    return QuoteSegment(text[: MAX_QUOTE_CHARACTERS + 1], name, author.id)


def _text_segments(text: str, names: Names) -> Iterator[Segment]:
    for index, piece in enumerate(_CONTROL.split(text)):
        target, _, label = map(unescaped, piece.partition("|"))
        if index % 2 == 0:
            yield TextSegment(unescaped(piece))
        elif target.startswith("@"):
            yield MentionSegment(target[1:], names.get(target[1:]) or label)
        else:
            yield TextSegment(_link_text(target, label, names))


def _link_text(target: str, label: str, names: Names) -> str:
    if target.startswith("#"):
        return f"#{label or names.get(target[1:]) or target[1:]}"
    if target.startswith("!"):  # Such as `!here`, a user group or a date.
        group = target[1:].removeprefix("subteam^")
        return label or f"@{names.get(group) or group}"
    if label and label == re.sub(r"^\w+:(//)?", "", target):  # Slack turned typed text into a link.
        return label
    return f"{label} ({target})" if label not in ("", target) else target


def unescaped(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
