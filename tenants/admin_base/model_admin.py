"""Base classes for the admin pages of tenant models: permissions, saving and deleting."""

import math
from typing import Any

from django.contrib.admin import ShowFacets
from django.db.models import DateTimeField
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from unfold.admin import ModelAdmin, TabularInline

from tenants.admin_base.changelist import Button, CappedPaginator, RowButtonsMixin
from tenants.admin_base.current_workspace import (
    in_workspace,
    request_scopes,
    show_errors_as_messages,
)
from tenants.admin_base.other_workspaces import look_in_other_workspaces
from tenants.admin_base.stale_forms import MergeChangesMixin
from tenants.admin_base.time_zones import LocalDateTimeField
from tenants.configuration import delete_configuration, replace_list, save_configuration
from tenants.errors import Invalid
from tenants.permissions import Scope


def show_secret(
    admin: Any,
    request: HttpRequest,
    title: str,
    secret: str,
    onward: Button | None = None,
    about: str = "",
) -> HttpResponse:
    """Show a new secret on its own page. A flash message would store the secret in a cookie."""
    context = {
        **admin.admin_site.each_context(request),
        "title": title,
        "secret": secret,
        "onward": onward,
        "about": about,
        "opts": admin.opts,
    }
    return TemplateResponse(request, "tenants/secret.html", context)


def lock_single_selection(selected: Any) -> Any:
    """Lock and return the selected row. Raise `Invalid` unless exactly one is selected."""
    rows = list(selected.select_for_update(of=["self"], no_key=True)[:2])
    if len(rows) != 1:
        raise Invalid("Select just one row, because its new secret is shown only once.")
    return rows[0]


class _WithoutHistory:
    """Replace Django's admin history, which all workspaces would share, with the audit log."""

    def log_addition(self, *args: Any, **kwargs: Any) -> Any:
        pass

    log_change = log_deletions = log_addition

    def history_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("admin:tenants_auditentry_changelist")


class NonAtomicAdminMixin(MergeChangesMixin, _WithoutHistory):
    """Run an operators' admin page without Django's transaction around the change form.

    Its changes open units of work, and a unit of work must be the outermost transaction.
    """

    admin_site: Any

    def get_urls(self) -> list[URLPattern]:
        urls: list[URLPattern] = super().get_urls()  # type: ignore[misc]
        for url in urls:
            url.callback = show_errors_as_messages(url.callback)
        return urls

    def changeform_view(
        self: Any,
        request: Any,
        object_id: Any = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> Any:
        return self._changeform_view(request, object_id, form_url, extra_context)


class TenantAdmin(RowButtonsMixin, MergeChangesMixin, _WithoutHistory, ModelAdmin):
    """An admin page that runs in the current workspace and needs the scope `reads` or `writes`."""

    reads: Scope
    writes: Scope
    ordering = ["-created_at"]
    paginator = CappedPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = ShowFacets.NEVER

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if isinstance(db_field, DateTimeField):
            options["form_class"] = LocalDateTimeField
        return super().formfield_for_dbfield(db_field, request, **options)

    def get_urls(self) -> list[URLPattern]:
        urls: list[URLPattern] = super().get_urls()
        for url in urls:
            url.callback = self.admin_site.admin_view(in_workspace(self.reads)(url.callback))
        return urls

    def get_object(self, request: Any, object_id: str, from_field: Any = None) -> Any:
        if (row := super().get_object(request, object_id, from_field)) is None:
            look_in_other_workspaces(request, self.model, object_id)
        return row

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.reads in request_scopes(request)

    def has_write_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.writes in request_scopes(request)

    has_module_permission = has_view_permission
    has_add_permission = has_change_permission = has_delete_permission = has_write_permission


class ConfigurationAdmin(TenantAdmin):
    """An admin page whose changes are validated and recorded in the audit log."""

    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE

    def get_row_to_change(self, request: HttpRequest, object_id: str) -> Any:
        """Lock the row, because a save writes all of it."""
        if row := self.get_object(request, object_id):
            self.model.objects.select_for_update(no_key=True).filter(id=row.id).exists()
        return row and self.get_object(request, object_id)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_configuration(obj)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        formset.save(commit=False)
        replace_list(form.instance, formset.fk.remote_field.related_name, rows_in_order(formset))

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_configuration(obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            self.delete_model(request, row)


def rows_in_order(formset: Any) -> list[Any]:
    """Return the rows that a valid `ListInline` keeps, in their new order."""
    kept = [each for each in formset if each.cleaned_data and each not in formset.deleted_forms]
    return [each.instance for each in sorted(kept, key=_place_in_list)]


def _place_in_list(form: Any) -> tuple[float, int]:
    """Sort a row without a position last. A row that was moved takes the position from another."""
    new, old = form.cleaned_data.get("position"), form.initial.get("position", math.inf)
    return (math.inf, 0) if new is None else (new, (new > old) - (new < old))


class ListInline(TabularInline):
    """An inline for an ordered list that belongs to a configuration row, such as a bot's rules."""

    extra = 0

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        field = super().formfield_for_dbfield(db_field, request, **options)
        if db_field.name == "position":
            field.required, field.initial, field.widget.attrs["placeholder"] = False, None, "Last"
        return field

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return Scope.CONFIG_WRITE in request_scopes(request)

    has_change_permission = has_delete_permission = has_add_permission


class ReadOnlyMixin:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
