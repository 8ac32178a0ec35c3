from copy import deepcopy
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from unfold.widgets import UnfoldAdminTextInputWidget

from bots.adapters import ADAPTERS
from bots.models import Bot, checked_config
from bots.signing import rotate_signing_secret
from tenants.admin_scope import ConfigurationAdmin, only_one, show_secret


def _setting_fields() -> dict[str, forms.Field]:
    """Every adapter's settings. Only the chosen adapter's are validated and kept."""
    fields = {}
    for adapter in ADAPTERS.values():
        for name, field in deepcopy(adapter.config_form.base_fields).items():
            field.required, field.validators = False, []
            field.widget = UnfoldAdminTextInputWidget()
            fields[name] = field
    return fields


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


@admin.register(Bot)
class BotAdmin(ConfigurationAdmin):
    form = type("BotForm", (BotForm,), _setting_fields())
    fields = ["name", "adapter", "pipeline", *_setting_fields(), "inbound_address"]
    readonly_fields = ["inbound_address"]
    list_display = ["name", "adapter", "pipeline"]
    list_select_related = ["pipeline"]
    search_fields = ["name"]
    actions = ["rotate_secret"]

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
