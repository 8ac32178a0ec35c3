"""A client for Anthropic's Messages API.

It does not use the SDK, so its requests get the same outbound guard and limits as all others.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any

from providers.compatibility.refused_fields import without_cache_markers
from providers.models import Provider
from providers.protocol import (
    Calls,
    Image,
    ModelEvent,
    Reasoning,
    Request,
    Text,
    ToolCall,
    Turn,
    Usage,
    end_answer,
)
from providers.transport import http_client
from providers.transport.errors import stream_error
from providers.transport.request_body import Base64

# The API requires `max_tokens`, and thinking counts against it.
DEFAULT_MAX_TOKENS = 32_000
SAFE_MAX_TOKENS = 4096  # Every model accepts this many.
_PROTOCOL = "messages"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


async def list_models(provider: Provider) -> list[str]:
    options = {"headers": _headers(provider), "params": {"limit": 1000}}
    return await http_client.fetch_models(provider, "/v1/models", **options)


async def stream_chat(
    request: Request, body: dict[str, Any] | None = None
) -> AsyncGenerator[ModelEvent, None]:
    body = body or build_body(request)
    provider, parser = request.provider, _StreamParser(request, body)
    async with http_client.stream_events(
        provider, "/v1/messages", _headers(provider), body
    ) as events:
        request.receipt.is_accepted = True
        async for event in events:
            for piece in parser.read(event):
                yield piece
            if parser.is_complete:
                return
    raise http_client.interrupted_error()


def _headers(provider: Provider) -> dict[str, str]:
    key = {"x-api-key": provider.api_key} if provider.api_key else {}
    return {"anthropic-version": "2023-06-01", **key}


def build_body(request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": request.model,
        "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS,
        "stream": True,
        "messages": _messages(request),
        **_CACHED,
    }
    # The marker above caches this conversation. This one lets others share the tools and prompt.
    if system := _system(request):
        body["system"] = [{"type": "text", "text": system, **_CACHED}]
    if request.tools:
        body["tools"] = _tools(request)
        if not request.may_call:
            body["tool_choice"] = {"type": "none"}
    if request.temperature is not None:
        body["temperature"] = request.temperature
    output: dict[str, Any] = {}
    if effort := request.reasoning_effort:
        if effort in ("none", "minimal"):
            problem = f"Anthropic's protocol has no reasoning effort “{effort}”, so “low” was used."
            request.warn("setting_changed", problem)
        output["effort"] = "low" if effort in ("none", "minimal") else effort
        if effort != "none":  # Some models think only if they are asked to.
            body["thinking"] = {"type": "adaptive"}
    if schema := (request.response_format or {}).get("json_schema"):
        output["format"] = {"type": "json_schema", "schema": schema.get("schema")}
    return body | {"output_config": output} if output else body


def _system(request: Request) -> str:
    return "\n\n".join(t.text for t in request.turns if t.role == "system" and t.text.strip())


def _tools(request: Request) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]


class _Prefix:
    """A digest of all that a thinking block is bound to: the prompt, the tools and the messages."""

    def __init__(self, request: Request) -> None:
        self._request, self._hash, self._count = request, hashlib.sha256(), 0

    def digest(self, messages: list[Any]) -> str:
        """Return the digest up to the end of `messages`, which may only grow between calls."""
        request = self._request
        start = [] if self._count else [_system(request), _tools(request), request.extra_body]
        for part in (*start, *map(without_cache_markers, messages[self._count :])):
            self._hash.update(json.dumps(part, sort_keys=True, default=Base64.checksum).encode())
        self._count = len(messages)
        return self._hash.hexdigest()


def _messages(request: Request) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    prefix = _Prefix(request)
    for turn in request.turns:
        role = "assistant" if turn.role == "assistant" else "user"
        if turn.role == "system" or not (blocks := _blocks(turn)):
            continue
        if turn.changes_later and messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"][-1] = messages[-1]["content"][-1] | _CACHED
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
            continue
        stored = request.stored_output(turn, _PROTOCOL)
        if stored and stored["prefix"] == prefix.digest(messages):
            blocks = _in_stored_order(blocks, stored["blocks"])
        messages.append({"role": role, "content": blocks})
    return messages


def _in_stored_order(blocks: list[dict[str, Any]], stored: list[Any]) -> list[dict[str, Any]]:
    """Return the thinking, the text and the calls as the model gave them."""
    calls = [block for block in blocks if block["type"] == "tool_use"]
    if len(calls) != sum(block["type"] == "tool_use" for block in stored):
        return blocks
    return [calls.pop(0) if block["type"] == "tool_use" else block for block in stored]


def _blocks(turn: Turn) -> list[dict[str, Any]]:
    if turn.role == "tool":
        result = {"tool_use_id": _valid_call_id(turn.call_id), "content": turn.text}
        return [{"type": "tool_result", **result, "is_error": turn.failed}]
    text = f"{turn.speaker}: {turn.text}" if turn.speaker else turn.text
    return [
        *map(_image_block, turn.images),
        *([{"type": "text", "text": text}] if text.strip() else []),
        *map(_call_block, turn.calls),
    ]


def _image_block(image: Image) -> dict[str, Any]:
    data = Base64(image.content)
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": image.content_type, "data": data},
    }


def _call_block(call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments_to_replay()
    return {
        "type": "tool_use",
        "id": _valid_call_id(call.id),
        "name": call.name,
        "input": arguments,
    }


def _valid_call_id(call_id: str) -> str:
    """Replace characters that Anthropic rejects. After a fallback, the id may be another API's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


