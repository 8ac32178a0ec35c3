from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold.decorators import display

from chat.deliveries import send_again
from chat.models import Attachment, Attempt, Delivery, Link, Message, OutboundMessage
from chat.outbound import call_off, reschedule
from chat.trace_page import show_trace
from tenants.admin_scope import ConfigurationAdmin, ReadOnlyMixin, TenantAdmin
from tenants.scopes import Scope

_COLOURS = {
    **dict.fromkeys(("completed", "delivered", "sent", "ready"), "success"),
    **dict.fromkeys(("queued", "running", "pending", "scheduled"), "info"),
    "failed": "danger",
}


class ChatAdmin(ReadOnlyMixin, TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE

    @display(description="Status", ordering="status", label=_COLOURS)
    def state(self, row: Any) -> tuple[str, str]:
        return row.status, row.get_status_display()


class TracedAdmin(ChatAdmin):
    """Its rows' own page is the trace of a message."""

    def traced(self, row: Any) -> object:
        return row.message_id

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        row = self.get_object(request, object_id)
        if row is None or request.method == "POST":
            return super().change_view(request, object_id, *args, **kwargs)
        return show_trace(request, self.traced(row))


class UnansweredFilter(admin.SimpleListFilter):
    title, parameter_name = "answer", "unanswered"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "Got none")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.exclude(stopped_by="") if self.value() else queryset


@admin.register(Message)
class MessageAdmin(TracedAdmin):
    list_display = ["beginning", "role", "session", "reason", "created_at"]
    list_filter = [UnansweredFilter, "role"]
    list_select_related = ["session"]
    when_empty = "Every message appears here, each with a trace of its way."

    def traced(self, row: Message) -> object:
        return row.id

    @admin.display(description="Message")
    def beginning(self, message: Message) -> str:
        return Truncator(message.text[:200]).chars(40) or "(no text)"

    @admin.display(description="Why it got no answer")
    def reason(self, message: Message) -> str:
        return Truncator(message.stop_reason).chars(60)


@admin.register(Link)
class LinkAdmin(ConfigurationAdmin):
    list_display = ["from_workspace", "created_at"]
    when_empty = "A link lets another workspace's sessions write to this one's."

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Attempt)
class AttemptAdmin(TracedAdmin):
    list_display = ["__str__", "session", "state", "reason", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    when_empty = "An attempt is one run of a pipeline, to answer a message."

    def traced(self, row: Attempt) -> object:
        return row.message_ids[-1]

    def reason(self, attempt: Attempt) -> str:
        return Truncator(attempt.error).chars(80)


@admin.register(Delivery)
class DeliveryAdmin(TracedAdmin):
    list_display = ["__str__", "session", "state", "tries", "error", "next_try", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    actions = ["send_selected_again"]
    when_empty = "Each reply that is sent to a network or a callback appears here."

    @admin.display(ordering="due_at")
    def next_try(self, delivery: Delivery) -> Any:
        return delivery.due_at

    @admin.action(description="Send again", permissions=["write"])
    def send_selected_again(self, request: HttpRequest, deliveries: Any) -> None:
        for delivery in deliveries.order_by("session_id", "position"):
            send_again(delivery)
        messages.success(request, "Queued to be sent again.")


@admin.register(OutboundMessage)
class OutboundMessageAdmin(ChatAdmin):
    list_display = ["beginning", "session", "send_at", "state", "error"]
    list_filter = ["status"]
    list_select_related = ["session"]
    fields = ["id", "session", "text", "send_at", "status", "error", "message"]
    actions = ["send_now", "call_selected_off"]
    when_empty = "Messages that a bot sends unasked, now or later, are made through the REST API."
    beginning = MessageAdmin.beginning

    def suits(self, action: str, row: OutboundMessage) -> bool:
        return row.status != OutboundMessage.Status.SENT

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
    list_display = ["name", "session", "content_type", "size", "state", "created_at"]
    list_filter = ["status"]
    list_select_related = ["session"]
    search_fields = ["name"]
    when_empty = "The images and files of messages appear here."
    fields = ["id", "name", "session", "content_type", "size", "status", "error", "content"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).exclude(status=Attachment.Status.DISCARDED)

    def content(self, attachment: Attachment) -> str:
        url = reverse("attachment-content", args=[attachment.id])
        link = '<a class="text-primary-600" href="{}?workspace={}">Open</a>'
        return format_html(link, url, attachment.workspace.slug)
