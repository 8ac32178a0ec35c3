"""Run a message through its bot's routing rules and its pipeline's stages."""

import logging
from asyncio import CancelledError
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction

from bots.adapters.network import Network
from bots.messages import Chat, ChatType, Inbound, Sender, is_plain, text_of
from bots.routing import Route, describe_conditions, route
from chat.attachments.linking import with_file_names
from chat.inbound.quotes import add_quote
from chat.memory.access import keeps_memories
from chat.models import Buffer, Message, Session
from pipelines.models import Pipeline
from pipelines.patterns import PatternTimeout, time_limit
from pipelines.segments import QuoteSegment, TextSegment, attachments_in, parse_segments, press_in
from pipelines.stages import STAGES, UnknownStage, build_stage
from pipelines.stages.protocol import (
    ChatContext,
    Command,
    IncomingMessage,
    NotAddressed,
    Stage,
    Stop,
)
from tenants.errors import Fenced
from tenants.jobs.failures import is_outage
from tenants.jobs.supervision import CRASHES
from tenants.lib.text import sanitize_json_for_postgres
from tenants.unit_of_work import database_now

logger = logging.getLogger(__name__)


class StageCrashed(Stop):
    """Stops a message because a stage raised an unexpected error."""


@dataclass(frozen=True, slots=True)
class StageResult:
    """The message as the stages left it, with its route and the reason for stopping it, if any."""

    inbound: Inbound
    route: Route
    stage: str = ""
    """The name of the stage that stopped the message, or an empty string."""
    stop: Stop | None = None
    is_context: bool = False
    """Whether the message was stopped only by the trigger, and the model may see it later."""


def run_stages(session: Session, inbound: Inbound, *, respond: bool = True) -> StageResult:
    """Add the message's quote, choose its pipeline, and run that pipeline's stages in order.

    A stage may change the message or stop it. Nothing is stored here. The caller must hold the
    session's lock.

    If a stage or an adapter crashes, the message is stopped. It would crash again on every retry,
    and a network's later messages would wait behind it.
    """
    try:
        return _run_stages(session, inbound, respond)
    except CRASHES as error:
        return StageResult(inbound, Route(None), "routing", _stop_after_crash("routing", error))


def _stop_after_crash(stage: str, error: BaseException) -> Stop:
    """Log a crash, and return the reason to store. An outage is raised again, to be retried."""
    if isinstance(error, Fenced) or is_outage(error):
        raise error
    logger.error("The stage %s crashed, so a message was stopped", stage, exc_info=error)
    name = type(error).__name__
    return StageCrashed(f"The stage crashed with {name}. See the server log for the cause.")


def _run_stages(session: Session, inbound: Inbound, respond: bool) -> StageResult:
    if attachments_in(inbound.segments):
        inbound = replace(inbound, segments=with_file_names(inbound.segments))
    with time_limit():
        inbound = add_quote(session, inbound, partial(_screen, session))
        result = _choose_route(session, inbound)
        if (pipeline := result.route.pipeline) is None:
            return result
        stages = _stages_for(session, pipeline)
        result = _pass_through(session, _without_blocked_quotes(session, result, stages), stages)
        if not isinstance(result.stop, NotAddressed) or (respond and not pipeline.group_context):
            return result
        # The model will see this message, so the stages after the trigger must check it too.
        after = [each["name"] for each in stages].index(result.stage) + 1
        screened = _pass_through(session, result, _screening(stages[after:]))
        if screened.stop or not respond:
            return screened
        return replace(result, inbound=screened.inbound, is_context=True)


def run_remaining_stages(session: Session, pipeline: Pipeline, stopped: Message) -> Inbound:
    """Return a stopped message as the stages that it did not reach would change it.

    They cannot stop it, but a mask must still hide its words from the model.
    """
    sender = Sender(stopped.sender_id, stopped.sender_name)
    result = StageResult(
        Inbound(stopped.text, parse_segments(stopped.segments), sender=sender), Route(pipeline)
    )
    if stopped.is_context or stopped.stopped_by in ("busy", "quota", "aggregation", "takeover"):
        return result.inbound  # Every stage has seen the message.
    names = [each["name"] for each in pipeline.stages]
    first = names.index(stopped.stopped_by) + 1 if stopped.stopped_by in names else 0
    with time_limit():
        for stage in _screening(pipeline.stages[first:]):
            result = _pass_through(session, result, [stage])
    return result.inbound


