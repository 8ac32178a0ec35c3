"""The Microsoft Teams adapter, which receives the Bot Framework's activities by webhook."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from django import forms
from django.utils.crypto import constant_time_compare, salted_hmac

from bots.adapters.network import (
    Download,
    Ingress,
    Network,
    SendOptions,
    WebhookRequest,
    has_only_web_links,
)
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.settings import EditingNetworkConfig, SecretField, ServerField
from bots.adapters.teams import files, outgoing
from bots.adapters.teams.authentication import refresh_keys, verified_activity
from bots.adapters.teams.connector import Connector
from bots.adapters.teams.incoming import ActivityReader
from bots.markup import Part
from bots.markup.dialects import escape_angles
from bots.messages import Button, Chat, ChatType, Outbound, OutboundFile, ReplyContext
from tenants.errors import Unavailable
from tenants.jobs.event_loop import in_bulk_thread

PROTECTED = "protected "
"""Begins the reference of a file that needs the bot's token. A signature and the URL follow."""


class GuidField(forms.UUIDField):
    default_error_messages = {"invalid": "Enter a GUID, as the Azure portal shows it."}

    def clean(self, value: Any) -> str:
        return str(super().clean(value) or "")


class TeamsConfig(EditingNetworkConfig):
    app_id = GuidField(label="App ID", help_text="The Azure Bot's Microsoft App ID.")
    tenant_id = GuidField(label="Tenant ID", help_text="The Azure Bot's App Tenant ID.")
    client_secret = SecretField(
        label="Client secret", help_text="The secret's value, not its ID: Certificates & secrets."
    )
    api_base = ServerField(
        label="API address",
        initial="https://smba.trafficmanager.net/teams",
        help_text="Used only for a chat whose own address Teams has not sent.",
    )
    login_base = ServerField(
        label="Login address",
        initial="https://login.microsoftonline.com",
        help_text="The server that issues the bot's tokens. Change this only for a proxy.",
    )
    openid_url = ServerField(
        label="OpenID address",
        initial="https://login.botframework.com/v1/.well-known/openidconfiguration",
        help_text="Names the keys that may sign requests. Change this only for a proxy.",
    )


def _can_offer(chat: Chat, file: OutboundFile) -> bool:
    return chat.type == ChatType.PERSON and bool(file.id)


