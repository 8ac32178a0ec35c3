"""The views for OpenAI's chat completion, response and model requests."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from starlette.requests import Request
from starlette.responses import Response

from bots.models import Bot
from chat.endpoints.openai import completions, responses
from chat.endpoints.openai.actions import accept_from_openai
from chat.endpoints.openai.errors import ModelNotFound
from chat.endpoints.openai.parsing import CompletionRequest, read_request, read_responses_request
from chat.endpoints.routing import require_method, response_headers
from chat.endpoints.wait_for_reply import PendingReply, raise_if_no_reply
from chat.inbound.admission import RequestKind, admitted
from chat.sessions.actions import AttemptInProgress
from tenants.auth.access import Access, authenticate_key, key_digest
from tenants.auth.callers import known_workspace
from tenants.jobs.event_loop import in_thread, in_unit
from tenants.lib.text import sanitize_for_postgres
from tenants.lib.web.asgi import JsonResponse, cancel_on_disconnect, limit_body, release_body
from tenants.permissions import Scope
from tenants.workspaces.quotas import OverQuota

MAX_INLINE_PARSE_BYTES = 2**16


async def complete(request: Request) -> Response:
    """Respond to `/v1/chat/completions` with the reply, whole or streamed."""
    completion, pending = await _accept(request, read_request)
    if completion.stream:
        return completions.streamed_response(completion, pending)
    whole = completions.whole_response(request, completion, pending)
    return await cancel_on_disconnect(request, whole)


async def create_response(request: Request) -> Response:
    """Respond to `/v1/responses` with the reply, whole or streamed."""
    completion, pending = await _accept(request, read_responses_request)
    if completion.stream:
        return responses.streamed_response(completion, pending)
    whole = responses.whole_response(request, completion, pending)
    return await cancel_on_disconnect(request, whole)


async def _accept(
    request: Request, parse: Callable[[bytes, str], CompletionRequest]
) -> tuple[CompletionRequest, PendingReply]:
    """Parse the request and accept its question. Raise if the question will get no reply."""
    require_method(request, "POST")
    if not known_workspace(digest := _key_digest(request)):  # A stranger's body is not read.
        async with admitted(RequestKind.ORDINARY, digest):
            await _authenticate(request)
    limit = settings.MAX_BODY_BYTES + settings.MAX_ATTACHMENT_BYTES * 3 // 2
    raw = await limit_body(request, limit).body()
    async with admitted(RequestKind.MESSAGE, digest):
        accepted = await _accept_body(request, raw, parse)
    release_body(request)
    return accepted


async def _accept_body(
    request: Request, raw: bytes, parse: Callable[[bytes, str], CompletionRequest]
) -> tuple[CompletionRequest, PendingReply]:
    access = await _authenticate(request)
    read = partial(parse, raw, request.headers.get("idempotency-key", ""))
    completion = await asyncio.to_thread(read) if len(raw) > MAX_INLINE_PARSE_BYTES else read()

    # The message may be stored after this point, and an SDK's retry would store it again.
    response_headers(request)["x-should-retry"] = "false"
    try:
        pending = await accept_from_openai(access, completion)
    except (OverQuota, AttemptInProgress):
        del response_headers(request)["x-should-retry"]
        raise
    response_headers(request)["x-manyroom-session-id"] = str(pending.accepted.session_id)
    raise_if_no_reply(pending)
    return completion, pending


async def list_models(request: Request) -> Response:
    return JsonResponse({"object": "list", "data": await _models(request)})


async def show_model(request: Request, name: str) -> Response:
    if not (models := await _models(request, name=sanitize_for_postgres(name))):
        raise ModelNotFound(name)
    return JsonResponse(models[0])


async def _models(request: Request, **lookup: Any) -> list[dict[str, Any]]:
    require_method(request, "GET")

    def read() -> list[Any]:
        bots = Bot.objects.filter(enabled=True, **lookup).order_by("name")
        return list(bots.values_list("name", "created_at"))

    async with admitted(RequestKind.ORDINARY, _key_digest(request)):
        access = await _authenticate(request)
        if access.bot_id:
            lookup["id"] = access.bot_id
        rows = await in_unit(access.workspace_id, read)
    return [
        {
            "id": name,
            "object": "model",
            "created": int(created_at.timestamp()),
            "owned_by": "manyroom",
        }
        for name, created_at in rows
    ]


def _key_digest(request: Request) -> str:
    return key_digest(request.headers.get("authorization", ""))


async def _authenticate(request: Request) -> Access:
    authorization = request.headers.get("authorization", "")
    return await in_thread(authenticate_key, authorization, [Scope.MESSAGES_SEND])
