"""Running a message through its bot's rules and its pipeline's stages."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from bots.adapters.network import Network
from bots.messages import Chat, ChatType, Inbound, text_of
from bots.routing import Route, route
from chat.models import Buffer, Message, Session
from pipelines.models import Pipeline
from pipelines.patterns import OutOfTime, time_limit
from pipelines.stages import UnknownStage, build_stage
from pipelines.stages.protocol import Arrival, Command, Stop
from tenants.unit_of_work import database_now


@dataclass(frozen=True, slots=True)
class Screened:
    inbound: Inbound
    route: Route
    stage: str = ""
    """The one that stopped it, if any did."""
    stop: Stop | None = None


def screen(session: Session, inbound: Inbound) -> Screened:
    """Needs the session's lock."""
    chat = Chat(session.chat_type, session.chat_id)
    with time_limit():
        try:
            way = route(session.bot, chat, inbound) if session.bot else Route(session.pipeline)
        except OutOfTime as error:
            return Screened(inbound, Route(None), "routing", Stop(error))
        if way.pipeline is None:
            return Screened(inbound, way, "routing", Stop(f"Rule {way.rule} discards it."))
        if not (stages := _stages_for(session, way.pipeline)):
            return Screened(inbound, way)

        segments = inbound.segments or [{"type": "text", "text": inbound.text}]
        arrival = Arrival(
            chat.type, chat.id, inbound.sender.id, segments, _Surroundings(session, inbound)
        )
        arrival, stage, stop = _pass_through(stages, arrival)
    kept = arrival.segments if inbound.segments else []
    return Screened(
        replace(inbound, text=text_of(arrival.segments), segments=kept), way, stage, stop
    )


def _stages_for(session: Session, pipeline: Pipeline) -> list[Any]:
    """A network hands over all that a group says, so there a bot always has a trigger."""
    stages: list[Any] = pipeline.stages
    if session.chat_type != ChatType.GROUP or any(each["name"] == "trigger" for each in stages):
        return stages
    is_overheard = session.bot and isinstance(session.bot.connect(), Network)
    return [{"name": "trigger"}, *stages] if is_overheard else stages


def _pass_through(stages: list[Any], arrival: Arrival) -> tuple[Arrival, str, Stop | None]:
    for index, entry in enumerate(stages):
        try:
            arrival = build_stage(entry).inspect(arrival)
        except (Stop, OutOfTime, UnknownStage) as stop:
            if isinstance(stop, Command) and stop.name == "retry":  # It costs as much as a message.
                limits = [each for each in stages[index:] if each["name"] == "rate_limit"]
                if (limited := _pass_through(limits, arrival))[2]:
                    return limited
            return arrival, entry["name"], stop if isinstance(stop, Stop) else Stop(stop)
    return arrival, "", None


@dataclass(frozen=True, slots=True)
class _Surroundings:
    session: Session
    inbound: Inbound

    def is_the_bot(self, outside_id: str) -> bool:
        return self.session.bot is not None and outside_id in self.session.bot.connect().own_ids()

    def replies_to_the_bot(self) -> bool:
        quoted = self.inbound.reply_to
        if quoted is None:
            return False
        if self.is_the_bot(quoted.sender_id):
            return True
        ours = Message.objects.filter(session_id=self.session.id).exclude(role=Message.Role.USER)
        with suppress(ValueError):
            return ours.filter(id=UUID(quoted.message_id)).exists()
        return False

    def continues_a_burst(self) -> bool:
        theirs = Buffer.objects.filter(session_id=self.session.id, sender_id=self.inbound.sender.id)
        return self.session.buffer_count > 0 and theirs.filter(due_at__gt=database_now()).exists()

    def has_passed(self, messages: int, within: timedelta) -> bool:
        return _wait_for_room(self.session, messages, within) > timedelta()


def rate_limit_wait(session: Session) -> timedelta:
    """Until the stage `rate_limit` lets the chat's next message through."""
    for entry in session.pipeline.stages if session.pipeline else ():
        if entry["name"] == "rate_limit":
            limit = build_stage(entry).settings
            return _wait_for_room(session, limit["messages"], timedelta(seconds=limit["seconds"]))
    return timedelta()


def _wait_for_room(session: Session, messages: int, within: timedelta) -> timedelta:
    passed = Message.objects.filter(
        session_id=session.id,
        role=Message.Role.USER,
        stopped_by__in=["", "commands", *Message.STOPPED_LATER],
    )
    times = passed.order_by("-position").values_list("created_at", flat=True)
    waits = (time + within - database_now() for time in times[messages - 1 : messages])
    return next(waits, timedelta())