class TeamsAdapter(Network):
    label = "Microsoft Teams"
    config_form = TeamsConfig
    setup_instructions = "Enter this as the Messaging endpoint, in the Azure Bot's Configuration."
    dialect = outgoing.TEAMS
    has_buttons = needs_reply_context = True
    redelivers = False
    # Teams allows 60 sends in 30 seconds and 1,800 an hour in a thread, and 50 a second in all.
    pace = Pace(person=0.5, group=0.5, bot=1 / 50)
    typing_seconds = 3
    edit_spacing = 2

    @cached_property
    def _connector(self) -> Connector:
        return Connector(self.bot.config)

    @cached_property
    def _unsent_files(self) -> list[OutboundFile]:
        return []

    def setup_text(self, site: str) -> str:
        return f"{site}/hooks/{self.bot.id}"

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return has_only_web_links(buttons)

    async def run_connection(self, ingress: Ingress) -> None:
        await self._connector.token.get()
        await refresh_keys(self.bot.config["openid_url"])
        await ingress.mark_connected()

    async def receive(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        config = self.bot.config
        try:
            activity = await verified_activity(hook, config["app_id"], config["openid_url"])
        except Unavailable as failure:
            await ingress.record_error(f"A request could not be checked. {failure}")
            raise
        if (activity.get("type"), activity.get("name")) == ("invoke", "fileConsent/invoke"):
            if activity.get("channelId") == "msteams":
                await self._answer_consent(activity, ingress)
            return
        if activity.get("type") != "message":
            return
        # In other channels, such as Web Chat, a sender can choose any id.
        if activity["channelId"] != "msteams":
            await ingress.record_error("A message was ignored, because it did not come from Teams.")
            return
        reader = ActivityReader(
            activity, str(self.bot.id), lambda url: f"{PROTECTED}{self._sign(url)} {url}"
        )
        if inbound := reader.inbound():
            url = activity["serviceUrl"]
            handle = {"service_url": url, "signature": self._sign(url)}
            await ingress.accept(reader.chat(), replace(inbound, reply_handle=handle))

    async def resolve_file(self, reference: str) -> Download:
        if not reference.startswith(PROTECTED):
            return Download(reference)
        signature, _, url = reference.removeprefix(PROTECTED).partition(" ")
        if not constant_time_compare(signature, self._sign(url)):
            raise SendFailed("The bot's app has changed since the file arrived.", retryable=False)
        return await self._download_with_token(url)

    async def send(self, message: Outbound) -> None:
        """Send all that Teams can take, and then fail the delivery if a file was left out."""
        await super().send(message)
        unsent = [
            it.name
            for it in message.files
            if it in self._unsent_files or not (it.is_image or _can_offer(message.chat, it))
        ]
        if unsent:
            raise SendFailed(
                f"These files were not sent, because they are empty or unreadable, or because "
                "this chat takes only images: "
                f"{', '.join(unsent)}. The rest of the reply was sent, and the chat was told.",
                retryable=False,
            )

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        return await self._send(chat, outgoing.message(part.text, sending.buttons))

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        if file.is_image:
            build = partial(outgoing.image_message, file.name, await file.read())
            if activity := await in_bulk_thread(self.bot.workspace_id, build):
                return await self._send(chat, activity)
        elif _can_offer(chat, file) and (size := len(await file.read())):
            signature = self._sign_file(chat.id, file.id, file.name)
            context = {"id": file.id, "name": file.name, "signature": signature}
            return await self._send(chat, files.consent_message(file.name, size, context))
        self._unsent_files.append(file)
        return await self._send(chat, self._not_sent_message(file.name))

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        await self._send(chat, outgoing.message(part.text) | {"id": outside_id}, outside_id)

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        """Teams refuses an edit that has both text and a card, so the card follows the edit."""
        await self.edit(chat, outside_id, part)
        await self._send(chat, outgoing.message(buttons=sending.buttons))

    async def show_typing(self, chat: Chat) -> None:
        await self._send(chat, {"type": "typing"})

    async def _answer_consent(self, activity: dict[str, Any], ingress: Ingress) -> None:
        """Upload the file that a person has accepted, or tell them that it was not sent."""
        chat_id, value = files.text_at(activity, "conversation", "id"), activity.get("value")
        file_id, name, signature = (
            files.text_at(value, "context", key) for key in ("id", "name", "signature")
        )
        if not constant_time_compare(signature, self._sign_file(chat_id, file_id, name)):
            await ingress.record_notice("A file was refused, because its card is not this chat's.")
            return
        url = activity["serviceUrl"]
        handle = {"service_url": url, "signature": self._sign(url)}
        chat = Chat(ChatType.PERSON, chat_id, ReplyContext(handle=handle))
        answer = self._not_sent_message(name)
        is_accepted = files.text_at(value, "action") == "accept"
        try:
            if is_accepted and (content := await ingress.read_sent_file(chat, file_id)):
                answer = await files.upload(activity["value"].get("uploadInfo"), content)
        except SendFailed as failure:
            await ingress.record_error(f"A file could not be uploaded. {failure}")
        try:
            await self._send(chat, answer)
        except SendFailed as failure:
            await ingress.record_error(f"A file's card could not be answered. {failure}")

    def _not_sent_message(self, name: str) -> dict[str, Any]:
        return outgoing.message(escape_angles(self.bot.wording().text("file_not_sent", name=name)))

    def _sign_file(self, chat_id: str, file_id: str, name: str) -> str:
        signed = json.dumps([str(self.bot.id), chat_id, file_id, name])
        return salted_hmac(files.__name__, signed, algorithm="sha256").hexdigest()

    async def _download_with_token(self, url: str, refused: str = "") -> Download:
        token = await self._connector.token.get(refused)
        renew = partial(self._download_with_token, url, token)
        return Download(url, {"Authorization": f"Bearer {token}"}, renew=renew)

    async def _send(self, chat: Chat, activity: dict[str, Any], replaces: str = "") -> str:
        handle = chat.reply_context.handle
        url = str(handle.get("service_url"))
        if not constant_time_compare(str(handle.get("signature")), self._sign(url)):
            url = self.bot.config["api_base"]
        return await self._connector.send(url, chat.id, activity, replaces)

    def _sign(self, url: str) -> str:
        """Sign an address that a verified request gave, and that may therefore get the token.

        An address from an edited archive, or from the time of another key server, has no valid
        signature.
        """
        signed = json.dumps([self.bot.config["app_id"], self.bot.config["openid_url"], url])
        return salted_hmac(__name__, signed, algorithm="sha256").hexdigest()
