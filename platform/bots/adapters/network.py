"""The base class for chat network adapters. A subclass adds only its network's wire format."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from bots.adapters.buttons import with_numbered_list
from bots.adapters.pacing import Pace, PacedRequest
from bots.adapters.protocol import Adapter, SendFailed
from bots.adapters.routes import Route
from bots.markup import Dialect, Part, split
from bots.messages import Button, Chat, ChatType, Inbound, Outbound, OutboundFile, Segment
from pipelines.segments import AudioSegment, FileSegment, ImageSegment, MentionSegment
from tenants.errors import NotFound
from tenants.jobs.event_loop import in_bulk_thread

T = TypeVar("T")

LONG_REPLY_CHARACTERS = 20_000
"""Splitting a longer reply may take seconds, so it waits for its workspace's turn."""

NETWORK_URL_PREFIX = "network:"
"""The prefix of a file `url` that only the bot's adapter can resolve."""

ACKNOWLEDGE_SECONDS = 2
"""How long a press's acknowledgement waits for its commit. Slack and Discord allow 3 seconds."""


class ButtonsRefused(SendFailed):
    """The network rejected a message because of its buttons, so they are sent as text instead."""

    retryable = False


@dataclass(frozen=True, slots=True)
class SendOptions:
    """The options for sending one part of a reply."""

    key: str
    """An idempotency key, which stays the same when this part is sent again."""
    reply_to: str = ""
    """The external id of the message to quote."""
    is_plain_text: bool = False
    """Whether the part has no styles. A network that cannot escape its markup turns it off."""
    buttons: Sequence[Button] = ()
    """The buttons to show below the part. Only a reply's last part has them."""


@dataclass(frozen=True, slots=True)
class Download:
    """The URL and headers with which to download a file. Both may contain secrets."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    content: bytes = field(default=b"", repr=False)
    """The file itself, if the network hands it over instead of a URL."""
    renew: Callable[[], Awaitable["Download"]] | None = field(default=None, repr=False)
    """Returns the download with a new token. It is called once if the server answers 401."""


@dataclass(frozen=True, slots=True)
class WebhookRequest:
    """A request to the bot's webhook."""

    headers: Mapping[str, str]
    """The request's headers, with lower-case names."""
    body: bytes


class Ingress(Protocol):
    """The interface through which an adapter stores incoming messages and its own state.

    On a leased connection, every call raises `Fenced` after another process has taken over.
    """

    state: dict[str, Any]
    """The adapter's stored state, such as a cursor. It survives restarts, moves and bot edits."""
    hook_url: str

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        """Commit a message and changes to `state` together. Acknowledge the message only after."""

    async def save(self, **state: Any) -> None:
        """Commit changes to `state`."""

    async def mark_connected(self) -> None:
        """Set the bot's status to connected."""

    async def record_error(self, error: str) -> None:
        """Store `error` as the bot's last error."""

    async def record_notice(self, notice: str) -> None:
        """Show a routine event as the bot's last error, unless that would hide a recent failure."""

    async def read_sent_file(self, chat: Chat, file_id: str) -> bytes | None:
        """Return the content of this chat's file with that `OutboundFile.id`, or None if gone."""

    async def report_failure(self, key: str, failure: SendFailed) -> None:
        """Fail the delivery of a part that the network had accepted. Set `reports_failures` too.

        `key` is the part's `SendOptions.key`. An unknown or outdated key is ignored.
        """


