"""Create, rename, archive and delete sessions."""

import json
import uuid
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.db.models import F
from django.utils.text import Truncator

from bots.models import Bot
from chat.attachments.linking import discard
from chat.models import Attachment, Handoff, Message, Session, WebhookEvent
from chat.sessions.events import append_event
from chat.sessions.handles import new_handle_name
from chat.sessions.handling import end_handoff
from chat.sessions.locking import lock_session, lock_session_row
from chat.sessions.webhook_events import emit_event
from chat.usage.costs import record_costs_before_deleting
from pipelines.models import Pipeline
from tenants.errors import Invalid, Refusal
from tenants.queries.compiled import insert
from tenants.unit_of_work import current_workspace_id

TITLE_LENGTH = 60
TAKEOVER, TAKEOVER_REASON = "takeover", "A person has taken the session over."
WAITING_REASON = "The session is waiting for a person."


class SessionArchived(Refusal):
    code = "session_archived"


class TakenOver(Refusal):
    code = "taken_over"


class NoPipeline(Refusal):
    code = "no_pipeline"


class AttemptInProgress(Refusal):
    code = "attempt_in_progress"

    def __init__(self, message: str, attempt_id: UUID | None) -> None:
        super().__init__(message, active_attempt_id=attempt_id and str(attempt_id))


def create_session(pipeline: Pipeline, title: str = "", idempotency_key: str = "") -> Session:
    """Create a session. With a key, a call with the same arguments returns the first session."""
    session_id = uuid.uuid4()
    if idempotency_key:
        arguments = json.dumps([str(pipeline.id), title, idempotency_key])
        session_id = uuid.uuid5(current_workspace_id(), arguments)
    return insert_and_lock({"id": session_id}, pipeline_id=pipeline.id, title=title)


def insert_and_lock(identity: dict[str, Any], **fields: Any) -> Session:
    """Create the session with this identity, and return it locked.

    If a concurrent request has just created it, lock and return that one.
    """
    for syllables in range(3, 11):  # If the handle name is taken, try a longer one.
        new = Session(handle_name=new_handle_name(syllables), **identity, **fields)
        insert(new, unless_taken=True)
        if session := lock_session_row(**identity):
            if (session.handle_name, session.created_at) == (new.handle_name, new.created_at):
                data = {"pipeline_id": session.pipeline_id and str(session.pipeline_id)}
                emit_event(WebhookEvent.SESSION_CREATED, data, session.id)
            return session
    raise RuntimeError("No free handle was found.")


def change_session(
    session_id: UUID,
    title: str | None = None,
    status: str | None = None,
    pipeline: Pipeline | None = None,
) -> Session:
    """Lock a session and change its title, status or pipeline. None leaves a field unchanged."""
    with lock_session(id=session_id) as session:
        changes = {}
        if status is not None and status != session.status:
            if session.active_attempt_id or session.buffer_count:
                message = "A session cannot be archived while a message awaits its answer."
                raise AttemptInProgress(message, session.active_attempt_id)
            session.status = changes["status"] = status
            if session.handling == Session.Handling.WAITING:  # Nobody could take it any more.
                end_handoff(session, Handoff.Outcome.ARCHIVED)
        if title is not None and title != session.title:
            session.title = changes["title"] = title
            session.title_message_id = None
        if pipeline is not None and pipeline.id != session.pipeline_id:
            if session.bot_id:
                raise Invalid("pipeline: This session uses its bot's pipeline.", field="pipeline")
            session.pipeline_id, changes["pipeline"] = pipeline.id, str(pipeline.id)
        if changes:
            if "status" not in changes:
                require_active(session)
            record_update(session, changes)
    return session


def delete_session(session_id: UUID) -> None:
    """Lock a session and delete it with all its contents. A running attempt stops."""
    with lock_session(id=session_id) as session:
        if session.active_attempt_id:
            record_costs_before_deleting(session.active_attempt_id)
        discard(Attachment.objects.filter(session_id=session.id))
        Session.objects.filter(id=session.id).delete()


def require_active(session: Session) -> None:
    if session.status == Session.Status.ARCHIVED:
        raise SessionArchived("This session is archived, so it is read-only.")


def require_answerable(session: Session) -> None:
    """Raise an error if the session is archived or has no pipeline."""
    require_active(session)
    if (session.bot or session).pipeline_id is None:
        raise NoPipeline("This session's pipeline was deleted. Choose another pipeline.")


def set_pipeline(session: Session, pipeline_id: UUID | None) -> None:
    """Record which pipeline now answers the session. The caller must hold the session's lock."""
    if pipeline_id != session.pipeline_id:
        session.pipeline_id = pipeline_id
        record_update(session, {"pipeline": str(pipeline_id)})


def set_title(session: Session, question: Message | None) -> None:
    """Set the session's title from a user's message, or clear it if there is none.

    The caller must hold the session's lock.
    """
    session.title, session.title_message_id = "", None
    if question:
        words = question.text[:1000].split() or [each.name for each in question.files]
        session.title = Truncator(" ".join(words).strip()).chars(TITLE_LENGTH)[:200]
        session.title_message_id = question.id
    record_update(session, {"title": session.title}, about=session.title_message_id)


def record_update(session: Session, changes: Mapping[str, Any], about: UUID | None = None) -> None:
    """Append a `session.updated` event. The caller must hold the session's lock."""
    append_event(session, "session.updated", {"session_id": str(session.id), **changes}, about)


def reset_history(session: Session) -> None:
    """Hide all earlier messages from the model. The caller must hold the session's lock."""
    session.reset_at_seq, session.summary, session.summary_until = session.last_seq, "", 0


def sessions_not_reset(epochs: dict[UUID, int]) -> set[UUID]:
    """Return the ids of the sessions that are active and still have the given scratch epoch."""
    active = Session.objects.filter(id__in=epochs, status=Session.Status.ACTIVE)
    current = active.values_list("id", F("reset_at_seq") + F("scratch_clearings"))
    return {each for each, epoch in current if epochs[each] == epoch}


class BotDisabled(Refusal):
    code = "bot_disabled"


class IdReused(Refusal):
    code = "id_reused"

    def __init__(self, kind: str = "message") -> None:
        super().__init__(f"This id was already used for another {kind} in this chat.")


def is_disabled(bot: Bot | None) -> bool:
    return bot is not None and not bot.enabled


def require_enabled(bot: Bot | None) -> None:
    if is_disabled(bot):
        raise BotDisabled("This bot is disabled.")


def require_bot_may_reply(session: Session, *, even_if_taken_over: bool = False) -> None:
    """Raise an error if staff may not make the bot write to this session now."""
    require_active(session)
    if is_disabled(session.bot):
        raise BotDisabled("This bot is disabled, so it may not reply. Enable it first.")
    if session.is_bot_paused and not even_if_taken_over:
        raise TakenOver(f"{pause_reason(session)} Hand it back to the bot first.")


def pause_reason(session: Session) -> str:
    """Return why a paused bot does not answer. The sender of a message may read it."""
    return TAKEOVER_REASON if session.taken_over_by else WAITING_REASON
