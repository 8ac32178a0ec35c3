"""The Telegram adapter, which receives messages by long polling or a webhook."""

import asyncio
import hmac
import json
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NoReturn

from bots.adapters.http_client import TIMEOUT_SECONDS
from bots.adapters.network import (
    ButtonsRefused,
    Download,
    Ingress,
    Network,
    SendOptions,
    WebhookRequest,
    has_only_web_links,
)
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.telegram.bot_api import BotApi, Refused, fields_of
from bots.adapters.telegram.buttons import keyboard, read_press
from bots.adapters.telegram.config import TOKEN, TelegramConfig
from bots.adapters.telegram.dialect import TELEGRAM
from bots.adapters.telegram.updates import TOPIC_MARK, Reader
from bots.markup import Part
from bots.messages import Button, Chat, OutboundFile
from tenants.errors import Unauthenticated

Method = Callable[..., Awaitable[Any]]

POLL_SECONDS = 25
SHORTEST_IDLE_POLL_SECONDS = 0.5
MAX_PHOTO_BYTES = 10 * 2**20
WANTED_UPDATES = ["message", "callback_query"]
ANSWER_SECONDS = 3
SECRET_HEADER = "x-telegram-bot-api-secret-token"
NO_ADDRESS = "The webhook's address is not known on this deployment. Reconnect the bot."
MARKUP_ERROR = re.compile(r"entit(y|ies)|url", re.IGNORECASE)
BUTTON_ERROR = re.compile(r"button|keyboard|reply_markup|markup is too long", re.IGNORECASE)


