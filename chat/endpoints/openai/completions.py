"""Respond with a reply as a chat completion, either whole or streamed in chunks."""

import json
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from chat.endpoints.openai.errors import format_error
from chat.endpoints.openai.parsing import CompletionRequest
from chat.endpoints.openai.waiting import (
    StreamEncoder,
    await_whole_reply,
    event_stream,
    warnings_field,
)
from chat.endpoints.wait_for_reply import PendingReply, Reply
from tenants.errors import Refusal
from tenants.lib.web.asgi import JsonResponse

_DONE = b"data: [DONE]\n\n"


async def whole_response(
    request: Request, completion: CompletionRequest, pending: PendingReply
) -> Response:
    reply = await await_whole_reply(request, pending)
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": reply.text, "refusal": None},
        "logprobs": None,
        "finish_reason": reply.finish_reason,
    }
    head = _head("chat.completion", completion, pending)
    return JsonResponse(
        {**head, "choices": [choice], "usage": _usage(reply), **warnings_field(reply)}
    )


def streamed_response(completion: CompletionRequest, pending: PendingReply) -> Response:
    return event_stream(_ChunkEncoder(completion, pending), pending)


class _ChunkEncoder(StreamEncoder):
    def __init__(self, completion: CompletionRequest, pending: PendingReply) -> None:
        self._include_usage = completion.include_usage
        self._head = _head("chat.completion.chunk", completion, pending)
        if completion.include_usage:
            self._head["usage"] = None

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def delta(self, text: str) -> bytes:
        return self._chunk({"content": text})

    def ending(self, reply: Reply) -> bytes:
        last = self._chunk({}, reply.finish_reason, **warnings_field(reply))
        if self._include_usage:
            last += _event({**self._head, "choices": [], "usage": _usage(reply)})
        return last + _DONE

    def failure(self, refusal: Refusal) -> bytes:
        return _event(format_error(refusal)[1]) + _DONE

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _event({**self._head, "choices": [choice], **more})


def _head(kind: str, completion: CompletionRequest, pending: PendingReply) -> dict[str, Any]:
    completion_id = f"chatcmpl-{pending.accepted.message_id.hex}"
    return {
        "id": completion_id,
        "object": kind,
        "created": int(time.time()),
        "model": completion.model,
    }


def _usage(reply: Reply) -> dict[str, int]:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }


def _event(value: Any) -> bytes:
    return b"data: %s\n\n" % json.dumps(value).encode()
