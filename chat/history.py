"""From stored messages to a runner's prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bots.messages import Segment, text_of
from chat.models import Attempt, ChatType, Message, Session
from pipelines.runners.protocol import Prompt
from providers.protocol import Turn
from tenants.unit_of_work import WrongWorkspace

MAX_MESSAGES = 60
MAX_CHARACTERS = 60_000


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


def build_prompt(session: Session, attempt: Attempt) -> Prompt:
    assert attempt.pipeline is not None
    newest = Message.objects.filter(session_id=session.id, turn__lte=attempt.turn)
    messages = list(newest.order_by("-turn", "-position")[:MAX_MESSAGES])[::-1]
    *history, question = (
        _turn(list(burst), in_group=session.chat_type == ChatType.GROUP)
        for _, burst in groupby(messages, key=lambda message: (message.turn, message.role))
    )
    size = sum(len(turn.text) for turn in history)
    while history and (size > MAX_CHARACTERS or history[0].role == "assistant"):
        size -= len(history.pop(0).text)
    return Prompt(attempt.pipeline, history, question)


def _turn(burst: list[Message], in_group: bool) -> Turn:
    text = "".join(map(_spelled_out, merge(burst).segments))
    if burst[0].role == Message.Role.ASSISTANT:
        return Turn("assistant", text)
    speaker = burst[0].sender_name or burst[0].sender_id
    return Turn("user", text, speaker if in_group else "")


def _spelled_out(segment: Segment) -> str:
    if segment["type"] in ("image", "file"):
        return f"[{segment['type']}: {segment.get('name') or segment['url']}]"
    return text_of([segment])
