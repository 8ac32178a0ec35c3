"""Send a file in a personal chat: ask for consent, upload it to the person's OneDrive, show it."""

from typing import Any

from bots.adapters.http_client import send_request
from bots.adapters.protocol import SendFailed

CONSENT_CARD = "application/vnd.microsoft.teams.card.file.consent"
INFO_CARD = "application/vnd.microsoft.teams.card.file.info"
UPLOAD_SECONDS = 60


def text_at(value: Any, *path: str) -> str:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def consent_message(name: str, size: int, context: dict[str, str]) -> dict[str, Any]:
    """Return the card that asks for consent. Teams sends `context` back with the answer."""
    card = {"description": name, "sizeInBytes": size}
    card |= {"acceptContext": context, "declineContext": context}
    attachment = {"contentType": CONSENT_CARD, "name": name, "content": card}
    return {"type": "message", "attachments": [attachment]}


async def upload(info: Any, content: bytes) -> dict[str, Any]:
    """Upload a file as `uploadInfo` says, and return the message that shows it.

    The address carries its own authorization, so it does not get the bot's token.
    """
    if not (url := text_at(info, "uploadUrl")):
        raise SendFailed("Teams gave no address for the upload.", retryable=False)
    headers = {"Content-Range": f"bytes 0-{len(content) - 1}/{len(content)}"}
    response = await send_request(
        "OneDrive", "PUT", url, [url], UPLOAD_SECONDS, data=content, headers=headers
    )
    if response.status not in (200, 201):
        raise response.failure(text_at(response.body, "error", "message"))
    attachment = {
        "contentType": INFO_CARD,
        **{key: text_at(info, key) for key in ("name", "contentUrl")},
        "content": {key: text_at(info, key) for key in ("uniqueId", "fileType")},
    }
    return {"type": "message", "attachments": [attachment]}
