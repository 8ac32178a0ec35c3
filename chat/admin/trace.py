"""The admin page that shows one message's trace."""

from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from chat.attempts.actions import cancel_attempt, replacement_id, retry_once
from chat.inbound.answer_anyway import answer_anyway
from chat.inspection.traces import WAITING, trace
from chat.models import Delivery, Message
from chat.outbound.deliveries import retry_delivery
from chat.outbound.outbox import StillPending
from tenants.admin_base.current_workspace import in_workspace
from tenants.admin_base.other_workspaces import look_in_other_workspaces
from tenants.lib.text import format_duration
from tenants.permissions import Scope


def show_trace(request: Any, message_id: Any) -> HttpResponse:
    may_write = Scope.SESSIONS_WRITE in request.scopes
    if request.method == "POST" and not may_write:
        raise PermissionDenied
    rows = Message.objects.select_related("attempt", "session__bot")
    if (message := rows.filter(id=message_id).first()) is None:
        look_in_other_workspaces(request, Message, message_id)
        return _go_to_replacement(request, message_id)
    if request.method == "POST":
        return redirect("trace", _act(request, message))

    spans = trace(message, show_matches=Scope.CONFIG_READ in request.scopes)
    last = next(each for each in reversed(spans) if each.kind != "feedback")
    context = {
        **admin.site.each_context(request),
        "title": "Trace",
        "message": message,
        "spans": [(each, _since(spans[0].at, each.at)) for each in spans],
        # A page that keeps reloading is hard to read, so do not reload during a long wait.
        "is_under_way": last.state == WAITING and not last.blocked_by,
        "may_write": may_write,
        "may_save_case": Scope.CONFIG_WRITE in request.scopes
        and bool(message.attempt_id or message.role == Message.Role.USER),
        "pipeline_id": message.attempt.pipeline_id if message.attempt else message.pipeline_id,
    }
    return TemplateResponse(request, "chat/trace.html", context)


trace_page = admin.site.admin_view(in_workspace(Scope.SESSIONS_READ)(show_trace))


def _act(request: Any, message: Message) -> UUID:
    """Do what the pressed button asks for, and return the id of the message to show next.

    Retrying an attempt or answering anyway replaces the message with a copy.
    """
    session_id = message.session_id
    if "answer" in request.POST:
        accepted = answer_anyway(session_id, message.id)
        messages.success(request, "The message was queued to be answered.")
        return accepted.message_id
    if "retry" in request.POST and message.attempt_id:
        retried = retry_once(session_id, message.attempt_id)
        messages.success(request, "The message was queued for a new attempt.")
        return retried.message_id
    if "cancel" in request.POST and message.attempt_id:
        if cancel_attempt(session_id, message.attempt_id):
            messages.success(request, "The attempt was told to stop. It will deliver no reply.")
        else:
            messages.warning(request, "The attempt had already ended, so it was not cancelled.")
        return message.id
    deliveries = Delivery.objects.filter(session_id=session_id)
    delivery = get_object_or_404(deliveries, id=request.POST.get("delivery"))
    messages.success(request, send_again(delivery))
    return message.id


def send_again(delivery: Delivery) -> str:
    """Retry a delivery, and return a sentence that says what will happen to it."""
    try:
        is_next = retry_delivery(delivery).due_at is not None
    except StillPending as pending:  # The reply will be sent, which is what was asked for.
        return str(pending)
    when = "" if is_next else ", after an earlier reply"
    if delivery.status == Delivery.Status.DELIVERED:
        return f"Already delivered, and now queued to be sent once more{when}."
    return f"Queued to be sent again{when}."


def _go_to_replacement(request: Any, message_id: UUID) -> HttpResponse:
    """Lead from a message that is gone to its copy, as after a second click or from an old link."""
    wanted = Q(id=replacement_id(message_id))
    with suppress(ValueError):  # A reply has no copy, but its Retry button names the attempt.
        wanted |= Q(attempt_id=replacement_id(UUID(request.POST.get("retry", ""))))
    if copy := Message.objects.filter(wanted).order_by("position").first():
        messages.info(request, "This message has already been asked again. Here is its new trace.")
        return redirect("trace", copy.id)
    messages.warning(request, "This workspace has no such message. It may have been retried.")
    return redirect("admin:chat_message_changelist")


def _since(start: datetime | None, moment: datetime | None) -> str:
    if start and moment and moment > start:
        return f"+{format_duration((moment - start).total_seconds())}"
    return ""
