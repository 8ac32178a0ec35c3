from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminPasswordWidget

from providers.asking import Verdict, try_out
from providers.models import Provider
from tenants.admin_scope import ConfigurationAdmin
from tenants.loop import run_on_loop
from tenants.unit_of_work import current_unit


class KeyedForm(forms.ModelForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Leave it empty to keep the stored key.",
    )

    def clean(self) -> None:
        if not self.cleaned_data.get("api_key"):
            self.cleaned_data["api_key"] = self.instance.api_key
            given = (self.cleaned_data.get(name, "") for name in ("base_url", "kind"))
            self.instance.require_key_for(*given)


class KeyedAdmin(ConfigurationAdmin):
    """For an outside server, whose key is never shown."""

    try_out: Callable[[Any], Coroutine[Any, Any, Verdict]]
    form = KeyedForm
    list_display = ["name", "kind", "base_url"]
    search_fields = ["name"]
    actions = ["test_connection"]

    @admin.action(description="Test the connection", permissions=["write"])
    def test_connection(self, request: HttpRequest, servers: Any) -> None:
        def report(server: Any) -> None:
            verdict = run_on_loop(self.try_out(server)).result()
            level = messages.SUCCESS if verdict.ok else messages.ERROR
            self.message_user(request, f"{server}: {verdict.message}", level)

        current_unit().after_commit += [partial(report, server) for server in servers]


@admin.register(Provider)
class ProviderAdmin(KeyedAdmin):
    fields = ["name", "kind", "base_url", "api_key", "timeout_seconds"]
    try_out = staticmethod(try_out)
