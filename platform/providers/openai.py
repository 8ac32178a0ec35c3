"""OpenAI's chat completions protocol, spoken directly because its many servers differ."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Any

import aiohttp
from django.utils.text import Truncator, slugify
from yarl import URL

from providers.event_stream import read_events
from providers.models import Provider
from providers.protocol import CONTEXT_OVERFLOW, Image, ModelError, Text, Turn, Usage
from tenants import outbound
from tenants.text import storable

# How long to wait, once the answer is whole, for the usage and the end of the stream.
TAIL_SECONDS = 2
MAX_ERROR_BYTES = 16_384
_OVERFLOW = re.compile(r"context[ _](length|size|window)|too (many tokens|long)", re.IGNORECASE)


async def stream_chat(
    provider: Provider, model: str, turns: Sequence[Turn]
) -> AsyncGenerator[Text | Usage, None]:
    """Yield a whole answer piece by piece, or raise `ModelError`."""
    base = URL(provider.base_url)
    try:
        async with outbound.request(
            "POST",
            str(base.with_path(f"{base.path.rstrip('/')}/chat/completions", keep_query=True)),
            guarded=provider.guarded,
            headers={"Authorization": f"Bearer {provider.api_key}"} if provider.api_key else {},
            json={
                "model": model,
                "messages": [_message(turn) for turn in turns],
                "stream": True,
                "stream_options": {"include_usage": True},
            },
            timeout=aiohttp.ClientTimeout(
                connect=min(10, provider.timeout_seconds), sock_read=provider.timeout_seconds
            ),
        ) as response:
            if response.status != 200 or response.content_type != "text/event-stream":
                raise await _refusal(response, provider)
            async with aclosing(read_events(response.content)) as events:
                async for piece in _read_answer(events, provider):
                    yield piece
    except outbound.Silent:
        message = f"The model was silent for {provider.timeout_seconds} s."
        raise ModelError("model_timeout", message, passing=True) from None
    except outbound.Unreachable as error:
        raise ModelError(
            "model_unreachable",
            f"The model's server gave no whole answer. {error}",
            passing=not isinstance(error, outbound.Forbidden),
        ) from None


def _message(turn: Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.images:
        message["content"] = [{"type": "text", "text": turn.text}, *map(_image_part, turn.images)]
    # OpenAI refuses a name with anything but ASCII letters, digits, `_` and `-`.
    if name := slugify(turn.speaker)[:64]:
        message["name"] = name
    return message


def _image_part(image: Image) -> dict[str, Any]:
    url = f"data:{image.content_type};base64,{base64.b64encode(image.content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


async def _read_answer(
    events: AsyncIterator[bytes], provider: Provider
) -> AsyncIterator[Text | Usage]:
    held = ""
    async for event in events:
        text, finished, usage = _read_chunk(event, provider)
        # Some servers split an emoji's surrogate pair over two chunks.
        text = (held + text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        held = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" and not finished else ""
        if text := text.removesuffix(held):
            yield Text(storable(text))
        if finished:
            yield await _read_tail(events, provider) or usage or Usage()
            return
    raise ModelError("model_interrupted", "The model stopped in mid-answer.", passing=True)


async def _read_tail(events: AsyncIterator[bytes], provider: Provider) -> Usage | None:
    usage = None
    with suppress(TimeoutError, aiohttp.ClientError, ModelError):  # The answer is whole anyway.
        async with asyncio.timeout(TAIL_SECONDS):
            async for event in events:
                usage = _read_chunk(event, provider)[2] or usage
    return usage


def _read_chunk(event: bytes, provider: Provider) -> tuple[str, bool, Usage | None]:
    """A chunk's text, whether it ends the answer, and its usage."""
    if event in (b"[DONE]", b""):
        return "", False, None
    try:
        chunk = json.loads(event.decode(errors="replace"))
        if chunk.get("error"):
            detail = _detail(event, provider)
            raise ModelError("model_error", f"The model failed: {detail}", passing=True)
        choice = (chunk.get("choices") or [{}])[0]
        text = "" + ((choice.get("delta") or {}).get("content") or "")
        usage = None
        if counts := chunk.get("usage"):
            usage = Usage(*(_count(counts.get(n)) for n in ("prompt_tokens", "completion_tokens")))
        return text, bool(choice.get("finish_reason")), usage
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        raise ModelError(
            "model_protocol_error", "The model sent a chunk that cannot be read.", passing=True
        ) from None


def _count(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**31 else 0


async def _refusal(response: aiohttp.ClientResponse, provider: Provider) -> ModelError:
    try:
        body = await response.content.readexactly(MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        body = shorter.partial
    status, detail = response.status, _detail(body, provider)
    message = f"The model's server answered {status}: {detail}"
    if status == 200:
        return ModelError("model_protocol_error", f"The model's server sent no stream: {detail}")
    if status in (401, 403):
        return ModelError("model_unauthorized", message)
    if status in (408, 429) or status >= 500:
        code = "model_rate_limited" if status == 429 else "model_error"
        return ModelError(code, message, passing=True, retry_after=outbound.retry_after(response))
    if status == 413 or _OVERFLOW.search(detail):
        return ModelError(CONTEXT_OVERFLOW, message)
    return ModelError("model_refused", message)


def _detail(body: bytes, provider: Provider) -> str:
    detail = body.decode(errors="replace")
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        detail = str(json.loads(detail)["error"]["message"])
    if provider.api_key:
        detail = detail.replace(provider.api_key, "[key]")
    return Truncator(storable(" ".join(detail.split()))).chars(300) or "(no reason given)"
