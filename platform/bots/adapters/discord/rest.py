"""The client for Discord's HTTP API. It does not send requests that are certain to be rejected."""

import hashlib
import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import aiohttp
from django.conf import settings

from bots.adapters.discord import limits
from bots.adapters.http_client import TIMEOUT_SECONDS, UPLOAD_SECONDS, NetworkResponse, send_request
from bots.adapters.protocol import SendFailed

if TYPE_CHECKING:
    from bots.models import Bot

DEFERRED_UPDATE = 6
INTERACTION_SECONDS = 3
BAD_TOKEN = "The token is not valid. Reset it in the Developer Portal, and enter the new one."


class Rest:
    def __init__(self, bot: "Bot") -> None:
        self.base: str = bot.config["api_base"]
        self.token: str = bot.config["token"]
        self.account = hashlib.sha256(f"{self.base} {self.token}".encode()).hexdigest()[:32]
        """A hash of the server and the token, which stands for the token in caches and state."""
        self._bot = bot

    async def request(
        self,
        method: str,
        route: str,
        *ids: str,
        body: dict[str, Any] | None = None,
        file: tuple[str, bytes] | None = None,
        seconds: float = TIMEOUT_SECONDS,
    ) -> NetworkResponse:
        """Send a request and return the response, whose body is a dict. A list is under `items`.

        `ids` fill the placeholders in `route`. The first is the channel's or the server's id.
        """
        url = self.base + route.format(*map(snowflake, ids))
        request = limits.Request(self.account, method + route, ids[:1], frozenset(body or ()))
        if refusal := limits.cached_rejection(request):
            return refusal
        limits.check_rate_limit(request)
        headers = {"Authorization": f"Bot {self.token}", "User-Agent": user_agent()}
        options = _upload(body, *file) if file else {"json": body, "seconds": seconds}
        with limits.budget.reserve(self._bot.workspace_id, self._bot.id) as spend:
            answer = await send_request(
                "Discord", method, url, [self.token], headers=headers, **options
            )
            if limits.is_invalid(answer):
                spend()
        if not isinstance(answer.body, dict):
            is_list = isinstance(answer.body, list)
            answer = replace(answer, body={"items": answer.body} if is_list else {})
        limits.record_response(request, answer)
        return answer

    async def acknowledge(self, interaction_id: str, token: str) -> None:
        """Tell Discord that a press has arrived. That fails for one that a resume has replayed.

        The interaction's own token authorises this request, and the bot's rate limits do not apply.
        """
        url = f"{self.base}/interactions/{interaction_id}/{quote(token, safe='')}/callback"
        options = {"headers": {"User-Agent": user_agent()}, "json": {"type": DEFERRED_UPDATE}}
        with (
            suppress(SendFailed),
            limits.budget.reserve(self._bot.workspace_id, self._bot.id) as spend,
        ):
            answer = await send_request(
                "Discord", "POST", url, [token], INTERACTION_SECONDS, **options
            )
            if limits.is_invalid(answer):
                spend()


def body_or_raise(answer: NetworkResponse) -> dict[str, Any]:
    """Return the body of a successful response, or raise `SendFailed`."""
    if 200 <= answer.status < 300:
        return dict(answer.body)
    reason = BAD_TOKEN if answer.status == 401 else answer.body.get("message")
    failure = answer.failure(reason, retry_after=answer.body.get("retry_after"))
    failure.applies_to_all_chats = limits.is_global(answer)
    raise failure


def snowflake(text: str) -> str:
    """Validate a Discord id and return it.

    A chat id may come from Manyroom's own API, and must not redirect the token to another route.
    """
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise SendFailed("A Discord channel id or message id must be a number.", retryable=False)
    return text


@cache
def user_agent() -> str:
    """Return the User-Agent header. Discord may block requests that use another format."""
    return f"DiscordBot ({settings.PUBLIC_URL or 'http://localhost'}, {version('manyroom')})"


def _upload(body: Any, name: str, content: bytes) -> dict[str, Any]:
    form = aiohttp.FormData(quote_fields=False)
    form.add_field("payload_json", json.dumps(body), content_type="application/json")
    form.add_field("files[0]", io.BytesIO(content), filename=re.sub(r"[^\w.-]", "_", name))
    return {"data": form, "seconds": UPLOAD_SECONDS}
