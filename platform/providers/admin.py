"""The admin pages for providers and shared providers, and base classes for servers with a key."""

import json
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpRequest
from django.shortcuts import redirect
from django.urls import reverse
from unfold.admin import ModelAdmin
from unfold.widgets import (
    UnfoldAdminCheckboxSelectMultipleWidget,
    UnfoldAdminTextareaWidget,
    UnfoldBooleanWidget,
)

from providers import sharing
from providers.client import ConnectionCheck, check_provider
from providers.costs.forms import PricesField
from providers.models import Provider, SharedProvider
from providers.profiles import PROFILES, profile_choices
from tenants.admin_base.changelist import Button, RowButtonsMixin
from tenants.admin_base.form_page import show_form
from tenants.admin_base.model_admin import NonAtomicAdminMixin
from tenants.admin_base.setup import SetUpAdmin, mark_as_stored, secret_widget
from tenants.auth.access import is_operator
from tenants.configuration import InUse
from tenants.context import Actor
from tenants.errors import Invalid
from tenants.jobs.event_loop import run_on_loop
from tenants.models import Workspace
from tenants.unit_of_work import current_unit

Checks = Mapping[str, Callable[[], Coroutine[Any, Any, ConnectionCheck]]]
"""Connection tests that have not started, by the label of their result."""

PROVIDER_USE_CHECKS: list[Callable[[Provider], Checks]] = []
"""Functions by which higher apps return tests of the ways in which they use a provider."""


def report_checks(request: HttpRequest, checks: Checks) -> None:
    """Run the tests together once the transaction has ended, and show each result."""
    current_unit().after_commit.append(partial(_run_checks, request, checks))


def _run_checks(request: HttpRequest, checks: Checks) -> None:
    for label, running in [(label, run_on_loop(check())) for label, check in checks.items()]:
        result = running.result()
        level = messages.WARNING if result.has_warnings else messages.SUCCESS
        level = level if result.ok else messages.ERROR
        messages.add_message(request, level, f"{label}: {result.message}")