def run_stages_for_test(session: Session, pipeline: Pipeline, text: str) -> StageResult:
    """Run a test's message through all stages but the trigger. The session may be unsaved."""
    stages = [each for each in pipeline.stages if each["name"] != "trigger"]
    with time_limit():
        return _pass_through(session, StageResult(Inbound(text), Route(pipeline)), stages)


def is_sender_blocked(session: Session, sender: Sender) -> bool:
    """Return whether a rule or the `access` stage stops this sender, whatever they write."""
    result = _choose_route(session, Inbound("", sender=sender))
    pipeline = result.route.pipeline
    return pipeline is None or _is_denied_access(session, sender, pipeline)


def is_blocked_by_id(session: Session, sender: Sender, pipeline: Pipeline) -> bool:
    """Return whether the pipeline's `access` stage, or a rule that names them, stops this sender.

    A general rule does not count, because the sender's words may match an earlier rule.
    """
    chosen = _choose_route(session, Inbound("", sender=sender)).route
    is_named = chosen.matched is not None and (chosen.matched.sender_id or chosen.matched.chat_id)
    if is_named and chosen.pipeline is None:
        return True
    return _is_denied_access(session, sender, pipeline)


def _is_denied_access(session: Session, sender: Sender, pipeline: Pipeline) -> bool:
    access = [each for each in pipeline.stages if each["name"] == "access"]
    routed = StageResult(Inbound("", sender=sender), Route(pipeline))
    return _pass_through(session, routed, access).stop is not None


def _screen(session: Session, quoted: Inbound) -> Inbound | None:
    """Return a quoted message as the model may see it, or None if a rule or a stage stops it."""
    result = _choose_route(session, quoted)
    if pipeline := result.route.pipeline:
        result = _pass_through(session, result, _screening(pipeline.stages))
    return None if result.stop else result.inbound


def _without_blocked_quotes(
    session: Session, routed: StageResult, stages: list[Any]
) -> StageResult:
    """Empty each quote that the input filter would block, because the sender did not write it."""
    filters = [each for each in stages if each["name"] == "input_filter"]
    if not filters:
        return routed

    def is_blocked(quote: QuoteSegment) -> bool:
        alone = StageResult(Inbound("", [quote]), routed.route)
        return _pass_through(session, alone, filters).stop is not None

    segments = [
        QuoteSegment("") if isinstance(each, QuoteSegment) and is_blocked(each) else each
        for each in routed.inbound.segments
    ]
    return replace(routed, inbound=replace(routed.inbound, segments=segments))


def _screening(stages: list[Any]) -> list[Any]:
    return [each for each in stages if STAGES.get(each["name"], Stage).screens_context]


def _choose_route(session: Session, inbound: Inbound) -> StageResult:
    chat = Chat(session.chat_type, session.chat_id)
    try:
        chosen = route(session.bot, chat, inbound) if session.bot else Route(session.pipeline)
    except PatternTimeout as error:
        return StageResult(inbound, Route(None), "routing", Stop(error))
    if chosen.pipeline is None:
        reason = f"Rule {chosen.rule} discards the message."
        detail = f"{reason} {describe_conditions(chosen.matched)}" if chosen.matched else ""
        return StageResult(inbound, chosen, "routing", Stop(reason, detail=detail))
    return StageResult(inbound, chosen)


def _pass_through(session: Session, routed: StageResult, stages: list[Any]) -> StageResult:
    inbound = routed.inbound
    if not stages:
        return StageResult(inbound, routed.route)
    # Stages get a pressed button's value as the message's text, so that it can be a command.
    press = press_in(inbound.segments)
    arrival = IncomingMessage(
        session.chat_type,
        session.chat_id,
        inbound.sender.id,
        [TextSegment(press.value), press]
        if press
        else inbound.segments or [TextSegment(inbound.text)],
        _StageContext(session, inbound, routed.route.pipeline),
    )
    arrival, stage, stop = _apply_stages(stages, arrival)
    if press and (press := press_in(arrival.segments)):
        arrival = replace(arrival, segments=[press.replace(value=arrival.text)])
    kept = arrival.segments if inbound.segments or not is_plain(arrival.segments) else []
    changed = replace(inbound, text=text_of(arrival.segments), segments=kept)
    return StageResult(changed, routed.route, stage, stop)


