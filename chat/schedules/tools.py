"""The tools with which a model creates, lists and cancels a person's schedules."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import QuerySet

from bots.messages import ChatType
from chat.attempts.prompt import escape_peer_tags
from chat.models import Message, Schedule, Session, Step
from chat.schedules import actions, timing
from chat.sessions.locking import lock_session
from pipelines.runners.agent import UNKNOWN_OUTCOME
from tenants.errors import Fenced, Refusal
from tenants.jobs.executor import run_in_transaction
from toolbox.protocol import SCHEDULE_TOOL, Call, ContactInfo, Tool, ToolError, object_schema

Action = Callable[[Call, Session, ContactInfo], str]

LISTED_PROMPT_LENGTH = 500


async def _run(action: Action, call: Call) -> str:
    try:
        return await run_in_transaction(call.caller.claim, _run_locked, action, call)
    except Fenced:
        raise
    except Refusal as refusal:
        raise ToolError(str(refusal)) from None


def _run_locked(action: Action, call: Call) -> str:
    claim, contact = call.caller.claim, call.caller.contact
    with lock_session(id=call.caller.session_id) as session:
        claim.renew(only_if_wanted=True)
        # This also stops a run that asks another session to create a schedule for it.
        if Message.objects.filter(attempt_id=claim.work_id, envelope__isnull=False).exists():
            raise Refusal("A scheduled run or a message from another session cannot use schedules.")
        if contact is None or not (session.bot_id and session.delivers):
            raise Refusal("Schedules need a person in a bot's chat, where later messages arrive.")
        return action(call, session, contact)


def _own_schedules(session: Session, contact: ContactInfo) -> QuerySet[Schedule]:
    """Return the person's unfinished schedules here. In a private chat, staff's count too."""
    owners = [contact.external_id, *([] if session.chat_type == ChatType.GROUP else [""])]
    rows = Schedule.objects.filter(session=session, sender_id__in=owners)
    rows = rows if contact.verified else rows.filter(sender_verified=False)
    return rows.exclude(status=Schedule.Status.FINISHED).order_by("created_at")


def _text(call: Call, name: str) -> str:
    if not isinstance(value := call.arguments.get(name) or "", str):
        raise timing.invalid(name, "Give a string.")
    return value


def _create(call: Call, session: Session, contact: ContactInfo) -> str:
    run_at, is_full = _text(call, "run_at"), call.arguments.get("full_context") is True
    routed = Message.objects.filter(attempt_id=call.caller.claim.work_id, routed_by_rule=True)
    new = actions.build_schedule(
        session,
        prompt=_text(call, "prompt"),
        run_at=timing.parse_run_at(run_at) if run_at else None,
        cron=_text(call, "cron"),
        time_zone=_text(call, "time_zone"),
        context=Schedule.Context.FULL if is_full else Schedule.Context.SHORT,
        sender_id=contact.external_id,
        sender_verified=contact.verified,
        routed_pipeline_id=routed.values_list("attempt__pipeline_id", flat=True).first(),
        source_attempt_id=call.caller.claim.work_id,
    )
    if first := _find_duplicate(new, _own_schedules(session, contact)):
        return f"This schedule exists already: {_as_json(_describe(first))}"
    return f"Scheduled: {_as_json(_describe(actions.add_schedule(session, new)))}"


def _find_duplicate(new: Schedule, own: QuerySet[Schedule]) -> Schedule | None:
    """Return the schedule that this call repeats. After a crash, the model may have reworded it."""
    timing_of_new = {name: getattr(new, name) for name in actions.TIMING_FIELDS}
    same_time = own.filter(status=Schedule.Status.ACTIVE, **timing_of_new)
    if first := same_time.filter(prompt=new.prompt).first():
        return first
    results = Step.objects.filter(kind="tool_result", data__tool=SCHEDULE_TOOL)
    last = results.filter(attempt_id=str(new.source_attempt_id)).last()
    if last and last.text == UNKNOWN_OUTCOME:
        return same_time.filter(source_attempt_id=new.source_attempt_id).last()
    return None


def _list(call: Call, session: Session, contact: ContactInfo) -> str:
    return _as_json([_describe(each) for each in _own_schedules(session, contact)])


def _cancel(call: Call, session: Session, contact: ContactInfo) -> str:
    wanted = _text(call, "id").strip().lower()
    for schedule in _own_schedules(session, contact):
        if str(schedule.id) == wanted:
            schedule.delete()
            return "The schedule is cancelled."
    raise Refusal("This person has no such schedule in this chat. Use list_schedules for the ids.")


def _describe(schedule: Schedule) -> dict[str, Any]:
    next_at, prompt = schedule.next_run_at, schedule.prompt
    return {
        "id": str(schedule.id),
        "prompt": prompt[:LISTED_PROMPT_LENGTH] + "…" * (len(prompt) > LISTED_PROMPT_LENGTH),
        "cron": schedule.cron or None,
        "status": schedule.status,
        "next_run": next_at and timing.describe_time(next_at, ZoneInfo(schedule.time_zone)),
    }


def _as_json(value: Any) -> str:
    return escape_peer_tags(json.dumps(value, ensure_ascii=False))


_OPTIONS = {
    "run_at": "For a single run: the local date and time, such as 2030-01-31T09:00.",
    "cron": "For repeated runs: minute, hour, day, month and weekday, such as 0 9 * * 1.",
    "time_zone": "An IANA name. Give it only if the person's zone is not that of today's date.",
    "full_context": {
        "type": "boolean",
        "description": "True if a run must read the whole conversation, as for a digest of it.",
    },
}

SCHEDULE_TOOLS = [
    Tool(
        SCHEDULE_TOOL,
        "Schedule a reminder or a recurring task in this chat. Give either run_at or cron. At that "
        "time you get the prompt, and your answer is sent here.",
        object_schema(
            _OPTIONS,
            prompt="What to do then, understandable alone, such as: Remind Kim to call the bank.",
        ),
        partial(_run, _create),
    ),
    Tool(
        "list_schedules",
        "List this person's schedules in this chat, with their ids and next runs.",
        object_schema(),
        partial(_run, _list),
    ),
    Tool(
        "cancel_schedule",
        "Cancel one of this person's schedules in this chat.",
        object_schema(id="The schedule's id, from list_schedules."),
        partial(_run, _cancel),
    ),
]
