"""Record how a schedule's run ended, and pause a schedule that keeps failing.

Every function here requires the caller to hold the session's lock.
"""

from uuid import UUID

from chat.models import Attempt, Schedule, ScheduleRun, Session
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import CompiledQuery, save
from tenants.unit_of_work import database_now

Outcome = ScheduleRun.Outcome

MAX_FAILED_RUNS = 3

_RUNS = CompiledQuery(ScheduleRun.objects.order_by())


def record_attempt(session: Session, attempt: Attempt, has_reply: bool) -> None:
    """Give a run the outcome of its attempt. A deleted schedule or a retry has no run."""
    if has_reply:
        session.active_at = database_now()
    if (run := _RUNS.find(attempt_id=attempt.id)) is None:
        return
    if attempt.status == Attempt.Status.FAILED:
        _fail(run, attempt.error)
        return
    if attempt.status == Attempt.Status.COMPLETED:
        run.outcome = Outcome.REPLIED if has_reply else Outcome.SILENT
    else:
        run.outcome = Outcome.CANCELLED
        if session.is_bot_paused:  # A takeover postpones a run, even one that has begun.
            _run_again(run.schedule)
    save(run, "outcome")


def record_failed_delivery(attempt_id: UUID | None, error: str) -> None:
    """Fail the run, if there is one, whose reply could not be delivered."""
    if attempt_id and (run := _RUNS.find(attempt_id=attempt_id)):
        _fail(run, f"The reply was not delivered. {error}")


def pause_if_failing(run: ScheduleRun) -> None:
    """Pause a failed run's schedule if its latest runs all failed, or if it has no further run."""
    schedule = run.schedule
    if schedule.status == Schedule.Status.PAUSED or run.number <= schedule.resumed_after_run:
        return
    latest = schedule.runs.filter(number__gt=schedule.resumed_after_run)[:MAX_FAILED_RUNS]
    if schedule.status == Schedule.Status.FINISHED:
        schedule.pause(f"The run failed. {run.error}")
    elif [each.outcome for each in latest] == [Outcome.FAILED] * MAX_FAILED_RUNS:
        schedule.pause(f"{MAX_FAILED_RUNS} runs in a row failed. {run.error}")
    else:
        return
    schedule.save()


def _fail(run: ScheduleRun, error: str) -> None:
    run.outcome, run.error = Outcome.FAILED, error
    save(run, "outcome", "error")
    pause_if_failing(run)


def _run_again(schedule: Schedule) -> None:
    if schedule.status != Schedule.Status.PAUSED:
        schedule.has_extra_run = True
        schedule.plan(schedule.next_run_at)
        schedule.save()
        wake(schedule)