class _StreamParser:
    def __init__(self, request: Request, body: dict[str, Any]) -> None:
        self.request, self._body = request, body
        self.is_complete = False
        self._has_text = self._is_new_paragraph = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
        """What the deltas have added, by the block's index and the field's name."""
        self._kept, self._call_count = http_client.KeptSize(), 0
        self._counts: dict[str, int] = {}
        self._stop_reason: str | None = None

    def read(self, event: bytes) -> list[ModelEvent]:
        with http_client.parse_errors():
            data = json.loads(event.decode(errors="replace"))
            match data["type"]:
                case "error":
                    raise stream_error(event, self.request.provider)
                case "message_start":
                    self._update_counts(data["message"])
                case "content_block_start":
                    self._blocks[data["index"]] = dict(data["content_block"])
                    self._kept.add(len(event))
                    self._call_count += data["content_block"].get("type") == "tool_use"
                    http_client.check_call_count(self._call_count)
                    if data["content_block"].get("type") != "text":
                        self._is_new_paragraph = self._has_text
                case "content_block_delta":
                    return self._extend(data["index"], data["delta"])
                case "message_delta":
                    self._stop_reason = data["delta"].get("stop_reason") or self._stop_reason
                    self._update_counts(data)
                case "message_stop":
                    return self._end()
        return []

    def _update_counts(self, data: dict[str, Any]) -> None:
        """Store the token counts. Each is a running total, so it replaces the previous value."""
        counts = data.get("usage") or {}
        for name in filter(counts.get, (*_INPUT_COUNTS, "output_tokens")):
            self._counts[name] = http_client.token_count(counts[name])
        receipt = self.request.receipt
        receipt.read_names({**counts, "model": data.get("model")})
        receipt.input_tokens = sum(self._counts.get(name, 0) for name in _INPUT_COUNTS)
        receipt.output_tokens = self._counts.get("output_tokens", 0)
        receipt.cache_read_tokens = self._counts.get("cache_read_input_tokens", 0)
        receipt.cache_write_tokens = self._counts.get("cache_creation_input_tokens", 0)
        if isinstance(writes := counts.get("cache_creation"), dict):
            for_an_hour = writes.get("ephemeral_1h_input_tokens")
            receipt.hour_cache_write_tokens = http_client.token_count(for_an_hour)

    def _extend(self, index: int, delta: dict[str, Any]) -> list[ModelEvent]:
        if index not in self._blocks:
            raise KeyError(index)
        if name := _DELTA_FIELDS.get(delta["type"]):
            self._fragments[index, name].append("" + delta[name])
            self._kept.add(0 if name in ("text", "thinking") else len(delta[name]))
        if name == "text":
            separator = "\n\n" if self._is_new_paragraph else ""
            self._has_text, self._is_new_paragraph = self._has_text or bool(delta[name]), False
            return [Text(separator + delta[name])]
        return [Reasoning(delta[name])] if name == "thinking" else []

    def _end(self) -> list[ModelEvent]:
        # `pause_turn` is only for server-side tools, and the request offers none.
        if self._stop_reason in (None, "pause_turn"):
            raise http_client.interrupted_error()
        self.is_complete = True
        for (index, name), fragments in self._fragments.items():
            self._blocks[index][name] = self._blocks[index].get(name, "") + "".join(fragments)
        read = sum(self._counts.get(name, 0) for name in _INPUT_COUNTS)
        reason = _FINISH_REASONS.get(self._stop_reason or "", "stop")
        usage = Usage(read, self._counts.get("output_tokens", 0), finish_reason=reason)
        calls = tuple(
            ToolCall(
                str(b["id"]),
                str(b["name"]),
                b.get("partial_json") or json.dumps(b.get("input", {})),
            )
            for b in self._of_type("tool_use")
        )
        metadata = self._metadata() if calls else None
        return end_answer(self.request, Calls(calls, metadata), usage, self._has_text)

    def _metadata(self) -> dict[str, Any]:
        """Return the blocks in order. A call's fields come from its turn when it is replayed."""
        blocks = [
            {"type": "tool_use"} if block["type"] == "tool_use" else block
            for block in self._of_type("text", "tool_use", *_THINKING)
            if block["type"] != "text" or block.get("text", "").strip()
        ]
        prefix = _Prefix(self.request).digest(self._body["messages"])
        return {"protocol": _PROTOCOL, "prefix": prefix, "blocks": blocks}

    def _of_type(self, *types: str) -> list[dict[str, Any]]:
        return [block for block in self._blocks.values() if block.get("type") in types]
