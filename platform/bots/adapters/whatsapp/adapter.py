"""The WhatsApp adapter, which uses Meta's Cloud API and its webhooks."""

import hashlib
import hmac
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import aiohttp
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from bots.adapters.http_client import UPLOAD_SECONDS
from bots.adapters.network import ButtonsRefused, Download, Ingress, Network, SendOptions
from bots.adapters.pacing import Pace
from bots.adapters.protocol import SendFailed, WindowClosed
from bots.adapters.routes import HttpRoute
from bots.adapters.whatsapp import cloud_api, incoming, outgoing
from bots.adapters.whatsapp.cloud_api import CloudApi, Json
from bots.adapters.whatsapp.config import WhatsAppConfig
from bots.markup import Part
from bots.messages import Button, Chat, Inbound, OutboundFile
from tenants.errors import Invalid, Refusal, Unauthenticated

WINDOW = timedelta(hours=24)
TEMPLATE_MARK = ":template"
"""Follows a part's key in the data that WhatsApp echoes, if the part was sent as a template."""


class WhatsAppAdapter(Network):
    label = "WhatsApp"
    config_form = WhatsAppConfig
    setup_instructions = (
        "Enter this in your Meta app as the webhook's callback URL, with the verify token, and "
        "subscribe to the field “messages”."
    )
    routes = (HttpRoute("whatsapp/<uuid:bot_id>", "handle_webhook", ("GET", "POST"), 3 * 2**20),)
    dialect, buttons_dialect = outgoing.WHATSAPP, outgoing.INTERACTIVE
    has_buttons = needs_reply_context = reports_failures = True
    # One person may get a short burst. Beyond it, WhatsApp asks for 6 seconds between messages.
    pace = Pace(person=1, bot=1 / 80)
    typing_seconds = 20

    @cached_property
    def _api(self) -> CloudApi:
        return CloudApi(self.bot.config)

    @cached_property
    def _sent_templates(self) -> dict[tuple[str, int], str]:
        """The ids of the template messages that this try has sent, by part key and number."""
        return {}

    def setup_text(self, site: str) -> str:
        return f"{site}/whatsapp/{self.bot.id}"

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return outgoing.can_show(buttons)

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        if chat.reply_context.is_within(WINDOW):
            label = self.bot.wording().text("open_list")[: outgoing.MAX_BUTTON_LABEL]
            content = outgoing.text_message(part, sending.buttons, label)
            with suppress(WindowClosed):
                return await self._send(chat, content, sending.key)
        return await self._post_as_template(chat, part, sending)

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        if chat.reply_context.is_within(WINDOW):
            content = await self._upload(file)
            with suppress(WindowClosed):
                return await self._send(chat, content, sending.key)
        problem = f"The file {file.name} was not sent. {cloud_api.OUTSIDE_WINDOW}"
        raise SendFailed(f"{problem} Send it again when they have written.", retryable=False)

    async def show_typing(self, chat: Chat) -> None:
        if message_id := chat.reply_context.handle.get("message_id"):
            receipt = {"status": "read", "message_id": message_id}
            await self._api.send(receipt | {"typing_indicator": {"type": "text"}})

    async def resolve_file(self, reference: str) -> Download:
        if not re.fullmatch(r"[\w-]+", reference):  # An API client's URL must not get the token.
            return Download(reference)
        only_ours = {"phone_number_id": self._api.number_id}
        found = await self._api.call("GET", reference, params=only_ours)
        if not isinstance(url := found.get("url"), str):
            raise SendFailed("WhatsApp did not give the file's address.")
        return Download(url, self._api.headers)

    async def run_connection(self, ingress: Ingress) -> None:
        """Check the token. The bot is connected once Meta has also called the webhook."""
        await ingress.save(token_works=False)
        await self._api.call("GET", self._api.number_id, params={"fields": "id"})
        await ingress.save(token_works=True)
        if self._has_worked("app_secret", ingress) or self._has_worked("verify_token", ingress):
            await ingress.mark_connected()

    async def handle_webhook(self, request: Request, ingress: Ingress) -> Response:
        if not self.can_send():
            raise Unauthenticated("The bot's secrets must be entered again.")
        if request.method == "GET":
            query = request.query_params
            offered = query.get("hub.verify_token", "")
            await self._verify("verify_token", self.bot.config["verify_token"], offered, ingress)
            if query.get("hub.mode") != "subscribe" or not query.get("hub.challenge"):
                raise Invalid("A verification needs hub.mode=subscribe and hub.challenge.")
            return PlainTextResponse(query["hub.challenge"])
        body = await request.body()
        digest = hmac.new(self.bot.config["app_secret"].encode(), body, "sha256").hexdigest()
        offered = request.headers.get("x-hub-signature-256", "")
        await self._verify("app_secret", f"sha256={digest}", offered, ingress)
        await self._handle_batch(json.loads(body), ingress)
        return Response()

    async def _send(self, chat: Chat, content: Json, echo: str) -> str:
        addressed = {**outgoing.address_of(chat), **content, "biz_opaque_callback_data": echo}
        sent = incoming.objects_in(await self._api.send(addressed), "messages")
        if not sent:
            raise SendFailed("WhatsApp's response has no message id.")
        return str(sent[0].get("id", ""))

    async def _post_as_template(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        if not self.bot.config["template"]:
            raise SendFailed(cloud_api.NO_TEMPLATE, retryable=False)
        if sending.buttons:
            raise ButtonsRefused("A template cannot carry a reply's buttons.")
        sent, sent_id = self._sent_templates, ""
        for number, content in enumerate(outgoing.template_messages(part, self.bot.config)):
            if (sending.key, number) not in sent:  # After a short wait, the part is posted again.
                send = partial(self._send, chat, content, sending.key + TEMPLATE_MARK)
                sent[sending.key, number] = await (self.paced(chat, send) if number else send())
            sent_id = sent[sending.key, number]
        return sent_id

    async def _upload(self, file: OutboundFile) -> Json:
        """Upload a file, and return the content of the message that shows it."""
        content = await file.read()
        kind, mime_type = outgoing.media_kind(file.name, content)
        form = aiohttp.FormData({"messaging_product": "whatsapp", "type": mime_type})
        form.add_field("file", content, filename=file.name, content_type=mime_type)
        path = f"{self._api.number_id}/media"
        uploaded = await self._api.call("POST", path, data=form, seconds=UPLOAD_SECONDS)
        name = {"filename": file.name} if kind == "document" else {}
        return outgoing.typed(kind, {"id": uploaded.get("id"), **name})

    async def _verify(self, secret: str, expected: str, offered: str, ingress: Ingress) -> None:
        """Check a request against the setting `secret`, and record a failure until it has worked.

        After that, a wrong request is not from Meta, and says nothing about the bot's settings.
        """
        has_worked, name = self._has_worked(secret, ingress), secret.replace("_", " ")
        if not hmac.compare_digest(offered.encode(), expected.encode()):
            if offered and not has_worked:
                await ingress.record_error(f"A request was refused. Check the {name}.")
            raise Unauthenticated(f"The request does not match the bot's {name}.")
        if not has_worked:
            await ingress.save(**{f"verified_{secret}": self._fingerprint(secret)})
        if ingress.state.get("token_works"):
            await ingress.mark_connected()

    def _has_worked(self, secret: str, ingress: Ingress) -> bool:
        return ingress.state.get(f"verified_{secret}") == self._fingerprint(secret)

    def _fingerprint(self, secret: str) -> str:
        # A person chooses the verify token, so a plain hash of it could be guessed.
        both = f"{self.bot.config['app_secret']} {self.bot.config[secret]}"
        return hashlib.sha256(both.encode()).hexdigest()[:16]

    async def _handle_batch(self, payload: Any, ingress: Ingress) -> None:
        """Store all that can be stored. After a refusal, Meta sends the whole batch again."""
        refusals: dict[Chat, Refusal] = {}
        for value in incoming.values_for(self._api.number_id, payload):
            for error in incoming.objects_in(value, "errors"):
                await ingress.record_error(f"WhatsApp reported: {self._api.explain(error)}")
            for status in incoming.objects_in(value, "statuses"):
                await self._handle_status(status, ingress)
            for chat, inbound in await self._read_messages(value, ingress):
                try:
                    if chat not in refusals:  # A message must not overtake one that was refused.
                        await ingress.accept(chat, inbound)
                except Refusal as refusal:
                    refusals[chat] = refusal
        if refusals:
            raise next(iter(refusals.values()))

    async def _read_messages(self, value: Json, ingress: Ingress) -> list[tuple[Chat, Inbound]]:
        found, contacts = [], incoming.objects_in(value, "contacts")
        for message in incoming.objects_in(value, "messages"):
            if "group_id" in message:
                await ingress.record_error("A message was dropped: groups are not supported.")
                continue
            try:
                if read := incoming.read_message(message, contacts):
                    found.append(read)
            except incoming.MALFORMED:
                await ingress.record_error("A message was dropped: its fields cannot be read.")
        return found

    async def _handle_status(self, status: Json, ingress: Ingress) -> None:
        echo = status.get("biz_opaque_callback_data")
        if status.get("status") != "failed" or not isinstance(echo, str):
            return
        error = next(iter(incoming.objects_in(status, "errors")), None)
        key, was_template, _ = echo.partition(TEMPLATE_MARK)
        is_late = cloud_api.code_of(error) == cloud_api.WINDOW_CLOSED
        may_use_template = is_late and self.bot.config["template"] and not was_template
        problem = f"WhatsApp accepted the reply, and then reported: {self._api.explain(error)}"
        failure = WindowClosed if may_use_template else SendFailed
        await ingress.report_failure(key, failure(problem, retryable=False))
