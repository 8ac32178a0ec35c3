"""A client for OpenAI's audio transcriptions API."""

import asyncio
import json
from io import BytesIO

import aiohttp
import filetype

from providers.models import Provider
from providers.openai import headers_for
from providers.protocol import ModelError
from providers.transport import http_client
from providers.transport.grants import authorize
from tenants.lib.retry import backoff_seconds
from tenants.lib.text import sanitize_for_postgres

MAX_REPLY_BYTES = 4 * 2**20
MAX_TRIES = 3
FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 10


def audio_extension(content: bytes) -> str:
    """Return the usual extension for a recording's format, or "" if it is not recognised."""
    kind = filetype.audio_match(content) or filetype.video_match(content)
    return str(kind.extension) if kind else ""


async def transcribe(provider: Provider, model: str, content: bytes, extension: str) -> str:
    """Return the words of a recording, or raise `ModelError`. Temporary errors are retried."""
    provider = authorize(provider, model)
    for tries in range(1, MAX_TRIES):
        try:
            return await _transcribe_once(provider, model, content, extension)
        except ModelError as error:
            pause = backoff_seconds(tries, first=FIRST_RETRY_SECONDS, retry_after=error.retry_after)
            # A recording that took too long once will do so again, and a user is waiting.
            if not error.retryable or error.code == "model_timeout" or pause > MAX_RETRY_SECONDS:
                raise
        await asyncio.sleep(pause)
    return await _transcribe_once(provider, model, content, extension)


async def _transcribe_once(provider: Provider, model: str, content: bytes, extension: str) -> str:
    form = aiohttp.FormData({"model": model, "response_format": "json"})
    # Servers tell the format by the extension, so the user's own name for the file is not sent.
    kind = filetype.get_type(ext=extension)
    form.add_field(
        "file", BytesIO(content), filename=f"audio.{extension}", content_type=kind and kind.mime
    )
    options = {"headers": headers_for(provider), "data": form}
    path = "/audio/transcriptions"
    reply = await http_client.fetch(provider, "POST", path, MAX_REPLY_BYTES, **options)
    with http_client.parse_errors("a transcript"):
        return sanitize_for_postgres(json.loads(reply)["text"].strip())
