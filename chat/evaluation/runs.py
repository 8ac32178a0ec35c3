"""Start, advance, cancel and delete test runs. The caller must be in a unit of work.

The lock order is the set, its cases, a run, and then the run's results.
"""

from collections.abc import Collection
from uuid import UUID

from django.db.models import Max, Q

from bots.models import Bot
from chat.evaluation.cases import lock_set, values_of
from chat.evaluation.checks import CheckType
from chat.models import TestCase, TestResult, TestRun, TestSet
from chat.models.evaluation import CaseContent
from chat.usage.quotas import check_monthly_quotas
from pipelines.models import Pipeline
from pipelines.revisions.secrets import secrets_of
from pipelines.revisions.settings import Settings, build_pipeline, settings_of
from pipelines.runners import RUNNERS
from tenants import audit
from tenants.errors import Invalid, NotFound, Refusal
from tenants.jobs.wakeups import wake
from tenants.unit_of_work import database_now

MAX_UNFINISHED_RUNS = 5
KEPT_RUNS = 50
"""A set keeps this many runs. Starting another deletes the oldest."""

_COPIED_FIELDS = (
    *("position", "question", "history", "checks"),
    *("source_session_id", "source_bot_id", "source_sender_ids"),
)


class TooManyRuns(Refusal):
    code = "too_many_runs"


def start_run(
    test_set: TestSet, pipeline: Pipeline | None = None, changes: Settings | None = None
) -> TestRun:
    """Copy a set's cases and a pipeline's settings with `changes`, and queue the first case."""
    test_set = lock_set(test_set.id)
    if (live := pipeline or test_set.pipeline) is None:
        raise Invalid(f"Name a pipeline, because the set “{test_set}” has none.", field="pipeline")
    tested = build_pipeline(changes or {}, live)
    require_saved_secrets(tested, live)
    require_testable_runner(test_set, tested)
    # The lock makes an erasure wait, so that it also finds the copies.
    cases = list(test_set.cases.select_for_update(no_key=True).order_by("position"))
    if not cases:
        raise Invalid(f"The set “{test_set}” has no cases.", field="test_set")
    if TestRun.objects.filter(finished_at=None).count() >= MAX_UNFINISHED_RUNS:
        raise TooManyRuns(f"{MAX_UNFINISHED_RUNS} test runs are under way. Wait, or cancel one.")
    check_monthly_quotas()

    settings, saved = settings_of(tested), settings_of(live)
    run = TestRun(
        test_set=test_set,
        number=test_set.runs.aggregate(last=Max("number", default=0))["last"] + 1,
        pipeline_id=live.id,
        pipeline_name=live.name,
        pipeline_revision=live.revision,
        settings=settings,
        changed_settings=sorted(name for name in settings if settings[name] != saved[name]),
    )
    if any(values_of(case, CheckType.RUBRIC) for case in cases):
        run.judge_provider_id, run.judge_model = _judge_for(test_set, live)
    run.save()
    TestResult.objects.bulk_create(
        TestResult(run=run, case_id=case.id, **_content_of(case)) for case in cases
    )
    test_set.runs.filter(number__lte=run.number - KEPT_RUNS).exclude(finished_at=None).delete()
    audit.record("test_run.started", test_set, number=run.number, pipeline=live.name)
    advance_run(run)
    return run


def require_saved_secrets(tested: Pipeline, live: Pipeline) -> None:
    """Refuse a secret that differs from the saved one, because a run stores no secret."""
    saved = secrets_of(live)
    if new := [name for name, value in secrets_of(tested).items() if value != saved.get(name)]:
        raise Invalid(
            f"A test run stores no secret, so it cannot use an unsaved {new[0]}. Save that first, "
            "or test a duplicate of the pipeline.",
            field="settings",
        )


def require_testable_runner(test_set: TestSet, tested: Pipeline) -> None:
    if RUNNERS[tested.runner].is_external and not test_set.calls_external_runners:
        raise Invalid(
            f"The runner {tested.runner} may have side effects, and cannot be simulated. To call "
            f"it all the same, allow the set “{test_set}” to call external runners.",
            field="pipeline",
        )


def _judge_for(test_set: TestSet, live: Pipeline) -> tuple[UUID, str]:
    """Return the set's judge, or the saved model, so that a change does not judge itself."""
    if test_set.judge_provider_id:
        return test_set.judge_provider_id, test_set.judge_model
    if live.provider_id and live.model:
        return live.provider_id, live.model
    raise Invalid(
        f"The set “{test_set}” has a rubric, but the pipeline has no model. Give the set a judge.",
        field="test_set",
    )


def _content_of(case: CaseContent) -> dict[str, object]:
    return {name: getattr(case, name) for name in _COPIED_FIELDS}


def lock_run(**lookup: object) -> TestRun | None:
    return TestRun.objects.select_for_update(of=["self"], no_key=True).filter(**lookup).first()


def advance_run(run: TestRun) -> None:
    """Make a locked run's next case due, or complete the run if it has none left."""
    if run.finished_at:
        return
    pending = run.results.filter(status=TestResult.Status.PENDING).order_by("position")
    if (result := pending.only("workspace", "due_at").first()) is None:
        end_run(run, TestRun.Status.COMPLETED)
    elif result.due_at is None:
        result.due_at = database_now()
        result.save(update_fields=["due_at"])
        wake(result)


def end_run(run: TestRun, status: str, error: str = "") -> None:
    """End a locked run, and skip its remaining cases."""
    pending = run.results.filter(status=TestResult.Status.PENDING)
    # A running case keeps its lease, so that its worker stops and stores the tokens that it used.
    pending.filter(lease_token=None).update(due_at=None)
    pending.update(status=TestResult.Status.SKIPPED)
    run.status, run.error, run.finished_at = status, error, database_now()
    run.save(update_fields=["status", "error", "finished_at"])


def cancel_run(run_id: UUID) -> TestRun:
    """Stop a run, and keep its results so far. A run that has ended stays as it is."""
    if (run := lock_run(id=run_id)) is None:
        raise NotFound("The test run has been deleted.")
    if not run.finished_at:
        end_run(run, TestRun.Status.CANCELLED)
        audit.record("test_run.cancelled", run.test_set, number=run.number)
    return run


def delete_run(run: TestRun) -> None:
    audit.record("test_run.deleted", run.test_set, number=run.number)
    run.delete()


def erase_cases(sender_id: str, bot: Bot | None, session_ids: Collection[UUID]) -> int:
    """Delete the cases and results with a person's words, or from a session that they wrote in.

    Return their number.
    """
    named = Q(source_sender_ids__contains=[sender_id]) & (Q(source_bot_id=bot.id) if bot else Q())
    theirs = named | Q(source_session_id__in=session_ids)
    count = TestCase.objects.filter(theirs).delete()[0]
    results = TestResult.objects.filter(theirs)
    for run_id in sorted(set(results.values_list("run_id", flat=True))):
        if run := lock_run(id=run_id):
            count += results.filter(run=run).delete()[0]
            advance_run(run)
    return count
