"""Convert a message activity to an `Inbound`: its text, mentions, quotes, files or press."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bots.adapters.descriptions import describe, merge_text
from bots.adapters.network import file_segment
from bots.adapters.teams.outgoing import BUTTON_KEY
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender
from pipelines.segments import MAX_QUOTE_CHARACTERS, MentionSegment, QuoteSegment, TextSegment

FILE_DOWNLOAD = "application/vnd.microsoft.teams.file.download.info"
IMAGE_TYPES = ("png", "jpg", "jpeg", "gif", "webp", "heic")
AUDIO_TYPES = ("mp3", "m4a", "ogg", "opus", "wav")
REPLY_TYPE = "http://schema.skype.com/Reply"

_MENTION = re.compile(r"(<at\b[^<>]*>[^<>]*</at>)")
_QUOTE_PLACEHOLDER = re.compile(r'<quoted messageId="[^"<>]*"\s*/>')


@dataclass(frozen=True, slots=True)
class ActivityReader:
    activity: dict[str, Any]
    bot_id: str
    protected_reference: Callable[[str], str]
    """Returns the file reference for a URL that may be given the bot's token."""

    def chat(self) -> Chat:
        """Return the chat. A channel thread's id ends with `;messageid=` and its first message."""
        conversation = self.activity["conversation"]
        kind = conversation.get("conversationType")
        is_group = kind in ("groupChat", "channel") or conversation.get("isGroup")
        return Chat(ChatType.GROUP if is_group else ChatType.PERSON, _text(conversation["id"]))

    def inbound(self) -> Inbound | None:
        """Return the message, or None if it is the bot's own."""
        author, activity_id = self.activity["from"], _text(self.activity["id"])
        is_bot = author.get("role") == "bot" or author["id"].startswith("28:")
        sender = Sender(self._id_of(author), _text(author.get("name") or ""), is_bot)
        if sender.id == self.bot_id:
            return None
        value = self.activity.get("value")
        if isinstance(value, dict) and BUTTON_KEY in value:
            return Inbound("", sender=sender, id=activity_id, button_token=_text(value[BUTTON_KEY]))
        quotes = list(self._quote_entities()) or list(self._html_quotes())
        segments = [*(quote for _, quote in quotes), *self._text_segments(), *self._files()]
        return Inbound(
            "",
            merge_text(segments),
            sender,
            reply_to=Quoted(quotes[0][0], quotes[0][1].sender_id) if len(quotes) == 1 else None,
            id=activity_id,
            outside_id=activity_id,
        )

    def _id_of(self, account: dict[str, Any]) -> str:
        """Return a person's Entra object id if it is known, because quotes name people by it."""
        if account.get("id") == self.activity["recipient"]["id"]:
            return self.bot_id
        return _text(account.get("aadObjectId") or account.get("id") or "").removeprefix("8:orgid:")

    def _entities(self, kind: str) -> list[dict[str, Any]]:
        return [each for each in self.activity.get("entities") or () if each.get("type") == kind]

    def _text_segments(self) -> Iterator[Segment]:
        text = _QUOTE_PLACEHOLDER.sub("", self.activity.get("text") or "").strip()
        mentions = self._entities("mention")
        for piece in _MENTION.split(text):
            # Two people can have the same name, so each entity is used once, in order.
            if entity := next((each for each in mentions if each.get("text") == piece), None):
                mentions.remove(entity)
                account = entity["mentioned"]
                yield MentionSegment(self._id_of(account), _text(account.get("name") or ""))
            elif self.activity.get("textFormat") == "xml":
                yield TextSegment(html.unescape(piece))
            else:
                yield TextSegment(piece.replace("&nbsp;", " "))

    def _quote_entities(self) -> Iterator[tuple[str, QuoteSegment]]:
        for entity in self._entities("quotedReply"):
            names = ("messageId", "senderId", "senderName", "preview")
            yield self._quote(*(str(entity["quotedReply"].get(name) or "") for name in names))

    def _html_quotes(self) -> Iterator[tuple[str, QuoteSegment]]:
        """Yield the quotes in the HTML copy of the message, which Teams attaches to it."""
        for attachment in self.activity.get("attachments") or ():
            content = attachment.get("content")
            if attachment.get("contentType") != "text/html" or REPLY_TYPE not in (content or ""):
                continue
            import lxml.html

            page = lxml.html.fromstring(f"<div>{content}</div>")
            for block in page.xpath("//blockquote[@itemtype=$kind]", kind=REPLY_TYPE):
                yield self._quote(
                    block.get("itemid", ""),
                    str(block.xpath("string(.//*[@itemprop='mri']/@itemid)")),
                    str(block.xpath("string(.//*[@itemprop='mri'])")),
                    str(block.xpath("string(.//*[@itemprop='preview' or @itemprop='copy'])")),
                )

    def _quote(
        self, message_id: str, author: str, name: str, text: str
    ) -> tuple[str, QuoteSegment]:
        shown = text.strip()[: MAX_QUOTE_CHARACTERS + 1]
        return message_id, QuoteSegment(shown, name.strip(), self._id_of({"id": author}))

    def _files(self) -> Iterator[Segment]:
        for attachment in self.activity.get("attachments") or ():
            kind, name = (_text(attachment.get(it) or "") for it in ("contentType", "name"))
            url, media = _text(attachment.get("contentUrl") or ""), kind.lower().partition("/")[0]
            if kind == FILE_DOWNLOAD:  # Its URL contains its own, short-lived authorization.
                content = attachment["content"]
                extension = _text(content.get("fileType") or "").lower()
                is_image, is_audio = extension in IMAGE_TYPES, extension in AUDIO_TYPES
                url = _text(content["downloadUrl"])
                yield file_segment(url, name, is_image=is_image, is_audio=is_audio)
            elif media in ("image", "audio") and url.startswith(("https://", "http://")):
                if self._is_on_service(url):
                    url = self.protected_reference(url)
                yield file_segment(url, name, is_image=media == "image", is_audio=media == "audio")
            elif kind.startswith("application/vnd.microsoft.card."):
                yield describe("card", name)
            elif kind != "text/html":
                yield describe("file", name, "Teams does not let a bot read it")

    def _is_on_service(self, url: str) -> bool:
        """Return whether the URL has the scheme, host and port of the verified `serviceUrl`."""
        origin = "/".join(self.activity["serviceUrl"].split("/")[:3])
        return url.startswith(f"{origin}/")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("A string is required.")
    return value
