"""The admin site works in one workspace at a time, with the scopes of the user's role there."""

from collections.abc import Callable, Set
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.admin import ShowFacets
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import Truncator
from unfold.admin import ModelAdmin, TabularInline

from tenants.access import enter
from tenants.admin_lists import Button, CappedPaginator, RowButtons
from tenants.configuration import delete_configuration, replace_list, save_configuration
from tenants.context import Actor
from tenants.errors import Invalid, Refusal
from tenants.models import Workspace
from tenants.scopes import EVERY_SCOPE, Scope
from tenants.unit_of_work import unit_of_work
from tenants.workspaces import chosen_workspace, is_operator, workspaces_open_to

SWITCHER_LENGTH = 12

View = Callable[..., HttpResponse]


def entered_workspace(request: Any) -> Workspace | None:
    if not hasattr(request, "workspace"):
        # A form names its workspace, since another tab may have switched meanwhile.
        slug = request.POST.get("_workspace")
        request.workspace = chosen_workspace(request.user, request.session, slug)
    workspace: Workspace | None = request.workspace
    return workspace


def scopes_in(request: Any) -> Set[str]:
    """What the user may do in the entered workspace."""
    if is_operator(request.user):
        return EVERY_SCOPE
    if not hasattr(request, "scopes"):
        workspace = entered_workspace(request)
        request.scopes = enter(request.user, workspace.id) if workspace else frozenset()
    return frozenset(request.scopes)


def workspace_label(request: HttpRequest) -> str:
    return str(entered_workspace(request) or "")


def workspace_badge(request: HttpRequest) -> list[str] | None:
    """For the header, since the sidebar may be closed."""
    label = Truncator(workspace_label(request)).chars(18)
    return [label, "primary"] if label else None


def workspace_switcher(request: HttpRequest) -> list[dict[str, Any]]:
    # Unfold would take a plain string for a function to import.
    def link(name: str, *args: Any) -> Callable[[HttpRequest], str]:
        return lambda request: reverse(f"admin:tenants_workspace_{name}", args=args)

    workspaces, more = workspaces_open_to(request.user), []
    if is_operator(request.user):
        workspaces = workspaces[:SWITCHER_LENGTH]
        more = [{"title": "All workspaces", "icon": "domain", "link": link("changelist")}]
    here = entered_workspace(request)
    return [
        {"title": str(each), "icon": _icon(each, here), "link": link("enter", each.id)}
        for each in workspaces
    ] + more


def _icon(workspace: Workspace, entered: Workspace | None) -> str:
    if workspace == entered:
        return "radio_button_checked"
    return "radio_button_unchecked" if workspace.state == Workspace.State.ACTIVE else "pause_circle"


def reporting_refusals(view: View) -> View:
    """Show a refusal as a message, on the page that the request came from."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            if "%00" in request.get_full_path():  # PostgreSQL cannot be asked about it.
                raise Invalid("An address cannot hold a NUL character.")
            return view(request, *args, **kwargs)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
        came_from = request.headers.get("Referer", "")
        is_ours = url_has_allowed_host_and_scheme(came_from, request.get_host())
        back = came_from if is_ours else request.path
        return HttpResponseRedirect(back if request.method == "POST" else reverse("admin:index"))

    return wrapper


def in_workspace(scope: Scope) -> Callable[[View], View]:
    """Run an admin view that needs `scope`, and render it, in the entered workspace's unit."""

    def decorate(view: View) -> View:
        @reporting_refusals
        @wraps(view)
        def wrapper(request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
            workspace, user = entered_workspace(request), request.user
            if workspace is None:
                messages.warning(request, "There is no workspace that you may enter.")
                return redirect("admin:index")
            request.scopes = enter(user, workspace.id)
            if scope not in request.scopes:
                raise PermissionDenied
            options: dict[str, Any] = {"even_if_suspended": is_operator(user)}
            with unit_of_work(workspace.id, actor=Actor.of(user), **options):
                response = view(request, *args, **kwargs)
                is_lazy = isinstance(response, SimpleTemplateResponse)
                return response.render() if is_lazy else response  # type: ignore[attr-defined]

        return wrapper

    return decorate


def show_secret(
    admin: Any,
    request: HttpRequest,
    title: str,
    secret: str,
    onward: Button | None = None,
    about: str = "",
) -> HttpResponse:
    """A page of its own, since a flash message would leave the secret in a cookie."""
    context = {
        **admin.admin_site.each_context(request),
        "title": title,
        "secret": secret,
        "onward": onward,
        "about": about,
        "opts": admin.opts,
    }
    return TemplateResponse(request, "tenants/secret.html", context)


def only_one(selected: Any) -> Any:
    rows = list(selected.select_for_update(of=["self"], no_key=True)[:2])
    if len(rows) != 1:
        raise Invalid("Select just one, since its new secret is shown only once.")
    return rows[0]


class _WithoutHistory:
    """Django's history is one table for all workspaces. The audit log takes its place."""

    def log_addition(self, *args: Any, **kwargs: Any) -> Any:
        pass

    log_change = log_deletions = log_addition

    def history_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("admin:tenants_auditentry_changelist")


class OwnUnitsMixin(_WithoutHistory):
    """For an operators' page whose changes open units of work, which must be whole transactions."""

    admin_site: Any

    def get_urls(self) -> list[URLPattern]:
        urls: list[URLPattern] = super().get_urls()  # type: ignore[misc]
        for url in urls:
            url.callback = reporting_refusals(url.callback)
        return urls

    def changeform_view(
        self: Any,
        request: Any,
        object_id: Any = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> Any:
        return self._changeform_view(request, object_id, form_url, extra_context)


class TenantAdmin(RowButtons, _WithoutHistory, ModelAdmin):
    reads: Scope
    writes: Scope
    change_form_before_template = "tenants/workspace_field.html"
    ordering = ["-created_at"]
    paginator = CappedPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = ShowFacets.NEVER

    def get_urls(self) -> list[URLPattern]:
        urls: list[URLPattern] = super().get_urls()
        for url in urls:
            url.callback = self.admin_site.admin_view(in_workspace(self.reads)(url.callback))
        return urls

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.reads in scopes_in(request)

    def has_write_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.writes in scopes_in(request)

    has_module_permission = has_view_permission
    has_add_permission = has_change_permission = has_delete_permission = has_write_permission


class ConfigurationAdmin(TenantAdmin):
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_configuration(obj)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        formset.save(commit=False)
        kept = [each for each in formset if each.cleaned_data and each not in formset.deleted_forms]
        rows = sorted((each.instance for each in kept), key=lambda row: row.position)
        replace_list(form.instance, formset.fk.remote_field.related_name, rows)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_configuration(obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            self.delete_model(request, row)


class ListInline(TabularInline):
    """An ordered list that belongs to a piece of configuration."""

    extra = 0

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return Scope.CONFIG_WRITE in scopes_in(request)

    has_change_permission = has_delete_permission = has_add_permission


class ReadOnlyMixin:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
