"""Trace a message from its acceptance to the delivery of its reply, or to whatever stopped it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID

from django.utils.timezone import localtime

from chat.attempts.warnings import warning_of
from chat.models import LIVE_STATUSES, Attempt, Buffer, Delivery, Feedback, Message, Step
from chat.models.sessions import adapter_of
from pipelines.models import Pipeline
from pipelines.runners import protocol
from pipelines.stages import STAGES
from providers.costs.charges import Charge
from tenants.lib.money import format_cost

DONE, WAITING, STOPPED, FAILED = STATES = ("done", "waiting", "stopped", "failed")
RATINGS_SHOWN = 20
_STEP_TITLES = {
    "restart": "Started over",
    "tool_plan": "The model asked for tools",
    "tool_call": "Tool called",
    "tool_result": "Tool answered",
    "approval": "Approval asked for",
    "read": "Page not read",
    "no_reply": "No reply",
}


@dataclass(frozen=True, slots=True)
class Span:
    """One entry in a message's trace."""

    kind: str
    title: str
    at: datetime | None
    """When it happened, or None if it has not happened yet."""
    detail: str = ""
    state: str = DONE
    attempt_id: UUID | None = None
    """Set if the attempt can be retried."""
    delivery_id: UUID | None = None
    """Set if the delivery can be sent again."""
    blocked_by: Literal["", "approval", "delivery"] = ""
    """The cause of a wait that may take hours: a pending approval, or a failing delivery."""
    warning: str | None = None
    """The code of the attempt's warning that this entry gave, if any."""
    live_attempt_id: UUID | None = None
    """Set if the attempt can be cancelled."""
    stopped_message_id: UUID | None = None
    """Set if the message can be answered anyway."""
    stage: str | None = None
    """The name of the pipeline's stage that stopped the message or its reply, if any."""
    rule: int | None = None
    """The number of the bot's rule that routed or discarded the message, if any."""
    pipeline_revision: int | None = None
    """The number of the pipeline's revision that the attempt ran, on the entry for its start."""


def trace(message: Message, *, show_matches: bool = False) -> list[Span]:
    """Return a message's trace. For a reply, return the trace of the question that it answers.

    `show_matches` names the word or condition that stopped the message. It is for callers who may
    read the configuration.
    """
    attempt = message.attempt
    if attempt and message.id not in attempt.message_ids:
        message = Message.objects.get(id=attempt.message_ids[-1])
    if message.role in (Message.Role.ASSISTANT, Message.Role.NOTICE) and not message.envelope:
        return list(_reply(message))
    match = message.stop_detail if show_matches else ""
    rest = _answer(attempt, message, match) if attempt else _no_attempt(message, match)
    return [*_arrival(message), *rest]


def _arrival(message: Message) -> Iterator[Span]:
    session, at = message.session, message.created_at
    sender = message.sender_name or message.sender_id
    through = f"through the bot {session.bot}" if session.bot and sender else ""
    origin = "From another session" if message.envelope else f"From {sender}" if sender else ""
    if message.role == Message.Role.SCHEDULE:
        origin, through = "From a schedule", ""
    yield Span("accepted", "Accepted", at, f"{origin} {through}".strip())
    if press := message.press:
        yield Span("accepted", "Button pressed", at, f"{press.label} → {press.value}")
    pipeline_id = message.pipeline_id or (message.attempt and message.attempt.pipeline_id)
    if pipeline_id:
        pipeline = Pipeline.objects.filter(id=pipeline_id).first()
        to = f"the pipeline {pipeline}" if pipeline else "a pipeline that has been deleted"
        why = f", by rule {message.rule}" if message.rule else ""
        yield Span("routed", "Routed", at, f"To {to}{why}", rule=message.rule or None)


def _no_attempt(message: Message, match: str) -> Iterator[Span]:
    at, in_session = message.created_at, {"session_id": message.session_id}
    if message.stopped_by:
        yield _stopped(message, match)
        # A command, or a busy session, answers with a notice.
        following = Message.objects.filter(**in_session, position__gt=message.position)
        notice = following.order_by("position").first()
        if notice and notice.role == Message.Role.NOTICE and notice.created_at == at:
            yield from _reply(notice)
    elif buffer := Buffer.objects.filter(**in_session, message_ids__contains=[message.id]).first():
        if buffer.due_at:
            yield Span("buffered", "Buffered", at, "Waiting for the rest of a burst.", WAITING)
            return
        yield from _buffering(at, buffer.flushed_at, len(buffer.message_ids))
        yield _queued(message)


def _stopped(message: Message, match: str) -> Span:
    name = message.stopped_by
    return Span(
        "stopped",
        f"Stopped by {name.replace('_', ' ')}",
        message.created_at,
        match or message.stop_reason,
        STOPPED,
        stopped_message_id=message.id if message.can_be_answered_anyway else None,
        stage=name if name in STAGES else None,
        rule=message.rule if name == "routing" and message.rule else None,
    )


def _queued(message: Message) -> Span:
    live = Attempt.objects.filter(session_id=message.session_id, status__in=LIVE_STATUSES)
    if live.filter(awaited_step_id__isnull=False).exists():
        why = "An earlier message is waiting for approval of a tool call."
        return Span("queued", "Queued", None, why, WAITING, blocked_by="approval")
    return Span("queued", "Queued", None, "An earlier message is being answered.", WAITING)


def _buffering(at: datetime, flushed_at: datetime | None, messages: int) -> Iterator[Span]:
    if flushed_at and flushed_at >= at:  # A steering message may arrive after the flush.
        yield Span("buffered", "Buffered", at)
        joined = f"{messages} messages were joined into one turn." if messages > 1 else ""
        yield Span("flushed", "Flushed", flushed_at, joined)


