"""Fire due schedules, slowly enough that live chats do not notice.

One transaction stores the prompt, queues its attempt and advances the schedule, so a schedule fires
exactly once. A run that cannot start yet stays in its schedule's row. It therefore never joins the
backlog or a session's queue, and no number of missed times makes more than one run.
"""

import asyncio
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from django.conf import settings

from bots.messages import Sender
from chat.attempts.queue import enqueue_attempt
from chat.inbound.stages import is_blocked_by_id
from chat.models import Delivery, Message, Schedule, ScheduleRun, Session
from chat.outbound.schedule_runs import pause_if_failing
from chat.schedules.timing import next_run
from chat.sessions.actions import is_disabled, pause_reason, require_answerable
from chat.sessions.locking import lock_session
from chat.usage import quotas
from pipelines.models import Pipeline
from tenants.context import ExecutionContext
from tenants.db import prepared
from tenants.errors import NotFound, Refusal
from tenants.jobs.event_loop import in_unit
from tenants.jobs.executor import AtCapacity, is_draining, run_unleased
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.models import Meter
from tenants.queries.compiled import CompiledQuery, insert, save
from tenants.unit_of_work import current_unit, database_now, unit_of_work
from tenants.workspaces.quotas import LASTING_QUOTAS, OverQuota, has_spare_rate

RUNS_KEPT = 20
REST_FACTOR = 2
"""After a firing, a worker rests this many times as long, so a busy worker fires less often."""
MAX_REST_SECONDS = 0.25
TRIES_AT_CAPACITY, CAPACITY_SECONDS = 4, 0.25
BUSY_SECONDS, BLOCKED_SECONDS = 2, 10
MAX_WAIT = timedelta(minutes=1)
"""A run that is later than this goes ahead of the messages that wait in its session."""

_SCHEDULES = CompiledQuery(Schedule.objects.select_for_update(no_key=True))
_NEXT_DELIVERY = CompiledQuery(Delivery.objects.filter(due_at__isnull=False))
_COUNT_RUNNING = """
    SELECT count(*) FROM chat_attempt
    WHERE workspace_id = %s AND is_scheduled AND finished_at IS NULL AND awaited_step_id IS NULL
"""
_CHANGED = ("status", "next_run_at", "due_at", "has_extra_run", "waiting_reason", "run_count")

_waiting: set[tuple[UUID, int]] = set()
_workspace_turns: WeakValueDictionary[UUID, asyncio.Lock] = WeakValueDictionary()
_worker_turn = asyncio.Lock()


def fire_when_free(context: ExecutionContext, schedule_id: UUID) -> None:
    """Handle a schedule's wake-up: wait on the event loop for a turn, and then call `fire()`."""
    if (wakeup := (schedule_id, context.generation)) not in _waiting:
        _waiting.add(wakeup)
        run_unleased(Schedule, context, schedule_id, _fire_in_turn(context, schedule_id))


async def _fire_in_turn(context: ExecutionContext, schedule_id: UUID) -> None:
    """Each workspace has one place in the worker's queue, so workspaces take turns."""
    async with _workspace_turns.setdefault(context.workspace_id, asyncio.Lock()):
        _waiting.discard((schedule_id, context.generation))
        for _ in range(TRIES_AT_CAPACITY):  # After that, the sweeper sends a new wake-up.
            if is_draining():
                return
            with suppress(AtCapacity):
                await _fire_and_rest(context, schedule_id)
                return
            await asyncio.sleep(CAPACITY_SECONDS)


async def _fire_and_rest(context: ExecutionContext, schedule_id: UUID) -> None:
    loop = asyncio.get_running_loop()
    async with _worker_turn:
        began = loop.time()
        firing = asyncio.ensure_future(in_unit(context, fire, schedule_id))
        # A workspace that waits for a lock must not hold up the others.
        await asyncio.wait([firing], timeout=MAX_REST_SECONDS)
        await asyncio.sleep(min((loop.time() - began) * REST_FACTOR, MAX_REST_SECONDS))
    await firing


def fire(schedule_id: UUID) -> None:
    """Lock the session and, if the schedule is due, start its run or postpone it.

    Raise `AtCapacity` if the workspace has as many scheduled runs in progress as it may.
    """
    with lock_session(schedules__id=schedule_id) as session:
        schedule = _SCHEDULES.find(id=schedule_id)
        if schedule is None or schedule.due_at is None or schedule.due_at > database_now():
            return
        _fire(session, schedule)


def fire_overdue(session: Session) -> None:
    """Give the next turn to a run that has waited too long, because the session is never idle.

    The caller must hold the session's lock, and has just ended an attempt.
    """
    waiting = Schedule.objects.filter(session=session).exclude(waiting_reason="")
    rows = waiting.select_for_update(no_key=True).order_by("next_run_at")
    if (schedule := next(filter(_is_overdue, rows), None)) is None:
        return
    # The caller has locked rows that others lock after the meter, so waiting could deadlock.
    meters = Meter.objects.select_for_update(no_key=True, skip_locked=True)
    if current_unit().quotas.is_unlimited or meters.first():
        with suppress(AtCapacity):
            _fire(session, schedule)


def _fire(session: Session, schedule: Schedule) -> None:
    try:
        if session.bot is None:
            raise NotFound("The schedule's bot was deleted.")
        require_answerable(session)
        _require_unblocked(session, schedule)
    except Refusal as refusal:
        schedule.pause(str(refusal))
        schedule.save()
        return
    if obstacle := _obstacle(session, _is_overdue(schedule)):
        _postpone(schedule, *obstacle)
        return
    _require_capacity()
    if not has_spare_rate():
        reason = "The rest of the limit messages_per_minute is kept for live messages."
        _postpone(schedule, reason, BLOCKED_SECONDS)
        return
    try:
        _admit(session, schedule)
    except OverQuota as refusal:
        if refusal.quota in LASTING_QUOTAS:
            run = _advance(schedule, outcome=ScheduleRun.Outcome.FAILED, error=str(refusal))
            pause_if_failing(run)
        else:
            _postpone(schedule, str(refusal), BLOCKED_SECONDS)
        return
    _start_run(session, schedule)


