"""The message types that adapters use, independent of any network's wire format."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import models

from pipelines.segments import Segment as Segment
from pipelines.segments import TextSegment, attachments_in, parse_segments


class ChatType(models.TextChoices):
    PERSON = "person"
    GROUP = "group"


@dataclass(frozen=True, slots=True)
class ReplyContext:
    """What a chat's last inbound message left for the replies to it."""

    age: timedelta | None = None
    """The time since that message, by the database's clock. None if there is no such message."""
    handle: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The last `Inbound.reply_handle`. It is empty if there was none, or if it was erased."""

    def is_within(self, window: timedelta) -> bool:
        """Return whether a reply window of this length is still open."""
        return self.age is not None and self.age < window


@dataclass(frozen=True, slots=True)
class Chat:
    type: str
    id: str
    reply_context: ReplyContext = field(default=ReplyContext(), compare=False, repr=False)
    """Filled in for replies, previews and typing, if the adapter sets `needs_reply_context`."""


@dataclass(frozen=True, slots=True)
class Sender:
    id: str = ""
    name: str = ""
    is_bot: bool = False
    attributes: Mapping[str, str | None] = field(default_factory=dict, hash=False)
    """Changes to the attributes of the sender's contact. None removes an attribute."""
    verified: bool = True
    """False if nobody but the sender vouches for `id`, as with a widget's anonymous visitor."""


@dataclass(frozen=True, slots=True)
class Quoted:
    """A reference to the message that another message replies to. Unknown fields are empty."""

    message_id: str = ""
    """Its external id. With it, the quoted message is looked up among those stored in the chat."""
    sender_id: str = ""


@dataclass(frozen=True, slots=True)
class Inbound:
    """A message that was received from a network or a client."""

    text: str
    segments: list[Segment] = field(default_factory=list)
    """The message's segments. The list is empty for plain text."""
    sender: Sender = Sender()
    reply_to: Quoted | None = None
    id: str | None = None
    """The sender's own id for the message, which is used to detect duplicates."""
    digest: str = ""
    """A hash of the original content, which distinguishes a duplicate from a reused id."""
    refusal: Exception | None = None
    """Why the content could not be stored. It is ignored if the message is a duplicate."""
    outside_id: str = ""
    """The message's external id, with which a reply can quote it on its network."""
    album: str = ""
    """An id shared by messages that were sent together. They are answered as one turn."""
    button_token: str = ""
    """The token of the button that the sender pressed. The message then has no other content."""
    sent_at: datetime | None = None
    """When the network received the message, which opens its reply window. None means now."""
    reply_handle: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """A little JSON that replies to this chat need, such as an address. It is not encrypted."""
    stop_reason: str = ""
    """If given, the message is stored with this reason and is not answered."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "segments", parse_segments(self.segments))  # Plugins give dicts.


@dataclass(frozen=True, slots=True)
class OutboundFile:
    name: str
    is_image: bool
    read: Callable[[], Awaitable[bytes]]
    id: str = ""
    """With this id, `Ingress.read_sent_file` reads the file later."""


@dataclass(frozen=True, slots=True)
class Button:
    """A button with either a token or a URL. Its label is plain text on one line."""

    label: str
    token: str = ""
    """What a press sends back as `Inbound.button_token`: up to 40 letters, digits, `-` and `_`."""
    url: str = ""
    """An http, https, mailto or tel address."""


async def _ignore_progress(parts_sent: int) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Progress:
    """The progress that earlier tries of a delivery made."""

    parts_sent: int = 0
    preview_id: str = ""
    """The external id of the preview, which showed the reply while it was being generated."""
    save_parts_sent: Callable[[int], Awaitable[None]] = _ignore_progress
    """A callback that commits a new value of `parts_sent`."""
    resend_key: str = ""
    """A value that changes on a manual retry, so that the network does not drop a duplicate."""
    part_ids: dict[str, int] = field(default_factory=dict)
    """The index of each part that was sent, by its external id."""

    def record_part(self, external_id: object, index: int = 0) -> None:
        """Remember a sent part's id. It is committed with `parts_sent`, or when the try ends."""
        if external_id:
            self.part_ids[str(external_id)] = index


@dataclass(frozen=True, slots=True)
class Outbound:
    """A message for an adapter to send."""

    delivery_id: UUID
    chat: Chat
    session_id: UUID
    attempt_id: UUID | None
    message_id: UUID
    reply_to: list[UUID]
    role: str
    text: str
    segments: list[Segment]
    created_at: datetime
    external_ids: list[str] = field(default_factory=list)
    """The external ids of the `reply_to` messages, if the adapter sets `needs_external_ids`."""
    files: list[OutboundFile] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    partial: bool = False
    """Whether the reply was cut off by the model's token limit or content filter."""
    is_plain_text: bool = False
    """Whether a person typed the text, so that it must not be read as Markdown."""
    buttons: list[Button] = field(default_factory=list)
    """The buttons to show. An adapter with `has_buttons` gets none if `text` lists them instead."""

    def part_key(self, index: int = 0) -> str:
        """Return the idempotency key of a part, which `Ingress.report_failure` also takes."""
        return f"{self.delivery_id.hex}{self.progress.resend_key}-{index}"


def text_of(segments: Iterable[Mapping[str, Any]]) -> str:
    """Return the text of a message, without its quote and its files."""
    return "".join(each.as_text() for each in parse_segments(segments))


def is_plain(segments: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether all segments are text, so that `text_of()` loses nothing."""
    return all(isinstance(each, TextSegment) for each in parse_segments(segments))


def attachment_ids(segments: Iterable[Mapping[str, Any]]) -> list[str]:
    files = attachments_in(parse_segments(segments))
    return [each.attachment_id for each in files if each.attachment_id]
