"""Messages as adapters see them, free of any network's wire format."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from django.db import models

Segment = dict[str, str]
"""A `type` (text, mention, image or file) and that type's fields."""


class ChatType(models.TextChoices):
    PERSON = "person"
    GROUP = "group"


@dataclass(frozen=True, slots=True)
class Chat:
    type: str
    id: str


@dataclass(frozen=True, slots=True)
class Sender:
    id: str = ""
    name: str = ""
    is_bot: bool = False


@dataclass(frozen=True, slots=True)
class Quoted:
    """The message that another replies to, by as much as is known of it."""

    message_id: str = ""
    sender_id: str = ""


@dataclass(frozen=True, slots=True)
class Inbound:
    text: str
    segments: list[Segment] = field(default_factory=list)
    """Empty for plain text."""
    sender: Sender = Sender()
    reply_to: Quoted | None = None
    id: str | None = None
    """The sender's own id for the message, by which a repeat is known."""
    digest: str = ""
    """Of the content as it was sent, which tells a repeat from a reuse of the id."""
    refusal: Exception | None = None
    """Why its content could not be stored, which matters only if it is no repeat."""
    outside_id: str = ""
    """The id by which a reply can quote it on its network."""
    album: str = ""
    """The same for messages that were sent as one, and that make one turn."""


@dataclass(frozen=True, slots=True)
class OutboundFile:
    name: str
    is_image: bool
    read: Callable[[], Awaitable[bytes]]


async def _forget(parts_sent: int) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Progress:
    """How far earlier tries of a delivery got."""

    parts_sent: int = 0
    preview_id: str = ""
    """The network's id of the message that showed the reply while it was written."""
    note: Callable[[int], Awaitable[None]] = _forget
    """Commits a new `parts_sent`."""
    series: str = ""
    """Changes when a person has it sent again, which a network must not take for a repeat."""


@dataclass(frozen=True, slots=True)
class Outbound:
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
    outside_ids: list[str] = field(default_factory=list)
    """Those of the messages in `reply_to`, for an adapter that `reads_outside_ids`."""
    files: list[OutboundFile] = field(default_factory=list)
    progress: Progress = Progress()


def text_of(segments: Iterable[Segment]) -> str:
    """The words of a message, without its images and files."""
    return "".join(
        segment["text"] if segment["type"] == "text" else f"@{segment.get('name') or segment['id']}"
        for segment in segments
        if segment["type"] in ("text", "mention")
    )


def is_plain(segments: Iterable[Segment]) -> bool:
    """Whether `text_of()` says all that they hold."""
    return all(segment["type"] == "text" for segment in segments)


def attachment_ids(segments: Iterable[Segment]) -> list[str]:
    return [segment["attachment_id"] for segment in segments if "attachment_id" in segment]
