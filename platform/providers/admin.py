from django import forms
from django.contrib import admin
from unfold.widgets import UnfoldAdminPasswordWidget

from providers.models import Provider
from tenants.admin_scope import ConfigurationAdmin


class ProviderForm(forms.ModelForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Leave it empty to keep the stored key.",
    )

    def clean(self) -> None:
        if not self.cleaned_data.get("api_key"):
            self.cleaned_data["api_key"] = self.instance.api_key
            self.instance.require_key_for(self.cleaned_data.get("base_url", ""))


@admin.register(Provider)
class ProviderAdmin(ConfigurationAdmin):
    form = ProviderForm
    fields = ["name", "kind", "base_url", "api_key", "timeout_seconds"]
    list_display = ["name", "kind", "base_url"]
    search_fields = ["name"]
