"""What happens to conversations when a bot or a pipeline is deleted, or a tool is renamed."""

from collections.abc import Iterator
from functools import partial

from django.db.models import QuerySet

from bots.models import Bot
from chat.models import (
    Attempt,
    Contact,
    Delivery,
    OutboundMessage,
    Schedule,
    Session,
    Step,
    TestSet,
)
from chat.sessions.locking import lock_session_row
from chat.sessions.pipelines import sessions_answered_by, sessions_waiting_for
from pipelines.models import Pipeline
from pipelines.runners.agent_state import parse_tool_plan
from providers.models import Provider
from tenants.dependants import Dependants, dependants_of
from tenants.jobs.wakeups import wake
from tenants.models import ApiKey
from tenants.unit_of_work import database_now
from toolbox.actions import RENAME_HOOKS, Rename
from toolbox.naming import name_for_model


@dependants_of(Bot)
def _dependants_of_bot(bot: Bot) -> Iterator[Dependants]:
    of_bot = {"bot__id__exact": bot.id}
    yield Dependants(ApiKey.objects.filter(bot=bot), "will be deleted, and will stop working")
    contacts = Contact.objects.filter(bot=bot)
    yield Dependants(
        contacts, "will be deleted, with all attributes and memories", list_filter=of_bot
    )
    sessions = Session.objects.filter(bot=bot)
    effect = "will be kept, but no further reply will reach the person's chat"
    yield Dependants(sessions, effect, list_filter=of_bot)
    effect = "will fail, and will never be sent"
    deliveries = Delivery.objects.filter(session__bot=bot, status=Delivery.Status.PENDING)
    yield Dependants(deliveries, effect)
    scheduled = OutboundMessage.objects.filter(
        session__bot=bot, status=OutboundMessage.Status.SCHEDULED
    )
    yield Dependants(scheduled, effect, prepare=partial(_fail_scheduled, scheduled))
    schedules = Schedule.objects.filter(session__bot=bot)
    effect = "will be deleted, and will never run again"
    yield Dependants(schedules, effect, prepare=partial(_delete_schedules, schedules))


def _delete_schedules(schedules: QuerySet[Schedule]) -> None:
    sessions = Session.objects.filter(id__in=schedules.values("session_id")).order_by("id")
    list(sessions.select_for_update(no_key=True).values_list("id"))
    schedules.delete()


def _fail_scheduled(messages: QuerySet[OutboundMessage]) -> None:
    """Fail the messages now, or they would look scheduled until they are due."""
    sessions = Session.objects.filter(id__in=messages.values("session_id")).order_by("id")
    list(sessions.select_for_update(no_key=True).values_list("id"))
    error = "This message's bot was deleted."
    messages.update(status=OutboundMessage.Status.FAILED, error=error, due_at=None)


@dependants_of(Pipeline)
def _dependants_of_pipeline(pipeline: Pipeline) -> Iterator[Dependants]:
    effect = "will be kept, but will need another pipeline to accept messages"
    yield Dependants(sessions_answered_by([pipeline]), effect)
    effect = "will need another pipeline now, or the messages that wait there will fail"
    yield Dependants(sessions_waiting_for([pipeline]), effect)
    running = Attempt.objects.filter(pipeline=pipeline, status=Attempt.Status.RUNNING)
    waiting = running.filter(awaited_step_id__isnull=False)
    effect = "will lose a tool call that waits for approval, and its reply will fail"
    yield Dependants(_sessions_of(waiting), effect, prepare=partial(_stop_waiting, waiting))
    effect = "may lose the reply that is being written"
    yield Dependants(_sessions_of(running.filter(awaited_step_id=None)), effect)


@dependants_of(Pipeline)
def _test_sets_of_pipeline(pipeline: Pipeline) -> Iterator[Dependants]:
    yield Dependants(TestSet.objects.filter(pipeline=pipeline), "will need another pipeline")


@dependants_of(Provider)
def _test_sets_of_provider(provider: Provider) -> Iterator[Dependants]:
    sets = TestSet.objects.filter(judge_provider=provider)
    yield Dependants(sets, "will be judged by the pipeline's own model")


def _sessions_of(attempts: QuerySet[Attempt]) -> QuerySet[Session]:
    return Session.objects.filter(id__in=attempts.values("session_id"))


def _locked(attempts: QuerySet[Attempt]) -> Iterator[Attempt]:
    """Lock each attempt's session and then the attempt, and yield those that still match."""
    for session_id in attempts.order_by("session_id").values_list("session_id", flat=True):
        lock_session_row(id=session_id)
        yield from attempts.select_for_update(no_key=True).filter(session_id=session_id)


def _stop_waiting(attempts: QuerySet[Attempt]) -> None:
    """Withdraw the approvals, which could have no effect. The next claim fails each attempt."""
    for attempt in _locked(attempts):
        attempt.awaited_step_id, attempt.due_at = None, database_now()
        attempt.save(update_fields=["awaited_step_id", "due_at"])
        wake(attempt)


def _rename_planned_calls(rename: Rename) -> None:
    """Rename the tool calls of the attempts that wait for approval, or for a worker to resume."""
    paused = Attempt.objects.filter(status=Attempt.Status.RUNNING, lease_token=None)
    for attempt in _locked(paused):
        if plan := attempt.steps.filter(kind="tool_plan").order_by("position").last():
            approvals = attempt.steps.filter(kind="approval", position__gt=plan.position)
            _rename_in_steps(rename, plan, list(approvals))


def _rename_in_steps(rename: Rename, plan: Step, approvals: list[Step]) -> None:
    # A name that had to be shortened for the model is known only from its approval.
    configured = {}
    for approval in approvals:
        old = str(approval.data["tool"])
        configured[name_for_model(old)] = old
        if (new := rename.apply(old)) != old:
            approval.data["tool"], approval.text = new, approval.text.replace(old, new, 1)
            approval.save(update_fields=["data", "text"])
    turn = parse_tool_plan(plan.data.get("turn"))
    for index, call in enumerate(turn.calls if turn else ()):
        old = configured.get(call.name, call.name.replace("__", "/", 1))
        if (new := rename.apply(old)) != old:
            plan.data["turn"]["calls"][index]["name"] = name_for_model(new)
            plan.save(update_fields=["data"])


RENAME_HOOKS.append(_rename_planned_calls)