def _stages_for(session: Session, pipeline: Pipeline) -> list[Any]:
    """Return the pipeline's stages, adding a `trigger` stage for a network's group chat.

    A network sends every message in a group, so without a trigger the bot would answer them all.
    """
    stages: list[Any] = pipeline.stages
    if session.chat_type != ChatType.GROUP or any(each["name"] == "trigger" for each in stages):
        return stages
    receives_all_messages = session.bot and isinstance(session.bot.get_adapter(), Network)
    return [{"name": "trigger"}, *stages] if receives_all_messages else stages


def _apply_stages(
    stages: list[Any], arrival: IncomingMessage
) -> tuple[IncomingMessage, str, Stop | None]:
    """Run stages until one stops the message. Return the message, that stage's name and why."""
    for index, entry in enumerate(stages):
        try:
            arrival = _inspect(build_stage(entry), arrival)
        except (Stop, PatternTimeout, UnknownStage) as stop:
            # A retry costs as much as a new message, so the rate limits apply to it too.
            if isinstance(stop, Command) and stop.name == "retry":
                limits = [each for each in stages[index:] if each["name"] == "rate_limit"]
                if (limited := _apply_stages(limits, arrival))[2]:
                    return limited
            return arrival, entry["name"], stop if isinstance(stop, Stop) else Stop(stop)
        except (*CRASHES, CancelledError) as error:  # Nothing can cancel this thread.
            return arrival, entry["name"], _stop_after_crash(entry["name"], error)
    return arrival, "", None


def _inspect(stage: Stage, arrival: IncomingMessage) -> IncomingMessage:
    if type(stage).__module__.startswith("pipelines."):
        return stage.inspect(arrival)
    # A plugin may change its segments in place, run a query that fails, or return any value.
    with transaction.atomic():
        result = stage.inspect(
            replace(arrival, segments=sanitize_json_for_postgres(arrival.segments))
        )
    return replace(arrival, segments=sanitize_json_for_postgres(result.segments))


@dataclass(frozen=True, slots=True)
class _StageContext(ChatContext):
    """Answers the questions that stages ask about the message's session."""

    session: Session
    inbound: Inbound
    pipeline: Pipeline | None = None

    def has_human_command(self) -> bool:
        return self.pipeline is not None and self.pipeline.human_command

    def keeps_memories(self) -> bool:
        return keeps_memories(self.pipeline)

    def is_the_bot(self, outside_id: str) -> bool:
        return (
            self.session.bot is not None and outside_id in self.session.bot.get_adapter().own_ids()
        )

    def replies_to_the_bot(self) -> bool:
        quoted = self.inbound.reply_to
        return quoted is not None and self.is_the_bot(quoted.sender_id)

    def continues_a_burst(self) -> bool:
        sender_buffers = Buffer.objects.filter(
            session_id=self.session.id, sender_id=self.inbound.sender.id
        )
        return (
            self.session.buffer_count > 0
            and sender_buffers.filter(due_at__gt=database_now()).exists()
        )

    def has_reached_limit(self, messages: int, within: timedelta) -> bool:
        return _time_until_allowed(self.session, messages, within) > timedelta()


def rate_limit_wait(session: Session) -> timedelta:
    """Return the time until the `rate_limit` stage will allow the chat's next message."""
    for entry in session.pipeline.stages if session.pipeline else ():
        if entry["name"] == "rate_limit":
            limit = build_stage(entry).settings
            return _time_until_allowed(
                session, limit["messages"], timedelta(seconds=limit["seconds"])
            )
    return timedelta()


def _time_until_allowed(session: Session, messages: int, within: timedelta) -> timedelta:
    """Return the time until fewer than `messages` messages have passed in the last `within`.

    The result is zero or negative if that is already the case.
    """
    passed = Message.objects.filter(
        session_id=session.id,
        role=Message.Role.USER,
        stopped_by__in=["", "commands", *Message.STOPPED_LATER],
    )
    times = passed.order_by("-position").values_list("created_at", flat=True)
    waits = (time + within - database_now() for time in times[messages - 1 : messages])
    return next(waits, timedelta())
