from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from unfold import forms as unfold_forms
from unfold.admin import ModelAdmin

from tenants import placement
from tenants.admin_scope import ConfigurationAdmin, show_secret
from tenants.errors import Refusal
from tenants.keys import issue_key
from tenants.models import ApiKey, Workspace
from tenants.workspaces import ENTERED, create_workspace, workspaces_open_to

admin.site.unregister([User, Group])


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin, ModelAdmin):
    form = unfold_forms.UserChangeForm
    add_form = unfold_forms.UserCreationForm
    change_password_form = unfold_forms.AdminPasswordChangeForm


@admin.register(ApiKey)
class ApiKeyAdmin(ConfigurationAdmin):
    list_display = ["name", "prefix", "created_at"]

    def save_model(self, request: Any, obj: ApiKey, form: forms.ModelForm, change: bool) -> None:
        if change:
            super().save_model(request, obj, form, change)
        else:
            request.new_secret = issue_key(obj)

    def response_add(self, request: Any, obj: ApiKey, *args: Any) -> HttpResponse:
        return show_secret(self, request, f"The API key “{obj}”", request.new_secret)


@admin.register(Workspace)
class WorkspaceAdmin(ModelAdmin):
    list_display = ["slug", "name", "cell", "state", "generation", "entrance"]
    list_filter = ["cell", "state"]
    search_fields = ["slug", "name"]
    fields = ["slug", "name", "cell"]
    actions = ["suspend", "resume"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return workspaces_open_to(request.user)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["slug"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        enter = self.admin_site.admin_view(self.enter)
        return [
            path("<uuid:workspace_id>/enter/", enter, name="tenants_workspace_enter"),
            *super().get_urls(),
        ]

    def changeform_view(self, request: HttpRequest, object_id: Any = None, *args: Any) -> Any:
        # Without Django's transaction around it: a unit of work must be a whole transaction.
        try:
            return self._changeform_view(request, object_id, "", None)
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.path)

    def save_model(self, request: Any, obj: Workspace, form: forms.ModelForm, change: bool) -> None:
        if not change:
            request.new_secret = create_workspace(obj)
            return
        stored = Workspace.objects.get(id=obj.id)
        if obj.cell != stored.cell:
            placement.move_workspace(stored, obj.cell)
        obj.save(update_fields=["name"])

    def response_add(self, request: Any, obj: Workspace, *args: Any) -> HttpResponse:
        return show_secret(self, request, f"The first API key of “{obj}”", request.new_secret)

    def enter(self, request: HttpRequest, workspace_id: UUID) -> HttpResponse:
        workspace = get_object_or_404(self.get_queryset(request), id=workspace_id)
        request.session[ENTERED] = workspace.slug
        return redirect("admin:index")

    @admin.display(description="")
    def entrance(self, workspace: Workspace) -> str:
        url = reverse("admin:tenants_workspace_enter", args=[workspace.id])
        return format_html('<a class="text-primary-600" href="{}">Enter</a>', url)

    @admin.action(description="Suspend", permissions=["change"])
    def suspend(self, request: HttpRequest, workspaces: Any) -> None:
        for workspace in workspaces:
            placement.suspend_workspace(workspace)

    @admin.action(description="Resume", permissions=["change"])
    def resume(self, request: HttpRequest, workspaces: Any) -> None:
        for workspace in workspaces:
            placement.resume_workspace(workspace)
