"""The admin pages for event webhooks and their log."""

import json
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold.decorators import display
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminTextInputWidget

from bots.actions import rotate_signing_secret
from chat.admin.records import AttemptAdmin, ChatAdmin, DeliveryAdmin
from chat.models import Webhook, WebhookDelivery, WebhookEvent
from chat.models.webhooks import TEST_EVENT
from chat.webhooks.actions import KEEP_LOG_FOR, delete_webhook, save_webhook, send_test_event
from chat.webhooks.payloads import payload_of
from chat.webhooks.sending import retry_webhook_delivery
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import request_scopes
from tenants.admin_base.model_admin import lock_single_selection
from tenants.admin_base.setup import SetUpAdmin
from tenants.permissions import Scope, require_scopes
from tenants.unit_of_work import current_unit, unit_of_work


class WebhookForm(forms.ModelForm):
    url = forms.CharField(
        label="URL",
        widget=UnfoldAdminTextInputWidget,
        help_text="Events are posted to this URL. They contain your customers' messages.",
    )
    events = forms.MultipleChoiceField(
        choices=[(event, f"{label} ({event})") for event, label in WebhookEvent.choices],
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )


@admin.register(Webhook)
class WebhookAdmin(SetUpAdmin):
    form = WebhookForm
    list_display = ["name", "event_types", "state", "reason"]
    actions = ["send_test", "rotate_secret"]
    actions_that_save_first = ("send_test",)
    readonly_fields = ["status", "last_error"]
    delete_warning = "The webhook's log is deleted too, and its waiting events are never sent."
    empty_list_text = "A webhook tells another system about messages, handoffs and failures."
    secret_purpose = "Your service uses this secret to verify that an event comes from Manyroom."
    reason = AttemptAdmin.reason

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        health = ["status", *(["last_error"] if obj.error else [])] if obj else []
        return [*health, "name", "url", "events", "enabled"]

    def buttons_for(self, request: HttpRequest, row: Webhook) -> list[Button]:
        query = {"webhook__id__exact": row.id}
        return [
            Button("See the log", reverse("admin:chat_webhookdelivery_changelist", query=query))
        ]

    def new_secret(self, row: Webhook, *, is_new: bool) -> str:
        return row.signing_secret if is_new else ""

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        require_scopes([Scope.SESSIONS_READ], request_scopes(request))
        save_webhook(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_webhook(obj)

    @admin.display(description="Events")
    def event_types(self, webhook: Webhook) -> str:
        return Truncator(", ".join(webhook.events)).chars(60)

    @display(description="Status", label={"enabled": "success", "failing": "danger"})
    def state(self, webhook: Webhook) -> tuple[str, str]:
        if webhook.failing_since:
            return "failing", "Failing" if webhook.enabled else "Disabled by Manyroom"
        return ("enabled", "Enabled") if webhook.enabled else ("disabled", "Disabled")

    def status(self, webhook: Webhook) -> str:
        return str(self.state(webhook)[1])

    @admin.display(description="Error")
    def last_error(self, webhook: Webhook) -> str:
        return webhook.error

    @admin.action(description="Send a test event", permissions=["write"])
    def send_test(self, request: HttpRequest, webhooks: Any) -> None:
        def send(webhook: Webhook) -> str:
            send_test_event(webhook)
            return "A test event is queued. The log shows the result."

        run_for_each(request, webhooks.order_by("id"), send)

    @admin.action(
        description="Rotate the signing secret (one-day grace period)", permissions=["write"]
    )
    def rotate_secret(self, request: HttpRequest, webhooks: Any) -> HttpResponse:
        webhook = lock_single_selection(webhooks)
        rotate_signing_secret(webhook)
        return self.show_signing_secret(request, webhook, webhook.signing_secret)


class EventTypeFilter(admin.SimpleListFilter):
    title, parameter_name = "event", "type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(event, event) for event in (*WebhookEvent.values, TEST_EVENT)]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(type=self.value()) if self.value() else queryset


@admin.register(WebhookDelivery)
class WebhookDeliveryAdmin(ChatAdmin):
    list_display = ["type", "to", "in_session", "state", "reason", "time"]
    list_filter = ["status", "webhook", EventTypeFilter]
    prefetched = ["session", "webhook"]
    fields = [
        *("type", "webhook", "session", "status", "tries", "error", "next_try"),
        *("created_at", "tried_at", "delivered_at", "id", "payload"),
    ]
    actions = ["send_selected_again"]
    empty_list_text = f"Each event for a webhook appears here, for {KEEP_LOG_FOR.days} days."
    state, next_try, reason = DeliveryAdmin.state, DeliveryAdmin.next_try, AttemptAdmin.reason

    @admin.display(description="Webhook")
    def to(self, delivery: WebhookDelivery) -> str:
        return Truncator(delivery.webhook.name).chars(40)

    def payload(self, delivery: WebhookDelivery) -> str:
        if (payload := payload_of(delivery)) is None:
            return "The event was deleted from its session."
        text = json.dumps(payload, indent=2, ensure_ascii=False)
        return format_html('<code class="mr-text" dir="ltr">{}</code>', text)

    @admin.action(description="Send again", permissions=["write"])
    def send_selected_again(self, request: HttpRequest, deliveries: Any) -> None:
        # Each row has its own transaction. A shared one would keep every session locked until the
        # last row, which delays their replies and can deadlock with a worker.
        unit = current_unit()

        def send(delivery: WebhookDelivery) -> str:
            with unit_of_work(unit.context, actor=unit.actor):
                retry_webhook_delivery(delivery)
            return "Queued to be sent again."

        rows = list(deliveries.prefetch_related(None).order_by("position"))
        unit.after_commit.append(partial(run_for_each, request, rows, send))
