from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator

from chat.deliveries import send_again
from chat.models import Attachment, Attempt, Delivery, Link, Message, OutboundMessage, Session
from chat.outbound import call_off, reschedule
from tenants.admin_scope import ConfigurationAdmin, ReadOnlyMixin, TenantAdmin
from tenants.scopes import Scope

TRANSCRIPT_LENGTH = 100


def _transcript(rows: Any) -> str:
    newest = list(rows.order_by("-position")[:TRANSCRIPT_LENGTH])
    return render_to_string("chat/transcript.html", {"transcript": newest[::-1]})


class ChatAdmin(ReadOnlyMixin, TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE


@admin.register(Session)
class SessionAdmin(ChatAdmin):
    list_display = ["__str__", "bot", "chat_type", "message_count", "status", "created_at"]
    list_filter = ["status", "chat_type"]
    list_select_related = ["bot"]
    search_fields = ["title", "chat_id"]
    fields = ["id", "bot", "pipeline", "chat_type", "chat_id", "status", "latest_messages"]

    def latest_messages(self, session: Session) -> str:
        return _transcript(Message.objects.filter(session=session))


class UnansweredFilter(admin.SimpleListFilter):
    title, parameter_name = "answer", "unanswered"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "Got none")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.exclude(stopped_by="") if self.value() else queryset


@admin.register(Message)
class MessageAdmin(ChatAdmin):
    list_display = ["beginning", "role", "stopped_by", "reason", "created_at"]
    list_filter = [UnansweredFilter, "role"]
    fields = [
        *("id", "session", "attempt", "role", "sender_id", "sender_name", "text"),
        *("stopped_by", "stop_reason", "created_at"),
    ]

    @admin.display(description="Message")
    def beginning(self, message: Message) -> str:
        return Truncator(message.text[:200]).chars(40) or "(no text)"

    def reason(self, message: Message) -> str:
        return Truncator(message.stop_reason).chars(60)


@admin.register(Link)
class LinkAdmin(ConfigurationAdmin):
    list_display = ["from_workspace", "created_at"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Attempt)
class AttemptAdmin(ChatAdmin):
    list_display = ["__str__", "session", "status", "reason", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    fields = [
        *("id", "session", "pipeline", "status", "error", "progress", "transcript"),
        *("model", "input_tokens", "output_tokens", "created_at", "started_at", "finished_at"),
    ]

    def reason(self, attempt: Attempt) -> str:
        return Truncator(attempt.error).chars(80)

    def progress(self, attempt: Attempt) -> str:
        return "\n".join(f"{step.kind}: {step.text}" for step in attempt.steps.all()) or "-"

    def transcript(self, attempt: Attempt) -> str:
        return _transcript(Message.objects.filter(attempt=attempt))


@admin.register(Delivery)
class DeliveryAdmin(ChatAdmin):
    list_display = ["__str__", "session", "status", "tries", "error", "next_try", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    fields = ["id", "session", "status", "tries", "error", "next_try", "delivered_at", "text"]
    actions = ["send_selected_again"]

    @admin.display(ordering="due_at")
    def next_try(self, delivery: Delivery) -> Any:
        return delivery.due_at

    def text(self, delivery: Delivery) -> str:
        return str(delivery.message.text)

    @admin.action(description="Send again", permissions=["write"])
    def send_selected_again(self, request: HttpRequest, deliveries: Any) -> None:
        for delivery in deliveries.order_by("session_id", "position"):
            send_again(delivery)
        messages.success(request, "Queued to be sent again.")


@admin.register(OutboundMessage)
class OutboundMessageAdmin(ChatAdmin):
    list_display = ["beginning", "session", "send_at", "status", "error"]
    list_filter = ["status"]
    list_select_related = ["session"]
    fields = ["id", "session", "text", "send_at", "status", "error", "message"]
    actions = ["send_now", "call_selected_off"]
    beginning = MessageAdmin.beginning

    @admin.action(description="Send now", permissions=["write"])
    def send_now(self, request: HttpRequest, rows: Any) -> None:
        for row in rows.order_by("session_id", "send_at"):
            reschedule(row, None)

    @admin.action(description="Call off", permissions=["write"])
    def call_selected_off(self, request: HttpRequest, rows: Any) -> None:
        for row in rows.order_by("session_id"):
            call_off(row)


@admin.register(Attachment)
class AttachmentAdmin(ChatAdmin):
    list_display = ["name", "session", "content_type", "size", "status", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    search_fields = ["name"]
    fields = ["id", "name", "session", "content_type", "size", "status", "error", "content"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).exclude(status=Attachment.Status.DISCARDED)

    def content(self, attachment: Attachment) -> str:
        url = reverse("attachment-content", args=[attachment.id])
        link = '<a class="text-primary-600" href="{}?workspace={}">Open</a>'
        return format_html(link, url, attachment.workspace.slug)
