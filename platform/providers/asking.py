"""One way to any provider's model, whichever protocol it speaks."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from providers import anthropic, openai, wire
from providers.models import Provider
from providers.protocol import (
    Calls,
    ModelError,
    ModelEvent,
    Reasoning,
    Request,
    Text,
    ToolCall,
    Turn,
    Usage,
)
from providers.think_tags import ThinkTags
from tenants.text import storable, storable_json

TEST_SECONDS = 20
_PROTOCOLS: dict[str, Any] = {Provider.Kind.OPENAI: openai, Provider.Kind.ANTHROPIC: anthropic}


async def stream_chat(request: Request) -> AsyncGenerator[ModelEvent, None]:
    """Yield a whole answer piece by piece, all of it fit to store, or raise `ModelError`."""
    tags, held = ThinkTags(), ""
    async with aclosing(_PROTOCOLS[request.provider.kind].stream_chat(request)) as events:
        async for event in events:
            match event:
                case Text(text):
                    # Some servers split an emoji's surrogate pair over two chunks.
                    text = _joined_pairs(held + text)
                    held = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
                    for piece in tags.feed(storable(text.removesuffix(held))):
                        yield piece
                case Reasoning(text):
                    yield Reasoning(storable(text))
                case Calls():
                    yield _storable_calls(event)
                case Usage():
                    yield replace(event, model=request.model)
    for piece in (*tags.feed(storable(held)), *tags.end()):
        yield piece


async def list_models(provider: Provider) -> list[str]:
    try:
        async with asyncio.timeout(TEST_SECONDS):
            return list(await _PROTOCOLS[provider.kind].list_models(provider))
    except TimeoutError:
        raise _too_slow() from None


@dataclass(frozen=True, slots=True)
class Verdict:
    ok: bool
    message: str
    error_code: str | None = None


async def try_out(provider: Provider, model: str = "") -> Verdict:
    """Ask the model for a few tokens or, with no model named, ask for the list of models."""
    try:
        if not model:
            return Verdict(True, f"It answers. Models listed: {len(await list_models(provider))}.")
        request = Request(provider, model, [Turn("user", "Say OK.")], max_tokens=16)
        async with asyncio.timeout(TEST_SECONDS):
            async for _ in stream_chat(request):
                pass
        return Verdict(True, f"The model {model} answers.")
    except (ModelError, TimeoutError) as error:
        failure = error if isinstance(error, ModelError) else _too_slow()
        return Verdict(False, str(failure), failure.code)


def _too_slow() -> ModelError:
    return ModelError("model_timeout", f"There was no whole answer in {TEST_SECONDS} s.")


def _joined_pairs(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _storable_calls(event: Calls) -> Calls:
    calls = tuple(
        ToolCall(storable(c.id)[:200], storable(c.name)[:200], storable(_joined_pairs(c.arguments)))
        for c in event.calls
    )
    with wire.reading():
        return Calls(calls, storable_json(event.keepsake))
