"""The Slack adapter, which receives messages by the Events API or Socket Mode."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qs

from django import forms

from bots.adapters.http_client import UPLOAD_SECONDS, send_request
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
from bots.adapters.slack import names, socket_mode
from bots.adapters.slack.buttons import SECTION, blocks_for, read_press
from bots.adapters.slack.content import Quote, read_content
from bots.adapters.slack.dialect import SLACK
from bots.adapters.slack.events import Account, SlackMessage, read_message, sender_of
from bots.adapters.slack.signature import require_signature
from bots.adapters.slack.web_api import WebApi
from bots.markup import Part
from bots.messages import Button, Chat, ChatType, Inbound, OutboundFile, Quoted, Segment
from pipelines.segments import MentionSegment
from tenants.errors import Unauthenticated

MAX_FOLLOWED_THREADS = 200
# `chat.update` and `chat.postMessage` have different defaults, so these are always sent.
NO_AUTO_FORMATTING = {"parse": "none"} | dict.fromkeys(
    ("link_names", "unfurl_links", "unfurl_media"), "false"
)


class SlackConfig(EditingNetworkConfig):
    mode = forms.ChoiceField(
        label="Mode",
        choices=[("socket", "Socket Mode"), ("webhook", "Events API")],
        initial="socket",
        help_text="The Events API needs a public HTTPS address. Socket Mode needs none.",
    )
    token = SecretField(label="Bot token", help_text="Copy it from OAuth & Permissions: xoxb-…")
    app_token = SecretField(
        label="App-level token",
        mode="socket",
        required=False,
        help_text="For Socket Mode: xapp-…, with the scope connections:write.",
    )
    signing_secret = SecretField(
        label="Signing secret",
        mode="webhook",
        required=False,
        help_text="For the Events API. Copy it from Basic Information.",
    )
    api_base = ServerField(
        label="API address",
        initial="https://slack.com/api",
        help_text="Change this only for GovSlack or a proxy.",
    )

    def clean(self) -> None:
        mode = self.cleaned_data.get("mode", "")
        needed = {"socket": "app_token", "webhook": "signing_secret"}.get(mode)
        if needed and not self.data.get(needed):
            self.add_error(needed, f"This setting is required in {mode} mode.")


class SlackAdapter(Network):
    label = "Slack"
    config_form = SlackConfig
    setup_instructions = (
        "Enter this in Slack as the Request URL, under Event Subscriptions and, for buttons, "
        "under Interactivity & Shortcuts."
    )
    dialect, buttons_dialect = SLACK, SECTION
    has_buttons = True
    # `chat.update` is in Tier 3, which allows an app 50 calls a minute in each Slack workspace.
    pace = Pace(person=1, group=1, edits=60 / 50, thread_mark=":")

    @cached_property
    def _api(self) -> WebApi:
        return WebApi(self.bot.config["api_base"], self.bot.config["token"])

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        return has_only_web_links(buttons)

    def parent_chat_id(self, chat_id: str) -> str:
        return chat_id.rpartition(":")[0]

    def setup_text(self, site: str) -> str:
        return f"{site}/hooks/{self.bot.id}" if self.bot.config.get("mode") == "webhook" else ""

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        channel, thread = _channel_and_thread(chat)
        posted = await self._api.call(
            "chat.postMessage",
            channel=channel,
            thread_ts=thread,
            text=part.text,
            blocks=blocks_for(part, sending),
            mrkdwn="false" if sending.is_plain_text else "true",
            **NO_AUTO_FORMATTING,
        )
        return posted["ts"]

    async def edit(self, chat: Chat, outside_id: str, part: Part) -> None:
        await self.edit_with_buttons(chat, outside_id, part, SendOptions(""))

    async def edit_with_buttons(
        self, chat: Chat, outside_id: str, part: Part, sending: SendOptions
    ) -> None:
        await self._api.call(
            "chat.update",
            channel=_channel_and_thread(chat)[0],
            ts=outside_id,
            text=part.text,
            blocks=blocks_for(part, sending),
            **NO_AUTO_FORMATTING,
        )

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> str:
        content, (channel, thread) = await file.read(), _channel_and_thread(chat)
        slot = await self._api.call(
            "files.getUploadURLExternal", filename=file.name, length=str(len(content))
        )
        answer = await send_request(
            "Slack", "POST", slot["upload_url"], (), UPLOAD_SECONDS, data=content
        )
        if answer.status != 200:
            raise answer.failure("The upload was rejected.")
        files = json.dumps([{"id": slot["file_id"], "title": file.name}])
        await self._api.call(
            "files.completeUploadExternal", files=files, channel_id=channel, thread_ts=thread
        )
        return slot["file_id"]  # Slack posts the message later, so the response lacks its `ts`.

    async def resolve_file(self, reference: str) -> Download:
        if "://" not in reference:  # In a shared channel, an event has only the file's id.
            described = await self._api.call("files.info", file=reference)
            reference = described.within("file")["url_private"]
        return Download(reference, self._api.headers_for(reference))

    async def run_connection(self, ingress: Ingress) -> None:
        account = await self._fetch_account()
        await ingress.save(account=account._asdict(), account_of=self._token_fingerprint())
        if self.bot.config["mode"] == "socket":
            api = WebApi(
                self.bot.config["api_base"], self.bot.config["app_token"], "app-level token"
            )
            await socket_mode.listen(
                api, ingress.mark_connected, partial(self._handle_event, ingress, account)
            )
        else:
            await ingress.mark_connected()

    async def receive(self, hook: WebhookRequest, ingress: Ingress) -> Any:
        if self.bot.config["mode"] != "webhook":
            return await super().receive(hook, ingress)
        await self._verify(hook, ingress)
        # An interaction is a form with the JSON in one field, and an event is JSON.
        is_form = hook.body.startswith(b"payload=")
        payload = json.loads(parse_qs(hook.body.decode())["payload"][0] if is_form else hook.body)
        if payload["type"] == "url_verification":
            return {"challenge": payload["challenge"]}
        is_known = ingress.state.get("account_of") == self._token_fingerprint()
        account = Account(**ingress.state["account"]) if is_known else await self._fetch_account()
        await self._handle_event(ingress, account, payload)
        return None

    async def _verify(self, hook: WebhookRequest, ingress: Ingress) -> None:
        """Check a request's signature, and record a failure until the secret has worked once.

        After that, a wrong signature is not from Slack, and says nothing about the bot's settings.
        """
        secret = self.bot.config["signing_secret"]
        has_worked = ingress.state.get("verified_with") == _fingerprint(secret)
        try:
            require_signature(hook, secret)
        except Unauthenticated as refusal:
            if not has_worked and "x-slack-signature" in hook.headers:
                await ingress.record_error(
                    f"A request was refused. {refusal} Check the signing secret."
                )
            raise
        if not has_worked:
            await ingress.save(verified_with=_fingerprint(secret))

    async def _fetch_account(self) -> Account:
        found = await self._api.call("auth.test")
        return Account(found["user_id"], found.get("bot_id"), found["user"])

    def _token_fingerprint(self) -> str:
        return _fingerprint(self._api.token)

    async def _handle_event(self, ingress: Ingress, account: Account, payload: Any) -> None:
        if found := read_press(payload):
            await self._handle_press(ingress, *found)
            return
        if (posted := read_message(payload, account)) is None:
            return
        chat_id, changes = posted.chat.id, {}
        followed, quoted = (ingress.state.get(name, []) for name in ("threads", "quoted_threads"))
        if posted.mentions_the_bot and chat_id not in followed:
            changes["threads"] = [*followed, chat_id][-MAX_FOLLOWED_THREADS:]

        # The thread's first message is quoted until it has reached the model once.
        needs_root = bool(posted.root_ts) and chat_id not in followed and chat_id not in quoted
        is_always_answered = posted.is_in_bot_thread or posted.chat.type == ChatType.PERSON
        root = None
        if needs_root and (posted.mentions_the_bot or is_always_answered):
            root = await self._fetch_root(posted)
            if root and is_always_answered:
                changes["quoted_threads"] = [*quoted, chat_id][-MAX_FOLLOWED_THREADS:]

        # The quoted message is also looked up among the stored ones. That would give its author to
        # every quote, so it is not done for a message that shares others.
        root_id = posted.root_ts if needs_root and not posted.content.shared else ""
        is_reply = chat_id in followed or posted.is_in_bot_thread
        inbound = await self._inbound(posted, account, root)
        if is_reply or root_id:
            author = str(self.bot.id) if is_reply else ""
            inbound = replace(inbound, reply_to=Quoted(root_id, author))
        await ingress.accept(posted.chat, inbound, **changes)

    async def _handle_press(self, ingress: Ingress, chat: Chat, press: Inbound) -> None:
        name = (await names.names_of(self._api, [press.sender.id]))[press.sender.id]
        await ingress.accept(chat, replace(press, sender=replace(press.sender, name=name)))

    async def _fetch_root(self, posted: SlackMessage) -> Quote | None:
        """Return the first message of the thread, or None if Slack does not return it in time."""
        channel = _channel_and_thread(posted.chat)[0]
        with suppress(SendFailed, TimeoutError):
            async with asyncio.timeout(names.LOOKUP_SECONDS):
                thread = await self._api.call(
                    "conversations.replies", channel=channel, ts=posted.root_ts, limit="1"
                )
            for each in thread.each("messages"):
                if each.get("ts") == posted.root_ts and each.get("subtype") != "tombstone":
                    return Quote(sender_of(each), read_content(each))
        return None

    async def _inbound(self, posted: SlackMessage, account: Account, root: Quote | None) -> Inbound:
        sender, content = posted.sender, posted.content
        if root:
            # Another person's files are only named, because erasing them would not reach a copy.
            is_own = root.author.id == sender.id and posted.chat.type == ChatType.GROUP
            files = [*content.files, *(root.content.files if is_own else ())]
            content = replace(content, shared=[root, *content.shared], files=files)
        wanted = [*([] if sender.name else [sender.id]), *content.ids_without_names()]
        found = await names.names_of(self._api, [it for it in wanted if it != account.user_id])
        found[account.user_id] = account.name

        def with_bot_id(segment: Segment) -> Segment:
            if isinstance(segment, MentionSegment) and segment.id == account.user_id:
                return self.bot_mention(account.name)
            if segment.get("sender_id") in (account.user_id, account.bot_id):
                return segment.replace(sender_id=str(self.bot.id))
            return segment

        return Inbound(
            text="",
            segments=[with_bot_id(each) for each in content.segments(found)],
            sender=replace(sender, name=sender.name or found.get(sender.id, "")),
            id=posted.ts,  # Retries, and both events of a mention, have the same `ts`.
            outside_id=posted.ts,
        )


def _fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:16]


def _channel_and_thread(chat: Chat) -> tuple[str, str]:
    channel, _, thread = chat.id.partition(":")
    return channel, thread
