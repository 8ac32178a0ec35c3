"""The client for Slack's Web API, which reports most errors with status 200."""

from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from bots.adapters.http_client import send_request
from bots.adapters.network import ButtonsRefused
from bots.adapters.protocol import SendFailed

RETRYABLE_ERRORS = (
    *("ratelimited", "rate_limited", "request_timeout", "service_unavailable"),
    *("internal_error", "fatal_error", "team_added_to_org", "org_login_required"),
)
BLOCK_ERRORS = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
TOKEN_ERRORS = (
    *("invalid_auth", "not_authed", "account_inactive", "not_allowed_token_type"),
    *("token_revoked", "token_expired"),
)


@dataclass(frozen=True, slots=True)
class Fields:
    """A safe reader of the strings in JSON. Indexing a missing one raises a retryable error."""

    body: Any

    def __getitem__(self, name: str) -> str:
        if text := self.get(name):
            return text
        raise SendFailed(f"Slack's response has no `{name}`.")

    def get(self, name: str) -> str:
        value = self.within(name).body
        return value if isinstance(value, str) else ""

    def within(self, name: str) -> "Fields":
        return Fields(self.body.get(name) if isinstance(self.body, dict) else None)

    def each(self, name: str) -> list["Fields"]:
        items = self.within(name).body
        return [Fields(each) for each in items] if isinstance(items, list) else []


@dataclass(frozen=True, slots=True)
class WebApi:
    base: str
    token: str = field(repr=False)
    token_name: str = "bot token"

    async def call(self, method: str, **arguments: str) -> Fields:
        """Call an API method.

        Arguments are form-encoded, which every method accepts. Empty arguments are omitted.
        """
        form = {name: value for name, value in arguments.items() if value}
        url, headers = f"{self.base}/{method}", self._authorization()
        answer = await send_request("Slack", "POST", url, [self.token], data=form, headers=headers)
        fields = Fields(answer.body)
        if answer.status == 200 and fields.within("ok").body is True:
            return fields
        error, needed = fields.get("error"), fields.get("needed")
        if "blocks" in form and error in BLOCK_ERRORS:
            raise ButtonsRefused(f"Slack refused the buttons. {method}: {error}")
        bad_token = f"The {self.token_name} is not valid. Copy it from Slack, and enter it again."
        raise answer.failure(
            f"{method}: {error or 'no reason given'}" + (needed and f" (it needs {needed})"),
            retryable=error in RETRYABLE_ERRORS if error and answer.status == 200 else None,
            advice=bad_token if error in TOKEN_ERRORS else "",
        )

    def headers_for(self, address: str) -> dict[str, str]:
        """Return the Authorization header, but only for Slack's hosts and the configured server."""
        try:
            url = URL(address)
            is_slacks = f".{url.host}".endswith((".slack.com", ".slack-gov.com"))
            is_trusted = url.origin() == URL(self.base).origin() or (
                is_slacks and url.scheme == "https"
            )
        except ValueError:
            return {}
        return self._authorization() if is_trusted else {}

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}
