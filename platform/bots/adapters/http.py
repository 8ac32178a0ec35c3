"""The HTTP adapter. Messages arrive by REST, and replies go to a Standard Webhooks callback."""

import json
from uuid import UUID

import aiohttp
from django import forms
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from bots.adapters.http_client import TIMEOUT_SECONDS, unreachable_error
from bots.adapters.protocol import Adapter, SendFailed
from bots.messages import Outbound
from pipelines.segments import buttons_in
from tenants import outbound
from tenants.signing import signed_headers

WRONG_SECRET = "Check that it verifies requests with the bot's current signing secret."
WRONG_WEBHOOK_SECRET = "Check that it verifies requests with the webhook's current signing secret."


class Gone(SendFailed):
    """The receiver answered 410, which asks for no further requests."""

    retryable = False


class HttpConfig(forms.Form):
    callback_url = forms.CharField(
        label="Callback URL",
        required=False,
        validators=[outbound.validate_public_url],
        help_text="Replies are posted to this URL. If empty, read them by REST or websocket.",
    )
    own_id = forms.CharField(
        label="The bot's external id",
        required=False,
        max_length=255,
        help_text="The bot's id on your network, which people use to mention it or reply to it.",
    )


class HttpAdapter(Adapter):
    label = "HTTP: REST in, signed callback out"
    config_form = HttpConfig

    def own_ids(self) -> set[str]:
        return (super().own_ids() | {self.bot.config.get("own_id", "")}) - {""}

    def can_send(self) -> bool:
        return bool(self.bot.config.get("callback_url"))

    async def send(self, message: Outbound) -> None:
        body, secrets = _body(message), self.bot.secrets_at(timezone.now())
        await post_signed(self.bot.config["callback_url"], secrets, message.delivery_id, body)


async def post_signed(
    url: str, secrets: list[str], delivery_id: UUID, body: str, receiver: str = "callback"
) -> None:
    """Post a signed body through the outbound guard, or raise `SendFailed`."""
    try:
        async with outbound.request(
            "POST",
            url,
            data=body.encode(),
            headers=signed_headers(secrets, str(delivery_id), body),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        ) as response:
            if not 200 <= response.status < 300:
                advice = WRONG_SECRET if receiver == "callback" else WRONG_WEBHOOK_SECRET
                advice = advice if response.status == 401 else ""
                raise (Gone if response.status == 410 else SendFailed)(
                    f"The {receiver} answered {response.status}. {advice}".strip(),
                    retry_after=outbound.retry_after(response),
                )
    except outbound.Unreachable as error:
        raise unreachable_error(f"The {receiver}", error) from None


def _body(message: Outbound) -> str:
    buttons = buttons_in(message.segments)
    return json.dumps(
        {
            "type": "message.created",
            "timestamp": message.created_at,
            "data": {
                "chat": {"type": message.chat.type, "id": message.chat.id},
                "session_id": message.session_id,
                "attempt_id": message.attempt_id,
                "message_id": message.message_id,
                "reply_to": message.reply_to,
                "role": message.role,
                "text": message.text,
                "segments": message.segments,
                **({"buttons": buttons} if buttons else {}),
                **({"partial": True} if message.partial else {}),
                **({"plain_text": True} if message.is_plain_text else {}),
            },
        },
        cls=DjangoJSONEncoder,
    )
