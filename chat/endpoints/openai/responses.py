"""Respond with a reply in the Responses protocol, either whole or as a stream of events."""

import json
import time
from itertools import count
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from chat.endpoints.openai.errors import format_error
from chat.endpoints.openai.parsing import CompletionRequest
from chat.endpoints.openai.references import ITEM_PREFIX, RESPONSE_PREFIX
from chat.endpoints.openai.waiting import (
    StreamEncoder,
    await_whole_reply,
    event_stream,
    warnings_field,
)
from chat.endpoints.wait_for_reply import PendingReply, Reply
from tenants.errors import Refusal
from tenants.lib.web.asgi import JsonResponse

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The protocol has a closed list of codes for a failed response. The `error` event has the real one.
_FAILURE_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}


async def whole_response(
    request: Request, completion: CompletionRequest, pending: PendingReply
) -> Response:
    encoder = _ResponseEncoder(completion, pending)
    return JsonResponse(encoder.finished(await await_whole_reply(request, pending)))


def streamed_response(completion: CompletionRequest, pending: PendingReply) -> Response:
    return event_stream(_ResponseEncoder(completion, pending), pending)


class _ResponseEncoder(StreamEncoder):
    """Encodes a response whose output is one message with one text part."""

    def __init__(self, completion: CompletionRequest, pending: PendingReply) -> None:
        question_id = pending.accepted.message_id.hex
        self._item_id = ITEM_PREFIX + question_id
        self._place = {"item_id": self._item_id, "output_index": 0, "content_index": 0}
        self._numbers = count()
        chat_format = completion.response_format or {"type": "text"}
        self._unfinished = {
            "id": RESPONSE_PREFIX + question_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": completion.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "previous_response_id": completion.previous_response_id or None,
            "text": {"format": {"type": chat_format["type"], **chat_format.get("json_schema", {})}},
            "parallel_tool_calls": False,
            "tool_choice": "none",
            "tools": [],
        }

    def finished(self, reply: Reply) -> dict[str, Any]:
        reason = _INCOMPLETE_REASONS.get(reply.finish_reason)
        status = "incomplete" if reason else "completed"
        return {
            **self._unfinished,
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [self._item(status, [_text_part(reply.text)])],
            "usage": _usage(reply),
            **warnings_field(reply),
        }

    def opening(self) -> bytes:
        item = self._item("in_progress", [])
        return (
            self._event("response.created", response=self._unfinished)
            + self._event("response.in_progress", response=self._unfinished)
            + self._event("response.output_item.added", output_index=0, item=item)
            + self._event("response.content_part.added", **self._place, part=_text_part(""))
        )

    def delta(self, text: str) -> bytes:
        return self._event("response.output_text.delta", **self._place, delta=text, logprobs=[])

    def ending(self, reply: Reply) -> bytes:
        response = self.finished(reply)
        (item,) = response["output"]
        return (
            self._event("response.output_text.done", **self._place, text=reply.text, logprobs=[])
            + self._event("response.content_part.done", **self._place, part=item["content"][0])
            + self._event("response.output_item.done", output_index=0, item=item)
            + self._event(f"response.{response['status']}", response=response)
        )

    def failure(self, refusal: Refusal) -> bytes:
        status, body = format_error(refusal)
        # OpenAI documents these fields at the top level, but some clients read them under `error`.
        fields = {name: body["error"][name] for name in ("code", "message", "param")}
        error = {"code": _FAILURE_CODES.get(status, "server_error"), "message": fields["message"]}
        response = {**self._unfinished, "status": "failed", "error": error}
        return self._event("error", **fields, **body) + self._event(
            "response.failed", response=response
        )

    def _item(self, status: str, content: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "id": self._item_id,
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def _event(self, kind: str, **fields: Any) -> bytes:
        data = json.dumps({"type": kind, "sequence_number": next(self._numbers), **fields})
        return f"event: {kind}\ndata: {data}\n\n".encode()


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
