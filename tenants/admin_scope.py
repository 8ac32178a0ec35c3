"""The admin site works in one workspace at a time."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.urls import URLPattern, reverse
from unfold.admin import ModelAdmin

from tenants.configuration import delete_configuration, save_configuration
from tenants.errors import Refusal
from tenants.models import Workspace
from tenants.unit_of_work import unit_of_work
from tenants.workspaces import chosen_workspace, workspaces_open_to

SWITCHER_LENGTH = 12


def entered_workspace(request: Any) -> Workspace | None:
    if not hasattr(request, "workspace"):
        # A form names its workspace, since another tab may have switched meanwhile.
        slug = request.POST.get("_workspace")
        request.workspace = chosen_workspace(request.user, request.session, slug)
    workspace: Workspace | None = request.workspace
    return workspace


def workspace_label(request: HttpRequest) -> str:
    return str(entered_workspace(request) or "")


def workspace_switcher(request: HttpRequest) -> list[dict[str, Any]]:
    # Unfold would take a plain string for a function to import.
    def link(name: str, *args: Any) -> Callable[[HttpRequest], str]:
        return lambda request: reverse(f"admin:tenants_workspace_{name}", args=args)

    workspaces = workspaces_open_to(request.user)[:SWITCHER_LENGTH]
    return [
        *({"title": str(each), "link": link("enter", each.id)} for each in workspaces),
        {"title": "All workspaces", "icon": "domain", "link": link("changelist")},
    ]


def in_workspace(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Run an admin view, and render its page, in the entered workspace's unit of work."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        workspace = entered_workspace(request)
        if workspace is None:
            messages.warning(request, "There is no workspace that you may enter.")
            return redirect("admin:index")
        try:
            with unit_of_work(workspace.id, even_if_suspended=True):
                response = view(request, *args, **kwargs)
                return (
                    response.render() if isinstance(response, SimpleTemplateResponse) else response
                )
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.path if request.method == "POST" else "admin:index")

    return wrapper


def show_secret(admin: Any, request: HttpRequest, title: str, secret: str) -> HttpResponse:
    """A page of its own, since a flash message would leave the secret in a cookie."""
    context = {
        **admin.admin_site.each_context(request),
        "title": title,
        "secret": secret,
        "opts": admin.opts,
    }
    return TemplateResponse(request, "tenants/secret.html", context)


class TenantAdmin(ModelAdmin):
    change_form_before_template = "tenants/workspace_field.html"
    ordering = ["-created_at"]
    show_full_result_count = False

    def get_urls(self) -> list[URLPattern]:
        urls: list[URLPattern] = super().get_urls()
        for url in urls:
            url.callback = self.admin_site.admin_view(in_workspace(url.callback))
        return urls


class ConfigurationAdmin(TenantAdmin):
    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_configuration(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_configuration(obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            delete_configuration(row)


class ReadOnlyMixin:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
