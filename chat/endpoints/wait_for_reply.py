"""Accept a message whose sender keeps the request open, and wait for its reply.

The wait runs on the event loop. Ending it cancels nothing.
"""

import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from uuid import UUID

from bots.adapters.buttons import buttons_of, with_numbered_list
from bots.messages import Inbound, Segment
from chat.attempts.finish import FAILURE_NOTICE
from chat.inbound.accept import Accepted, AcceptOptions, accept
from chat.inbound.stages import rate_limit_wait
from chat.inbound.uploads import store_uploads
from chat.models import Message, Session
from chat.realtime.feed import Feed
from pipelines.segments import attachments_in, parse_segments
from tenants.auth.access import Access
from tenants.errors import Refusal
from tenants.jobs.event_loop import in_thread_for, in_unit
from tenants.unit_of_work import current_workspace_id

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class PendingReply:
    """An accepted message, with what is needed to wait for its reply."""

    accepted: Accepted
    access: Access
    """Access to this bot's sessions. The caller may be allowed to send but not to read."""
    after: int | None
    """The number of the last event before the message. None if the message was deleted."""
    retry_after: int | None = None
    """The seconds to wait, if the `rate_limit` stage stopped the message."""


async def with_files_stored(
    workspace_id: UUID, inbound: Inbound, work: Callable[[Inbound], T]
) -> T:
    """Store the message's base64 content as uploads, then call `work` in a unit of work."""

    def store_first() -> T:
        with store_uploads({"text": "", "segments": inbound.segments}, workspace_id) as stored:
            return work(replace(inbound, segments=stored.segments, refusal=stored.refusal))

    if any(each.base64 for each in attachments_in(inbound.segments)):
        return await in_thread_for(workspace_id, store_first)
    return await in_unit(workspace_id, work, inbound)


def accept_for_reply(session: Session, inbound: Inbound, options: AcceptOptions) -> PendingReply:
    """Accept a message, and note where in the event log to start looking for its reply.

    The caller must hold the session's lock.
    """
    after: int | None = session.last_seq
    accepted = accept(session, inbound, options)
    if accepted.duplicate:
        first = Message.objects.filter(id=accepted.message_id).only("position").first()
        after = first.position - 1 if first else None
    pending = PendingReply(accepted, Access(current_workspace_id(), bot_id=session.bot_id), after)
    if accepted.unanswered and accepted.unanswered["stage"] == "rate_limit":
        wait = rate_limit_wait(session).total_seconds()
        return replace(pending, retry_after=max(1, math.ceil(wait)))
    return pending


_ANSWERED_BY_NOTICE = ("commands", "busy")


class NoReply(Refusal):
    """The message was stored, but will get no reply."""


class Stopped(NoReply):
    status = 400
    code = "message_stopped"

    def __init__(self, stage: str, reason: str, retry_after: int | None = None) -> None:
        super().__init__(f"The stage {stage} stopped the message. {reason}")
        self.stage = stage
        if retry_after:
            self.status, self.details["retry_after"] = 429, retry_after


class Failed(NoReply):
    status = 502

    def __init__(self, code: str, error: str, notice: str = "") -> None:
        super().__init__(error)
        self.code, self.notice = code, notice or FAILURE_NOTICE


class Cancelled(NoReply):
    code = "cancelled"


class Deleted(NoReply):
    status = 410
    code = "message_deleted"

    def __init__(self) -> None:
        super().__init__("The message, or the record of its reply, was deleted.")


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    segments: list[Segment] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str = "stop"
    warnings: list[dict[str, str]] = field(default_factory=list)


def raise_if_no_reply(pending: PendingReply) -> None:
    """Raise `NoReply` if it is already known that the message will get no reply."""
    if pending.after is None:
        raise Deleted
    unanswered_reason = pending.accepted.unanswered
    if unanswered_reason and unanswered_reason["stage"] not in (
        *_ANSWERED_BY_NOTICE,
        *Message.STOPPED_LATER,
    ):
        raise Stopped(unanswered_reason["stage"], unanswered_reason["reason"], pending.retry_after)


async def stream_reply(pending: PendingReply) -> AsyncGenerator[str | Reply, None]:
    """Yield the whole draft so far, at least once per heartbeat, and finally the `Reply`.

    After a restart the draft is shorter, and may differ. Raise `NoReply` if there will be no reply,
    or another `Refusal` if access to the session is lost.
    """
    raise_if_no_reply(pending)
    assert pending.after is not None
    watcher = _ReplyWatcher(pending)
    feed = Feed(pending.access, pending.accepted.session_id, pending.after, is_endless=False)
    async with aclosing(feed.frames()) as frames:
        async for frame in frames:
            if reply := watcher.read(frame["type"], frame.get("data", {})):
                break
            yield watcher.draft
        else:
            raise Deleted
    yield reply


async def await_reply(pending: PendingReply) -> Reply:
    """Wait for the complete reply and return it."""
    async with aclosing(stream_reply(pending)) as updates:
        while not isinstance(latest := await anext(updates), Reply):
            pass
        return latest


class _ReplyWatcher:
    """Picks out the frames of a session that concern one message."""

    def __init__(self, pending: PendingReply) -> None:
        self.draft = ""
        self._message_id = str(pending.accepted.message_id)
        self._attempt_id = ""
        self._segments: list[Segment] = []
        stage = (pending.accepted.unanswered or {}).get("stage")
        self._awaits_notice, self._is_retry = stage in _ANSWERED_BY_NOTICE, False

    def read(self, kind: str, data: dict[str, Any]) -> Reply | None:
        if self._awaits_notice:
            return self._read_after_command(kind, data)
        if self._message_id in data.get("message_ids", ()):
            if kind.endswith(".deleted"):
                raise Deleted
            if kind == "messages.unanswered":
                raise Stopped(data["stage"], data["reason"])
            self._attempt_id = data["attempt_id"]
        if data.get("attempt_id") != self._attempt_id:
            return None
        match kind:
            case "attempt.delta":
                self.draft = self.draft[: data["offset"]] + data["text"]
            case "message.created" if data["role"] != Message.Role.NOTICE:
                self._segments = parse_segments(data["segments"])
            case "attempt.completed":
                text = with_numbered_list(data["text"], buttons_of(self._segments))
                return Reply(
                    "\n\n".join(filter(None, [text, data.get("notice")])),
                    self._segments,
                    data["usage"]["input_tokens"],
                    data["usage"]["output_tokens"],
                    # The events that an earlier release stored have neither of these fields.
                    data.get("finish_reason") or "stop",
                    data.get("warnings", []),
                )
            case "attempt.failed":
                raise Failed(data["error_code"], data["error"], data.get("notice", ""))
            case "attempt.cancelled":
                raise Cancelled("The reply was cancelled.")
        return None

    def _read_after_command(self, kind: str, data: dict[str, Any]) -> Reply | None:
        """Find a command's result: a notice or, for /retry, a new attempt to follow."""
        if kind == "message.created" and data["role"] == Message.Role.NOTICE:
            return Reply(data["text"])
        if kind == "attempt.deleted":
            self._is_retry = True
        elif kind == "attempt.queued" and self._is_retry:
            self._awaits_notice, self._message_id = False, data["message_ids"][0]
        return None
