"""Add up a run's results, and compare them with another run's."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db import models
from django.db.models import Count, Q, QuerySet, Sum

from chat.evaluation.checks import CheckType, VerdictStatus
from chat.models import TestResult, TestRun

Status = TestResult.Status


class Change(models.TextChoices):
    """How a case compares with the baseline. Comparisons are listed in this order."""

    WORSE = "worse"
    BETTER = "better"
    NEW = "new"
    SAME = "same"
    NOT_COMPARABLE = "not_comparable"
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class Pair:
    change: Change
    result: TestResult | None
    baseline: TestResult | None

    @property
    def case(self) -> TestResult:
        case = self.result or self.baseline
        assert case is not None
        return case

    @property
    def case_edited(self) -> bool:
        new, old = self.result, self.baseline
        return bool(new and old and (_asked(new), new.checks) != (_asked(old), old.checks))


@dataclass(frozen=True, slots=True)
class Totals:
    cases: int
    pending: int
    passed: int
    failed: int
    error: int
    unchecked: int
    skipped: int
    model_judged: int
    input_tokens: int
    output_tokens: int
    judge_tokens: int
    cost: Decimal | None
    judge_cost: Decimal | None
    seconds: float

    @property
    def done(self) -> int:
        return self.cases - self.pending - self.skipped

    @property
    def summary(self) -> str:
        counts = {
            "passed": self.passed,
            "failed": self.failed,
            "with an error": self.error,
            "unchecked": self.unchecked,
            "skipped": self.skipped,
            "to do": self.pending,
        }
        text = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "no cases"
        return text + f" ({self.model_judged} model-judged)" * bool(self.model_judged)


def with_totals(runs: QuerySet[TestRun]) -> QuerySet[TestRun]:
    """Add what `totals_of()` reads, so that a list of runs needs one query."""

    def count(**lookup: Any) -> Count:
        return Count("results", filter=Q(**{f"results__{k}": v for k, v in lookup.items()}))

    summed = ("input_tokens", "output_tokens", "judge_tokens", "cost", "judge_cost", "seconds")
    figures: dict[str, Any] = {
        "cases": Count("results"),
        **{status: count(status=status) for status in Status.values},
        **{name: Sum(f"results__{name}", default=0) for name in summed},
        "model_judged": count(verdicts__contains=[{"type": CheckType.RUBRIC}]),
        "unknown_cost": count(cost__isnull=True, seconds__isnull=False),
        "unknown_judge_cost": count(judge_cost__isnull=True, seconds__isnull=False),
    }
    return runs.annotate(**{f"total_{name}": figure for name, figure in figures.items()})


def totals_of(run: TestRun) -> Totals:
    """Return a run's totals. A cost is None if any part of it is unknown."""
    row: Any = run
    if not hasattr(run, "total_cases"):
        row = with_totals(TestRun.objects.filter(id=run.id)).get()
    figures = {name: getattr(row, f"total_{name}") for name in Totals.__slots__}
    for name in ("cost", "judge_cost"):
        if getattr(row, f"total_unknown_{name}"):
            figures[name] = None
    return Totals(**figures)


def has_passed(run: TestRun, totals: Totals) -> bool:
    """A run that checked nothing does not pass, because it could not have failed."""
    is_complete = run.status == TestRun.Status.COMPLETED
    return is_complete and totals.passed > 0 and not (totals.failed or totals.error)


def default_baseline(run: TestRun) -> TestRun | None:
    """Return the set's latest earlier completed run, if possible one of saved settings."""
    earlier = TestRun.objects.filter(
        test_set_id=run.test_set_id, number__lt=run.number, status=TestRun.Status.COMPLETED
    ).order_by("-number")
    live = earlier.filter(pipeline_id=run.pipeline_id, changed_settings=[])
    return live.first() or earlier.first()


def compare_runs(run: TestRun, baseline: TestRun | None) -> list[Pair]:
    """Pair the results of two runs, with what got worse first."""
    results = list(run.results.order_by("position"))
    old = {each.case_id: each for each in baseline.results.order_by("position")} if baseline else {}
    matched = {each.id: old.pop(each.case_id, None) for each in results}
    pairs = []
    for result in results:
        # An import gives cases new ids, so the others are matched by what they ask.
        same = (old.pop(key) for key in list(old) if _asked(old[key]) == _asked(result))
        before = matched[result.id] or next(same, None)
        pairs.append(Pair(_change(result, before) if before else Change.NEW, result, before))
    pairs += [Pair(Change.REMOVED, None, each) for each in old.values()]
    order = list(Change)
    return sorted(pairs, key=lambda pair: (order.index(pair.change), not _is_bad(pair.case)))


def _asked(result: TestResult) -> tuple[str, Any]:
    return result.question, result.history


def _is_bad(result: TestResult) -> bool:
    return result.status in (Status.FAILED, Status.ERROR)


def _change(new: TestResult, old: TestResult) -> Change:
    statuses = {new.status, old.status}
    if statuses & {Status.PENDING, Status.SKIPPED}:
        return Change.NOT_COMPARABLE
    if new.status != old.status and _is_bad(new) and old.status != Status.ERROR:
        return Change.WORSE
    if _checks(new, VerdictStatus.FAILED) & _checks(old, VerdictStatus.PASSED):
        return Change.WORSE
    if _checks(new, VerdictStatus.PASSED) & _checks(old, VerdictStatus.FAILED):
        return Change.BETTER
    if old.reply and not (new.reply or new.handed_over or _is_bad(old)):
        return Change.WORSE  # Silence passes every check on what a reply must not do.
    if len(statuses) == 1:
        return Change.SAME
    is_better = _is_bad(old) and new.status == Status.PASSED
    return Change.BETTER if is_better else Change.NOT_COMPARABLE


def _checks(result: TestResult, status: VerdictStatus) -> set[tuple[str, str]]:
    return {(each["type"], each["value"]) for each in result.verdicts if each["status"] == status}