class ApiKeyServerForm(forms.ModelForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=secret_widget(),
        help_text="Enter a key if the server needs one. It is encrypted and never shown again.",
    )
    forget_key = forms.BooleanField(
        label="Forget the stored key", required=False, widget=UnfoldBooleanWidget
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.api_key:
            mark_as_stored(self.fields["api_key"])

    def clean(self) -> None:
        if not (self.cleaned_data.get("api_key") or self.cleaned_data.get("forget_key")):
            self.cleaned_data["api_key"] = self.instance.api_key
            given = (self.cleaned_data.get(name, "") for name in ("base_url", "kind"))
            self.instance.require_key_for(*given)


class ProviderForm(ApiKeyServerForm):
    prices = PricesField()

    class Meta:
        labels = {"timeout_seconds": "Timeout, in seconds"}
        help_texts = {
            "name": "A name of your choice for this provider.",
            "kind": "The server's protocol. Most servers are OpenAI-compatible.",
            "profile": "Choosing a vendor or server fills in the kind and the base URL, and adapts "
            "requests to it.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if field := self.fields.get("profile"):
            presets = {name: {"kind": p.kind, "url": p.base_url} for name, p in PROFILES.items()}
            field.widget.attrs["data-presets"] = json.dumps(presets)
            field.widget.choices = [
                ("", "Another server, or recognise it by its URL"),
                *profile_choices(),
            ]


class ApiKeyServerAdmin(SetUpAdmin):
    """The base admin for an external server whose API key is never shown."""

    check_server: Callable[[Any], Coroutine[Any, Any, ConnectionCheck]]
    list_display = ["name", "kind", "base_url"]
    search_fields = ["name"]
    actions = ["test_connection"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [name for name in self.fields if name != "forget_key" or (obj and obj.api_key)]

    @admin.action(description="Test the connection", permissions=["write"])
    def test_connection(self, request: HttpRequest, servers: Any) -> None:
        for server in servers:
            report_checks(request, self.checks_for(server))

    def checks_for(self, server: Any) -> Checks:
        return {str(server): partial(self.check_server, server)}


@admin.register(Provider)
class ProviderAdmin(ApiKeyServerAdmin):
    form = ProviderForm
    fields = [
        "name",
        "profile",
        "kind",
        "base_url",
        "api_key",
        "forget_key",
        "timeout_seconds",
        "prices",
    ]
    list_display = ["name", "kind", "server"]
    check_server = staticmethod(check_provider)
    empty_list_text = (
        "A provider is a server that runs models, such as OpenAI's, Anthropic's or your own Ollama."
    )

    class Media:
        js = [forms.Script("manyroom/provider-presets.js", type="module")]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return self.get_readonly_fields(request, obj) or super().get_fields(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        if not (obj and obj.is_shared):
            return []
        return ["name", "server", *(["allowed_models", "shared_prices"] if obj.grant else [])]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_write_permission(request) and not (obj and obj.is_shared)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_write_permission(request) and not (obj and obj.grant)

    @admin.display(description="Server", ordering="base_url")
    def server(self, provider: Provider) -> str:
        if not provider.is_shared:
            return provider.base_url
        return "Shared by the operator" if provider.grant else "Not granted by the operator"

    @admin.display(description="Allowed models")
    def allowed_models(self, provider: Any) -> str:
        return ", ".join(provider.grant.allowed_models)

    @admin.display(description="Prices, in dollars")
    def shared_prices(self, provider: Provider) -> str:
        lines = [
            f"{model}: {', '.join(f'{name} {price}' for name, price in prices.items())}"
            for model, prices in provider.prices.items()
        ]
        note = "A price is for a million tokens, or for a minute of audio."
        return "\n".join([*lines, note]) if lines else "The operator has set no prices."

    def checks_for(self, server: Provider) -> Checks:
        checks = {k: check for find in PROVIDER_USE_CHECKS for k, check in find(server).items()}
        return checks or super().checks_for(server)

    def buttons_for(self, request: HttpRequest, row: Provider) -> list[Button]:
        url = reverse("admin:pipelines_pipeline_add", query={"provider": row.id})
        return [Button("Make a pipeline", url, is_main=True)] * self.has_write_permission(request)


class LinesField(forms.CharField):
    """A list of names, one on each line."""

    widget = UnfoldAdminTextareaWidget({"rows": 4})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        lines = str(super().to_python(value)).splitlines()
        return [line.strip() for line in lines if line.strip()]


class ForceForm(forms.Form):
    force = forms.BooleanField(
        required=False,
        widget=UnfoldBooleanWidget,
        help_text="Do it even if a workspace loses a model that it uses.",
    )


class SharedProviderForm(ProviderForm):
    allowed_models = LinesField(
        help_text="The exact names of the chat, embedding and transcription models that "
        "workspaces may use, one on each line."
    )
    extra_body_keys = LinesField(
        required=False,
        help_text="Keys that a pipeline's extra body may set besides the usual sampling settings, "
        "one on each line. A key may let a workspace choose another model or a higher price.",
    )
    workspaces = forms.ModelMultipleChoiceField(
        Workspace.objects.all(), required=False, widget=UnfoldAdminCheckboxSelectMultipleWidget
    )
    force = ForceForm.base_fields["force"]

    class Meta(ProviderForm.Meta):
        help_texts = ProviderForm.Meta.help_texts | {
            "name": "The name that workspaces see. It cannot be changed."
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["workspaces"] = self.instance.workspace_ids
        workspaces: Any = self.fields["workspaces"]
        workspaces.label_from_instance = lambda workspace: workspace.slug

    def changes(self) -> dict[str, Any]:
        """Return only what was edited, so that another operator's change stays."""
        data = self.cleaned_data
        edited = {"api_key" if name == "forget_key" else name for name in self.changed_data}
        changes = {name: data[name] for name in edited - {"workspaces", "force"}}
        if "workspaces" in edited:
            changes["workspace_ids"] = [workspace.id for workspace in data["workspaces"]]
        return changes


@admin.register(SharedProvider)
class SharedProviderAdmin(RowButtonsMixin, NonAtomicAdminMixin, ModelAdmin):
    form = SharedProviderForm
    list_display = ["name", "kind", "base_url", "granted_to"]
    search_fields = ["name"]
    actions = ["test_connection"]
    empty_list_text = (
        "A shared provider is defined once, with its key, models and prices. The workspaces that "
        "you grant it to can use those models, but cannot read the key."
    )
    Media = ProviderAdmin.Media

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return is_operator(request.user)

    has_module_permission = has_add_permission = has_view_permission
    has_change_permission = has_delete_permission = has_view_permission

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        key = ["api_key", "forget_key"] if obj and obj.api_key else ["api_key"]
        return [
            (None, {"fields": ["name", "profile", "kind", "base_url", *key, "timeout_seconds"]}),
            ("Models", {"fields": ["allowed_models", "prices", "extra_body_keys"]}),
            ("Grants", {"fields": ["all_workspaces", "workspaces", *["force"] * bool(obj)]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["name"] if obj else []

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        actions: dict[str, Any] = super().get_actions(request)
        actions.pop("delete_selected", None)  # Each deletion shows its own dependants.
        return actions

    def save_model(self, request: Any, obj: SharedProvider, form: Any, change: bool) -> None:
        actor, data = Actor.of(request.user), form.cleaned_data
        try:
            if change:
                changes = {"force": data["force"], **form.changes()}
                _, notes = sharing.change_shared_provider(obj.id, actor, **changes)
            else:
                obj.workspace_ids = [workspace.id for workspace in data["workspaces"]]
                notes = sharing.create_shared_provider(obj, actor)
        except ValidationError as error:  # As a refusal, it is shown with the form's edits.
            raise Invalid(" ".join(error.messages)) from None
        for note in notes:
            messages.warning(request, note)

    def delete_view(self, request: Any, object_id: str, *args: Any, **options: Any) -> Any:
        if not self.has_delete_permission(request):
            raise PermissionDenied
        if (shared := self.get_object(request, object_id)) is None:
            raise Http404
        form = ForceForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                sharing.delete_shared_provider(shared, Actor.of(request.user), **form.cleaned_data)
            except InUse:
                form.add_error("force", "The provider is in use, so confirm this too.")
            else:
                messages.success(request, f"Deleted “{shared}”.")
                return redirect("admin:providers_sharedprovider_changelist")
        uses = sharing.describe_uses(sharing.find_uses(shared))
        about = f"This stops {uses} from working." if uses else "No workspace uses it."
        about += " Nothing in any workspace is deleted."
        title = f"Delete {shared}"
        return show_form(request, title, about, form, "Delete", is_final=True, back="../change/")

    @admin.display(description="Workspaces")
    def granted_to(self, shared: SharedProvider) -> str:
        return "All" if shared.all_workspaces else f"{len(shared.workspace_ids):,}"

    @admin.action(description="Test the connection", permissions=["change"])
    def test_connection(self, request: HttpRequest, selected: Any) -> None:
        providers = map(sharing.as_operators_provider, selected)
        _run_checks(request, {str(each): partial(check_provider, each) for each in providers})
