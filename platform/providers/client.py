"""Call any provider's models through one interface, whichever protocol the provider uses."""

import asyncio
import copy
import json
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from providers.compatibility.think_tags import ThinkTagParser
from providers.compatibility.turns import repair_turns
from providers.costs.charges import BYTES_PER_TOKEN, CHAT, Call, recording
from providers.models import Provider
from providers.negotiation import PROTOCOLS, known_quirks, remember_quirks, stream_negotiated
from providers.protocol import (
    Calls,
    ModelError,
    ModelEvent,
    Reasoning,
    Receipt,
    Request,
    Text,
    ToolCall,
    Turn,
    Usage,
)
from providers.transport import http_client
from providers.transport.grants import authorize, authorize_request
from tenants.lib.text import sanitize_for_postgres, sanitize_json_for_postgres

TEST_SECONDS = 20
MAX_ANSWER_BYTES = 8 * 2**20
# This is the estimate for a server that reports no counts.
TOKENS_PER_IMAGE = 1000


async def stream_chat(request: Request) -> AsyncGenerator[ModelEvent, None]:
    """Stream a complete answer, sanitized for PostgreSQL, or raise `ModelError`."""
    request = authorize_request(request)
    request = replace(request, turns=repair_turns(request.turns), receipt=Receipt())
    estimate = partial(_estimate_input_tokens, request)
    call = Call(request.provider, request.model, CHAT, estimate, request.receipt)
    async with recording(call), aclosing(_stream_answer(request, call)) as events:
        try:
            async for event in events:
                yield event
        except ModelError as error:
            # Some servers refuse a request inside a stream, and that is not billed.
            has_begun = call.written_bytes or call.receipt.input_tokens
            if not has_begun and error.code not in ("model_timeout", "model_interrupted"):
                call.receipt.is_accepted = False
            raise


async def _stream_answer(request: Request, call: Call) -> AsyncGenerator[ModelEvent, None]:
    starts_in_thought = known_quirks(request).starts_in_thought
    tags, held = ThinkTagParser(starts_in_thought=starts_in_thought), ""
    async with aclosing(stream_negotiated(request)) as events:
        async for event in events:
            if call.written_bytes > MAX_ANSWER_BYTES:
                problem = "The model wrote over 8 MiB of text and reasoning in one answer."
                raise ModelError("model_protocol_error", problem)
            match event:
                case Text(text):
                    # Some servers split an emoji's surrogate pair over two chunks.
                    text = _join_surrogate_pairs(held + text)
                    held = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
                    text = sanitize_for_postgres(text.removesuffix(held))
                    call.written_bytes += _size(text)
                    for piece in tags.feed(text):
                        yield piece
                case Reasoning(text):
                    call.written_bytes += _size(text)
                    tags.note_separate_reasoning()
                    yield Reasoning(sanitize_for_postgres(text))
                case Calls(calls):
                    call.written_bytes += sum(_size(each.name + each.arguments) for each in calls)
                    yield _sanitize_calls(event)
                case Usage():  # This is the last event of an answer.
                    call.is_complete = True
                    was_cut = event.finish_reason == "length"
                    for piece in tags.feed(sanitize_for_postgres(held)) + tags.end(was_cut=was_cut):
                        yield piece
                    if tags.found_lone_tag or (starts_in_thought and not was_cut):
                        quirks = known_quirks(request)
                        quirks = replace(quirks, starts_in_thought=tags.found_lone_tag)
                        remember_quirks(request, quirks)
                    usage = replace(event, model=request.model)
                    yield _with_estimates(usage, request, call.written_bytes)


async def list_models(provider: Provider) -> list[str]:
    """List the server's models, or the allowed ones of a shared provider."""
    if provider.grant:
        return sorted(provider.grant.allowed_models)
    return await _fetch_models(authorize(provider, ""))


async def _fetch_models(provider: Provider) -> list[str]:
    try:
        async with asyncio.timeout(TEST_SECONDS):
            return list(await PROTOCOLS[provider.kind].list_models(provider))
    except TimeoutError:
        raise _timeout_error() from None


@dataclass(frozen=True, slots=True)
class ConnectionCheck:
    ok: bool
    message: str
    error_code: str | None = None

    @property
    def has_warnings(self) -> bool:
        return False


async def check_provider(provider: Provider, model: str = "") -> ConnectionCheck:
    """Test a provider: ask `model` for a few tokens or, if no model is given, list the models."""
    try:
        if not model:
            return await _check_model_list(provider)
        request = Request(provider, model, [Turn("user", "Say OK.")], max_tokens=16)
        async with asyncio.timeout(TEST_SECONDS):
            async for _ in stream_chat(request):
                pass
        return ConnectionCheck(True, f"The model {model} answers.")
    except (ModelError, TimeoutError) as error:
        failure = error if isinstance(error, ModelError) else _timeout_error()
        return ConnectionCheck(False, str(failure), failure.code)


async def _check_model_list(provider: Provider) -> ConnectionCheck:
    """List the models. If the list needs no key, also check the key with the first model."""
    names = await list_models(provider)
    server = authorize(provider, names[0] if names else "")
    if provider.is_shared:
        await _fetch_models(server)
    message = f"The server answers. Models listed: {len(names)}."
    if server.api_key and names and await _lists_models_without_key(server):
        check = await check_provider(provider, names[0])
        if check.error_code == "model_unauthorized":
            return check
        if not check.ok:
            message += " The list needs no key, so test a model to prove the key."
    return ConnectionCheck(True, message)


async def _lists_models_without_key(provider: Provider) -> bool:
    anonymous = copy.copy(provider)
    anonymous.api_key = ""
    try:
        return bool(await _fetch_models(anonymous))
    except ModelError:
        return False


def _timeout_error() -> ModelError:
    return ModelError("model_timeout", f"The server gave no complete answer in {TEST_SECONDS} s.")


def _with_estimates(usage: Usage, request: Request, written_bytes: int) -> Usage:
    """Estimate each token count that the server did not report."""
    if not usage.input_tokens:
        usage = replace(usage, input_tokens=_estimate_input_tokens(request), estimated=True)
    if written_bytes and not usage.output_tokens:
        tokens = math.ceil(written_bytes / BYTES_PER_TOKEN)
        usage = replace(usage, output_tokens=tokens, estimated=True)
    return usage


def _estimate_input_tokens(request: Request) -> int:
    texts = [tool.name + tool.description + json.dumps(tool.parameters) for tool in request.tools]
    for turn in request.turns:
        texts += [turn.role, turn.text, *(call.name + call.arguments for call in turn.calls)]
    tokens = math.ceil(sum(map(_size, texts)) / BYTES_PER_TOKEN)
    return tokens + TOKENS_PER_IMAGE * sum(len(turn.images) for turn in request.turns)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _join_surrogate_pairs(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _sanitize_calls(event: Calls) -> Calls:
    calls = tuple(
        ToolCall(
            sanitize_for_postgres(c.id)[:200],
            sanitize_for_postgres(c.name)[:200],
            sanitize_for_postgres(_join_surrogate_pairs(c.arguments)),
        )
        for c in event.calls
    )
    with http_client.parse_errors():
        return Calls(calls, sanitize_json_for_postgres(event.provider_metadata))
