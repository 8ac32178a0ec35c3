"""The client for the Bot Connector API, and for the login server that issues its tokens."""

from collections.abc import Awaitable, Mapping
from typing import Any
from urllib.parse import quote

from bots.adapters.access_tokens import AccessToken, SharedToken
from bots.adapters.http_client import NetworkResponse, send_request
from bots.adapters.network import ButtonsRefused
from bots.adapters.protocol import SendFailed
from bots.adapters.teams.outgoing import ADAPTIVE_CARD

SCOPE = "https://api.botframework.com/.default"
LOGIN_ADVICE = {
    "invalid_client": "The client secret is not valid, or has expired.",
    "unauthorized_client": "Check the app ID, and that the app belongs to this tenant.",
    "invalid_request": "Check the tenant ID.",
}
BLOCKED = "The bot has been blocked or uninstalled in this chat."
SEND_ADVICE = {
    "ConversationBlockedByUser": BLOCKED,
    "MessageWritesBlocked": BLOCKED,
    "BotNotInConversationRoster": "The bot has been removed from this chat.",
    "BotDisabledByAdmin": "The tenant's administrator has disabled the bot.",
}


class Connector:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._login_url = f"{config['login_base']}/{config['tenant_id']}/oauth2/v2.0/token"
        self._app_id, self._secret = config["app_id"], config["client_secret"]
        self.token = SharedToken([self._login_url, self._app_id, self._secret], self._fetch_token)

    async def send(
        self, service_url: str, conversation_id: str, activity: dict[str, Any], replaces: str = ""
    ) -> str:
        """Post an activity, or replace the one with that id. Return its id if Teams gives it."""
        path = f"/v3/conversations/{quote(conversation_id, safe='')}/activities"
        url = service_url.rstrip("/") + path + (f"/{quote(replaces, safe='')}" if replaces else "")
        body = activity | {"conversation": {"id": conversation_id}}

        def request(token: str) -> Awaitable[NetworkResponse]:
            method, headers = "PUT" if replaces else "POST", {"Authorization": f"Bearer {token}"}
            return send_request("Teams", method, url, [token], json=body, headers=headers)

        response = await self.token.call(request, lambda response: response.status == 401)
        if not 200 <= response.status < 300:
            raise _failure(response, activity)
        return str(_object(response.body).get("id") or "")

    async def _fetch_token(self) -> AccessToken:
        form = {"grant_type": "client_credentials", "scope": SCOPE}
        form |= {"client_id": self._app_id, "client_secret": self._secret}
        response = await send_request(
            "Microsoft's login server", "POST", self._login_url, [self._secret], data=form
        )
        body = _object(response.body)
        if response.status != 200:
            advice = LOGIN_ADVICE.get(str(body.get("error")), "")
            raise response.failure(body.get("error_description"), advice=advice)
        token, seconds = body.get("access_token"), str(body.get("expires_in"))
        if not (isinstance(token, str) and token.isprintable() and seconds.isdecimal()):
            raise response.failure("The response has no access token.")
        return AccessToken(token, float(seconds))


def _failure(response: NetworkResponse, activity: dict[str, Any]) -> SendFailed:
    error = _object(_object(response.body).get("error")) or _object(response.body)
    reason = ": ".join(str(error[name]) for name in ("code", "message") if error.get(name))
    advice = next((text for code, text in SEND_ADVICE.items() if code in reason), "")
    if response.status == 401:
        advice = "The token is not valid for this bot. Check the Azure Bot's app ID and tenant ID."
    # A 412 means that another request changed the conversation at the same time.
    retryable = True if response.status == 412 else None
    failure = response.failure(reason, retryable=retryable, advice=advice)
    has_card = any(it["contentType"] == ADAPTIVE_CARD for it in activity.get("attachments", ()))
    return ButtonsRefused(str(failure)) if has_card and response.status in (400, 413) else failure


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
