"""Store a visitor's files, which a later message then carries.

An upload belongs to no session yet. Its token is signed for one visitor, so nobody else can use it.
"""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.signing import BadSignature, Signer
from starlette.responses import Response

from bots.adapters.widget import is_anonymous_visitor
from bots.messages import Segment
from chat.attachments.storage import store_upload
from chat.endpoints.widget.auth import NotOffered, WidgetRequest
from chat.endpoints.widget.limits import check_upload_limits
from chat.endpoints.widget.tokens import signer_of
from chat.models import Attachment
from pipelines.segments import FileSegment, ImageSegment
from tenants.errors import Refusal
from tenants.jobs.event_loop import in_thread_for
from tenants.lib.web.asgi import BodyTooLarge, JsonResponse, limit_body


class FileTooLarge(Refusal):
    status = 413
    code = "attachment_too_large"


class TooManyFiles(Refusal):
    status = 400
    code = "too_many_files"


class FileExpired(Refusal):
    status = 410
    code = "file_expired"

    def __init__(self) -> None:
        super().__init__("A file has expired, was sent already, or is not yours. Upload it again.")


def describe_uploads(call: WidgetRequest) -> dict[str, Any]:
    config = call.config
    return {
        "allowed": config["uploads"],
        "max_bytes": min(config["max_file_mib"] * 2**20, settings.MAX_ATTACHMENT_BYTES),
        "max_files": config["max_files"],
    }


async def upload(call: WidgetRequest) -> Response:
    """Store the request's body as a file. The visitor's limits are checked before it is read."""
    visitor = _require_uploads(call)
    limit = describe_uploads(call)["max_bytes"]
    try:
        request = limit_body(call.request, limit)
        await check_upload_limits(call, visitor)
        content = ContentFile(await request.body())
    except BodyTooLarge:
        raise FileTooLarge(f"The file is larger than {limit / 2**20:g} MiB.") from None
    name, workspace_id = call.request.query_params.get("name", ""), call.workspace_id
    stored = await in_thread_for(workspace_id, store_upload, workspace_id, name, content)
    return JsonResponse({"token": _signer(call, visitor).sign(stored.id.hex)}, 201)


def read_file_tokens(call: WidgetRequest, tokens: list[str]) -> list[UUID]:
    """Return the ids of the visitor's uploads that these tokens stand for, or raise."""
    if not tokens:
        return []
    signer = _signer(call, _require_uploads(call))
    if len(tokens) > (limit := call.config["max_files"]):
        raise TooManyFiles(f"The most files that a message can have is {limit}.", limit=limit)
    try:
        return [UUID(signer.unsign(token)) for token in dict.fromkeys(tokens)]
    except BadSignature:
        raise FileExpired from None


def segments_of_uploads(ids: list[UUID]) -> list[Segment]:
    """Return a segment for each unused upload. This must run in a unit of work."""
    unused = Attachment.objects.filter(id__in=ids, status=Attachment.Status.READY, message=None)
    found = {each.id: each for each in unused.defer("text")}
    if len(found) < len(ids):
        raise FileExpired
    return [
        (ImageSegment if found[key].is_photo else FileSegment)(found[key].name, str(key))
        for key in ids
    ]


def _require_uploads(call: WidgetRequest) -> str:
    """Return the visitor's id, or raise if they may not send files."""
    visitor, allowed = call.visitor(), call.config["uploads"]
    if allowed == "nobody":
        raise NotOffered("This chat does not take files.")
    if allowed == "users" and is_anonymous_visitor(visitor):
        raise NotOffered("This chat takes files only from logged-in users.")
    return visitor


def _signer(call: WidgetRequest, visitor: str) -> Signer:
    return signer_of(call.bot, purpose=f".files.{visitor}")