def _answer(attempt: Attempt, question: Message, match: str) -> Iterator[Span]:
    yield from _buffering(question.created_at, attempt.flushed_at, len(attempt.message_ids))
    yield Span("queued", "Attempt queued", attempt.created_at)
    if attempt.started_at:
        model = attempt.model and f"With the model {attempt.model}"
        at, revision = attempt.started_at, attempt.pipeline_revision
        yield Span("started", "Attempt started", at, model, pipeline_revision=revision)
    yield from map(_step, attempt.steps.all())
    yield _ending(attempt, match)
    for reply in attempt.messages.order_by("position"):
        if reply.id not in attempt.message_ids:
            yield from _reply(reply)


def _step(step: Step) -> Span:
    title = _STEP_TITLES.get(step.kind, step.kind.replace("_", " ").capitalize())
    state = FAILED if step.data.get("failed") else DONE
    warning = warning_of(protocol.Step(step.kind, step.text, step.data))
    code = warning["code"] if warning else None
    return Span("step", title, step.created_at, step.text, state, warning=code)


def _live(attempt: Attempt) -> Span:
    if attempt.status == Attempt.Status.CANCELLING:
        return Span("attempt", "Being cancelled", None, state=WAITING)
    title = "Being answered" if attempt.lease_token else "Waiting for a worker"
    span = Span("attempt", title, None, state=WAITING, live_attempt_id=attempt.id)
    if attempt.awaited_step_id:
        return replace(span, title="Waiting for approval", blocked_by="approval")
    return span


def _ending(attempt: Attempt, match: str) -> Span:
    if attempt.status in LIVE_STATUSES:
        return _live(attempt)
    tokens = f"{attempt.input_tokens:,} tokens in, {attempt.output_tokens:,} out"
    tokens += " (estimated)" if attempt.usage_estimated else ""
    detail = f"{attempt.error} ({attempt.error_code}) {match}".strip() if attempt.error else ""
    detail = detail or (tokens if attempt.input_tokens or attempt.output_tokens else "")
    detail = "\n".join(filter(None, [detail, *_cost_lines(attempt)]))
    state = {"completed": DONE, "failed": FAILED}.get(attempt.status, STOPPED)
    title = f"Attempt {attempt.status}"
    if count := len(attempt.warnings):
        title += f" with {count} {'warning' if count == 1 else 'warnings'}"
    stage = "output_filter" if attempt.error_code == "reply_blocked" else None
    at = attempt.finished_at
    return Span("attempt", title, at, detail, state, attempt_id=attempt.id, stage=stage)


def _cost_lines(attempt: Attempt) -> Iterator[str]:
    if not (charges := [Charge.from_json(each) for each in attempt.charges]):
        return
    yield f"Cost: {format_cost(attempt.cost, attempt.known_cost)}"
    if len(charges) == 1 and not (charges[0].cached_tokens or charges[0].estimated):
        return
    for each in charges:
        tokens = f"{each.input_tokens:,} tokens in ({each.cached_tokens:,} cached), "
        tokens += f"{each.output_tokens:,} out" + " (estimated)" * each.estimated
        yield f"{each.model}, {each.kind}: {format_cost(each.cost, Decimal(0))} for {tokens}"


def _reply(reply: Message) -> Iterator[Span]:
    title = "Partial reply" if reply.partial else "Reply" if reply.role == "assistant" else "Notice"
    author = reply.sender_name and f" by {reply.sender_name}"
    yield Span(
        "reply", title + author, reply.created_at, "\n".join([reply.text, *reply.button_lines])
    )
    deliveries = list(reply.deliveries.all())
    yield from map(_delivery, deliveries)
    was_cancelled = reply.partial and reply.attempt and not reply.attempt.finish_reason
    if not (deliveries or was_cancelled or adapter_of(reply.session)):
        how = "Clients read the reply from the session, so it is not sent anywhere."
        yield Span("delivery", "No delivery needed", reply.created_at, how)
    yield from _ratings(reply)


def _ratings(reply: Message) -> Iterator[Span]:
    if reply.role != Message.Role.ASSISTANT:
        return
    for each in reversed(reply.ratings.order_by("-rated_at")[:RATINGS_SHOWN]):
        title = "Rated good" if each.rating == Feedback.Rating.UP else "Rated bad"
        rater = each.sender_id and f" by {each.sender_id}"
        yield Span("feedback", title + rater, each.rated_at, each.comment)


def _delivery(delivery: Delivery) -> Span:
    tries = f"{delivery.tries} {'try' if delivery.tries == 1 else 'tries'}"
    if delivery.status == Delivery.Status.DELIVERED:
        title, state, detail = "Delivered", DONE, f"After {tries}" if delivery.tries > 1 else ""
    elif delivery.status == Delivery.Status.FAILED:
        title, state, detail = "Delivery given up", FAILED, f"{delivery.error} After {tries}."
    elif delivery.due_at is None:
        return _in_the_outbox(delivery)
    elif not delivery.error:
        return Span("delivery", "Being delivered", None, state=WAITING)
    else:
        again = f"After {tries}. The next try is at {localtime(delivery.due_at):%H:%M:%S %Z}."
        title, state, detail = "Delivery is failing", FAILED, f"{delivery.error} {again}"
    at = delivery.delivered_at or delivery.tried_at
    return Span("delivery", title, at, detail, state, delivery_id=delivery.id)


def _in_the_outbox(delivery: Delivery) -> Span:
    first = Delivery.objects.filter(session_id=delivery.session_id, due_at__isnull=False).first()
    if first and first.error:
        why = f"An earlier reply goes first, and its delivery is failing. {first.error}"
        return Span("delivery", "In the outbox", None, why, WAITING, blocked_by="delivery")
    return Span("delivery", "In the outbox", None, "An earlier reply goes first.", WAITING)
