"""The Discord adapter, which receives messages from the gateway and sends by the HTTP API."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django import forms

from bots.adapters.discord.buttons import MAX_URL_LENGTH, components_for
from bots.adapters.discord.dialect import DISCORD
from bots.adapters.discord.gateway import Gateway
from bots.adapters.discord.rest import Rest, body_or_raise, snowflake
from bots.adapters.http_client import NetworkResponse
from bots.adapters.network import ButtonsRefused, Ingress, Network, SendOptions, has_only_web_links
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.settings import EditingNetworkConfig, SecretField, ServerField
from bots.markup import Part
from bots.messages import Button, Chat, OutboundFile

NO_PINGS: dict[str, Any] = {"allowed_mentions": {"parse": []}}
NONCE_LENGTH = 25
MAY_NOT_READ_HISTORY = 160002
INVALID_FORM_BODY = 50035


class DiscordConfig(EditingNetworkConfig):
    token = SecretField(
        label="Bot token", help_text="Copy it from the Bot page of the Developer Portal."
    )
    message_content = forms.BooleanField(
        label="Message Content intent",
        required=False,
        initial=False,
        help_text="Also read messages that do not mention the bot. "
        "The intent must be enabled in the Developer Portal too.",
    )
    api_base = ServerField(
        label="API address",
        initial="https://discord.com/api/v10",
        help_text="Change this only if you use a proxy.",
    )

    field_order = ["token", "message_content"]


class DiscordAdapter(Network):
    label = "Discord"
    config_form = DiscordConfig
    dialect = DISCORD
    pace = Pace(bot=1 / 40)  # Discord allows 50 a second. Per-channel limits come in headers.
    typing_seconds = 8
    has_buttons = True

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return has_only_web_links(buttons, MAX_URL_LENGTH)

    def parent_chat_id(self, chat_id: str) -> str:
        """A thread's id does not name its channel, so the gateway stores the pairs in its state."""
        threads = self.bot.connections.values_list("state__threads", flat=True).first()
        return str(dict(threads or ()).get(chat_id, ""))

    async def run_connection(self, ingress: Ingress) -> None:
        await Gateway(self, self._rest, ingress).run()

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        body = {"content": part.text, **components_for(sending.buttons)}
        return _id_of(await self._create(chat, body, sending))

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        body = {"attachments": [{"id": 0, "filename": file.name}]}
        return _id_of(await self._create(chat, body, sending, (file.name, await file.read())))

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        await self.edit_with_buttons(chat, outside_id, part, SendOptions(""))

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        route = "/channels/{}/messages/{}"
        body = {"content": part.text, **NO_PINGS, **components_for(sending.buttons)}
        _message_in(
            await self._rest.request("PATCH", route, chat.id, outside_id, body=body), sending
        )

    async def show_typing(self, chat: Chat) -> None:
        body_or_raise(await self._rest.request("POST", "/channels/{}/typing", chat.id))

    @cached_property
    def _rest(self) -> Rest:
        return Rest(self.bot)

    async def _create(
        self,
        chat: Chat,
        body: dict[str, Any],
        sending: SendOptions,
        file: tuple[str, bytes] | None = None,
    ) -> dict[str, Any]:
        # Hash the key instead of truncating it, because the parts' keys differ only at the end.
        nonce = hashlib.sha256(sending.key.encode()).hexdigest()[:NONCE_LENGTH]
        body = {**body, **NO_PINGS, "nonce": nonce, "enforce_nonce": True}
        route = "/channels/{}/messages"
        if sending.reply_to:
            reference = {"message_id": sending.reply_to, "fail_if_not_exists": False}
            quoting = {**body, "message_reference": reference}
            answer = await self._rest.request("POST", route, chat.id, body=quoting, file=file)
            if answer.body.get("code") != MAY_NOT_READ_HISTORY:
                return _message_in(answer, sending)
        answer = await self._rest.request("POST", route, chat.id, body=body, file=file)
        return _message_in(answer, sending)


def _message_in(answer: NetworkResponse, sending: SendOptions) -> dict[str, Any]:
    if sending.buttons and answer.body.get("code") == INVALID_FORM_BODY:
        raise ButtonsRefused("Discord refused the buttons.")
    return body_or_raise(answer)


def _id_of(created: dict[str, Any]) -> str:
    if not isinstance(outside_id := created.get("id"), str):
        raise SendFailed("Discord's response has no message id.")
    return snowflake(outside_id)
