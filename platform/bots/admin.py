from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.timesince import timesince
from unfold.decorators import display
from unfold.widgets import UnfoldAdminPasswordWidget

from bots.adapters import ADAPTERS
from bots.adapters.settings import SecretField
from bots.configuring import changed_config, reconnect, save_bot, shown_config, site_of, way_in
from bots.models import MAX_RULES, Bot, Connection, Rule
from bots.signing import rotate_signing_secret
from pipelines.settings_forms import admin_field
from tenants.admin_scope import ConfigurationAdmin, ListInline, only_one, show_secret


def _input_name(adapter: str, setting: str) -> str:
    return setting if adapter == "http" else f"{adapter}__{setting}"


def _setting_fields() -> dict[str, tuple[str, forms.Field]]:
    """Every adapter's settings, each with its adapter. Only the chosen one's are shown and kept."""
    fields = {}
    for adapter, kind in ADAPTERS.items():
        for name, setting in kind.config_form.base_fields.items():
            field = admin_field(setting, name)
            if isinstance(field, SecretField):
                field.widget = UnfoldAdminPasswordWidget({"autocomplete": "new-password"})
                field.help_text = (
                    f"{field.help_text} Never shown again: empty keeps the stored one."
                )
            fields[_input_name(adapter, name)] = adapter, field
    return fields


class BotForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, value in shown_config(self.instance).items():
            self.initial[_input_name(self.instance.adapter, name)] = value

    def clean(self) -> None:
        if not (adapter := self.cleaned_data.get("adapter")):
            return
        given = {
            name: self.cleaned_data.get(_input_name(adapter, name))
            for name, field in ADAPTERS[adapter].config_form.base_fields.items()
            if self.cleaned_data.get(_input_name(adapter, name))
            or not isinstance(field, SecretField)
        }
        try:
            self.instance.config = changed_config(self.instance, adapter, given)
        except ValidationError as error:
            for path, problems in error.error_dict.items():
                name = _input_name(adapter, path.removeprefix("config."))
                self.add_error(name if name in self.fields else None, ValidationError(problems))


class RuleInline(ListInline):
    model = Rule
    max_num = MAX_RULES
    verbose_name_plural = "Rules: the first that matches decides, and else the pipeline above"

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        spaces = {"strip": False} if db_field.name == "text" else {}
        return super().formfield_for_dbfield(db_field, request, **options, **spaces)


@admin.register(Bot)
class BotAdmin(ConfigurationAdmin):
    inlines = [RuleInline]
    readonly_fields = ["state", "last_error"]
    list_display = ["name", "adapter", "pipeline", "state", "last_error"]
    list_select_related = ["pipeline"]
    search_fields = ["name"]
    actions = ["connect_again", "rotate_secret"]
    panel_template = "bots/way_in.html"

    @property
    def conditional_fields(self) -> dict[str, str]:
        return {name: f"adapter == '{owner}'" for name, (owner, _) in _setting_fields().items()}

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).prefetch_related("connections")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        settings = _setting_fields() if self.has_write_permission(request) else ()
        health = self.readonly_fields if obj and obj.connection else ()
        return [*health, "name", "adapter", "pipeline", *settings, "enabled"]

    def get_form(self, request: HttpRequest, obj: Any = None, **options: Any) -> Any:
        """Made for each request, since packages add adapters after this is imported."""
        fields = {name: field for name, (_, field) in _setting_fields().items()}
        return super().get_form(request, obj, **options, form=type("BotForm", (BotForm,), fields))

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if bot := options.get("obj"):
            context["way_in"] = way_in(bot, site_of(request))
        return super().render_change_form(request, context, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_bot(obj, site_of(request))

    @display(label={"connected": "success", "retrying": "warning", "failed": "danger"})
    def state(self, bot: Bot) -> tuple[str, str]:
        if bot.connection is None:
            return ("connected", "On") if bot.enabled else ("off", "Off")
        return (status := bot.connection.shown_status), Connection.Status(status).label

    def last_error(self, bot: Bot) -> str:
        if not (bot.connection and bot.connection.error_at):
            return "-"
        return f"{timesince(bot.connection.error_at, depth=1)} ago: {bot.connection.error}"

    def response_add(self, request: HttpRequest, obj: Bot, *args: Any) -> HttpResponse:
        if not obj.connect().signs_with_its_secret:
            return redirect("admin:bots_bot_change", obj.id)
        return show_secret(self, request, f"The signing secret of “{obj}”", obj.signing_secret)

    @admin.action(description="Connect again", permissions=["write"])
    def connect_again(self, request: HttpRequest, bots: Any) -> None:
        for bot in bots:
            reconnect(bot, site_of(request))

    @admin.action(description="Rotate the signing secret, over a day", permissions=["write"])
    def rotate_secret(self, request: HttpRequest, bots: Any) -> HttpResponse:
        bot = only_one(bots)
        rotate_signing_secret(bot)
        return show_secret(self, request, f"The new signing secret of “{bot}”", bot.signing_secret)
