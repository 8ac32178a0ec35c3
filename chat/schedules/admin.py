"""The admin pages for schedules."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.text import Truncator
from django.utils.timezone import get_current_timezone_name
from unfold.decorators import display
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from bots.messages import Chat, ChatType
from bots.models import Bot
from chat.models import MAX_ID_LENGTH, Schedule
from chat.schedules import actions
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.model_admin import TenantAdmin
from tenants.errors import Invalid
from tenants.lib.time_zones import time_zone_names
from tenants.permissions import Scope

EDITED = ("prompt", "run_at", "cron", "time_zone", "context")


class ScheduleForm(forms.ModelForm):
    time_zone = forms.ChoiceField(
        choices=lambda: [(name, name) for name in time_zone_names()],
        initial=get_current_timezone_name,
        widget=UnfoldAdminSelectWidget,
        help_text="The zone of the cron expression.",
    )

    class Meta:
        help_texts = {
            "prompt": "What the bot should do. The people in the chat see only its answer.",
            "run_at": "For a single run.",
            "cron": "For repeated runs: minute, hour, day, month and weekday. "
            "For example, 0 9 * * 1 is 09:00 on Mondays.",
            "context": "What the model reads besides the prompt.",
        }

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        is_retimed = self.instance._state.adding or {*self.changed_data} & {*actions.TIMING_FIELDS}
        if is_retimed and all(name in given for name in actions.TIMING_FIELDS):
            try:
                actions.clean_timing(Schedule(**{n: given[n] for n in actions.TIMING_FIELDS}))
            except Invalid as error:
                self.add_error(error.details["field"], str(error).partition(": ")[2])
        return given


class NewScheduleForm(ScheduleForm):
    bot: forms.ModelChoiceField = forms.ModelChoiceField(None, widget=UnfoldAdminSelectWidget)
    chat_type = forms.ChoiceField(choices=ChatType.choices, widget=UnfoldAdminSelectWidget)
    chat_id = forms.CharField(
        max_length=MAX_ID_LENGTH,
        widget=UnfoldAdminTextInputWidget,
        help_text="The chat's id on its network, as its page in the inbox shows it.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field: Any = self.fields["bot"]
        field.queryset = Bot.objects.order_by("name")


@admin.register(Schedule)
class ScheduleAdmin(TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    form = ScheduleForm
    list_display = ["beginning", "chat", "repeats", "state", "next_run", "last_run"]
    list_filter = ["status"]
    list_select_related: list[str] = []
    sortable_by: list[str] = []
    readonly_fields = ["session", "condition", "next_run", "asked_by", "latest_runs"]
    actions = ["run_now", "pause", "resume"]
    empty_list_text = "A schedule has a bot answer a prompt in a chat, once or repeatedly."

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).prefetch_related("session", "runs")

    def get_form(self, request: Any, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        kwargs["form"] = ScheduleForm if obj else NewScheduleForm
        return super().get_form(request, obj, change, **kwargs)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None:
            return ["bot", "chat_type", "chat_id", *EDITED]
        return ["condition", "next_run", "session", "asked_by", *EDITED, "latest_runs"]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        given = form.cleaned_data
        if change:
            if changes := {n: given[n] for n in EDITED if n in form.changed_data}:
                actions.change_schedule(obj.id, **changes)
        else:
            chat, fields = Chat(given["chat_type"], given["chat_id"]), {n: given[n] for n in EDITED}
            actions.create_schedule(given["bot"], chat, id=obj.id, **fields)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        actions.delete_schedule(obj.id)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for schedule in queryset.order_by("session_id"):
            actions.delete_schedule(schedule.id)

    def action_applies_to(self, action: str, row: Schedule) -> bool:
        needed = {"pause": Schedule.Status.ACTIVE, "resume": Schedule.Status.PAUSED}
        return action == "run_now" or needed.get(action) == row.status

    @admin.display(description="Prompt")
    def beginning(self, schedule: Schedule) -> str:
        return schedule.excerpt

    def chat(self, schedule: Schedule) -> str:
        return Truncator(str(schedule.session)).chars(30)

    def repeats(self, schedule: Schedule) -> str:
        return f"{schedule.cron} ({schedule.time_zone})" if schedule.cron else "Once"

    @display(description="Status", label={"active": "success", "failed": "danger", "waits": "info"})
    def state(self, schedule: Schedule) -> tuple[str, str]:
        if schedule.error:
            return "failed", "Paused by Manyroom"
        if schedule.waiting_reason:
            return "waits", "Waiting"
        return schedule.status, schedule.get_status_display()

    @admin.display(description="Status")
    def condition(self, schedule: Schedule) -> str:
        return f"{self.state(schedule)[1]}. {schedule.error or schedule.waiting_reason}".strip()

    def next_run(self, schedule: Schedule) -> Any:
        return _render("chat/schedule_time.html", at=schedule.next_run_at)

    def last_run(self, schedule: Schedule) -> str:
        run = next(iter(schedule.runs.all()), None)
        return _render("chat/schedule_time.html", at=run and run.created_at, run=run)

    def asked_by(self, schedule: Schedule) -> str:
        return schedule.sender_id or "Staff"

    def latest_runs(self, schedule: Schedule) -> str:
        return _render("chat/schedule_runs.html", runs=schedule.runs.all())

    @admin.action(description="Run now", permissions=["write"])
    def run_now(self, request: HttpRequest, rows: Any) -> None:
        _for_each(request, rows, actions.run_schedule_now, "It runs as soon as its chat is free.")

    @admin.action(description="Pause", permissions=["write"])
    def pause(self, request: HttpRequest, rows: Any) -> None:
        _for_each(request, rows, actions.pause_schedule, "Paused.")

    @admin.action(description="Resume", permissions=["write"])
    def resume(self, request: HttpRequest, rows: Any) -> None:
        _for_each(request, rows, actions.resume_schedule, "Resumed.")


def _render(template: str, **context: Any) -> str:
    return render_to_string(template, context)


def _for_each(request: HttpRequest, rows: Any, act: Callable[[UUID], object], result: str) -> None:
    def run(schedule: Schedule) -> str:
        act(schedule.id)
        return result

    run_for_each(request, rows.order_by("session_id"), run, lambda each: each.excerpt)
