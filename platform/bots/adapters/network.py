"""What all chat networks share. An adapter for one adds only its wire format."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from bots.adapters.pacing import Pace
from bots.adapters.protocol import Adapter, SendFailed
from bots.markup import Dialect, Part, split
from bots.messages import Chat, ChatType, Inbound, Outbound, OutboundFile, Segment
from tenants.errors import NotFound

T = TypeVar("T")

ON_THE_NETWORK = "network:"
"""Begins the `url` of a file that only the bot's adapter can find."""


@dataclass(frozen=True, slots=True)
class Sending:
    key: str
    """The same whenever this part is sent again, for a network that drops repeats."""
    reply_to: str = ""
    """The network's id of the message to quote."""


@dataclass(frozen=True, slots=True)
class Download:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Hook:
    """A request to the bot's webhook."""

    headers: Mapping[str, str]
    """By lower-case name."""
    body: bytes


class Line(Protocol):
    """An adapter's way in. For a holder, each call raises `Fenced` once another has taken over."""

    state: dict[str, Any]
    """The adapter's own, such as a cursor. It outlasts restarts, moves and changes to the bot."""
    hook_url: str

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        """Commit a message, together with changes to `state`. Acknowledge it only afterwards."""

    async def save(self, **state: Any) -> None: ...

    async def connected(self) -> None:
        """Show the bot as working."""

    async def note_error(self, error: str) -> None:
        """Show it as the bot's last error."""


class Network(Adapter):
    """Every method that uses the network raises `SendFailed`, and nothing else."""

    dialect: ClassVar[Dialect]
    pace: ClassVar[Pace] = Pace()
    typing_seconds: ClassVar[float] = 0
    """How often to call `show_typing`, if at all."""
    edit_spacing: ClassVar[float] = 1
    """How many times the usual pause there is between a preview's edits."""
    reads_outside_ids, signs_with_its_secret = True, False

    @abstractmethod
    async def post(self, chat: Chat, part: Part, sending: Sending) -> str:
        """Returns the network's id for the new message."""

    @abstractmethod
    async def post_file(self, chat: Chat, file: OutboundFile, sending: Sending) -> None: ...

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        """For an adapter whose `config` has `stream`. An edit that changes nothing succeeds."""
        raise SendFailed("This network cannot edit a message.", permanent=True)

    async def show_typing(self, chat: Chat) -> None:
        pass

    async def locate(self, reference: str) -> Download:
        """Where to download the file of a `file_segment()`."""
        return Download(reference)

    async def hold(self, line: Line) -> None:
        """Take messages in for as long as the connection lasts, in the gateway.

        After a passing failure it is called again, with a backoff. Returning means that nothing
        needs holding, as once a webhook is registered.
        """

    async def receive(self, hook: Hook, line: Line) -> Any:
        """Take in a webhook's request, and return the JSON to answer with. Or raise a `Refusal`."""
        raise NotFound("This bot has no webhook.")

    def way_in(self, site: str) -> str:
        return ""

    def can_send(self) -> bool:
        return bool(self.bot.config)  # An import without secrets leaves none.

    def mention_of_the_bot(self, name: str) -> Segment:
        return {"type": "mention", "id": str(self.bot.id), "name": name}

    async def send(self, message: Outbound) -> None:
        """Each part that is sent is noted, so that another try goes on with the next."""
        chat, progress = message.chat, message.progress
        parts = await asyncio.to_thread(split, message.text, self.dialect)
        pieces: list[Part | OutboundFile] = [*parts, *message.files]
        for index in range(progress.parts_sent, len(pieces)):
            piece, quoted = pieces[index], message.outside_ids[-1:] if index == 0 else []
            sending = sending_to(
                chat, f"{message.delivery_id.hex}{progress.series}-{index}", *quoted
            )
            if isinstance(piece, OutboundFile):
                await self.paced(chat, partial(self.post_file, chat, piece, sending))
            elif index or not await self._replace_preview(chat, progress.preview_id, piece):
                await self.paced(chat, partial(self.post, chat, piece, sending))
            if index + 1 < len(pieces):
                await progress.note(index + 1)

    async def paced(self, chat: Chat, request: Callable[[], Awaitable[T]]) -> T:
        return await self.pace.run(self.bot.id, chat, request)

    async def _replace_preview(self, chat: Chat, preview_id: str, part: Part) -> bool:
        if not preview_id:
            return False
        try:
            await self.paced(chat, partial(self.edit, chat, preview_id, part))
        except SendFailed as failure:
            if not failure.permanent:
                raise
            return False  # Someone has deleted it.
        return True


def sending_to(chat: Chat, key: str, answered: str = "") -> Sending:
    """In a private chat it is plain what is answered, so only a group's reply quotes it."""
    return Sending(key, answered if chat.type == ChatType.GROUP else "")


def file_segment(reference: str, name: str, *, is_image: bool) -> Segment:
    """A file to download after the message is committed. `reference` is stored encrypted."""
    kind = "image" if is_image else "file"
    return {"type": kind, "url": ON_THE_NETWORK + reference, "name": name or kind}