class TelegramAdapter(Network):
    label = "Telegram"
    config_form = TelegramConfig
    setup_instructions = (
        "Telegram posts updates to this webhook, which Manyroom registers automatically."
    )
    dialect = TELEGRAM
    pace = Pace(person=1, group=3, bot=1 / 30, thread_mark=TOPIC_MARK)
    typing_seconds = 4.5
    has_buttons = True

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return has_only_web_links(buttons)

    def setup_text(self, site: str) -> str:
        return f"{site}/hooks/{self.bot.id}" if self._has_webhook else ""

    async def run_connection(self, ingress: Ingress) -> None:
        await self._fetch_account(ingress)
        if not self._has_webhook:
            await self._api.call_if_supported("deleteWebhook", drop_pending_updates=False)
            await self._poll(ingress)
        if "://" not in ingress.hook_url:  # For example, after an import.
            raise SendFailed(NO_ADDRESS, retryable=False)
        if await self._register_webhook(ingress.hook_url):
            await ingress.mark_connected()

    async def receive(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        if not self._has_webhook:
            return await super().receive(hook, ingress)
        offered = hook.headers.get(SECRET_HEADER, "")
        if not hmac.compare_digest(offered.encode(), self._api.webhook_secret.encode()):
            raise Unauthenticated("The secret token is missing or wrong.")
        update = json.loads(hook.body)
        if not self._cached_account(ingress):
            with suppress(SendFailed):  # The account is needed only to detect mentions.
                await self._fetch_account(ingress, seconds=3)
        await self._handle_update(update, ingress)
        await ingress.mark_connected()
        return None

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        markup = await self._markup(chat, sending.buttons)
        send = partial(_send_text, partial(self._api.call, "sendMessage"), part, **markup)
        return _message_id(await _send_to(chat, sending, send))

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        content = await file.read()

        async def upload(kind: str) -> str:
            send = partial(self._api.upload, kind, file.name, content)
            return _message_id(await _send_to(chat, sending, send))

        if file.is_image and len(content) <= MAX_PHOTO_BYTES:
            try:
                return await upload("photo")
            except Refused as refusal:
                # If a retry cannot help, as with a bad aspect ratio, send the image as a document.
                if refusal.retryable:
                    raise
        return await upload("document")

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        await self._edit(chat, outside_id, part)

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        await self._edit(chat, outside_id, part, **await self._markup(chat, sending.buttons))

    async def show_typing(self, chat: Chat) -> None:
        await self._api.call("sendChatAction", action="typing", **_chat_fields(chat))

    async def resolve_file(self, reference: str) -> Download:
        path = fields_of(await self._api.call("getFile", file_id=reference)).get("file_path")
        if not isinstance(path, str):
            raise SendFailed("Telegram does not offer this file for download.", retryable=False)
        return Download(self._api.file_url(path))

    async def _edit(self, chat: Chat, outside_id: str, part: Part, **fields: Any) -> None:
        fields |= {"chat_id": _chat_fields(chat)["chat_id"], "message_id": _as_int(outside_id)}
        try:
            await _send_text(partial(self._api.call, "editMessageText"), part, **fields)
        except Refused as refusal:
            if "message is not modified" not in str(refusal):
                raise

    async def _markup(self, chat: Chat, buttons: Sequence[Button]) -> dict[str, Any]:
        """Return the fields that show the buttons, once their presses can reach the bot."""
        if self._has_webhook and any(button.token for button in buttons):
            await self._subscribe_to_presses()
        return {"reply_markup": keyboard(chat, buttons)} if buttons else {}

    async def _subscribe_to_presses(self) -> None:
        """Register the webhook again if it lacks presses, as one from an earlier release does."""
        try:
            webhook = fields_of(await self._api.call_if_supported("getWebhookInfo"))
            url, kinds = str(webhook.get("url")), webhook.get("allowed_updates")
            if url.endswith(f"/hooks/{self.bot.id}") and kinds and "callback_query" not in kinds:
                await self._register_webhook(url)
        except Refused as refusal:
            if refusal.retryable:
                raise
            raise ButtonsRefused(str(refusal)) from None

    async def _register_webhook(self, url: str) -> Any:
        return await self._api.call_if_supported(
            "setWebhook",
            url=url,
            secret_token=self._api.webhook_secret,
            max_connections=1,  # More connections could reorder a chat's messages.
            allowed_updates=WANTED_UPDATES,
        )

    async def _poll(self, ingress: Ingress) -> NoReturn:
        """Poll for updates forever. Telegram keeps the cursor, and drops updates before `offset`.

        An offset is sent only to confirm the last batch. An older offset could skip updates,
        because update ids restart at a random value after an idle week. A batch that was never
        confirmed arrives again and is deduplicated.
        """
        updates = await self._get_updates(timeout=0)
        await ingress.mark_connected()
        while True:
            confirmation = {}
            for update in updates:
                await self._handle_update(update, ingress)
                confirmation = {"offset": update["update_id"] + 1}
            began = time.monotonic()
            updates = await self._get_updates(timeout=POLL_SECONDS, **confirmation)
            if not updates:  # Avoid a busy loop if the server ignores `timeout`.
                await asyncio.sleep(began + SHORTEST_IDLE_POLL_SECONDS - time.monotonic())

    async def _get_updates(self, **fields: Any) -> list[dict[str, Any]]:
        seconds = fields["timeout"] + TIMEOUT_SECONDS
        found = await self._api.call(
            "getUpdates", seconds, allowed_updates=WANTED_UPDATES, **fields
        )
        return [each for each in found if isinstance(fields_of(each).get("update_id"), int)]

    async def _handle_update(self, update: Any, ingress: Ingress) -> None:
        if query := fields_of(fields_of(update).get("callback_query")):
            await self._handle_press(query, ingress)
            return
        account, token = self._cached_account(ingress), TOKEN.fullmatch(self._api.token)
        series = token["user_id"] if token else ""
        user_id, username = account.get("id") or series, account.get("username", "")
        reader = Reader(series, user_id, username, str(self.bot.id), self.bot_mention)
        if message := reader.read(update):
            await ingress.accept(*message)

    async def _handle_press(self, query: dict[str, Any], ingress: Ingress) -> None:
        if press := read_press(query):
            await ingress.accept(*press)
        # The answer only stops the button's spinner. Telegram refuses it for an old query.
        with suppress(SendFailed):
            await self._api.call(
                "answerCallbackQuery", ANSWER_SECONDS, callback_query_id=query.get("id")
            )

    async def _fetch_account(self, ingress: Ingress, seconds: float = TIMEOUT_SECONDS) -> None:
        user = fields_of(await self._api.call_if_supported("getMe", seconds=seconds))
        account = {name: str(user.get(name, "")) for name in ("id", "username")}
        await ingress.save(account=account | {"of_token": self._derive_from_token("account")})

    def _cached_account(self, ingress: Ingress) -> dict[str, str]:
        account = ingress.state.get("account", {})
        return account if account.get("of_token") == self._derive_from_token("account") else {}

    @property
    def _has_webhook(self) -> bool:
        return bool(self.bot.config.get("mode") == "webhook")

    @cached_property
    def _api(self) -> BotApi:
        config = self.bot.config
        secret = config.get("secret_token") or self._derive_from_token("webhook")
        return BotApi(config["api_base"], config["token"], secret)

    def _derive_from_token(self, purpose: str) -> str:
        """Derive a secret from the bot's token.

        The signing secret is not used, because rotating it does not reconnect the bot.
        """
        key, message = self.bot.config["token"], f"{purpose} {self.bot.id}"
        return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()


async def _send_to(chat: Chat, sending: SendOptions, send: Method) -> Any:
    """Call `send` for the chat. If the group has become a supergroup, send there instead."""
    fields = _chat_fields(chat)
    if sending.reply_to:
        quoted = {"message_id": _as_int(sending.reply_to), "allow_sending_without_reply": True}
        fields["reply_parameters"] = quoted
    try:
        return await send(**fields)
    except Refused as refusal:
        if not (supergroup := refusal.parameters.get("migrate_to_chat_id")):
            raise
    return await send(chat_id=supergroup)  # A supergroup has new message ids, so quote nothing.


async def _send_text(method: Method, part: Part, **fields: Any) -> Any:
    """Send a part as HTML, or as plain text if Telegram rejects the markup."""
    # For a link preview, Telegram would fetch any URL that a model was tricked into writing.
    fields["link_preview_options"] = {"is_disabled": True}

    async def send(**text: str) -> Any:
        try:
            return await method(**text, **fields)
        except Refused as refusal:
            has_buttons = "reply_markup" in fields
            if has_buttons and refusal.status == 400 and BUTTON_ERROR.search(str(refusal)):
                raise ButtonsRefused(str(refusal)) from None
            raise

    try:
        return await send(text=part.text, parse_mode="HTML")
    except Refused as refusal:
        if refusal.status != 400 or not MARKUP_ERROR.search(str(refusal)):
            raise
    return await send(text=part.plain)


def _message_id(sent: Any) -> str:
    return str(fields_of(sent).get("message_id", ""))


def _chat_fields(chat: Chat) -> dict[str, Any]:
    chat_id, _, topic = chat.id.partition(TOPIC_MARK)
    return {"chat_id": _as_int(chat_id)} | ({"message_thread_id": _as_int(topic)} if topic else {})


def _as_int(outside_id: str) -> int | str:
    """Convert a numeric id to an int.

    A chat created by REST may have any id, which is sent as is.
    """
    return int(outside_id) if re.fullmatch(r"-?[0-9]+", outside_id) else outside_id
