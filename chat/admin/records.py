"""The admin lists of messages, attempts, deliveries, scheduled messages, attachments and links."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.timezone import localtime
from unfold.decorators import display

from chat.admin.trace import send_again, show_trace
from chat.models import Attachment, Attempt, Delivery, Link, Message, OutboundMessage
from chat.outbound.scheduled import cancel_scheduled, reschedule
from pipelines.segments import describe_buttons, parse_segments
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.model_admin import ConfigurationAdmin, ReadOnlyMixin, TenantAdmin
from tenants.errors import Refusal
from tenants.lib.money import format_cost
from tenants.lib.text import format_duration
from tenants.permissions import Scope

_COLOURS = {
    **dict.fromkeys(("completed", "delivered", "sent", "ready"), "success"),
    **dict.fromkeys(("queued", "running", "pending", "scheduled"), "info"),
    **dict.fromkeys(("failed", "failing"), "danger"),
}


def _excerpt(text: str) -> str:
    return Truncator(text[:200]).chars(40) or "(no text)"


class ChatAdmin(ReadOnlyMixin, TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    sortable_by = ["time"]  # No other order has an index.
    list_select_related: list[str] = []
    prefetched = ["session"]
    """Relations to prefetch. A join would make the planner sort the whole table for one page."""

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).prefetch_related(*self.prefetched)

    @admin.display(description="Session")
    def in_session(self, row: Any) -> str:
        return Truncator(str(row.session or "-")).chars(40)

    @admin.display(ordering="created_at")
    def time(self, row: Any) -> Any:
        return row.created_at

    @display(description="Status", label=_COLOURS)
    def state(self, row: Any) -> tuple[str, str]:
        return row.status, row.get_status_display()


class TracedAdmin(ChatAdmin):
    """An admin whose detail page is the trace of a message."""

    def traced(self, row: Any) -> object:
        """Return the id of the message to trace for this row."""
        return row.message_id

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        row = self.get_object(request, object_id)
        if row is None or request.method == "POST":
            return super().change_view(request, object_id, *args, **kwargs)
        return show_trace(request, self.traced(row))


class UnansweredFilter(admin.SimpleListFilter):
    title, parameter_name = "answer", "unanswered"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "Unanswered")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.exclude(stopped_by="") if self.value() else queryset


@admin.register(Message)
class MessageAdmin(TracedAdmin):
    list_display = ["beginning", "role", "in_session", "reason", "time"]
    list_filter = [UnansweredFilter, "role"]
    empty_list_text = "Every message appears here, with a trace of how it was handled."

    def traced(self, row: Message) -> object:
        return row.id

    @admin.display(description="Message")
    def beginning(self, message: Message) -> str:
        return _excerpt(message.text)

    @admin.display(description="Why unanswered")
    def reason(self, message: Message) -> str:
        return Truncator(message.stop_detail or message.stop_reason or "-").chars(60)


@admin.register(Link)
class LinkAdmin(ConfigurationAdmin):
    list_display = ["from_workspace", "created_at"]
    delete_warning = "That workspace's sessions can no longer send messages to this workspace."
    empty_list_text = "A link lets another workspace's sessions send messages to this workspace."

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class WarningsFilter(admin.SimpleListFilter):
    title, parameter_name = "warnings", "warned"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "With warnings")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.exclude(warnings=[]) if self.value() else queryset


@admin.register(Attempt)
class AttemptAdmin(TracedAdmin):
    list_display = [
        "in_session",
        "state",
        "model",
        "took",
        "spent",
        "reason",
        "warning_codes",
        "time",
    ]
    list_filter = ["status", WarningsFilter]
    empty_list_text = "An attempt is one run of a pipeline, to answer a message."

    def traced(self, row: Attempt) -> object:
        return row.message_ids[-1]

    def took(self, attempt: Attempt) -> str:
        end = attempt.finished_at
        return format_duration((end - attempt.created_at).total_seconds()) if end else "-"

    @admin.display(description="Cost")
    def spent(self, attempt: Attempt) -> str:
        return format_cost(attempt.cost, attempt.known_cost) if attempt.finished_at else "-"

    @admin.display(description="Warnings")
    def warning_codes(self, attempt: Attempt) -> str:
        codes = dict.fromkeys(warning["code"] for warning in attempt.warnings)
        return Truncator(", ".join(codes) or "-").chars(60)

    @admin.display(description="Error")
    def reason(self, row: Any) -> str:
        return Truncator(row.error or "-").chars(80)


@admin.register(Delivery)
class DeliveryAdmin(TracedAdmin):
    list_display = ["reply", "in_session", "state", "tries", "reason", "next_try", "time"]
    prefetched = ["session", "message"]
    list_filter = ["status"]
    actions = ["send_selected_again"]
    empty_list_text = "Each reply that is sent to a network or a callback appears here."
    reason = AttemptAdmin.reason

    @display(description="Status", label=_COLOURS)
    def state(self, row: Delivery) -> tuple[str, str]:
        if row.status == Delivery.Status.PENDING and row.error:
            return "failing", "Failing"
        return row.status, row.get_status_display()

    def reply(self, delivery: Delivery) -> str:
        return _excerpt(delivery.message.text)

    def next_try(self, delivery: Delivery) -> str:
        return f"{localtime(delivery.due_at):%H:%M:%S}" if delivery.due_at else "-"

    @admin.action(description="Send again", permissions=["write"])
    def send_selected_again(self, request: HttpRequest, deliveries: Any) -> None:
        run_for_each(request, deliveries.order_by("session_id", "position"), send_again, self.reply)


@admin.register(OutboundMessage)
class OutboundMessageAdmin(ChatAdmin):
    list_display = ["beginning", "in_session", "send_at", "state", "reason"]
    sortable_by = ["send_at"]
    list_filter = ["status"]
    fields = ["text", "buttons", "session", "send_at", "status", "error", "message", "id"]
    actions = ["send_now", "call_selected_off"]
    empty_list_text = "Use the REST API to have a bot send a message, now or at a scheduled time."
    beginning, reason = MessageAdmin.beginning, AttemptAdmin.reason

    def buttons(self, row: OutboundMessage) -> str:
        lines = "\n".join(describe_buttons(parse_segments(row.segments))) or "-"
        return format_html('<span class="mr-text" dir="auto">{}</span>', lines)

    def action_applies_to(self, action: str, row: OutboundMessage) -> bool:
        return row.status != OutboundMessage.Status.SENT

    @admin.action(description="Send now", permissions=["write"])
    def send_now(self, request: HttpRequest, rows: Any) -> None:
        def send(row: OutboundMessage) -> str:
            if (result := reschedule(row, None)).status == OutboundMessage.Status.FAILED:
                raise Refusal(result.error)
            return "Queued to be sent now."

        run_for_each(request, rows.order_by("session_id", "send_at"), send, self.beginning)

    @admin.action(description="Cancel sending", permissions=["write"])
    def call_selected_off(self, request: HttpRequest, rows: Any) -> None:
        def cancel(row: OutboundMessage) -> str:
            cancel_scheduled(row)
            return "Cancelled, and will not be sent."

        run_for_each(request, rows.order_by("session_id"), cancel, self.beginning)


@admin.register(Attachment)
class AttachmentAdmin(ChatAdmin):
    list_display = ["name", "in_session", "content_type", "file_size", "state", "time"]
    list_filter = ["status"]
    search_fields = ["name"]
    empty_list_text = "The images and files of messages appear here."
    fields = [
        "name",
        "content",
        "session",
        "content_type",
        "file_size",
        "status",
        "error",
        "read_text",
        "text_error",
        "id",
    ]

    def get_queryset(self, request: HttpRequest) -> Any:
        kept = super().get_queryset(request).exclude(status=Attachment.Status.DISCARDED)
        return kept.defer("text")

    @admin.display(description="Text")
    def read_text(self, attachment: Attachment) -> str:
        text = Truncator(attachment.text[:5001]).chars(5000) or "-"
        return format_html('<span class="mr-text" dir="auto">{}</span>', text)

    @admin.display(description="Size")
    def file_size(self, attachment: Attachment) -> str:
        return filesizeformat(attachment.size)

    def content(self, attachment: Attachment) -> str:
        if attachment.status != Attachment.Status.READY:
            return "-"
        url = reverse("attachment-content", args=[attachment.id])
        link = '<a class="mr-link" href="{}?workspace={}">Open</a>'
        return format_html(link, url, attachment.workspace.slug)
