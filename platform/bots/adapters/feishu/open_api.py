"""The client for Feishu's Open API. An error has a `code`, and any HTTP status, even 200."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from bots.adapters.access_tokens import AccessToken, SharedToken
from bots.adapters.http_client import UPLOAD_SECONDS, NetworkResponse, send_request
from bots.adapters.protocol import SendFailed

APP_RATE_LIMIT = 99991400
RATE_LIMITS = (APP_RATE_LIMIT, 230020, 11232, 11233)
STILL_SENDING = 230049
TOKEN_ERRORS = (99991661, 99991663, 99991664, 99991665, 99991668)
ADVICE = {
    **dict.fromkeys(
        (10003, 10014, 10015),
        "The app ID or the app secret is not valid, or the API address is not the app's. "
        "Feishu and Lark have separate apps.",
    ),
    **dict.fromkeys((11205, 230006), "Add the Bot feature to the app, and publish a version."),
    **dict.fromkeys((99991672, 230027), "Give the app this permission, and publish a version."),
    230002: "Add the bot to the group.",
    230013: "Add this person to the app's availability, and publish a version.",
    99991401: "Add this server's address to the app's IP allowlist.",
}


class FeishuError(SendFailed):
    """Feishu has answered a request with an error."""

    code: int | None = None


def value_at(body: Any, *path: str) -> Any:
    """Return a value in nested JSON objects, or None if it is missing."""
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


def text_at(body: Any, *path: str) -> str:
    return value if isinstance(value := value_at(body, *path), str) else ""


def list_at(body: Any, *path: str) -> list[Any]:
    return value if isinstance(value := value_at(body, *path), list) else []


def required_text(body: Any, *path: str) -> str:
    if text := text_at(body, *path):
        return text
    raise SendFailed(f"Feishu's response has no `{path[-1]}`.")


def to_json(value: Any) -> str:
    """Serialize compactly. Escapes would double the size of Chinese text, which is limited."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class OpenApi:
    base: str
    app_id: str
    app_secret: str = field(repr=False)

    @property
    def token(self) -> SharedToken:
        return SharedToken([self.base, self.app_id, self.app_secret], self._fetch_token)

    def url_of(self, path: str) -> str:
        return f"{self.base}/open-apis/{path}"

    async def call(self, method: str, path: str, body: Any = None, **query: str) -> Any:
        """Return the response's JSON, or raise `SendFailed`."""
        data = None if body is None else to_json(body).encode()

        async def request(token: str) -> NetworkResponse:
            headers = {"Content-Type": "application/json; charset=utf-8"}
            return await self._request(method, path, token, headers, data=data, params=query)

        return _checked(await self.token.call(request, _is_token_refused))

    async def upload(self, kind: str, content: bytes, **fields: str) -> str:
        """Upload an `image` or a `file`, and return its key."""

        async def request(token: str) -> NetworkResponse:
            form = aiohttp.FormData(fields)  # A form can be sent only once.
            form.add_field(kind, content, filename=kind)
            path = f"im/v1/{kind}s"
            return await self._request("POST", path, token, {}, data=form, seconds=UPLOAD_SECONDS)

        uploaded = _checked(await self.token.call(request, _is_token_refused))
        return required_text(uploaded, "data", f"{kind}_key")

    async def _request(
        self, method: str, path: str, token: str, headers: dict[str, str], **options: Any
    ) -> NetworkResponse:
        url, secrets = self.url_of(path), [token, self.app_secret]
        headers = {"Authorization": f"Bearer {token}", **headers}
        return await send_request("Feishu", method, url, secrets, headers=headers, **options)

    async def _fetch_token(self) -> AccessToken:
        url = self.url_of("auth/v3/tenant_access_token/internal")
        app = {"app_id": self.app_id, "app_secret": self.app_secret}
        issued = _checked(await send_request("Feishu", "POST", url, [self.app_secret], json=app))
        seconds = issued.get("expire")
        token = required_text(issued, "tenant_access_token")
        return AccessToken(token, seconds if isinstance(seconds, int) else 0)


def _is_token_refused(response: NetworkResponse) -> bool:
    return response.status == 401 or value_at(response.body, "code") in TOKEN_ERRORS


def _checked(response: NetworkResponse) -> Any:
    """Return the body of a successful response, and raise `FeishuError` for any other."""
    code = value_at(response.body, "code")
    if response.status == 200 and code == 0:
        return response.body
    if not isinstance(code, int):
        raise response.failure("The response is not from Feishu's API. Check the API address.")
    is_limited, wait = code in RATE_LIMITS or response.status == 429, 0.0
    if is_limited:
        with suppress(ValueError):
            wait = float(response.headers.get("x-ogw-ratelimit-reset", ""))
    is_temporary = code == STILL_SENDING or code in TOKEN_ERRORS or response.status >= 500
    failure = response.failure(
        f"Error {code}: {text_at(response.body, 'msg')}",
        retryable=is_limited or is_temporary,
        retry_after=wait or response.retry_after or int(is_limited),
        advice=ADVICE.get(code, ""),
    )
    error = FeishuError(str(failure), retryable=failure.retryable, retry_after=failure.retry_after)
    error.code, error.applies_to_all_chats = code, code == APP_RATE_LIMIT
    raise error
