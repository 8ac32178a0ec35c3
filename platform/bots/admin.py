"""The admin pages for bots and their routing rules."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.timezone import localtime
from unfold.decorators import display

from bots.actions import (
    base_url_of,
    config_without_secrets,
    merge_config,
    reconnect,
    rotate_signing_secret,
    save_bot,
    setup_text_of,
)
from bots.adapters import ADAPTERS
from bots.adapters.network import Network
from bots.adapters.settings import SecretField
from bots.admin_notices import NoticesForm, notice_fields, notices_section
from bots.models import MAX_RULES, Bot, Rule
from bots.status import COLOURS, Problem, find_problems, status_of
from pipelines.settings_forms import admin_field
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import in_workspace, request_scopes
from tenants.admin_base.model_admin import lock_single_selection
from tenants.admin_base.setup import (
    Conditions,
    SetUpAdmin,
    SetUpInline,
    mark_as_stored,
    secret_widget,
    section,
)
from tenants.auth.access import chosen_workspace
from tenants.errors import Refusal
from tenants.models import Workspace
from tenants.permissions import Scope


def _input_name(adapter: str, setting: str) -> str:
    return setting if adapter == "http" else f"{adapter}__{setting}"


def _setting_fields() -> dict[str, tuple[str, forms.Field]]:
    """Return every adapter's settings as `{input name: (adapter name, field)}`.

    The form shows and saves only the settings of the selected adapter.
    """
    fields = {}
    for adapter, adapter_class in ADAPTERS.items():
        for name, setting in adapter_class.config_form().fields.items():
            field = admin_field(setting, name)
            if isinstance(field, SecretField):
                field.widget = secret_widget()
            fields[_input_name(adapter, name)] = adapter, field
    return fields


class BotForm(NoticesForm):
    class Meta:
        help_texts = {
            "name": "The bot's name in Manyroom, and its model name in the OpenAI-style API. "
            "If you rename the bot, clients of that API must send the new name.",
            "adapter": "The chat network or protocol that the bot uses.",
            "pipeline": "The pipeline that answers messages, unless a rule selects another.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        bot, shown = self.instance, config_without_secrets(self.instance)
        for name, value in bot.config.items():
            key = _input_name(bot.adapter, name)
            if name in shown:
                self.initial[key] = value
            elif value and key in self.fields:
                mark_as_stored(self.fields[key])

    def clean(self) -> None:
        super().clean()
        if not (adapter := self.cleaned_data.get("adapter")):
            return
        given = {
            name: self.cleaned_data.get(_input_name(adapter, name))
            for name, field in ADAPTERS[adapter].config_form.base_fields.items()
            if self.cleaned_data.get(_input_name(adapter, name))
            or not isinstance(field, SecretField)
        }
        try:
            self.instance.config = merge_config(self.instance, adapter, given)
        except ValidationError as error:
            for key, problems in error.error_dict.items():
                name = _input_name(adapter, key.removeprefix("config."))
                self.add_error(name if name in self.fields else None, ValidationError(problems))


class RuleForm(forms.ModelForm):
    class Meta:
        labels = {"segment_type": "Contains"}
        help_texts = {
            "position": "Rules are checked in this order. The first match is used.",
            "chat_type": "This and the next four fields are conditions. Empty ones always match.",
            "chat_id": "The chat's id on the network.",
            "sender_id": "The sender's id on the network.",
            "text": "A regular expression, in RE2 syntax.",
            "segment_type": "A type of segment that the message must contain.",
            "pipeline": "The pipeline that answers matching messages.",
            "discard": "Leave matching messages unanswered.",
        }


class RuleInline(SetUpInline):
    model = Rule
    form = RuleForm
    max_num = MAX_RULES
    verbose_name, verbose_name_plural = "rule", "Routing rules"

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        keep_spaces = {"strip": False} if db_field.name == "text" else {}
        return super().formfield_for_dbfield(db_field, request, **options, **keep_spaces)

    def formfield_for_choice_field(
        self, db_field: Any, request: HttpRequest, **options: Any
    ) -> Any:
        choices = db_field.get_choices(blank_choice=[("", "Any")])
        return super().formfield_for_choice_field(db_field, request, choices=choices, **options)


def _connection_error(bot: Bot) -> str:
    if not (bot.connection and bot.connection.error_at):
        return ""
    return f"{localtime(bot.connection.error_at):%-d %b, %H:%M}: {bot.connection.error}"


def _describe_status(bot: Bot) -> dict[str, Any]:
    """Return the context for the template `bots/status.html`."""
    problem = find_problems([bot]).get(bot.id)
    status, label = status_of(bot, problem)
    return {
        "title": "Connection" if bot.connection else "Status",
        "label": label,
        "colour": COLOURS.get(status),
        "problem": problem,
        "last_error": _connection_error(bot),
    }


def _status_view(request: Any, bot_id: UUID) -> HttpResponse:
    """Return the status part of a bot's page, which the page fetches repeatedly.

    It reports errors only by its status code. A flash message would appear on some later page.
    """
    # The page names its workspace, because the user may have switched in another tab.
    request.workspace = chosen_workspace(
        request.user, request.session, request.GET.get("workspace")
    )
    if request.workspace is None or request.workspace.state != Workspace.State.ACTIVE:
        raise Http404
    return _render_status(request, bot_id)


@in_workspace(Scope.CONFIG_READ)
def _render_status(request: HttpRequest, bot_id: UUID) -> HttpResponse:
    bot = get_object_or_404(Bot.objects.prefetch_related("connections"), id=bot_id)
    return HttpResponse(render_to_string("bots/status.html", {"status": _describe_status(bot)}))


@admin.register(Bot)
class BotAdmin(SetUpAdmin):
    inlines = [RuleInline]
    list_display = ["name", "adapter", "pipeline", "state", "last_error"]
    list_select_related = ["pipeline"]
    search_fields = ["name"]
    actions = ["connect_again", "rotate_secret"]
    panel_template = "bots/panel.html"
    delete_warning = "The bot's rules and API keys are deleted too. Its sessions are kept."
    empty_list_text = "A bot connects a pipeline to a chat network, your website or your own code."

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).prefetch_related("connections")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        settings = {name: field for name, (_, field) in _setting_fields().items()}
        limits = [name for name, field in settings.items() if isinstance(field, forms.IntegerField)]
        others = [name for name in settings if name not in limits]
        others.sort(key=lambda name: isinstance(settings[name], forms.BooleanField))
        return [
            (None, {"fields": ["name", "pipeline", "adapter", *others, "language", "enabled"]}),
            section("Limits", limits),
            notices_section(),
        ]

    def form_class(self, request: HttpRequest, obj: Any) -> type[forms.ModelForm]:
        """Build the form for each request, because plugins add adapters after import time."""
        fields = {name: field for name, (_, field) in _setting_fields().items()}
        return type("BotForm", (BotForm,), fields | notice_fields())

    def conditions(self) -> Conditions:
        conditions = {}
        for name, (owner, field) in _setting_fields().items():
            conditions[name] = {"adapter": [owner]}
            if isinstance(field, SecretField) and field.mode:
                conditions[name][_input_name(owner, "mode")] = [field.mode]
        return conditions

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if bot := options.get("obj"):
            if context["errors"]:  # The invalid form has modified the instance, so reload it.
                bot = options["obj"] = context["original"] = self.get_object(request, bot.id)
            loss = "When you save, the settings and secrets of the previous adapter are deleted."
            context["field_notes"] = {
                "adapter": {"unless": {"adapter": [bot.adapter]}, "text": loss}
            }
            if address := setup_text_of(bot, base_url_of(request)):
                context["way_in"] = {
                    "text": address,
                    "advice": ADAPTERS[bot.adapter].setup_instructions,
                }
            context["status"] = _describe_status(bot)
        return super().render_change_form(request, context, **options)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(_status_view)
        return [path("<uuid:bot_id>/status/", view, name="bots_bot_status"), *super().get_urls()]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        problems = find_problems(list(changelist.result_list))
        for bot in changelist.result_list:
            bot.problem = problems.get(bot.id)
        return changelist

    def buttons_for(self, request: HttpRequest, row: Bot) -> list[Button]:
        scopes, buttons = request_scopes(request), []
        if Scope.SESSIONS_WRITE in scopes and row.enabled and row.adapter in ADAPTERS:
            url = reverse("try-bot", args=[row.id])
            buttons.append(Button("Try it in the console", url, posts=True, is_main=True))
        if Scope.KEYS_MANAGE in scopes and row.adapter == "http":
            url = reverse("admin:tenants_apikey_add", query={"bot": row.id, "name": row.name})
            buttons.append(Button("Create an API key for this bot", url))
        return buttons

    def action_applies_to(self, action: str, row: Bot) -> bool:
        if not (adapter := ADAPTERS.get(row.adapter)):
            return False
        if action == "connect_again":
            return issubclass(adapter, Network) and row.enabled
        # A widget needs its secret only to identify users, so it is not shown until it is rotated.
        has_secret = adapter.uses_signing_secret or row.adapter == "widget"
        return action == "rotate_secret" and has_secret

    def new_secret(self, row: Bot, *, is_new: bool) -> str:
        return row.signing_secret if is_new and row.get_adapter().uses_signing_secret else ""

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_bot(obj, base_url_of(request))

    @display(label=COLOURS)
    def state(self, bot: Bot) -> tuple[str, str]:
        return status_of(bot, getattr(bot, "problem", None))

    @admin.display(description="Error")
    def last_error(self, bot: Bot) -> str:
        problem: Problem | None = getattr(bot, "problem", None)
        if problem and self.state(bot)[1] == problem.label:
            return problem.reason
        return _connection_error(bot)

    @admin.action(description="Connect again", permissions=["write"])
    def connect_again(self, request: HttpRequest, bots: Any) -> None:
        def connect(bot: Bot) -> str:
            if not isinstance(bot.get_adapter(), Network):
                raise Refusal("This bot is not on a chat network, so it has no connection.")
            if not bot.enabled:
                raise Refusal("This bot is disabled. It connects when you enable it.")
            reconnect(bot, base_url_of(request))
            return "A new connection was requested."

        run_for_each(request, bots.order_by("id"), connect)

    @admin.action(
        description="Rotate the signing secret (one-day grace period)", permissions=["write"]
    )
    def rotate_secret(self, request: HttpRequest, bots: Any) -> HttpResponse:
        bot = lock_single_selection(bots)
        rotate_signing_secret(bot)
        return self.show_signing_secret(request, bot, bot.signing_secret)
