"""The adapter for Feishu and Lark, which receives events by webhook and replies with cards."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from django import forms
from django.utils.crypto import salted_hmac

from bots.adapters.feishu import cards
from bots.adapters.feishu.content import FILE_REFERENCE
from bots.adapters.feishu.dialect import FEISHU
from bots.adapters.feishu.events import EventReader
from bots.adapters.feishu.open_api import FeishuError, OpenApi, required_text, text_at, to_json
from bots.adapters.feishu.webhook import NotVerified, is_url_check, verified_payload
from bots.adapters.network import (
    ButtonsRefused,
    Download,
    Ingress,
    Network,
    SendOptions,
    WebhookRequest,
)
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.settings import EditingNetworkConfig, SecretField, ServerField
from bots.markup import Part
from bots.messages import Button, Chat, OutboundFile
from tenants.errors import Unauthenticated

MAX_IMAGE_BYTES = 10 * 2**20
MAX_FILE_BYTES = 30 * 2**20
TOO_MANY_EDITS = 230072
MESSAGE_IS_GONE = (230011, 231003)
CARD_ERRORS = (230099, 230025)
IMAGE_ERRORS = (234006, 234011, 234039)


class FeishuConfig(EditingNetworkConfig):
    api_base = ServerField(
        label="API address",
        initial="https://open.feishu.cn",
        help_text="For Lark, enter https://open.larksuite.com.",
    )
    app_id = forms.RegexField(
        r"\Acli_[0-9A-Za-z]{1,64}\Z",
        label="App ID",
        strip=True,
        help_text="Copy it from Credentials & Basic Info: cli_…",
        error_messages={"invalid": "An app ID is cli_, followed by letters and digits."},
    )
    app_secret = SecretField(label="App secret", help_text="Copy it from the same page.")
    encrypt_key = SecretField(
        label="Encrypt Key",
        help_text="Set one under Events & Callbacks, Encryption Strategy. "
        "Without it, Feishu does not sign its events.",
    )
    verification_token = SecretField(
        label="Verification Token", help_text="Copy it from Encryption Strategy too."
    )


class FeishuAdapter(Network):
    label = "Feishu or Lark"
    config_form = FeishuConfig
    setup_instructions = (
        "Enter this as the app's Request URL under Events & Callbacks, in both Event "
        "Configuration and Callback Configuration."
    )
    dialect, has_buttons, max_edits = FEISHU, True, 20
    # A chat takes 5 messages a second, and an app may send 1,000 a minute.
    pace = Pace(person=0.2, group=0.2, bot=60 / 1000, thread_mark=":")

    @cached_property
    def _api(self) -> OpenApi:
        config = self.bot.config
        return OpenApi(config["api_base"], config["app_id"], config["app_secret"])

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return cards.can_show(buttons)

    def parent_chat_id(self, chat_id: str) -> str:
        return chat_id.rpartition(":")[0]

    def setup_text(self, site: str) -> str:
        return f"{site}/hooks/{self.bot.id}"

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        send = partial(self._send_message, chat, sending, "interactive")
        return str(await _show_card(send, chat, part, sending))

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        await self.edit_with_buttons(chat, outside_id, part, SendOptions(""))

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        async def patch(card: Any) -> None:
            await self._api.call("PATCH", _path_of(outside_id), {"content": to_json(card)})

        try:
            await _show_card(patch, chat, part, sending)
        except FeishuError as error:
            if error.code == TOO_MANY_EDITS:  # The reply follows as a new message.
                with suppress(SendFailed):
                    await self._api.call("DELETE", _path_of(outside_id))
            raise

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        content, send = await file.read(), partial(self._send_message, chat, sending)
        if not 0 < len(content) <= MAX_FILE_BYTES:
            problem = "is over 30 MB" if content else "is empty"
            raise SendFailed(f"Feishu does not take {file.name}, which {problem}.", retryable=False)
        if file.is_image and len(content) <= MAX_IMAGE_BYTES:
            try:
                key = await self._api.upload("image", content, image_type="message")
            except FeishuError as error:
                if error.code not in IMAGE_ERRORS:
                    raise
            else:
                return await send("image", {"image_key": key})
        is_opus = content.startswith(b"OggS") and b"OpusHead" in content[:64]
        file_type, message_type = ("opus", "audio") if is_opus else ("stream", "file")
        key = await self._api.upload("file", content, file_type=file_type, file_name=file.name)
        return await send(message_type, {"file_key": key})

    async def resolve_file(self, reference: str) -> Download:
        if not (found := FILE_REFERENCE.fullmatch(reference)):
            return Download(reference)
        # A download does not read Feishu's error codes, so this request replaces a refused token.
        await self._fetch_open_id()
        message_id, kind, key = found.groups()
        url = self._api.url_of(f"{_path_of(message_id)}/resources/{key}?type={kind}")
        return Download(url, {"Authorization": f"Bearer {await self._api.token.get()}"})

    async def run_connection(self, ingress: Ingress) -> None:
        await ingress.save(open_id=await self._fetch_open_id(), open_id_of=self._api.app_id)
        await ingress.mark_connected()

    async def receive(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        payload = await self._verify(hook, ingress)
        if is_url_check(payload):
            return {"challenge": text_at(payload, "challenge")}
        if ingress.state.get("open_id_of") != self._api.app_id:
            await self.run_connection(ingress)
        reader = EventReader(self._api, ingress.state["open_id"], str(self.bot.id))
        if found := await reader.read(payload):
            await ingress.accept(*found)
        return {}  # A callback's response must be a JSON object. This one leaves the card as it is.

    async def _verify(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        """Return a request's payload, and record a refusal until the settings have worked once.

        After that, a wrong request is not from Feishu, and says nothing about the settings.
        """
        values = [self.bot.config[it] for it in ("app_id", "encrypt_key", "verification_token")]
        fingerprint = salted_hmac(__name__, to_json(values), algorithm="sha256").hexdigest()[:16]
        has_worked = ingress.state.get("verified_with") == fingerprint
        try:
            payload = verified_payload(hook, self.bot.config)
        except NotVerified as cause:
            if not has_worked:
                await ingress.record_error(f"A request was refused. {cause}")
            raise Unauthenticated("The request could not be verified.") from None
        if not (has_worked or is_url_check(payload)):  # A check of the URL does not name its app.
            await ingress.save(verified_with=fingerprint)
        return payload

    async def _fetch_open_id(self) -> str:
        if open_id := text_at(await self._api.call("GET", "bot/v3/info"), "bot", "open_id"):
            return open_id
        advice = "The app has no bot. Add the Bot feature to it, and publish a version."
        raise SendFailed(advice, retryable=False)

    async def _send_message(self, chat: Chat, sending: SendOptions, kind: str, content: Any) -> str:
        """Send a message, as a reply if there is one to answer and it has not been recalled."""
        chat_id, _, root_id = chat.id.partition(":")
        key = hashlib.sha256(sending.key.encode()).hexdigest()[:40]  # The limit is 50 characters.
        body = {"msg_type": kind, "content": to_json(content), "uuid": key}
        for target in filter(None, dict.fromkeys((sending.reply_to, root_id))):
            reply = body | {"reply_in_thread": bool(root_id)}
            try:
                sent = await self._api.call("POST", f"{_path_of(target)}/reply", reply)
            except FeishuError as error:
                if error.code not in MESSAGE_IS_GONE or target == root_id:
                    raise
            else:
                return required_text(sent, "data", "message_id")
        body["receive_id"] = chat_id
        sent = await self._api.call("POST", "im/v1/messages", body, receive_id_type="chat_id")
        return required_text(sent, "data", "message_id")


async def _show_card(
    show: Callable[[Any], Awaitable[Any]], chat: Chat, part: Part, sending: SendOptions
) -> Any:
    """Send or edit a card. If Feishu refuses it, give up its buttons first and then its styles."""
    try:
        return await show(cards.card_for(chat, part, sending))
    except FeishuError as error:
        if error.code in CARD_ERRORS and sending.buttons:
            raise ButtonsRefused(str(error)) from None
        if error.code not in CARD_ERRORS or sending.is_plain_text:
            raise
    return await show(cards.card_for(chat, part, replace(sending, is_plain_text=True)))


def _path_of(message_id: str) -> str:
    return f"im/v1/messages/{quote(message_id, safe='')}"
