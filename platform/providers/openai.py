"""A client for OpenAI's Chat Completions API. It uses no SDK, as compatible servers differ."""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import aiohttp

from providers.models import Provider
from providers.profiles import Profile, find_profile
from providers.protocol import (
    Calls,
    Image,
    ModelError,
    ModelEvent,
    Reasoning,
    Receipt,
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

# How long to wait for the usage and the end of the stream after the answer is complete.
TAIL_SECONDS = 2

_FINISH_REASONS = {
    # This comes first, because Gemini says `function_call_filter: MALFORMED_FUNCTION_CALL`.
    "error": re.compile("error|abort|insufficient_system_resource|malformed"),
    "length": re.compile("length|max_.*tokens|context_window|token_limit"),
    "content_filter": re.compile(
        "filter|safety|recitation|prohibited|blocklist|spii|sensitive|refusal|guardrail"
    ),
}
"""The vendors' words for an answer that ended early. Any other finish reason is a normal end."""
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}


async def list_models(provider: Provider) -> list[str]:
    return await http_client.fetch_models(provider, "/models", headers=headers_for(provider))


async def stream_chat(
    request: Request, body: dict[str, Any] | None = None
) -> AsyncGenerator[ModelEvent, None]:
    provider, parser = request.provider, _StreamParser(request.provider, request.receipt)
    path, body = "/chat/completions", body or build_body(request)
    headers = headers_for(provider)
    async with http_client.stream_events(provider, path, headers, body, in_batches=True) as batches:
        request.receipt.is_accepted = True
        async for batch in batches:
            for piece in parser.read_batch(batch):
                yield piece
            if parser.is_complete:
                if b"[DONE]" not in batch:
                    await _read_tail(batches, parser)
                usage = replace(parser.usage, finish_reason=parser.finish_reason)
                for last in end_answer(request, parser.requested_calls(), usage, parser.has_text):
                    yield last
                return
    raise http_client.interrupted_error()


def headers_for(provider: Provider) -> dict[str, str]:
    return {"Authorization": f"Bearer {provider.api_key}"} if provider.api_key else {}


def mention_json(request: Request) -> Request:
    """Add the word "JSON" if no turn has it, because servers refuse `json_object` without it."""
    wants_json = (request.response_format or {}).get("type") == "json_object"
    if wants_json and not any("json" in t.text.lower() for t in request.turns if t.role != "tool"):
        return request.with_instruction("Answer in JSON.")
    return request


def build_body(request: Request) -> dict[str, Any]:
    profile = find_profile(request.provider.profile, request.provider.base_url)
    request = mention_json(request)
    body: dict[str, Any] = {
        "model": request.model,
        "messages": [_message(turn, request, profile) for turn in request.turns],
        "stream": True,
    }
    if profile.stream_options:
        body["stream_options"] = {"include_usage": True}
    if request.max_tokens:
        body |= dict.fromkeys(profile.limit_fields, request.max_tokens)
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if effort := request.reasoning_effort:
        body |= profile.no_reasoning if effort == "none" else {"reasoning_effort": effort}
    if request.response_format:
        body["response_format"] = request.response_format
    if request.tools:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        )
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if not request.may_call:
            body["tool_choice"] = "none"
    return body


def _message(turn: Turn, request: Request, profile: Profile) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.images:
        text = [{"type": "text", "text": turn.text}] if turn.text else []
        message["content"] = [*text, *map(_image_part, turn.images)]
    if turn.call_id:
        message["tool_call_id"] = _valid_call_id(turn.call_id, profile)
    if turn.role == "assistant" and request.tools and profile.default_reasoning_content:
        message["reasoning_content"] = profile.default_reasoning_content
    if turn.calls:
        stored = turn.provider_metadata.get(request.source)
        if not isinstance(stored, dict) or "protocol" in stored:  # It is not from this protocol.
            stored = {"message": {}, "calls": [{}] * len(turn.calls)}
        calls = [
            _call(call, profile) | more
            for call, more in zip(turn.calls, stored["calls"], strict=True)
        ]
        if signature := profile.default_thought_signature:
            calls[0].setdefault("extra_content", {"google": {"thought_signature": signature}})
        message |= {**stored["message"], "content": turn.text or None, "tool_calls": calls}
    return message


