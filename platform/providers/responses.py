"""A client for OpenAI's Responses API. It is stateless: the server is asked to store nothing."""

import hashlib
import json
from collections.abc import AsyncGenerator
from typing import Any

from providers import openai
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
from providers.transport.request_body import data_url

MIN_OUTPUT_TOKENS = 16
MAX_CALL_ID_LENGTH = 40
_PROTOCOL = "responses"


async def list_models(provider: Provider) -> list[str]:
    return await openai.list_models(provider)


async def stream_chat(request: Request, body: dict[str, Any]) -> AsyncGenerator[ModelEvent, None]:
    provider, parser = request.provider, _StreamParser(request, body.get("max_output_tokens"))
    async with http_client.stream_events(
        provider, "/responses", openai.headers_for(provider), body
    ) as events:
        request.receipt.is_accepted = True
        async for event in events:
            for piece in parser.read(event):
                yield piece
            if parser.is_complete:
                return
    raise http_client.interrupted_error()


def build_body(request: Request) -> dict[str, Any]:
    turns = openai.mention_json(request).turns
    body: dict[str, Any] = {
        "model": request.model,
        "input": [item for turn in turns for item in _items(turn, request)],
        "stream": True,
        "store": False,
    }
    if request.max_tokens:
        body["max_output_tokens"] = max(request.max_tokens, MIN_OUTPUT_TOKENS)
        if request.max_tokens < MIN_OUTPUT_TOKENS:
            problem = f"The reply's limit was raised to {MIN_OUTPUT_TOKENS}, the server's minimum."
            request.warn("setting_changed", problem)
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.reasoning_effort:
        body["reasoning"] = {"effort": request.reasoning_effort}
    if wanted := request.response_format:
        schema = wanted.get("json_schema")
        body["text"] = {"format": {**(schema or {}), "type": wanted.get("type")}}
    if request.tools:
        body["include"] = ["reasoning.encrypted_content"]
        # Strict mode is this API's default, and it would make every argument required.
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,
            }
            for tool in request.tools
        ]
        if not request.may_call:
            body["tool_choice"] = "none"
    return body


def _items(turn: Turn, request: Request) -> list[dict[str, Any]]:
    if turn.role == "tool":
        call_id = _valid_call_id(turn.call_id)
        return [{"type": "function_call_output", "call_id": call_id, "output": turn.text}]
    calls = [_call_item(call) for call in turn.calls]
    stored = request.stored_output(turn, _PROTOCOL).get("items", ())
    if calls and len(calls) == sum(item["type"] == "function_call" for item in stored):
        return [item | calls.pop(0) if item["type"] == "function_call" else item for item in stored]
    content: Any = turn.text
    if turn.images:
        content = [{"type": "input_text", "text": turn.text}] if turn.text else []
        content += map(_image_part, turn.images)
    message = {"type": "message", "role": turn.role, "content": content}
    return [message, *calls] if content or not calls else calls


def _call_item(call: ToolCall) -> dict[str, Any]:
    return {
        "type": "function_call",
        "call_id": _valid_call_id(call.id),
        "name": call.name,
        "arguments": json.dumps(call.arguments_to_replay()),
    }


def _valid_call_id(call_id: str) -> str:
    """Shorten an id that is too long. After a fallback, the id may be another API's."""
    if len(call_id) <= MAX_CALL_ID_LENGTH:
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:MAX_CALL_ID_LENGTH]


def _image_part(image: Image) -> dict[str, Any]:
    return {"type": "input_image", "image_url": data_url(image), "detail": "auto"}


