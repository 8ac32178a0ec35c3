from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from bots.adapters import ADAPTERS
from bots.models import MAX_RULES, Bot, Rule, checked_config
from bots.signing import rotate_signing_secret
from pipelines.settings_forms import admin_field
from tenants.admin_scope import ConfigurationAdmin, ListInline, only_one, show_secret


def _setting_fields() -> dict[str, forms.Field]:
    """Every adapter's settings. Only the chosen adapter's are validated and kept."""
    forms_of_all = (adapter.config_form.base_fields for adapter in ADAPTERS.values())
    return {name: admin_field(field, name) for each in forms_of_all for name, field in each.items()}


class BotForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial = {**self.initial, **self.instance.config}

    def clean(self) -> None:
        if adapter := self.cleaned_data.get("adapter"):
            names = ADAPTERS[adapter].config_form.base_fields
            given = {name: self.cleaned_data.get(name) for name in names}
            try:
                self.instance.config = checked_config(adapter, given)
            except ValidationError as error:
                for name, problems in error.error_dict.items():
                    self.add_error(name.removeprefix("config."), ValidationError(problems))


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
    readonly_fields = ["inbound_address"]
    list_display = ["name", "adapter", "pipeline"]
    list_select_related = ["pipeline"]
    search_fields = ["name"]
    actions = ["rotate_secret"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        settings = _setting_fields() if self.has_write_permission(request) else ()
        return ["name", "adapter", "pipeline", *settings, "inbound_address"]

    def get_form(self, request: HttpRequest, obj: Any = None, **options: Any) -> Any:
        """Made for each request, since packages add adapters after this is imported."""
        form = type("BotForm", (BotForm,), _setting_fields())
        return super().get_form(request, obj, **options, form=form)

    @admin.display(description="Send messages to")
    def inbound_address(self, bot: Bot) -> str:
        return "Shown once saved" if bot._state.adding else f"POST /api/v1/bots/{bot.id}/messages"

    def response_add(self, request: HttpRequest, obj: Bot, *args: Any) -> HttpResponse:
        return show_secret(self, request, f"The signing secret of “{obj}”", obj.signing_secret)

    @admin.action(description="Rotate the signing secret, over a day", permissions=["write"])
    def rotate_secret(self, request: HttpRequest, bots: Any) -> HttpResponse:
        bot = only_one(bots)
        rotate_signing_secret(bot)
        return show_secret(self, request, f"The new signing secret of “{bot}”", bot.signing_secret)
