"""The admin pages for test sets, with their import and export."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from unfold.widgets import UnfoldAdminFileFieldWidget, UnfoldBooleanWidget

from chat.api.evaluation.sets import csv_download
from chat.evaluation import csv_files
from chat.evaluation.runs import start_run
from chat.models import TestCase, TestRun, TestSet
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url, in_workspace
from tenants.admin_base.form_page import show_form
from tenants.admin_base.setup import SetUpAdmin
from tenants.errors import Invalid


def list_url(model: Any, test_set: TestSet) -> str:
    return f"{admin_url(model, 'changelist')}?test_set__id__exact={test_set.id}"


def _to_started_run(request: HttpRequest, otherwise: Any) -> Any:
    run = getattr(request, "started_run", None)
    return redirect(admin_url(TestRun, "change", run.id)) if run else otherwise


class ImportForm(forms.Form):
    file = forms.FileField(widget=UnfoldAdminFileFieldWidget)
    replace = forms.BooleanField(
        label="Delete the set's cases first", required=False, widget=UnfoldBooleanWidget
    )


@admin.register(TestSet)
class TestSetAdmin(SetUpAdmin):
    list_display = ["name", "pipeline", "case_count"]
    list_select_related = ["pipeline"]
    actions = ["run"]
    actions_that_save_first = ("run",)
    delete_warning = "The set's cases and runs are deleted too."
    empty_list_text = (
        "A test set holds questions with checks. Run it to test a change to a pipeline before "
        "customers see it."
    )

    def get_urls(self) -> list[URLPattern]:
        def page(name: str, view: Any) -> Any:
            wrapped = self.admin_site.admin_view(in_workspace(self.reads)(view))
            return path(f"<path:object_id>/{name}/", wrapped, name=f"chat_testset_{name}")

        pages = [page("import", self.import_view), page("export", self.export_view)]
        return [*pages, *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).annotate(case_count=Count("cases"))

    @admin.display(description="Cases")
    def case_count(self, test_set: Any) -> int:
        return int(test_set.case_count)

    def buttons_for(self, request: HttpRequest, row: Any) -> list[Button]:
        changes = [
            Button("Add a case", f"{admin_url(TestCase, 'add')}?test_set={row.id}"),
            Button("Import CSV", admin_url(TestSet, "import", row.id)),
        ]
        return [
            Button(f"Cases ({row.case_count})", list_url(TestCase, row)),
            Button("Runs", list_url(TestRun, row)),
            *(changes if self.has_write_permission(request) else ()),
            Button("Export CSV", admin_url(TestSet, "export", row.id)),
        ]

    @admin.action(description="Run", permissions=["write"])
    def run(self, request: HttpRequest, sets: Any) -> None:
        def start(test_set: TestSet) -> str:
            request.started_run = run = start_run(test_set)  # type: ignore[attr-defined]
            return f"{run} has started."

        run_for_each(request, sets.order_by("id"), start)

    def response_action(self, request: HttpRequest, queryset: Any) -> Any:
        return _to_started_run(request, super().response_action(request, queryset))

    def response_change(self, request: HttpRequest, obj: Any) -> Any:
        return _to_started_run(request, super().response_change(request, obj))

    def _set_or_404(self, request: HttpRequest, object_id: str) -> TestSet:
        test_set: TestSet | None = self.get_object(request, object_id)
        if test_set is None:
            raise Http404
        return test_set

    def export_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        test_set = self._set_or_404(request, object_id)
        return csv_download(test_set, list(test_set.cases.order_by("position")))

    def import_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_write_permission(request):
            raise PermissionDenied
        test_set = self._set_or_404(request, object_id)
        form = ImportForm(request.POST or None, request.FILES or None)
        if form.is_valid():
            content = form.cleaned_data["file"].read(csv_files.MAX_BYTES + 1)
            try:
                parsed = csv_files.import_cases(
                    test_set, content, replace=form.cleaned_data["replace"]
                )
            except Invalid as error:
                form.add_error("file", str(error))
            else:
                messages.success(request, f"Cases imported: {len(parsed.cases)}.")
                for warning in parsed.warnings:
                    messages.warning(request, warning)
                return redirect(list_url(TestCase, test_set))
        about = (
            "The header needs a column named question. The optional columns are history, "
            "contains, not_contains, cites, calls_tool, hands_over and rubric."
        )
        back = admin_url(TestSet, "change", test_set.id)
        return show_form(request, f"Import into “{test_set}”", about, form, "Import", back=back)
