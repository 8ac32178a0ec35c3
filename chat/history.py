"""From stored messages to the conversation that a runner is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bots.messages import Segment, text_of
from bots.segments import ATTACHMENT_TYPES
from chat.models import Attempt, ChatType, Message, Session
from providers.protocol import Turn
from tenants.statements import Compiled
from tenants.unit_of_work import WrongWorkspace

MAX_MESSAGES = 60
MAX_CHARACTERS = 60_000

_NEWEST = Compiled(Message.objects.order_by("-turn", "-position"))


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
    image_ids: list[str]


def read_conversation(session: Session, attempt: Attempt) -> list[Said]:
    """The history that the model will see, and last the question."""
    limit = max(MAX_MESSAGES, len(attempt.message_ids))
    messages = _NEWEST.filter(limit, session_id=session.id, turn__lte=attempt.turn)[::-1]
    *history, question = (
        _said(list(burst), in_group=session.chat_type == ChatType.GROUP)
        for _, burst in groupby(messages, key=lambda message: (message.turn, message.role))
    )
    size = sum(len(said.turn.text) for said in history)
    while history and (size > MAX_CHARACTERS or history[0].turn.role == "assistant"):
        size -= len(history.pop(0).turn.text)
    return [*history, question]


def _said(burst: list[Message], in_group: bool) -> Said:
    segments = merge(burst).segments
    text = "".join(map(_spelled_out, segments))
    if burst[0].role == Message.Role.ASSISTANT:
        return Said(Turn("assistant", text), [])
    speaker = burst[0].sender_name or burst[0].sender_id
    image_ids = [segment["attachment_id"] for segment in segments if segment["type"] == "image"]
    return Said(Turn("user", text, speaker if in_group else ""), image_ids)


def _spelled_out(segment: Segment) -> str:
    if segment["type"] in ATTACHMENT_TYPES:
        return f"[{segment['type']}: {segment['name']}]"
    return text_of([segment])
