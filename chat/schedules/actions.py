"""Create, change, pause, resume, run and delete schedules. Each action locks the session."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import QuerySet

from bots.messages import Chat
from bots.models import Bot
from chat.inbound.accept import lock_chat_session
from chat.models import Schedule, Session
from chat.models.schedules import MAX_PROMPT_LENGTH
from chat.schedules import timing
from chat.sessions.actions import require_answerable, require_bot_may_reply
from chat.sessions.handling import pipeline_of
from chat.sessions.locking import lock_session
from tenants import audit
from tenants.errors import NotFound, Refusal
from tenants.jobs.wakeups import wake
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import database_now

Status = Schedule.Status

TIMING_FIELDS = ("run_at", "cron", "time_zone")
FINISHED_KEPT = 20


class TooManySchedules(Refusal):
    code = "too_many_schedules"


class ScheduleFinished(Refusal):
    code = "schedule_finished"


def failed_schedules() -> QuerySet[Schedule]:
    """Return the schedules that Manyroom has paused, newest first."""
    return Schedule.objects.exclude(error="").order_by("-created_at")


def create_schedule(bot: Bot, chat: Chat, **fields: Any) -> Schedule:
    """Create a schedule for staff. The chat's session is created if it does not exist."""
    with lock_chat_session(bot, chat) as session:
        schedule = add_schedule(session, build_schedule(session, **fields))
        _audit("created", schedule)
        return schedule


def build_schedule(session: Session, **fields: Any) -> Schedule:
    """Return a valid schedule that is not saved yet. Its zone defaults to the pipeline's."""
    require_answerable(session)
    schedule, pipeline = Schedule(session=session, **fields), pipeline_of(session)
    schedule.time_zone = schedule.time_zone or (pipeline.time_zone if pipeline else "UTC")
    _clean_prompt(schedule)
    clean_timing(schedule)
    return schedule


def add_schedule(session: Session, schedule: Schedule) -> Schedule:
    """Save what `build_schedule()` returned. The caller must hold the session's lock."""
    _require_room(session)
    finished = Schedule.objects.filter(session=session, status=Status.FINISHED, due_at=None)
    oldest = finished.order_by("-run_at").values("id")[FINISHED_KEPT:]
    Schedule.objects.filter(id__in=oldest).delete()
    _activate(schedule)
    return _save(schedule)


def change_schedule(schedule_id: UUID, **changes: Any) -> Schedule:
    """Change a schedule. A new time reactivates a finished one, and leaves a paused one paused."""
    with _locked(schedule_id) as schedule:
        before = {name: getattr(schedule, name) for name in TIMING_FIELDS}
        changes["time_zone"] = changes.get("time_zone") or schedule.time_zone
        if changes.get("cron"):
            schedule.run_at = None
        elif changes.get("run_at"):
            schedule.cron = ""
        for name, value in changes.items():
            setattr(schedule, name, value)
        _clean_prompt(schedule)
        if any(getattr(schedule, name) != value for name, value in before.items()):
            clean_timing(schedule)
            if schedule.status == Status.FINISHED:
                _require_room(schedule.session)
            if schedule.status != Status.PAUSED:
                _activate(schedule)
        _audit("changed", schedule)
        return _save(schedule)


def pause_schedule(schedule_id: UUID) -> Schedule:
    with _locked(schedule_id) as schedule:
        _require_unfinished(schedule)
        schedule.pause(schedule.error)
        _audit("paused", schedule)
        return _save(schedule)


def resume_schedule(schedule_id: UUID) -> Schedule:
    """Resume a paused schedule at its next time. A single run that is overdue runs now."""
    with _locked(schedule_id) as schedule:
        _require_unfinished(schedule)
        if schedule.status == Status.ACTIVE:
            return schedule
        require_answerable(schedule.session)
        _activate(schedule)
        _audit("resumed", schedule)
        return _save(schedule)


def run_schedule_now(schedule_id: UUID) -> Schedule:
    """Ask for one run as soon as the chat is free. The plan and the status stay as they are."""
    with _locked(schedule_id) as schedule:
        require_answerable(schedule.session)
        require_bot_may_reply(schedule.session, even_if_taken_over=True)
        schedule.has_extra_run = True
        schedule.plan(schedule.next_run_at)
        _audit("run_requested", schedule)
        return _save(schedule)


def delete_schedule(schedule_id: UUID) -> None:
    with _locked(schedule_id) as schedule:
        _audit("deleted", schedule)
        schedule.delete()


def clean_timing(schedule: Schedule) -> None:
    """Validate and normalise the fields that say when the schedule runs, or raise `Invalid`."""
    zone, now = timing.find_zone(schedule.time_zone), database_now()
    schedule.cron = " ".join(schedule.cron.split())
    if bool(schedule.cron) == bool(schedule.run_at):
        raise timing.invalid("run_at", "Give either `run_at` or `cron`, and not both.")
    if schedule.run_at:
        schedule.run_at = timing.resolve_run_at(schedule.run_at, zone, now)
    else:
        timing.check_cron(schedule.cron, now)


def _clean_prompt(schedule: Schedule) -> None:
    schedule.prompt = sanitize_for_postgres(schedule.prompt).strip()
    if not 0 < len(schedule.prompt) <= MAX_PROMPT_LENGTH:
        raise timing.invalid("prompt", f"Give 1 to {MAX_PROMPT_LENGTH:,} characters.")


@contextmanager
def _locked(schedule_id: UUID) -> Iterator[Schedule]:
    rows = Schedule.objects.filter(id=schedule_id)
    if session_id := rows.values_list("session_id", flat=True).first():
        with lock_session(id=session_id) as session:
            if schedule := rows.select_for_update(no_key=True).first():
                schedule.session = session
                yield schedule
                return
    raise NotFound("This schedule was deleted.")


def _require_room(session: Session) -> None:
    unfinished = Schedule.objects.filter(session=session).exclude(status=Status.FINISHED)
    if unfinished.count() >= (limit := settings.SCHEDULES_PER_CHAT):
        raise TooManySchedules(f"A chat can have {limit} schedules at most. Cancel one first.")


def _require_unfinished(schedule: Schedule) -> None:
    if schedule.status == Status.FINISHED:
        raise ScheduleFinished("This schedule has already run. Give it a new time instead.")


def _activate(schedule: Schedule) -> None:
    schedule.status, schedule.error = Status.ACTIVE, ""
    schedule.resumed_after_run = schedule.run_count
    zone = ZoneInfo(schedule.time_zone)
    schedule.plan(schedule.run_at or timing.next_run(schedule.cron, zone, database_now()))


def _save(schedule: Schedule) -> Schedule:
    schedule.save()
    if schedule.due_at:
        wake(schedule)
    return schedule


def _audit(what: str, schedule: Schedule) -> None:
    # The prompt is left out, because an erasure does not reach the audit log.
    audit.record(f"schedule.{what}", schedule_id=schedule.id, session_id=schedule.session_id)
