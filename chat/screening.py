"""Running a message through its pipeline's stages."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from uuid import UUID

from bots.messages import Inbound, text_of
from bots.routing import Route
from chat.models import Buffer, Message, Session
from pipelines.stages import UnknownStage, build_stage
from pipelines.stages.protocol import Arrival, Stop
from tenants.unit_of_work import database_now


@dataclass(frozen=True, slots=True)
class Screened:
    inbound: Inbound
    stage: str = ""
    """The one that stopped it, if any did."""
    stop: Stop | None = None


def screen(session: Session, route: Route, inbound: Inbound) -> Screened:
    """Needs the session's lock."""
    if route.pipeline is None:
        return Screened(inbound, "routing", Stop(f"Rule {route.rule} discards it."))
    if not route.pipeline.stages:
        return Screened(inbound)

    segments = inbound.segments or [{"type": "text", "text": inbound.text}]
    surroundings = _Surroundings(session, inbound)
    arrival = Arrival(session.chat_type, session.chat_id, inbound.sender.id, segments, surroundings)
    for entry in route.pipeline.stages:
        try:
            arrival = build_stage(entry).inspect(arrival)
        except (Stop, UnknownStage) as stop:
            return Screened(inbound, entry["name"], stop if isinstance(stop, Stop) else Stop(stop))
    kept = arrival.segments if inbound.segments else []
    return Screened(replace(inbound, text=text_of(arrival.segments), segments=kept))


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
        passed = Message.objects.filter(
            session_id=self.session.id,
            role=Message.Role.USER,
            stopped_by__in=["", *Message.STOPPED_LATER],
        )
        times = passed.order_by("-position").values_list("created_at", flat=True)
        return any(time > database_now() - within for time in times[messages - 1 : messages])
