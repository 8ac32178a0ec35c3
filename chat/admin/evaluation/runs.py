"""The admin pages for test runs. A run's page shows it beside a baseline."""

from collections import Counter
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.decorators import display

from chat.evaluation import comparison, runs
from chat.evaluation.checks import describe_check
from chat.models import TestResult, TestRun
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.model_admin import TenantAdmin
from tenants.lib.money import format_dollars
from tenants.lib.text import format_duration
from tenants.permissions import Scope

MAX_BASELINES = 100


@admin.register(TestRun)
class TestRunAdmin(TenantAdmin):
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE
    list_display = ["name", "tested", "state", "outcome", "created_at"]
    list_filter = ["test_set"]
    list_select_related = ["test_set"]
    actions = ["cancel_runs"]
    empty_list_text = "Run a test set from its page, or from a pipeline's form before you save it."

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_add_permission

    def get_queryset(self, request: HttpRequest) -> Any:
        return comparison.with_totals(super().get_queryset(request))

    @admin.display(description="Run")
    def name(self, run: TestRun) -> str:
        return f"{run.test_set}: run {run.number}"

    @display(description="Status", label={"passed": "success", "failed": "danger"})
    def state(self, run: TestRun) -> tuple[str, str]:
        status = _status_of(run, comparison.totals_of(run))
        return status, status.title()

    def outcome(self, run: TestRun) -> str:
        return comparison.totals_of(run).summary

    @admin.action(description="Cancel", permissions=["write"])
    def cancel_runs(self, request: HttpRequest, selected: Any) -> None:
        def cancel(run: TestRun) -> str:
            return f"The run is {runs.cancel_run(run.id).status}."

        run_for_each(request, selected.order_by("id"), cancel)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        runs.delete_run(obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for run in queryset:
            runs.delete_run(run)

    def change_view(self, request: Any, object_id: str, *args: Any, **options: Any) -> Any:
        if request.method == "POST":  # A run cannot be changed.
            raise PermissionDenied
        if (run := self.get_object(request, object_id)) is None:
            return self._get_obj_does_not_exist_redirect(request, self.opts, object_id)
        return self._comparison_page(request, run)

    def _comparison_page(self, request: HttpRequest, run: TestRun) -> HttpResponse:
        others = run.test_set.runs.exclude(id=run.id).defer("settings").order_by("-number")
        choices = list(others[:MAX_BASELINES])
        if (wanted := request.GET.get("baseline")) is None:
            baseline = comparison.default_baseline(run)
        else:
            baseline = next((each for each in choices if str(each.id) == wanted), None)
        pairs, shown = comparison.compare_runs(run, baseline), [baseline] * bool(baseline) + [run]
        changes = Counter(pair.change for pair in pairs)
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "title": self.name(run),
            "original": run,
            "run": run,
            "baseline": baseline,
            "choices": choices,
            "sides": [_describe_run(each) for each in shown if each],
            "changes": ", ".join(f"{n} {change.label.lower()}" for change, n in changes.items()),
            "pairs": [
                (pair, list(zip(shown, map(_describe_result, both[-len(shown) :]), strict=True)))
                for pair in pairs
                for both in [(pair.baseline, pair.result)]
            ],
            "may_write": self.has_write_permission(request),
            "cancel_fields": self._action_button("cancel_runs", "Cancel", run).fields,
        }
        return TemplateResponse(request, "chat/evaluation/run.html", context)


def _status_of(run: TestRun, totals: comparison.Totals) -> str:
    if run.status != TestRun.Status.COMPLETED:
        return run.status
    if comparison.has_passed(run, totals):
        return "passed"
    return "failed" if totals.failed or totals.error else "unchecked"


def _describe_run(run: TestRun) -> dict[str, Any]:
    totals = comparison.totals_of(run)
    return {"run": run, "totals": totals, "status": _status_of(run, totals), **_figures(totals)}


def _describe_result(result: TestResult | None) -> dict[str, Any] | None:
    if result is None:
        return None
    verdicts = [{**each, "label": describe_check(each)} for each in result.verdicts]
    figures = {} if result.seconds is None else _figures(result)
    return {"result": result, "verdicts": verdicts, **figures}


def _figures(row: comparison.Totals | TestResult) -> dict[str, str]:
    text = (
        f"{row.input_tokens:,} tokens in, {row.output_tokens:,} out · {_cost(row.cost)} · "
        f"{format_duration(row.seconds or 0)}"
    )
    judging = f" · Judging: {row.judge_tokens:,} tokens, {_cost(row.judge_cost)}"
    return {"figures": text + judging * bool(row.judge_tokens)}


def _cost(cost: Any) -> str:
    return "cost unknown" if cost is None else format_dollars(cost)
