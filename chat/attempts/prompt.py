"""Convert stored messages into the conversation that a runner receives.

`read_history()` and `build_conversation()` run in the claim's transaction.
`chat.attempts.files.loading` adds the attachments later, on the event loop.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby, pairwise
from typing import Any

from bots.messages import ChatType, Segment
from chat.attempts.state import HistoryTurn
from chat.models import Attempt, Message, Session
from pipelines.segments import (
    ButtonsSegment,
    FileSegment,
    ImageSegment,
    TextSegment,
    in_prompt_order,
)
from providers.protocol import Turn
from tenants.queries.compiled import CompiledQuery
from tenants.unit_of_work import WrongWorkspace

MAX_MESSAGES = 60
SUMMARY_THRESHOLD = 45
"""With this many messages, older ones should be summarised before any is dropped."""

_PEER_TAG = re.compile(
    r"<(?=\s{0,10}/?\s{0,10}(?:session_(?:message|notice)|scheduled_prompt))", re.IGNORECASE
)


# A group's unaddressed messages do not count towards the limits. `group_context` adds them.
_HISTORY = Message.objects.filter(is_context=False)
_NEWEST = CompiledQuery(
    _HISTORY.order_by("-turn", "-position").only(
        *("workspace", "turn", "role", "text", "segments", "sender_id", "sender_name"),
        *("routed_by_rule", "envelope", "trail", "outside_id"),
    )
)


@dataclass(frozen=True, slots=True)
class Merged:
    """The combined content of a burst of messages."""

    segments: list[Segment]
    routed_by_rule: bool


def merge(messages: Sequence[Message]) -> Merged:
    """Join a burst of messages in order, with a newline between them."""
    if len({message.workspace_id for message in messages}) > 1:
        raise WrongWorkspace("Messages of different workspaces cannot be merged.")
    segments: list[Segment] = []
    for message in messages:
        if segments:
            segments.append(TextSegment("\n"))
        segments += in_prompt_order(message.content)
    return Merged(segments, any(message.routed_by_rule for message in messages))


def read_history(session: Session, attempt: Attempt) -> list[Message]:
    """Return the latest messages since the session's summary or reset, oldest first.

    The attempt's own messages come last. The caller must hold the session's lock.
    """
    limit = max(MAX_MESSAGES, len(attempt.message_ids))
    return _NEWEST.filter(limit, **_history_filter(session, attempt))[::-1]


def is_history_cut(session: Session, attempt: Attempt, messages: list[Message]) -> bool:
    """Return whether `read_history()` left out messages that a summary should have held."""
    pipeline = attempt.pipeline
    if len(messages) < MAX_MESSAGES or not (pipeline and pipeline.model and pipeline.summarise):
        return False
    return _HISTORY.filter(**_history_filter(session, attempt))[len(messages) :].exists()


def _history_filter(session: Session, attempt: Attempt) -> dict[str, Any]:
    after_turn = min(max(session.reset_at_seq, session.summary_until), attempt.turn - 1)
    return {"session_id": session.id, "turn__gt": after_turn, "turn__lte": attempt.turn}


def build_conversation(session: Session, messages: list[Message]) -> list[HistoryTurn]:
    """Group messages into turns. A burst becomes one turn, and each peer message is its own."""
    if len(messages) >= MAX_MESSAGES:  # The limit may have parted a reply from its question.
        messages = list(dropwhile(lambda each: each.role == Message.Role.ASSISTANT, messages))
    bursts = groupby(messages, key=lambda each: (each.turn, each.role, each.envelope and each.id))
    in_group = session.chat_type == ChatType.GROUP
    turns = [turn for _, burst in bursts for turn in _turns_of_burst(list(burst), in_group)]
    return _without_repeated_quotes(turns)


def _without_repeated_quotes(turns: list[HistoryTurn]) -> list[HistoryTurn]:
    """Drop a quote that the previous question also has. In a thread, all quote its first message.

    The last question keeps its quote, because the earlier turns may not fit the context window.
    """
    questions = [(index, each) for index, each in enumerate(turns) if each.turn.role == "user"]
    for (_, earlier), (index, later) in pairwise(questions[:-1]):
        if later.turn.quote and later.turn.quote == earlier.turn.quote:
            turns[index] = replace(later, turn=replace(later.turn, quote=""))
    return turns


def burst_text(burst: Sequence[Message]) -> str:
    """Return the text of a burst for the model, with a placeholder for each attachment."""
    return "".join(_quote_and_text(burst))


def _quote_and_text(burst: Sequence[Message]) -> tuple[str, str]:
    """Return a burst's quotes apart from its own words, which is all that some runners want."""
    if len(burst) == 1 and not burst[0].segments:
        return "", escape_peer_tags(burst[0].text)
    segments = merge(burst).segments
    quote = "".join(dict.fromkeys(each.as_prompt() for each in segments if each.leads_prompt))
    text = escape_peer_tags("".join(each.as_prompt() for each in segments if not each.leads_prompt))
    # A tag could begin in the quote and end in the text.
    return escape_peer_tags(quote + text).removesuffix(text), text


def _turns_of_burst(burst: list[Message], in_group: bool) -> list[HistoryTurn]:
    """Return the turn for one burst, with the turns of its tool history."""
    first, exchange = burst[0], burst[0].turn or 0
    calls = [
        HistoryTurn(replace(Turn.from_json(each), exchange=exchange)) for each in burst[-1].trail
    ]
    if first.role == Message.Role.ASSISTANT:
        # The tool history already names the files that the model itself sent.
        names = [escape_peer_tags(each.as_prompt()) for each in first.files if not calls]
        offered = [each.as_prompt() for each in first.content if isinstance(each, ButtonsSegment)]
        text = "\n".join(filter(None, [first.text, *names, *map(escape_peer_tags, offered)]))
        return [*calls, HistoryTurn(Turn("assistant", text, exchange=exchange))]
    if first.envelope:
        return [HistoryTurn(Turn("user", format_peer_message(first), exchange=exchange)), *calls]
    speaker = escape_peer_tags(first.sender_name or first.sender_id) if in_group else ""
    attached = [each for message in burst for each in message.files]
    image_ids = [each.attachment_id for each in attached if isinstance(each, ImageSegment)]
    files = [each for each in attached if isinstance(each, FileSegment)]
    quote, text = _quote_and_text(burst)
    turn = Turn("user", text, speaker, exchange=exchange, quote=quote)
    presses = [press for message in burst if (press := message.press)]
    return [HistoryTurn(turn, image_ids, files, presses=presses), *calls]


def escape_peer_tags(text: str) -> str:
    """Escape the peer message tags, so that no user or peer can forge a peer message."""
    return _PEER_TAG.sub("&lt;", text)


def format_peer_message(message: Message) -> str:
    """Return a peer message, a peer notice or a schedule's prompt as the model sees it."""
    if message.role == Message.Role.SCHEDULE:
        return f"<scheduled_prompt>\n{escape_peer_tags(message.text)}\n</scheduled_prompt>"
    if message.role == Message.Role.NOTICE:
        return f"<session_notice>{message.text}</session_notice>"
    source, text = message.envelope["source"]["address"], escape_peer_tags(message.text)
    framing = f'<session_message from="{source}">\n{text}\n</session_message>'
    if message.envelope["expect_reply"]:
        return f"{framing}\n{source} waits for your answer. Send it with send_session_message."
    return framing
