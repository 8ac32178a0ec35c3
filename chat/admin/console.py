"""The admin page for the chat console. Its scripts use the public API for everything else."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import admin
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template.response import TemplateResponse
from django.urls import reverse

from bots.models import Bot
from chat.desk.queues import MAX_COUNTED
from chat.models import Session
from pipelines.models import Pipeline
from pipelines.segments import MAX_ATTACHMENTS, MAX_BUTTONS, MAX_LABEL_LENGTH
from tenants.admin_base.current_workspace import in_workspace
from tenants.admin_base.other_workspaces import look_in_other_workspaces
from tenants.permissions import Scope

# If the Markdown renderer fails, this still stops a reply from loading external content.
_POLICY = "img-src 'self' blob: data:; media-src 'self'; object-src 'none'; frame-src 'none'"


@admin.site.admin_view
@in_workspace(Scope.SESSIONS_READ)
def console(request: Any) -> HttpResponse:
    with suppress(KeyError, ValueError):  # The page itself reports an id that is not valid.
        if not Session.objects.filter(id=UUID(request.GET["session"])).exists():
            look_in_other_workspaces(request, Session, request.GET["session"])
    pipelines = list(Pipeline.objects.order_by("name", "created_at").values("id", "name", "model"))
    setup = {
        "workspace": request.workspace.slug,
        "userId": request.user.pk,
        "csrfToken": get_token(request),
        "pipelines": {str(pipeline["id"]): pipeline["name"] for pipeline in pipelines},
        "bots": {str(bot_id): name for bot_id, name in Bot.objects.values_list("id", "name")},
        "readOnly": Scope.SESSIONS_WRITE not in request.scopes,
        "contactsUrl": reverse("admin:chat_contact_changelist"),
        "maxButtons": MAX_BUTTONS,
        "maxLabelLength": MAX_LABEL_LENGTH,
        "maxCounted": MAX_COUNTED,
        "maxAttachments": MAX_ATTACHMENTS,
        "maxAttachmentBytes": settings.MAX_ATTACHMENT_BYTES,
    }
    context = {
        **admin.site.each_context(request),
        "title": "Console",
        "pipelines": pipelines,
        "setup": setup,
    }
    headers = {"Content-Security-Policy": _POLICY}
    return TemplateResponse(request, "chat/console.html", context, headers=headers)
