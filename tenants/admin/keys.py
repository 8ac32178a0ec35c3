"""The admin pages for API keys and operator keys."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpResponse
from unfold.admin import ModelAdmin
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from tenants.admin_base.changelist import RowButtonsMixin
from tenants.admin_base.current_workspace import request_scopes
from tenants.admin_base.model_admin import ConfigurationAdmin, lock_single_selection, show_secret
from tenants.admin_base.own_scopes import WithinOwnScopesMixin
from tenants.admin_base.stale_forms import MergeChangesMixin
from tenants.admin_base.time_zones import displayable
from tenants.auth.keys import change_key, issue_key, issue_operator_key, lock_members, rotate_key
from tenants.auth.members import revoke_key
from tenants.models import ApiKey, Key, OperatorKey
from tenants.permissions import Scope


@admin.display(description="Made by", ordering="made_by__username")
def maker(key: Key) -> str | None:
    """Return the maker's name as plain text, because only operators may open a user's page."""
    return key.made_by.username if key.made_by else None


class KeyForm(forms.ModelForm):
    scopes = forms.MultipleChoiceField(
        choices=[(scope.value, f"{scope.label} ({scope.value})") for scope in Scope],
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="If you select none, a new key gets all of your scopes that it can have.",
    )


@admin.register(ApiKey)
class ApiKeyAdmin(WithinOwnScopesMixin, ConfigurationAdmin):
    reads = writes = Scope.KEYS_MANAGE
    form = KeyForm
    fields = ["name", "bot", "scopes", "expires_at"]
    list_display = ["name", "prefix", "bot", maker, "expires", "last_used_at", "created_at"]
    list_select_related = ["bot", "made_by"]
    actions = ["rotate"]
    delete_warning = "The key stops working, and the invitations created with it are withdrawn."
    empty_list_text = "A key lets your own code use the REST API in this workspace."

    @admin.display(ordering="expires_at")
    def expires(self, key: ApiKey) -> Any:
        return displayable(key.expires_at)

    def scopes_of(self, row: ApiKey) -> list[str]:
        return row.scopes

    def get_readonly_fields(self, request: Any, obj: Any = None) -> Any:
        return [maker] if obj else []

    def get_fields(self, request: Any, obj: Any = None) -> Any:
        return [*self.fields, *self.get_readonly_fields(request, obj)]

    def render_change_form(self, request: Any, context: Any, *args: Any, **options: Any) -> Any:
        field, held = context["adminform"].form.fields["scopes"], request_scopes(request)
        field.choices = [choice for choice in field.choices if choice[0] in held]
        return super().render_change_form(request, context, *args, **options)

    def get_changeform_initial_data(self, request: Any) -> dict[str, Any]:
        return {name: request.GET.get(name) for name in ("name", "bot")}

    def save_model(self, request: Any, obj: ApiKey, form: forms.ModelForm, change: bool) -> None:
        if change:
            change_key(obj, request.scopes)
        else:
            request.new_secret = issue_key(obj, request.scopes)

    def delete_model(self, request: Any, obj: ApiKey) -> None:
        revoke_key(obj, request.scopes)

    def response_add(self, request: Any, obj: ApiKey, *args: Any) -> HttpResponse:
        return show_secret(self, request, f"The API key “{obj}”", request.new_secret)

    @admin.action(description="Rotate: the old key works for another day", permissions=["write"])
    def rotate(self, request: Any, keys: Any) -> HttpResponse:
        lock_members()
        key, secret = rotate_key(lock_single_selection(keys), request.scopes)
        return show_secret(self, request, f"The new API key “{key}”", secret)


@admin.register(OperatorKey)
class OperatorKeyAdmin(RowButtonsMixin, MergeChangesMixin, ModelAdmin):
    delete_warning = "The key stops working."
    empty_list_text = (
        "An operator key lets a script create, move and suspend workspaces. "
        "It gives no access to their data."
    )
    list_display = ["name", "prefix", maker, "last_used_at", "created_at"]
    list_select_related = ["made_by"]

    def save_model(self, request: Any, obj: OperatorKey, form: Any, change: bool) -> None:
        if change:
            obj.save(update_fields=["name"])
        else:
            obj.made_by = request.user
            request.new_secret = issue_operator_key(obj)

    def response_add(self, request: Any, obj: OperatorKey, *args: Any) -> HttpResponse:
        return show_secret(self, request, f"The operator key “{obj}”", request.new_secret)
