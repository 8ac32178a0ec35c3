"""The client for WhatsApp's Cloud API, and what its error codes mean."""

from collections.abc import Mapping
from typing import Any

from django.utils.text import Truncator

from bots.adapters.http_client import NetworkResponse, send_request
from bots.adapters.network import ButtonsRefused
from bots.adapters.protocol import SendFailed, WindowClosed

Json = dict[str, Any]

WINDOW_CLOSED = 131047
OUTSIDE_WINDOW = "The 24-hour window after the person's last message has closed."
NO_TEMPLATE = f"{OUTSIDE_WINDOW} WhatsApp then takes only a template, and this bot has none."

_PAIR_LIMIT = 131056
_WAIT_SECONDS = {4: 60, 80007: 60, 130429: 1, _PAIR_LIMIT: 6}
_TEMPORARY = {1, 2, 131000, 131016, 131057, 133004, *_WAIT_SECONDS}
_INVALID_PARAMETER = (100, 131009)
_ADVICE = {
    **dict.fromkeys((0, 190), "The access token is not valid, or has expired."),
    **dict.fromkeys(
        (3, 10, 200, 131005), "The access token needs the permission whatsapp_business_messaging."
    ),
    131026: "The person may not use WhatsApp, or may have to update it.",
    131030: "A test number can write only to the recipients that are listed in the Meta app.",
    131042: "Check the payment method of the WhatsApp Business account.",
    WINDOW_CLOSED: NO_TEMPLATE,
    **dict.fromkeys(
        (132000, 132012), "The template must have one variable. Check the name of the variable."
    ),
    132001: "Check the template's name and language, and that it is approved.",
    132005: "Reduce the length of the template's variable in the bot's settings.",
    133010: "The phone number is not registered with the Cloud API.",
}


class CloudApi:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._base, self.number_id = config["api_base"], config["phone_number_id"]
        self._secrets = [config["token"], config["app_secret"]]
        self.headers = {"Authorization": f"Bearer {config['token']}"}

    async def call(self, method: str, path: str, **options: Any) -> Json:
        """Return the response's JSON object, or raise `SendFailed`."""
        url = f"{self._base}/{path}"
        response = await send_request(
            "WhatsApp", method, url, self._secrets, headers=self.headers, **options
        )
        if response.status == 200 and isinstance(response.body, dict):
            return response.body
        raise self._failure(response, "interactive" in options.get("json", {}))

    async def send(self, content: Json) -> Json:
        body = {"messaging_product": "whatsapp", **content}
        return await self.call("POST", f"{self.number_id}/messages", json=body)

    def explain(self, error: Any) -> str:
        """Return an error object's words and code, without secrets, and what to do about it."""
        if not isinstance(error, dict):
            return "It gave no reason."
        data, code = error.get("error_data"), code_of(error)
        details = data.get("details") if isinstance(data, dict) else None
        words = " ".join(str(details or error.get("message") or error.get("title") or "").split())
        for secret in self._secrets:
            words = words.replace(secret, "[secret]")
        advice = _ADVICE.get(code, "")
        if code == 100 and error.get("error_subcode") == 33:
            advice = "Check the phone number ID, and that the access token may use it."
        return f"{Truncator(words).chars(150).rstrip('.')} (error {code}). {advice}".strip()

    def _failure(self, response: NetworkResponse, has_buttons: bool) -> SendFailed:
        error = response.body.get("error") if isinstance(response.body, dict) else None
        code = code_of(error)
        failure = response.failure(
            self.explain(error),
            retryable=True if code in _TEMPORARY else None,  # WhatsApp gives most of these a 400.
            retry_after=response.retry_after or _WAIT_SECONDS.get(code),
        )
        if code == WINDOW_CLOSED:
            return WindowClosed(str(failure))
        if has_buttons and code in _INVALID_PARAMETER:
            return ButtonsRefused(str(failure))
        failure.applies_to_all_chats = code in _WAIT_SECONDS and code != _PAIR_LIMIT
        return failure


def code_of(error: Any) -> int:
    """Return the code of an error object, or -1 if it has none."""
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) else -1
