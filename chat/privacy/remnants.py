"""Find what a person's messages have left in a shared session, outside their own attempts.

The caller must hold the session's lock, and must not have deleted the messages yet.
"""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePosixPath
from uuid import UUID

from django.db.models import OuterRef, Q, Subquery

from chat.attachments.linking import discard
from chat.models import Attachment, Delivery, Event, Message, Session, Step
from chat.sessions.actions import set_title
from chat.sessions.quotes import messages_with_unlinked_quotes, replace_segments
from pipelines.runners import protocol
from pipelines.runners.agent_state import AgentState
from pipelines.segments import QuoteSegment

FILE_ERASED = "The file was erased."
BUTTON_ERASED = "[pressed a button that was erased]"
MIN_PASSAGE_LENGTH = 20
"""A shorter quote is too common a part of a message to show who wrote it."""


def notices_answering(session: Session, messages: list[Message]) -> list[Message]:
    """Return the notices that answered these messages without an attempt, as for a command."""
    ids, since = [each.id for each in messages], min(each.position for each in messages)
    in_session = Message.objects.filter(session_id=session.id, position__gte=since)
    # A delivery names the messages that it answers, but not every session has deliveries.
    delivered = Delivery.objects.filter(session_id=session.id, reply_to__overlap=ids)
    # A notice is stored in its message's transaction, or after the event that gives it up.
    stored_with = in_session.filter(
        role=Message.Role.USER, created_at=OuterRef("created_at"), position__lt=OuterRef("position")
    )
    given_up = Event.objects.filter(
        session_id=session.id,
        seq__gt=since,
        type="messages.unanswered",
        data__message_ids__has_any_keys=[str(each) for each in ids],
    )
    notices = in_session.filter(role=Message.Role.NOTICE, attempt=None, envelope__isnull=True)
    return list(
        notices.alias(question=Subquery(stored_with.order_by("-position").values("id")[:1])).filter(
            Q(question__in=ids)
            | Q(id__in=delivered.values("message_id"))
            | Q(position__in=[seq + 1 for seq in given_up.values_list("seq", flat=True)])
        )
    )


def attribute_quotes(session: Session, messages: list[Message]) -> None:
    """Give the sender's id to each unlinked quote that has their name, or else their words."""
    names = {each.sender_name for each in messages}

    def is_theirs(quote: QuoteSegment) -> bool:
        if quote.sender_id or quote.message_id or not quote.text:
            return False
        if quote.sender_name and quote.sender_name in names:
            return True
        if len(quote.text) >= MIN_PASSAGE_LENGTH:
            return any(quote.text in each.text for each in messages)
        return not quote.sender_name and any(quote.text == each.text for each in messages)

    others = messages_with_unlinked_quotes().exclude(sender_id=messages[0].sender_id)
    for quoting in others.filter(session_id=session.id):
        segments = [
            each.replace(sender_id=messages[0].sender_id)
            if isinstance(each, QuoteSegment) and is_theirs(each)
            else each
            for each in quoting.content
        ]
        if segments != quoting.content:
            replace_segments(session, quoting, segments)


def erase_presses(session: Session, messages: list[Message]) -> None:
    """Erase what other people's presses have copied from the replies to these messages."""
    attempt_ids = {each.attempt_id for each in messages if each.attempt_id}
    offers = Message.objects.filter(
        attempt_id__in=attempt_ids, segments__contains=[{"type": "buttons"}]
    )
    others = Message.objects.filter(session_id=session.id).exclude(sender_id=messages[0].sender_id)
    for offer_id, position in offers.values_list("id", "position"):
        segment = {"type": "button_press", "message_id": str(offer_id)}
        for press in others.filter(position__gt=position, segments__contains=[segment]):
            session.text_bytes += len(BUTTON_ERASED) - len(press.text.encode())
            press.text = BUTTON_ERASED
            press.save(update_fields=["text"])
            replace_segments(session, press, [])
            for event in Event.objects.filter(session_id=session.id, seq=press.position):
                event.data["text"] = BUTTON_ERASED
                event.save(update_fields=["data"])
            if session.title_message_id == press.id:
                set_title(session, press)


def erase_tool_remnants(session: Session, messages: list[Message]) -> None:
    """Erase what other people's tool calls have copied from the files of these messages' attempts.

    Any tool may have returned the person's data, so the model also loses all later tool results.
    """
    since = min(each.position for each in messages)
    later = Message.objects.filter(session_id=session.id, position__gt=since)
    later.exclude(trail=[]).update(trail=[])
    attempt_ids = {each.attempt_id for each in messages if each.attempt_id}
    for step in list(_copies_of_files(session, attempt_ids)):
        if step.kind == "file":
            _erase_attachment(session, step.data["attachment_id"])
        Step.objects.filter(id=step.id).update(text=FILE_ERASED)
        for event in Event.objects.filter(session_id=session.id, seq=step.position):
            event.data["text"] = FILE_ERASED
            event.save(update_fields=["data"])


def _copies_of_files(session: Session, attempt_ids: set[UUID]) -> Iterator[Step]:
    """Yield the steps in which other attempts read or sent a file that these attempts wrote."""
    writes = Step.objects.filter(attempt_id__in=attempt_ids, data__tool="write_file")
    if (first := writes.select_related("attempt").order_by("position").first()) is None:
        return
    later = Step.objects.filter(
        attempt__session_id=session.id,
        attempt__turn__gte=first.attempt.turn,
        kind__in=["tool_plan", "tool_call", "tool_result", "file"],
    )
    written: set[PurePosixPath] = set()
    for attempt_id, steps in groupby(later.order_by("position"), lambda each: each.attempt_id):
        for step, tool, path in _with_calls(list(steps)):
            if attempt_id in attempt_ids:
                written |= {path} if tool == "write_file" else set()
            elif path in written and step.kind != "tool_call" and not step.data.get("failed"):
                if tool == "write_file":
                    written.remove(path)
                elif tool in ("read_file", "send_file"):
                    yield step


def _with_calls(steps: list[Step]) -> Iterator[tuple[Step, str, PurePosixPath]]:
    """Yield those of an attempt's steps that belong to a call with a `path`, with its tool."""
    state = AgentState(protocol.Step(each.kind, each.text, each.data) for each in steps)
    calls, call = {each.id: each for turn in state.turns for each in turn.calls}, None
    for step in steps:
        if step.kind != "file":  # A file belongs to the call that is running.
            call = calls.get(str(step.data.get("call_id")))
        try:
            if call:
                yield step, call.name, PurePosixPath(json.loads(call.arguments)["path"])
        except (ValueError, LookupError, TypeError, RecursionError):
            continue  # The model's arguments may be anything.


def _erase_attachment(session: Session, attachment_id: str) -> None:
    attachment = Attachment.objects.filter(id=attachment_id, session_id=session.id)
    for reply in Message.objects.filter(id__in=attachment.values("message_id")):
        kept = [each for each in reply.content if each.get("attachment_id") != attachment_id]
        if kept != reply.content:
            replace_segments(session, reply, kept)
    discard(attachment)
