"""The widget's views. The visitor's token alone decides which session a request can use."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack
from hashlib import sha256
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.http import content_disposition_header
from rest_framework import serializers
from starlette.responses import Response

from bots.adapters.widget import WidgetConfig
from bots.languages import translate, widget_texts
from bots.messages import Chat, ChatType, Inbound
from chat.api.attachments import SANDBOX_HEADERS
from chat.attachments.storage import open_file
from chat.attempts.actions import cancel_attempt
from chat.desk.takeover import DEFAULT_NAME
from chat.endpoints.widget.auth import WidgetRequest, session_of
from chat.endpoints.widget.desk import offers_handoff
from chat.endpoints.widget.limits import check_message_limits
from chat.endpoints.widget.tokens import new_token
from chat.endpoints.widget.uploads import describe_uploads, read_file_tokens, segments_of_uploads
from chat.inbound.accept import Accepted, AcceptOptions, accept, lock_chat_session
from chat.models import Attachment, Message, Receipt
from pipelines.segments import TextSegment
from tenants.api.fields import ExternalIdField
from tenants.api.parsers import parse_json_object
from tenants.errors import Invalid, NotFound
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import ClosingStreamingResponse, JsonResponse, limit_body

CHUNK_BYTES = 2**16
"""A slow client must read this much within one allowed pause."""


class SendSerializer(serializers.Serializer):
    id = ExternalIdField()
    text = serializers.CharField(default="", allow_blank=True)
    files = serializers.ListField(child=serializers.CharField(max_length=200), default=list)
    button_token = serializers.CharField(default="", max_length=200)

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        if bool(body["text"] or body["files"]) == bool(body["button_token"]):
            raise serializers.ValidationError({"text": "Give text or files, or a `button_token`."})
        return body


async def describe(call: WidgetRequest) -> Response:
    public = ("title", "greeting", "color", "max_message_length")
    more = ("logo_url", "position", "suggested_questions", "ratings")
    config = {name: value for name, value in call.config.items() if name in (*public, *more)}
    config |= {"handoff": offers_handoff(call), "uploads": describe_uploads(call)}
    language = call.language() or call.bot.language
    for name in ("title", "greeting"):  # Only the defaults have translations.
        if config[name] == WidgetConfig.base_fields[name].initial:
            config[name] = translate(language, config[name])
    config["staff_names"] = {DEFAULT_NAME: call.bot.wording(language).text("staff_name")}
    return JsonResponse(config | widget_texts(language))


async def new_visitor(call: WidgetRequest) -> Response:
    return JsonResponse({"token": new_token(call.bot)}, 201)


async def send(call: WidgetRequest) -> Response:
    sender = call.sender()
    visitor = sender.id
    body = SendSerializer().run_validation(parse_json_object(await limit_body(call.request).body()))
    if len(body["text"]) > (limit := call.bot.config["max_message_length"]):
        raise Invalid(f"A message can be {limit:,} characters long at most.", field="text")

    def is_repeat() -> bool:
        session = session_of(call.bot, visitor)
        return bool(session and Receipt.objects.filter(session=session, client_id=body["id"]))

    # A repeat is not rate limited, so that the client learns that its message was stored.
    upload_ids = []
    if not await in_unit(call.workspace_id, is_repeat):
        upload_ids = read_file_tokens(call, body["files"])
        await check_message_limits(call, visitor)
    text, token = body["text"], body["button_token"]
    content = "\0".join([text, token, *body["files"]]).rstrip("\0")
    digest = sha256(content.encode()).hexdigest()
    options = AcceptOptions(may_reject=False, language=call.language())

    def store() -> Accepted:
        with lock_chat_session(call.bot, Chat(ChatType.PERSON, visitor)) as session:
            # A repeat may have overtaken this request, and used the files.
            segments = segments_of_uploads(upload_ids) if upload_ids and not is_repeat() else []
            if segments and text:
                segments.insert(0, TextSegment(text))
            inbound = Inbound(
                text,
                segments=segments,
                sender=sender,
                id=body["id"],
                digest=digest,
                button_token=token,
            )
            return accept(session, inbound, options)

    stored = await in_unit(call.workspace_id, store)
    return JsonResponse({"message_id": stored.message_id, "duplicate": stored.duplicate}, 202)


async def stop(call: WidgetRequest, attempt_id: UUID) -> Response:
    visitor = call.visitor()

    def cancel() -> bool:
        if session := session_of(call.bot, visitor):
            return cancel_attempt(session.id, attempt_id)
        raise NotFound("There is no such attempt in this session.")

    return JsonResponse({"stopped": await in_unit(call.workspace_id, cancel)})


async def download(call: WidgetRequest, attachment_id: UUID) -> Response:
    visitor = call.visitor()

    def find() -> Attachment:
        ready = Attachment.objects.filter(id=attachment_id, status=Attachment.Status.READY)
        visible = Message.objects.filter(
            Q(role=Message.Role.ASSISTANT) | Q(role=Message.Role.USER, sender_id=visitor),
            session=session_of(call.bot, visitor),
        )
        if attachment := ready.filter(message_id__in=visible.values("id")).first():
            return attachment
        raise NotFound("There is no such file in this conversation.")

    attachment = await in_unit(call.workspace_id, find)
    headers = {
        # The widget opens this as a blob in the host site's origin, where it must never render as a
        # page.
        "content-type": "application/octet-stream",
        "content-security-policy": SANDBOX_HEADERS["Content-Security-Policy"],
        "content-disposition": content_disposition_header(True, attachment.name) or "",
        "content-length": str(attachment.size),
    }
    resources = ExitStack()
    file = resources.enter_context(await asyncio.to_thread(open_file, attachment))

    async def chunks() -> AsyncGenerator[bytes, None]:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield chunk

    return ClosingStreamingResponse(chunks(), headers, resources)
