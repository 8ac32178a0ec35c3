"""Export a session's transcript as text, JSON or CSV."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from textwrap import indent

from django.core.serializers.json import DjangoJSONEncoder

from chat.inspection.reply_status import is_undelivered, with_outcomes
from chat.models import Attachment, Message, Session
from chat.sessions.serializers import describe_message
from pipelines.runners.protocol import TRANSCRIPT_LABEL
from pipelines.segments import QuoteSegment
from tenants.lib.csv import as_csv


@dataclass(frozen=True, slots=True)
class Format:
    content_type: str
    write: Callable[[Iterable[Message]], Iterable[str]]


def messages_of(session: Session) -> Iterator[Message]:
    """Yield a session's messages in order, loading them in batches to limit memory use."""
    rows, after = with_outcomes(Message.objects.filter(session=session)).order_by("position"), 0
    while batch := list(rows.filter(position__gt=after)[:1000]):
        yield from with_transcripts(batch)
        after = batch[-1].position


def with_transcripts(messages: Sequence[Message]) -> Sequence[Message]:
    """Set the `transcripts` of each message that has recordings."""
    by_id = {message.id: message for message in messages if message.files}
    recordings = Attachment.objects.filter(message_id__in=by_id, is_transcript=True)
    for message_id, text in recordings.order_by("created_at").values_list("message_id", "text"):
        message = by_id[message_id]
        message.transcripts = [*message.transcripts, text]
    return messages


def _spoken(message: Message) -> list[str]:
    return [f"{TRANSCRIPT_LABEL} {text}" for text in message.transcripts]


def _files(message: Message) -> list[str]:
    return [each.name for each in message.files]


def _quote(message: Message) -> str:
    quotes = (each for each in message.content if isinstance(each, QuoteSegment))
    return "".join(each.as_prompt() for each in quotes).strip()


def _text(messages: Iterable[Message]) -> Iterator[str]:
    for each in messages:
        who = " ".join((each.sender_name or each.sender_id).split())
        lines = [
            _quote(each),
            each.text,
            *(file.as_prompt() for file in each.files),
            *_spoken(each),
            *each.button_lines,
        ]
        lines += ["[partial reply]"] if each.partial else []
        lines += ["[not delivered]"] if is_undelivered(each) else []
        # Indent the text, so that it cannot imitate another message's heading.
        body = indent("\n".join(filter(None, lines)), "    ")
        yield f"{each.created_at:%Y-%m-%d %H:%M:%S} UTC {each.role} {who}".strip() + f"\n{body}\n\n"


def _json(messages: Iterable[Message]) -> Iterator[str]:
    yield "["
    for index, each in enumerate(messages):
        spoken = {"transcripts": each.transcripts} if each.transcripts else {}
        unsent = {"undelivered": True} if is_undelivered(each) else {}
        fields = describe_message(each) | spoken | unsent
        row = json.dumps(fields, cls=DjangoJSONEncoder, ensure_ascii=False)
        yield f"{',' if index else ''}\n{row}"
    yield "\n]\n"


def _csv(messages: Iterable[Message]) -> Iterator[str]:
    def row(each: Message) -> list[str]:
        who = [each.role, each.sender_id, each.sender_name]
        return [
            each.created_at.isoformat(),
            *who,
            "\n".join(filter(None, [each.text, *_spoken(each), *each.button_lines])),
            ", ".join(_files(each)),
            each.stop_reason,
            _quote(each),
            "yes" if each.partial else "",
            "yes" if is_undelivered(each) else "",
        ]

    columns = ["time", "role", "sender_id", "sender_name", "text", "files", "unanswered", "quote"]
    columns += ["partial", "undelivered"]
    return as_csv(columns, map(row, messages))


FORMATS = {
    "txt": Format("text/plain; charset=utf-8", _text),
    "json": Format("application/json", _json),
    "csv": Format("text/csv; charset=utf-8", _csv),
}
