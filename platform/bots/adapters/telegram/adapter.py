"""Telegram's Bot API, by long polling or a webhook."""

import asyncio
import hmac
import json
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NoReturn

from bots.adapters.calls import TIMEOUT_SECONDS
from bots.adapters.network import Download, Hook, Line, Network, Sending
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.telegram.bot_api import BotApi, Refused, fields_of
from bots.adapters.telegram.config import TOKEN, TelegramConfig
from bots.adapters.telegram.updates import TOPIC_MARK, Reader
from bots.markup import Part
from bots.markup.dialects import TELEGRAM
from bots.messages import Chat, OutboundFile
from tenants.errors import Unauthenticated

Method = Callable[..., Awaitable[Any]]

POLL_SECONDS = 25
SHORTEST_IDLE_POLL_SECONDS = 0.5
MAX_PHOTO_BYTES = 10 * 2**20
WANTED_UPDATES = ["message"]
SECRET_HEADER = "x-telegram-bot-api-secret-token"
NO_ADDRESS = "The webhook's address is not known on this deployment. Reconnect the bot."
BLAMES_THE_MARKUP = re.compile(r"entit(y|ies)|url", re.IGNORECASE)


class TelegramAdapter(Network):
    label = "Telegram"
    config_form = TelegramConfig
    way_in_advice = "Telegram posts updates to this webhook, which is registered for you."
    dialect = TELEGRAM
    pace = Pace(person=1, group=3, bot=1 / 30)
    typing_seconds = 4.5

    def way_in(self, site: str) -> str:
        return f"{site}/hooks/{self.bot.id}" if self._has_webhook else ""

    async def hold(self, line: Line) -> None:
        await self._ask_who_we_are(line)
        if not self._has_webhook:
            await self._api.call_if_known("deleteWebhook", drop_pending_updates=False)
            await self._poll(line)
        if "://" not in line.hook_url:  # As after an import.
            raise SendFailed(NO_ADDRESS, permanent=True)
        if await self._api.call_if_known(
            "setWebhook",
            url=line.hook_url,
            secret_token=self._api.webhook_secret,
            max_connections=1,  # More would reorder a chat's messages.
            allowed_updates=WANTED_UPDATES,
        ):
            await line.connected()

    async def receive(self, hook: Hook, line: Line) -> Any:
        if not self._has_webhook:
            return await super().receive(hook, line)
        offered = hook.headers.get(SECRET_HEADER, "")
        if not hmac.compare_digest(offered.encode(), self._api.webhook_secret.encode()):
            raise Unauthenticated("The secret token is missing or wrong.")
        update = json.loads(hook.body)
        if not self._known_account(line):
            with suppress(SendFailed):  # Only mentions need the answer.
                await self._ask_who_we_are(line, seconds=3)
        await self._take_in(update, line)
        await line.connected()
        return None

    async def post(self, chat: Chat, part: Part, sending: Sending) -> str:
        send = partial(_write, partial(self._api.call, "sendMessage"), part)
        return str(fields_of(await _send_to(chat, sending, send)).get("message_id", ""))

    async def post_file(self, chat: Chat, file: OutboundFile, sending: Sending) -> None:
        content = await file.read()
        if file.is_image and len(content) <= MAX_PHOTO_BYTES:
            try:
                await _send_to(
                    chat, sending, partial(self._api.upload, "photo", file.name, content)
                )
            except Refused as refusal:
                if not refusal.permanent:  # Otherwise it may be too wide, or too narrow.
                    raise
            else:
                return
        await _send_to(chat, sending, partial(self._api.upload, "document", file.name, content))

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        message = {"chat_id": _address(chat)["chat_id"], "message_id": _number(outside_id)}
        try:
            await _write(partial(self._api.call, "editMessageText"), part, **message)
        except Refused as refusal:
            if "message is not modified" not in str(refusal):
                raise

    async def show_typing(self, chat: Chat) -> None:
        await self._api.call("sendChatAction", action="typing", **_address(chat))

    async def locate(self, reference: str) -> Download:
        path = fields_of(await self._api.call("getFile", file_id=reference)).get("file_path")
        if not isinstance(path, str):
            raise SendFailed("Telegram does not offer this file for download.", permanent=True)
        return Download(self._api.file_url(path))

    async def _poll(self, line: Line) -> NoReturn:
        """Telegram keeps the cursor: an offset makes it forget the updates before that.

        So one is sent only to confirm the last batch. Kept longer, it could skip updates, whose
        ids start anywhere after an idle week. A batch that was never confirmed is de-duplicated.
        """
        updates = await self._get_updates(timeout=0)
        await line.connected()
        while True:
            confirmation = {}
            for update in updates:
                await self._take_in(update, line)
                confirmation = {"offset": update["update_id"] + 1}
            began = time.monotonic()
            updates = await self._get_updates(timeout=POLL_SECONDS, **confirmation)
            if not updates:  # A server that ignores `timeout` must not make this spin.
                await asyncio.sleep(began + SHORTEST_IDLE_POLL_SECONDS - time.monotonic())

    async def _get_updates(self, **fields: Any) -> list[dict[str, Any]]:
        seconds = fields["timeout"] + TIMEOUT_SECONDS
        found = await self._api.call(
            "getUpdates", seconds, allowed_updates=WANTED_UPDATES, **fields
        )
        return [each for each in found if isinstance(fields_of(each).get("update_id"), int)]

    async def _take_in(self, update: Any, line: Line) -> None:
        account, token = self._known_account(line), TOKEN.fullmatch(self._api.token)
        series = token["user_id"] if token else ""
        user_id, username = account.get("id") or series, account.get("username", "")
        reader = Reader(series, user_id, username, str(self.bot.id), self.mention_of_the_bot)
        if message := reader.read(update):
            await line.accept(*message)

    async def _ask_who_we_are(self, line: Line, seconds: float = TIMEOUT_SECONDS) -> None:
        user = fields_of(await self._api.call_if_known("getMe", seconds=seconds))
        account = {name: str(user.get(name, "")) for name in ("id", "username")}
        await line.save(account=account | {"of_token": self._derived("account")})

    def _known_account(self, line: Line) -> dict[str, str]:
        account = line.state.get("account", {})
        return account if account.get("of_token") == self._derived("account") else {}

    @property
    def _has_webhook(self) -> bool:
        return bool(self.bot.config.get("mode") == "webhook")

    @cached_property
    def _api(self) -> BotApi:
        config = self.bot.config
        secret = config.get("secret_token") or self._derived("webhook")
        return BotApi(config["api_base"], config["token"], secret)

    def _derived(self, purpose: str) -> str:
        """From the token, since rotating the signing secret does not connect again."""
        key, about = self.bot.config["token"], f"{purpose} {self.bot.id}"
        return hmac.new(key.encode(), about.encode(), "sha256").hexdigest()