class Network(Adapter):
    """An adapter for a chat network, with splitting, pacing and previews built in.

    A method that uses the network must report every failure as `SendFailed`.
    """

    dialect: ClassVar[Dialect]
    buttons_dialect: ClassVar[Dialect | None] = None
    """The dialect of a reply with buttons, if the network gives such a message other limits."""
    routes: ClassVar[Sequence[Route]] = ()
    """The adapter's own routes, if `receive` and `run_connection` are not enough."""
    pace: ClassVar[Pace] = Pace()
    typing_seconds: ClassVar[float] = 0
    """The interval between calls to `show_typing`. With 0, it is never called."""
    edit_spacing: ClassVar[float] = 1
    """A multiplier for the pause between the edits of a preview."""
    max_edits: ClassVar[int | None] = None
    """How often the network lets one message be edited, if it has a limit."""
    redelivers: ClassVar[bool] = True
    """Whether the network offers a message again if Manyroom did not accept it."""
    needs_external_ids, uses_signing_secret = True, False

    @abstractmethod
    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        """Send one part of a reply, and return the new message's external id."""

    @abstractmethod
    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str | None:
        """Send one file, and return the new message's external id if the network gives it."""

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        """Replace the text of a sent message. An edit that changes nothing must succeed.

        Implement this if the adapter's `config` has the setting `stream`.
        """
        raise SendFailed("This network cannot edit a message.", retryable=False)

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        """Like `edit`, but also add `sending.buttons`. By default, they follow in a new message."""
        raise SendFailed("This network cannot add buttons to a message.", retryable=False)

    async def show_typing(self, chat: Chat) -> None:
        pass

    async def resolve_file(self, reference: str) -> Download:
        """Return the download URL and headers for the reference in a `file_segment()`."""
        return Download(reference)

    async def run_connection(self, ingress: Ingress) -> None:
        """Connect to the network and receive messages until the connection ends.

        This runs in the gateway. After a retryable failure it is called again, with a backoff.
        Return if no connection needs to stay open, for example after registering a webhook.
        """

    async def receive(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        """Handle `POST /hooks/{bot id}`. Return the JSON response, or raise a `Refusal`."""
        raise NotFound("This bot has no webhook.")

    def setup_text(self, site: str) -> str:
        return ""

    def can_send(self) -> bool:
        return bool(self.bot.config)  # The config is empty after an import without secrets.

    def bot_mention(self, name: str) -> Segment:
        return MentionSegment(str(self.bot.id), name)

    async def send(self, message: Outbound) -> None:
        """Split a reply and send its parts and files.

        Progress is committed between parts, so that a retry continues with the next one.
        """
        chat, progress = message.chat, message.progress
        buttons = message.buttons if self.has_buttons else []
        parts = await self._split(message, message.text)
        if buttons and not parts:  # The text is invisible, and buttons need a message.
            parts = await self._split(message, "…")
        pieces: list[Part | OutboundFile] = [*parts, *message.files]
        for index in range(progress.parts_sent, len(pieces)):
            piece, quoted = pieces[index], message.external_ids[-1:] if index == 0 else []
            sending = send_options_for(chat, message.part_key(index), *quoted)
            sending = replace(sending, is_plain_text=message.is_plain_text)
            if isinstance(piece, OutboundFile):
                sent_id = await self.paced(chat, partial(self.post_file, chat, piece, sending))
            elif buttons and index == len(parts) - 1:
                sent_id = await self._send_last_part(message, parts, sending)
            else:
                sent_id = await self._send_part(message, index, piece, sending)
            progress.record_part(sent_id, index)
            if index + 1 < len(pieces):
                await progress.save_parts_sent(index + 1)

    async def paced(self, chat: Chat, request: Callable[[], Awaitable[T]]) -> T:
        """Run a request within the adapter's rate limits."""
        return await self.pace.run(self.bot.id, chat, request)

    async def _split(self, message: Outbound, text: str) -> list[Part]:
        dialect = (self.buttons_dialect if message.buttons else None) or self.dialect
        split_text = partial(split, text, dialect, message.is_plain_text)
        if len(text) > LONG_REPLY_CHARACTERS:
            return await in_bulk_thread(self.bot.workspace_id, split_text)
        return await asyncio.to_thread(split_text)

    async def _send_part(
        self, message: Outbound, index: int, part: Part, sending: SendOptions
    ) -> str:
        chat, preview_id = message.chat, message.progress.preview_id
        if index == 0 and await self._replace_preview(chat, preview_id, part, sending):
            return preview_id
        return await self.paced(chat, partial(self.post, chat, part, sending))

    async def _send_last_part(
        self, message: Outbound, parts: list[Part], sending: SendOptions
    ) -> str:
        """Send the last part with its buttons, and put those that the network refuses in its text.

        A network that refuses a button nearly always objects to its URL, so the links move first.
        """
        index, buttons = len(parts) - 1, message.buttons
        with suppress(ButtonsRefused):
            return await self._send_part(
                message, index, parts[index], replace(sending, buttons=buttons)
            )
        links, choices = [it for it in buttons if it.url], [it for it in buttons if not it.url]
        if links and choices:
            with suppress(ButtonsRefused):
                return await self._send_with_list(
                    message, parts, links, replace(sending, buttons=choices)
                )
        return await self._send_with_list(message, parts, buttons, sending)

    async def _send_with_list(
        self, message: Outbound, parts: list[Part], listed: list[Button], sending: SendOptions
    ) -> str:
        """Send the last part with a list at its end. A retry repeats all that this has sent."""
        index, is_plain_text = len(parts) - 1, message.is_plain_text
        longer = await self._split(message, with_numbered_list(message.text, listed, is_plain_text))
        if longer[:index] != parts[:index]:  # The list would change parts that are already sent.
            alone = await self._split(message, with_numbered_list("", listed, is_plain_text))
            longer = [*parts, *alone]
        for at in range(index, len(longer) - 1):
            earlier = replace(sending, key=f"{sending.key}-{at}", buttons=())
            sent_id = await self._send_part(message, at, longer[at], earlier)
            message.progress.record_part(sent_id, index)
        return await self._send_part(message, len(longer) - 1, longer[-1], sending)

    async def _replace_preview(
        self, chat: Chat, preview_id: str, part: Part, sending: SendOptions
    ) -> bool:
        """Edit the preview into the reply's first part. Return False if there is none to edit."""
        if not preview_id:
            return False
        edit = partial(self.edit, chat, preview_id, part)
        if sending.buttons:
            edit = partial(self.edit_with_buttons, chat, preview_id, part, sending)
        try:
            await self.paced(chat, PacedRequest(edit, is_edit=True))
        except SendFailed as failure:
            if failure.retryable or isinstance(failure, ButtonsRefused):
                raise
            return False  # Someone has deleted the preview.
        return True


def send_options_for(chat: Chat, key: str, answered: str = "") -> SendOptions:
    """Return the send options for a part. Only a reply in a group quotes the message it answers."""
    return SendOptions(key, answered if chat.type == ChatType.GROUP else "")


def has_only_web_links(buttons: Sequence[Button], max_length: int | None = None) -> bool:
    """Return whether each URL is an http or https address, of at most `max_length` characters."""
    return all(
        url.lower().startswith(("http://", "https://")) and len(url) <= (max_length or len(url))
        for url in (button.url for button in buttons if button.url)
    )


async def commit_and_acknowledge(
    commit: Awaitable[None], acknowledge: Callable[[], Awaitable[None]]
) -> None:
    """Acknowledge a press after its commit, or sooner if the network would stop waiting."""
    committed = asyncio.Event()

    async def acknowledge_in_time() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(committed.wait(), ACKNOWLEDGE_SECONDS)
        await acknowledge()

    acknowledging = asyncio.create_task(acknowledge_in_time())
    try:
        await commit
        committed.set()
        await acknowledging
    finally:
        acknowledging.cancel()


def file_segment(reference: str, name: str, *, is_image: bool, is_audio: bool = False) -> Segment:
    """Return a segment for a file that is downloaded after the message is committed.

    `reference` is stored encrypted.
    """
    kind = ImageSegment if is_image else AudioSegment if is_audio else FileSegment
    return kind(name or kind.type, url=NETWORK_URL_PREFIX + reference)
