"""OneBot v11, by reverse websocket. The socket itself is held by `chat.doors.onebot`."""

import base64
import json
from typing import Any

from bots.adapters.calls import UPLOAD_SECONDS, Answer
from bots.adapters.network import Download, Network, Sending
from bots.adapters.onebot import relay
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed
from bots.adapters.settings import NetworkConfig, SecretField
from bots.markup import Part
from bots.markup.dialects import PLAIN
from bots.messages import Chat, ChatType, OutboundFile
from tenants.loop import in_unit
from tenants.unit_of_work import database_now

ANSWER_SECONDS = 30
# A file passes through Valkey, which drops a subscriber that is 32 MB behind.
MAX_FILE_BYTES = 10 * 2**20
PERMANENT_RETCODES = (1400, 1401, 1403, 1404)


class Refused(SendFailed):
    """The implementation answered, and its answer was no."""


class OneBotConfig(NetworkConfig):
    access_token = SecretField(
        label="Access token",
        min_length=16,
        help_text="Make one up, of 16 characters or more, and give it to the implementation too.",
    )


class OneBotAdapter(Network):
    label = "OneBot v11"
    config_form = OneBotConfig
    way_in_advice = "Give the implementation this as its reverse websocket's URL."
    dialect = PLAIN
    pace = Pace(person=0.5, group=1)

    def way_in(self, site: str) -> str:
        return f"{site.replace('http', 'ws', 1)}/ws/v1/onebot/{self.bot.id}"

    async def post(self, chat: Chat, part: Part, sending: Sending) -> str:
        return await self._send(chat, {"type": "text", "data": {"text": part.text}}, sending)

    async def post_file(self, chat: Chat, file: OutboundFile, sending: Sending) -> None:
        if len(content := await file.read()) > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // 2**20
            raise SendFailed(f"{file.name} is over OneBot's {limit} MiB.", permanent=True)
        source = f"base64://{base64.b64encode(content).decode()}"
        if file.is_image:
            image = {"type": "image", "data": {"file": source}}
            await self._send(chat, image, sending, UPLOAD_SECONDS)
        else:
            await self._ask("upload_{}_file", chat, UPLOAD_SECONDS, file=source, name=file.name)

    async def locate(self, reference: str) -> Download:
        file = json.loads(reference)
        url = file["url"]
        if not url and file["id"]:
            chat = Chat(*file["chat"])
            found = await self._ask("get_{}_file_url", chat, ANSWER_SECONDS, file_id=file["id"])
            url = str(found.get("url"))
        if not url.startswith(("http://", "https://")):
            raise SendFailed("OneBot gave no web address for it.", permanent=True)
        return Download(url)

    async def _send(
        self, chat: Chat, segment: dict[str, Any], sending: Sending, seconds: float = 0
    ) -> str:
        """Always as an array: in a string, `[CQ:…]` would be obeyed."""
        quote = [{"type": "reply", "data": {"id": sending.reply_to}}] if sending.reply_to else []
        try:
            sent = await self._ask(
                "send_{}_msg", chat, seconds or ANSWER_SECONDS, message=[*quote, segment]
            )
        except Refused:
            if not quote:
                raise
            # What it quotes may have been recalled, and no retcode says so.
            return await self._send(chat, segment, Sending(sending.key), seconds)
        return str(sent.get("message_id", ""))

    async def _ask(self, action: str, chat: Chat, seconds: float, **params: Any) -> dict[str, Any]:
        """`{}` in the action stands for the kind of chat."""
        is_group = chat.type == ChatType.GROUP
        action = action.format("group" if is_group else "private")
        params["group_id" if is_group else "user_id"] = (
            int(chat.id) if chat.id.isdecimal() else chat.id
        )
        assert self.bot.workspace_id is not None
        channel = await in_unit(self.bot.workspace_id, self._holders_channel)
        answer = await relay.ask(channel, action, params, seconds)
        if answer.get("status") not in ("ok", "async"):
            raise self._refusal(action, answer)
        return data if isinstance(data := answer.get("data"), dict) else {}

    def _holders_channel(self) -> str:
        """Whoever takes the lease names its channel before it shows as connected."""
        held = self.bot.connections.filter(
            status="connected", lease_token__isnull=False, due_at__gt=database_now()
        )
        if channel := held.values_list("state__channel", flat=True).first():
            return str(channel)
        raise SendFailed("The OneBot implementation is not connected.")

    def _refusal(self, action: str, answer: dict[str, Any]) -> Refused:
        retcode = code if isinstance(code := answer.get("retcode"), int) else -1
        reason = answer.get("wording") or answer.get("message") or answer.get("msg") or "it failed"
        told = Answer("OneBot", retcode, answer, {}, 0, (self.bot.config["access_token"],))
        words = str(told.failure(f"{action}: {reason}"))
        return Refused(words, permanent=retcode in PERMANENT_RETCODES)
