"""From stored messages to the conversation that a runner is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from bots.messages import ChatType, Segment, text_of
from bots.segments import ATTACHMENT_TYPES
from chat.models import Attempt, Message, Session
from chat.peers.framing import defused, framed
from providers.protocol import Turn
from tenants.statements import Compiled
from tenants.unit_of_work import WrongWorkspace

MAX_MESSAGES = 60
CROWDED = 45
"""From this many on, the older ones should be summarised before any is dropped."""

_NEWEST = Compiled(
    Message.objects.order_by("-turn", "-position").only(
        *("workspace", "turn", "role", "text", "segments", "sender_id", "sender_name"),
        *("routed_by_rule", "envelope", "trail", "outside_id"),
    )
)


@dataclass(frozen=True, slots=True)
class Merged:
    segments: list[Segment]
    routed_by_rule: bool


def merge(messages: Sequence[Message]) -> Merged:
    """Join a burst in order, with a newline between its messages."""
    if len({message.workspace_id for message in messages}) > 1:
        raise WrongWorkspace("Messages of different workspaces cannot be merged.")
    segments: list[Segment] = []
    for message in messages:
        if segments:
            segments.append({"type": "text", "text": "\n"})
        segments += message.segments or [{"type": "text", "text": message.text}]
    return Merged(segments, any(message.routed_by_rule for message in messages))


@dataclass(frozen=True, slots=True)
class Said:
    """One turn of a conversation, with its images not yet loaded."""

    turn: Turn
    image_ids: Sequence[str] = ()


def read_history(session: Session, attempt: Attempt) -> list[Message]:
    """The messages that follow the session's summary, with the attempt's own last."""
    forgotten = min(max(session.reset_at_seq, session.summary_until), attempt.turn - 1)
    limit = max(MAX_MESSAGES, len(attempt.message_ids))
    span = {"turn__gt": forgotten, "turn__lte": attempt.turn}
    messages = _NEWEST.filter(limit, session_id=session.id, **span)[::-1]
    has_lost_its_question = messages[0].role == Message.Role.ASSISTANT
    return messages[1:] if has_lost_its_question else messages


def conversation_of(session: Session, messages: list[Message]) -> list[Said]:
    bursts = groupby(messages, key=lambda each: (each.turn, each.role, each.envelope and each.id))
    in_group = session.chat_type == ChatType.GROUP
    return [said for _, burst in bursts for said in _said(list(burst), in_group)]


def question_in(burst: Sequence[Message]) -> str:
    if len(burst) == 1 and not burst[0].segments:
        return defused(burst[0].text)
    return defused("".join(map(_spelled_out, merge(burst).segments)))


def _said(burst: list[Message], in_group: bool) -> list[Said]:
    first, exchange = burst[0], burst[0].turn or 0
    calls = [Said(replace(Turn.from_json(each), exchange=exchange)) for each in burst[-1].trail]
    if first.role == Message.Role.ASSISTANT:
        return [*calls, Said(Turn("assistant", first.text, exchange=exchange))]
    if first.envelope:
        return [Said(Turn("user", framed(first), exchange=exchange)), *calls]
    speaker = defused(first.sender_name or first.sender_id) if in_group else ""
    images = (each for message in burst for each in message.segments if each["type"] == "image")
    turn = Turn("user", question_in(burst), speaker, exchange=exchange)
    return [Said(turn, [image["attachment_id"] for image in images]), *calls]


def _spelled_out(segment: Segment) -> str:
    if segment["type"] in ATTACHMENT_TYPES:
        return f"[{segment['type']}: {segment['name']}]"
    return text_of([segment])