async def _send_to(chat: Chat, sending: Sending, send: Method) -> Any:
    fields = _address(chat)
    if sending.reply_to:
        quoted = {"message_id": _number(sending.reply_to), "allow_sending_without_reply": True}
        fields["reply_parameters"] = quoted
    try:
        return await send(**fields)
    except Refused as refusal:
        if not (supergroup := refusal.parameters.get("migrate_to_chat_id")):
            raise
    return await send(chat_id=supergroup)  # It numbers its messages afresh, so none is quoted.


async def _write(method: Method, part: Part, **fields: Any) -> Any:
    # For a preview, Telegram would fetch any address that a model was talked into writing.
    fields["link_preview_options"] = {"is_disabled": True}
    try:
        return await method(text=part.text, parse_mode="HTML", **fields)
    except Refused as refusal:
        if refusal.status != 400 or not BLAMES_THE_MARKUP.search(str(refusal)):
            raise
    return await method(text=part.plain, **fields)


def _address(chat: Chat) -> dict[str, Any]:
    chat_id, _, topic = chat.id.partition(TOPIC_MARK)
    return {"chat_id": _number(chat_id)} | ({"message_thread_id": _number(topic)} if topic else {})


def _number(outside_id: str) -> int | str:
    """A chat that was begun by REST may have any id, which is for Telegram to judge."""
    return int(outside_id) if re.fullmatch(r"-?[0-9]+", outside_id) else outside_id