class _StreamParser:
    def __init__(self, request: Request, limit: Any) -> None:
        self.request, self._limit = request, limit
        self.is_complete = False
        self._items: list[dict[str, Any]] = []
        self._has_text = self._has_refused = False
        self._is_new_paragraph = False
        self._kept, self._streamed_arguments = http_client.KeptSize(), http_client.KeptSize()

    def read(self, event: bytes) -> list[ModelEvent]:
        if event in (b"[DONE]", b""):
            return []
        with http_client.parse_errors():
            data = json.loads(event.decode(errors="replace"))
            if isinstance(response := data.get("response"), dict):
                self._fill_receipt(response)
            match data.get("type") or ("error" if data.get("error") else None):
                case "error":
                    raise self._error(data.get("error") or data)
                case "response.failed":
                    raise self._error(data["response"].get("error") or {"message": ""})
                case "response.output_text.delta":
                    return self._text(data["delta"])
                case "response.refusal.delta":
                    self._has_refused = True
                    return self._text(data["delta"])
                case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                    return [Reasoning("" + data["delta"])]
                case "response.reasoning_summary_part.done":
                    return [Reasoning("\n\n")]
                case "response.function_call_arguments.delta":
                    self._streamed_arguments.add(len(data["delta"]))
                case "response.output_item.done":
                    self._kept.add(len(event))
                    # An item's encrypted reasoning is complete only in this event.
                    self._items.append(dict(data["item"]))
                    self._is_new_paragraph = self._has_text
                case "response.completed" | "response.incomplete":
                    return self._end(data["response"], data["type"] == "response.incomplete")
        return []

    def _fill_receipt(self, response: dict[str, Any]) -> None:
        self.request.receipt.read_names(response)
        if counts := response.get("usage"):
            read, written = (counts.get(f"{name}_tokens") for name in ("input", "output"))
            usage = Usage(http_client.token_count(read), http_client.token_count(written))
            openai.fill_receipt(self.request.receipt, usage, counts)

    def _error(self, cause: Any) -> Exception:
        return stream_error(json.dumps({"error": cause}).encode(), self.request.provider)

    def _text(self, text: str) -> list[ModelEvent]:
        if not text:
            return []
        separator = "\n\n" if self._is_new_paragraph else ""
        self._has_text, self._is_new_paragraph = True, False
        return [Text(separator + text)]

    def _end(self, response: dict[str, Any], is_incomplete: bool) -> list[ModelEvent]:
        items = self._items or response.get("output") or []
        requested = [item for item in items if item["type"] == "function_call"]
        http_client.check_call_count(len(requested))
        # A server that does not stream its text has it only in the finished items.
        events = [] if self._has_text else self._text("\n\n".join(filter(None, map(_text, items))))
        cause = (response.get("incomplete_details") or {}).get("reason")
        statuses = [each.get("status") for each in (response, *requested)]
        counts = response.get("usage") or {}
        written = http_client.token_count(counts.get("output_tokens"))
        # llama.cpp calls a response completed even when the limit has cut it off.
        is_cut = is_incomplete or "incomplete" in statuses or written == self._limit
        if self._has_refused or cause == "content_filter":
            reason = "content_filter"
        else:
            reason = "length" if is_cut else "stop"
        calls = tuple(map(_read_call, requested))
        usage = Usage(
            http_client.token_count(counts.get("input_tokens")),
            written,
            finish_reason=reason,
        )
        metadata = {"protocol": _PROTOCOL, "items": _items_to_replay(items) if calls else []}
        self.is_complete = True
        return events + end_answer(self.request, Calls(calls, metadata), usage, self._has_text)


def _read_call(item: dict[str, Any]) -> ToolCall:
    arguments = item.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(item.get("call_id") or ""), "" + item["name"], text)


def _text(item: dict[str, Any]) -> str:
    parts = item.get("content") or () if item["type"] == "message" else ()
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _items_to_replay(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the output as input items, in order. A call's other fields come from its turn."""
    reasoning = [item for item in items if item["type"] == "reasoning"]
    # The server refuses an item's id without its reasoning, and reasoning without its content.
    is_whole = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
    kept: list[dict[str, Any]] = []
    for item in items:
        new = _pick(item, "type", "id") if reasoning and is_whole else _pick(item, "type")
        if item["type"] == "reasoning" and is_whole:
            kept.append(
                new | {"summary": []} | _pick(item, "summary", "content", "encrypted_content")
            )
        elif item["type"] == "function_call":
            kept.append(new)
        elif text := _text(item):
            part = {"type": "output_text", "text": text, "annotations": []}
            content = (
                {"content": [part], "status": "completed"} if "id" in new else {"content": text}
            )
            kept.append(new | {"role": "assistant"} | content | _pick(item, "phase"))
    while kept[-1]["type"] == "reasoning":  # The server refuses reasoning that nothing follows.
        kept.pop()
    return kept


def _pick(item: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: item[name] for name in names if item.get(name)}