def _call(call: ToolCall, profile: Profile) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments_to_replay())}
    return {"id": _valid_call_id(call.id, profile), "type": "function", "function": function}


def _valid_call_id(call_id: str, profile: Profile) -> str:
    """Replace an id that the server rejects. After a fallback, the id may be another server's."""
    if not profile.call_id or re.fullmatch(profile.call_id, call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _image_part(image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


@dataclass(slots=True)
class _PartialCall:
    index: Any
    id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.fragments)


class _StreamParser:
    def __init__(self, provider: Provider, receipt: Receipt | None = None) -> None:
        self.provider, self._receipt = provider, receipt or Receipt()
        self.is_complete = self.has_text = False
        self.finish_reason = "stop"
        self.usage = Usage()
        self.calls: list[_PartialCall] = []
        self._reasoning_content: list[str] = []
        self._reasoning_details: list[tuple[dict[str, Any], list[str]]] = []
        """Each block, with the fragments of its text."""
        self._kept = http_client.KeptSize()

    def read_batch(self, events: list[bytes]) -> Iterator[Text | Reasoning]:
        """Yield the events' pieces, with neighbours of one kind joined, and then any error."""
        pieces, failure = [], None
        try:
            with http_client.parse_errors():
                for event in events:
                    pieces += self._read(event)
        except ModelError as error:
            failure = error
        for kind, alike in groupby(pieces, type):
            yield kind("".join([piece.text for piece in alike]))
        if failure and not self.is_complete:
            raise failure

    def _read(self, event: bytes) -> list[Text | Reasoning]:
        if event in (b"[DONE]", b""):
            self.is_complete |= bool(event)  # Some servers send no finish reason.
            return []
        chunk = json.loads(event.decode(errors="replace"))
        if chunk.get("error"):
            raise stream_error(event, self.provider)
        choice = (chunk.get("choices") or [{}])[0]
        for place in (chunk.get("x_groq") or {}, choice, chunk):
            if counts := place.get("usage"):
                self.usage = _read_usage(counts)
                fill_receipt(self._receipt, self.usage, counts)
                self._receipt.read_names(chunk)
        if not self._receipt.model:
            self._receipt.read_names(chunk)
        if self.is_complete:
            return []
        pieces = self._read_delta(choice.get("delta") or {})
        if reason := choice.get("finish_reason"):
            self._finish(str(reason)[:100].lower())
        return pieces

    def _read_delta(self, delta: dict[str, Any]) -> list[Text | Reasoning]:
        if len(delta) == 1 and (text := delta.get("content")) and isinstance(text, str):
            self.has_text = True  # Nearly every chunk is like this one.
            return [Text(text)]
        for fragment in delta.get("tool_calls") or ():
            self._add_to_calls(fragment)
        for detail in delta.get("reasoning_details") or ():
            self._add_to_details({**detail})
        if reasoning_content := delta.get("reasoning_content"):
            self._reasoning_content.append(reasoning_content)
        thought = "" + (delta.get("reasoning_content") or delta.get("reasoning") or "")
        pieces = _read_content(delta.get("content"))
        if thought:
            pieces.insert(0, Reasoning(thought))
        if refusal := delta.get("refusal"):
            pieces.append(Text("" + refusal))
        self.has_text = self.has_text or any(isinstance(p, Text) and p.text for p in pieces)
        return [piece for piece in pieces if piece.text]

    def _finish(self, reason: str) -> None:
        kind = next((k for k, words in _FINISH_REASONS.items() if words.search(reason)), "stop")
        if kind == "error":
            raise http_client.interrupted_error()
        self.is_complete, self.finish_reason = True, kind

    def _add_to_details(self, detail: dict[str, Any]) -> None:
        """Store one of OpenRouter's reasoning blocks. A block of text arrives in fragments."""
        last, fragments = self._reasoning_details[-1] if self._reasoning_details else ({}, [])
        name = _DETAIL_TEXTS.get(detail.get("type", ""))
        text = "" + (detail.get(name) or "") if name else ""
        is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if name and is_same and not last.get("signature"):
            changed = {k: v for k, v in detail.items() if v and k != name and v != last.get(k)}
            self._kept.add(len(text) + len(str(changed)))
            last |= changed
            fragments.append(text)
        else:
            self._kept.add(len(str(detail)))
            self._reasoning_details.append((detail, [text]))

    def _add_to_calls(self, fragment: dict[str, Any]) -> None:
        """Merge a streamed fragment into its tool call.

        Some servers send no index, or 0 for every call, so a new id also starts a new call.
        """
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        for call in reversed(self.calls):
            if index in (None, call.index) and call_id in ("", call.id):
                break
        else:
            self.calls.append(call := _PartialCall(index, call_id))
            http_client.check_call_count(len(self.calls))
        function = fragment.get("function") or {}
        arguments = function.get("arguments") or ""
        call.name = call.name or "" + (function.get("name") or "")
        arguments = json.dumps(arguments) if isinstance(arguments, dict) else "" + arguments
        self._kept.add(len(arguments))
        call.fragments.append(arguments)
        if fragment.get("extra_content"):
            call.extras["extra_content"] = fragment["extra_content"]

    def requested_calls(self) -> Calls:
        fields = {
            "reasoning_content": "".join(self._reasoning_content),
            "reasoning_details": [
                block | {_DETAIL_TEXTS[block["type"]]: "".join(texts)} if texts[1:] else block
                for block, texts in self._reasoning_details
            ],
        }
        reasoning = {name: value for name, value in fields.items() if value}
        return Calls(
            tuple(ToolCall(call.id, call.name, call.arguments or "{}") for call in self.calls),
            {"message": reasoning, "calls": [call.extras for call in self.calls]},
        )


def _read_usage(counts: dict[str, Any]) -> Usage:
    read, written, total = (
        http_client.token_count(counts.get(f"{name}_tokens"))
        for name in ("prompt", "completion", "total")
    )
    # Some servers count reasoning only in the total, although they bill it as output.
    return Usage(read, max(written, total - read) if read else written)


def fill_receipt(receipt: Receipt, usage: Usage, counts: dict[str, Any]) -> None:
    """Store a call's counts. Vendors report cached tokens in several places, by several names."""
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    places = [details, counts] if isinstance(details, dict) else [counts]

    def count(*names: str) -> int:
        return max(http_client.token_count(place.get(name)) for place in places for name in names)

    receipt.input_tokens, receipt.output_tokens = usage.input_tokens, usage.output_tokens
    receipt.cache_read_tokens = count(
        "cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"
    )
    receipt.cache_write_tokens = count("cache_write_tokens", "cache_creation_input_tokens")


def _read_content(content: Any) -> list[Text | Reasoning]:
    """Read a delta's content, which is a text or a list of parts."""
    if not isinstance(content, list):
        return [Text("" + (content or ""))]
    pieces: list[Text | Reasoning] = []
    for part in content:
        if part.get("type") == "thinking":
            pieces += [Reasoning(each.text) for each in _read_content(part.get("thinking"))]
        elif part.get("type") in ("text", "output_text", None):
            pieces.append(Text("" + (part.get("text") or "")))
    return pieces


async def _read_tail(batches: AsyncIterator[list[bytes]], parser: _StreamParser) -> None:
    # The answer is already complete, so errors in the rest of the stream do not matter.
    with suppress(TimeoutError, aiohttp.ClientError, ModelError):
        async with asyncio.timeout(TAIL_SECONDS):
            async for batch in batches:
                list(parser.read_batch(batch))
