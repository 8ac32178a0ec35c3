"""Store the files that arrive inside a request, before its message is accepted."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from django.core.files.base import ContentFile

from bots.messages import Inbound, Quoted, Sender
from chat.attachments.linking import discard
from chat.attachments.storage import clean_name, store_upload
from chat.models import Attachment
from pipelines.segments import AttachmentSegment
from tenants.context import Actor
from tenants.unit_of_work import unit_of_work
from tenants.workspaces.quotas import OverQuota


@contextmanager
def store_uploads(
    body: dict[str, Any], workspace_id: UUID, actor: Actor | None = None
) -> Iterator[Inbound]:
    """Store a body's base64 files, then yield its message inside a new unit of work.

    The caller accepts the message in that unit. A quota error is passed on in the message's
    `refusal`, so that a repeat of an accepted message is still recognised.
    """
    sender, segments = body.get("sender", {}), list(body["segments"])
    token = body.get("button_token", "")
    content = json.dumps([sender.get("id"), body["text"], segments], default=bytes.hex) + token
    stored, refusal = [], None
    try:
        for index, segment in enumerate(segments):
            if isinstance(segment, AttachmentSegment) and segment.base64:
                name, file = segment.name or segment.type, ContentFile(segment.base64)
                try:
                    stored.append(str(store_upload(workspace_id, name, file).id))
                except OverQuota as error:
                    refusal = error
                    break
                segments[index] = type(segment)(clean_name(name), stored[-1])
        with unit_of_work(workspace_id, actor=actor):
            yield Inbound(
                text=body["text"],
                segments=segments,
                sender=Sender(
                    sender.get("id", ""),
                    sender.get("name") or "",
                    attributes=sender.get("attributes") or {},
                ),
                reply_to=Quoted(**body["reply_to"]) if body.get("reply_to") else None,
                id=body.get("id"),
                digest=hashlib.sha256(content.encode()).hexdigest(),
                refusal=refusal,
                button_token=token,
            )
    finally:
        if stored:  # A rejected or repeated message leaves its uploads unused.
            with unit_of_work(workspace_id, even_if_suspended=True):
                discard(Attachment.objects.filter(id__in=stored, session=None))
