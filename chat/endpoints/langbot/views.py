"""The views for LangBot's push, sync and reset requests."""

import asyncio
from functools import partial
from typing import Any
from uuid import UUID

from starlette.requests import Request
from starlette.responses import Response

from bots.adapters.langbot import LangBotAdapter, accepted_id, message_chain_of
from bots.messages import Chat, OutboundFile, attachment_ids
from bots.models import Bot
from chat.attachments.storage import open_file
from chat.endpoints.bot_lookup import find_public_bot
from chat.endpoints.langbot import actions
from chat.endpoints.langbot.parsing import read_chat, read_inbound
from chat.endpoints.routing import require_method
from chat.endpoints.wait_for_reply import (
    Failed,
    NoReply,
    PendingReply,
    await_reply,
    with_files_stored,
)
from chat.inbound.admission import RequestKind
from chat.models import Attachment
from tenants.api.parsers import parse_json_object
from tenants.errors import Refusal
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import JsonResponse, cancel_on_disconnect, limit_body, release_body


async def push(request: Request, bot_id: UUID) -> Response:
    """Accept a message. Its reply goes to the bot's callback."""
    chat, received = await _accept_request(request, bot_id, is_sync=False)
    message_id = accepted_id(received.pending.accepted.message_id)
    data = {"accepted_message_id": message_id, "aggregating": True}
    return JsonResponse(_success("accepted", chat, data), 202)


async def sync(request: Request, bot_id: UUID) -> Response:
    """Accept a message and wait for its reply. If the wait ends first, the callback gets it."""
    chat, received = await _accept_request(request, bot_id, is_sync=True)
    release_body(request)
    pending, workspace_id = received.pending, received.pending.access.workspace_id

    async def wait_for_chain() -> list[dict[str, Any]]:
        try:
            chain = await asyncio.wait_for(_chain_for(pending), actions.SYNC_SECONDS)
            await in_unit(workspace_id, actions.mark_reply_returned, received)
        except TimeoutError:
            chain = []
            await in_unit(workspace_id, actions.leave_to_callback, received)
        return chain

    try:
        chain = await cancel_on_disconnect(request, wait_for_chain())
    except BaseException:  # This includes the cancellation at shutdown.
        await in_unit(workspace_id, actions.leave_to_callback, received)
        raise
    data = {"reply_to": accepted_id(pending.accepted.message_id), "message": chain}
    return JsonResponse(_success("ok", chat, data))


async def reset(request: Request, bot_id: UUID) -> Response:
    workspace_id, bot, chat, _ = await _verify_request(request, bot_id, RequestKind.ORDINARY)
    removed = await in_unit(workspace_id, actions.reset_chat, bot, chat)
    return JsonResponse(_success("reset", chat, {"removed": removed}))


def format_error(refusal: Refusal) -> tuple[int, dict[str, Any]]:
    """Return the status and body of an error in LangBot's format.

    Clients treat a 409 as "already accepted", so any other conflict is reported as 403.
    """
    is_other_conflict = refusal.status == 409 and not isinstance(refusal, actions.Duplicate)
    status = 403 if is_other_conflict else refusal.status
    return status, {"code": status * 100 + 1, "msg": str(refusal), "data": None}


async def _verify_request(
    request: Request, bot_id: UUID, kind: RequestKind
) -> tuple[UUID, Bot, Chat, dict[str, Any]]:
    """Verify the request, and return its workspace id, bot, chat and body."""
    require_method(request, "POST")
    raw = await limit_body(request).body()
    workspace_id, bot = await find_public_bot(bot_id, LangBotAdapter, request_kind=kind)
    LangBotAdapter(bot).verify(request.headers, raw)
    body = parse_json_object(raw)
    return workspace_id, bot, read_chat(body, bot.config["default_session_type"]), body


async def _accept_request(
    request: Request, bot_id: UUID, *, is_sync: bool
) -> tuple[Chat, actions.Received]:
    workspace_id, bot, chat, body = await _verify_request(request, bot_id, RequestKind.MESSAGE)
    inbound = read_inbound(body, chat, request.headers.get("x-lb-idempotency-key", ""))
    accept = partial(actions.accept_from_langbot, bot, chat, is_sync=is_sync)
    received = await with_files_stored(workspace_id, inbound, accept)
    if received.pending.accepted.duplicate:
        raise actions.Duplicate("idempotency key already accepted")
    return chat, received


async def _chain_for(pending: PendingReply) -> list[dict[str, Any]]:
    """Wait for the reply, and return the message chain that a callback would have carried."""
    try:
        reply = await await_reply(pending)
    except NoReply as reason:
        return await message_chain_of(reason.notice if isinstance(reason, Failed) else "")
    ids = attachment_ids(reply.segments)
    files = await in_unit(pending.access.workspace_id, _files, ids) if ids else []
    return await message_chain_of(reply.text, files)


def _files(ids: list[str]) -> list[OutboundFile]:
    return [
        OutboundFile(each.name, each.is_image, partial(asyncio.to_thread, _content_of, each))
        for each in Attachment.objects.filter(id__in=ids).order_by("created_at")
    ]


def _content_of(attachment: Attachment) -> bytes:
    with open_file(attachment) as file:
        return bytes(file.read())


def _success(msg: str, chat: Chat, data: dict[str, Any]) -> dict[str, Any]:
    return {"code": 0, "msg": msg, "data": {"session_id": chat.id, **data}}
