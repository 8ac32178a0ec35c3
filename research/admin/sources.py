"""Admin pages for the web sites that knowledge bases stay in sync with."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from unfold.decorators import display

from research.knowledge.documents import lock_base
from research.models import SitePage, SiteSource
from research.sites.actions import (
    check_url_is_new,
    delete_source,
    save_source,
    sync_source,
    visible_sources,
)
from research.sites.pages import DROPPED, count_pages, pages_of
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.setup import SetUpAdmin

PAGES_SHOWN = 50


class SiteSourceForm(forms.ModelForm):
    def clean(self) -> None:
        data, row = self.cleaned_data, self.instance
        base_id = data["base"].id if "base" in data else row.base_id
        if base_id and "url" in data:
            check_url_is_new(SiteSource(id=row.id, base_id=base_id, url=data["url"]))


@admin.register(SiteSource)
class SiteSourceAdmin(SetUpAdmin):
    form = SiteSourceForm
    list_display = ["url", "base", "state", "problems", "synced_at"]
    list_filter = ["status", "base"]
    list_select_related = ["base"]
    search_fields = ["url"]
    fields = ["base", "url", "refresh_hours", "max_pages"]
    actions = ["sync_now"]
    panel_template = "research/source_progress.html"
    delete_warning = (
        "The source's documents are deleted with it, "
        "except those that someone added by their URL or that another source also has. "
        "Those of a large site are deleted in the background."
    )
    empty_list_text = "A source is a site or a sitemap that a knowledge base stays in sync with."

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request) & visible_sources()

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["base"] if obj else []

    def get_row_to_change(self, request: HttpRequest, object_id: str) -> Any:
        if row := self.get_object(request, object_id):
            lock_base(row.base_id)
        return super().get_row_to_change(request, object_id)

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if source := options.get("obj"):
            counts = count_pages(source)
            left_out = pages_of(source).filter(state__in=(SitePage.State.FAILED, *DROPPED))
            shown = left_out.order_by("state", "position").values("url", "state", "reason")
            context |= {"counts": counts, "left_out": list(shown[:PAGES_SHOWN])}
            context["found"] = sum(counts.values())
            context["done"] = context["found"] - counts["queued"]
        return super().render_change_form(request, context, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        save_source(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_source(obj)

    @admin.action(description="Sync now", permissions=["write"])
    def sync_now(self, request: HttpRequest, selected: Any) -> None:
        def sync(source: SiteSource) -> str:
            sync_source(source)
            return "The site is being synced."

        run_for_each(request, selected.order_by("base_id", "id"), sync)

    @display(
        description="Status", ordering="status", label={"ready": "success", "failed": "danger"}
    )
    def state(self, source: SiteSource) -> tuple[str, str]:
        return source.status, source.get_status_display()

    def problems(self, source: SiteSource) -> str:
        return source.error or " ".join(each["message"] for each in source.warnings)