def give_up_schedule(schedule_id: UUID, reason: str) -> None:
    with lock_session(schedules__id=schedule_id):
        if schedule := lock_unclaimed(Schedule, schedule_id):
            schedule.pause(reason)
            schedule.save()


def _require_unblocked(session: Session, schedule: Schedule) -> None:
    if not schedule.sender_id:
        return
    sender = Sender(schedule.sender_id, verified=schedule.sender_verified)
    pipeline = Pipeline.objects.get(id=str(_pipeline_id(session, schedule)))
    if is_blocked_by_id(session, sender, pipeline):
        raise Refusal("The person who asked for this schedule, or their chat, is blocked.")


def _is_overdue(schedule: Schedule) -> bool:
    """Return whether the run has been postponed, and is late or was asked for outside the plan."""
    is_late = schedule.next_run_at is not None and schedule.next_run_at < database_now() - MAX_WAIT
    return bool(schedule.waiting_reason) and (is_late or schedule.has_extra_run)


def _obstacle(session: Session, is_overdue: bool) -> tuple[str, int] | None:
    """Return why the session cannot take a run now, and the seconds until the next look."""
    if is_disabled(session.bot):
        return "The bot is disabled.", BLOCKED_SECONDS
    if session.is_bot_paused:
        return pause_reason(session), BLOCKED_SECONDS
    if session.active_attempt_id or (session.buffer_count and not is_overdue):
        return "The session is busy with another message.", BUSY_SECONDS
    delivery = _NEXT_DELIVERY.find(session_id=session.id)
    if delivery and (delivery.error or not is_overdue):
        seconds = BLOCKED_SECONDS if delivery.error else BUSY_SECONDS
        return "An earlier reply has not been delivered yet.", seconds
    return None


def _postpone(schedule: Schedule, reason: str, seconds: int) -> None:
    schedule.waiting_reason = reason
    schedule.due_at = database_now() + timedelta(seconds=seconds)
    save(schedule, "waiting_reason", "due_at")
    wake(schedule)


def _require_capacity() -> None:
    """Leave at least half of the workspace's backlog and concurrency quotas to live messages."""
    unit = current_unit()
    shared = [unit.quotas.concurrent_attempts, unit.quotas.backlog]
    limit = min([settings.SCHEDULE_CONCURRENCY, *(max(1, each // 2) for each in shared if each)])
    if prepared.run(_COUNT_RUNNING, [unit.context.workspace_id]).rows[0][0] >= limit:
        raise AtCapacity


def _admit(session: Session, schedule: Schedule) -> None:
    if not (unit := current_unit()).quotas.is_unlimited:
        with unit_of_work(unit.context):  # A refusal rolls back what the meter has counted.
            quotas.admit_message(session, len(schedule.prompt.encode()), answers=1)


def _start_run(session: Session, schedule: Schedule) -> None:
    """Queue the prompt's attempt. No stage runs, so the prompt is never a command or dropped."""
    pipeline_id = _pipeline_id(session, schedule)
    current_unit().narrow(bot_id=session.bot_id, pipeline_id=pipeline_id)
    message_id = uuid.uuid4()
    message = {
        "id": message_id,
        "role": Message.Role.SCHEDULE,
        "text": schedule.prompt,
        "sender_id": schedule.sender_id,
        "pipeline_id": pipeline_id,
        "routed_by_rule": pipeline_id == schedule.routed_pipeline_id,
        "envelope": {
            "schedule_id": str(schedule.id),
            "context": str(schedule.context),
            "sender_verified": schedule.sender_verified,
            # A peer message that the run sends begins its chain here.
            "root_id": str(message_id),
            "hops": 0,
        },
    }
    attempt = enqueue_attempt(session, pipeline_id, message)
    _advance(schedule, attempt_id=attempt.id, message_id=message_id)


def _pipeline_id(session: Session, schedule: Schedule) -> UUID | None:
    """Return the pipeline that answers a run. A person's never gets another person's routing."""
    assert session.bot is not None
    if (routed := schedule.routed_pipeline_id) and Pipeline.objects.filter(id=routed).exists():
        return routed
    if session.bot.has_rules and not schedule.sender_id and session.pipeline_id:
        return session.pipeline_id
    default: UUID = session.bot.pipeline_id
    return default


def _advance(schedule: Schedule, **run_fields: Any) -> ScheduleRun:
    """Record a run, and plan the next one after the present time, which skips any missed ones."""
    now = planned_at = database_now()
    following = schedule.next_run_at
    if following and (following <= now or not schedule.has_extra_run):
        planned_at, following = following, None
        if schedule.cron:
            following = next_run(schedule.cron, ZoneInfo(schedule.time_zone), max(now, planned_at))
        if following is None:
            schedule.status = Schedule.Status.FINISHED
    schedule.has_extra_run, schedule.run_count = False, schedule.run_count + 1
    schedule.plan(following)
    save(schedule, *_CHANGED)
    if schedule.run_count > RUNS_KEPT:
        schedule.runs.filter(number__lte=schedule.run_count - RUNS_KEPT).delete()
    return insert(
        ScheduleRun(
            schedule=schedule, number=schedule.run_count, planned_at=planned_at, **run_fields
        )
    )
