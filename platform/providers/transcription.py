"""A client for OpenAI's audio transcriptions API."""

import asyncio
import json
from decimal import Decimal
from io import BytesIO
from typing import Any

import aiohttp
import filetype

from providers.costs.audio import MAX_SECONDS, audio_seconds
from providers.costs.charges import TRANSCRIPTION, Call, recording
from providers.models import Provider
from providers.openai import headers_for
from providers.protocol import ModelError, Receipt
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
    async with recording(Call(provider, model, TRANSCRIPTION)) as call:
        reply = await http_client.fetch(provider, "POST", path, MAX_REPLY_BYTES, **options)
        with http_client.parse_errors("a transcript"):
            answer = json.loads(reply)
            text = sanitize_for_postgres(answer["text"].strip())
        _fill_receipt(call.receipt, answer, content)
        return text


def _fill_receipt(receipt: Receipt, answer: dict[str, Any], content: bytes) -> None:
    """Store the counts. Some models are billed by the token, and others by the minute."""
    counts = answer["usage"] if isinstance(answer.get("usage"), dict) else {}
    receipt.is_accepted = True
    receipt.read_names(answer)
    receipt.input_tokens = http_client.token_count(counts.get("input_tokens"))
    receipt.output_tokens = http_client.token_count(counts.get("output_tokens"))
    if isinstance(details := counts.get("input_token_details"), dict):
        receipt.audio_tokens = http_client.token_count(details.get("audio_tokens"))
    reported = counts.get("seconds") or counts.get("prompt_audio_seconds")
    seconds: Any = reported or answer.get("duration")
    if type(seconds) in (int, float) and 0 < seconds <= MAX_SECONDS:
        receipt.audio_seconds = Decimal(str(seconds))
    else:
        receipt.audio_seconds = audio_seconds(content)
