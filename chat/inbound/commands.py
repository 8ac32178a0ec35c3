"""Run the chat commands /help, /reset, /stop, /retry, /human, /memory and /forget.

Every function here requires the caller to hold the session's lock.
"""

from bots.messages import Inbound
from chat.attempts.actions import replace_attempt, request_cancel, request_handoff
from chat.attempts.handoff import can_hand_over
from chat.memory.access import keeps_memories
from chat.memory.commands import clear_memory, show_memory
from chat.models import Attempt, Handoff, Message, Session
from chat.outbound import deliveries
from chat.sessions.actions import reset_history
from chat.sessions.events import append_message
from chat.sessions.notices import notice_text
from chat.usage.quotas import size_of
from pipelines.stages.protocol import Command, Stop
from pipelines.stages.triggers import COMMANDS, FORGET_COMMAND, MEMORY_COMMANDS

MAX_EXEMPT_BYTES = 100


def always_runs(stop: Stop | None) -> bool:
    """Return whether this is /forget, which also runs during a takeover and over a quota."""
    return isinstance(stop, Command) and stop.name == FORGET_COMMAND


def size_to_admit(inbound: Inbound, stop: Stop | None) -> int | None:
    """Return a message's size, or None if the storage quota must not refuse it."""
    size = size_of(inbound)
    return None if always_runs(stop) and size <= MAX_EXEMPT_BYTES else size


def run_command(session: Session, command: Command, message: Message) -> None:
    """Run a chat command, and send its response as a notice."""
    if answer := _execute(session, command, message):
        send_notice(session, answer, message)


def send_notice(session: Session, text: str, about: Message) -> None:
    """Store a notice in reply to a message, and enqueue its delivery."""
    notice = append_message(session, role=Message.Role.NOTICE, text=text)
    deliveries.enqueue(session, notice, reply_to=[about.id], in_worker=False)


def _execute(session: Session, command: Command, message: Message) -> str:
    """Run a command and return the text of its response, which may be empty."""
    match command.name:
        case "reset":
            reset_history(session)
            return notice_text(session, "reset")
        case "stop":
            if session.active_attempt_id is None:
                return notice_text(session, "nothing_to_stop")
            request_cancel(session, session.active_attempt_id)
            return notice_text(session, "stopped")
        case "retry":
            return _retry(session)
        case "memory":
            return show_memory(session, message.sender_id)
        case "forget":
            return clear_memory(session, message.sender_id)
        case "human":
            if not can_hand_over(session):
                return notice_text(session, "handoff_unavailable")
            reason = "The customer asked for a person."
            request_handoff(session, reason, Handoff.Source.COMMAND, reply_to=[message.id])
            return ""
    uses = {name: notice_text(session, f"help_{name}") for name in COMMANDS}
    if session.pipeline and session.pipeline.human_command and can_hand_over(session):
        uses["human"] = notice_text(session, "help_human")
    if keeps_memories(session.pipeline):
        uses |= {name: notice_text(session, f"help_{name}") for name in MEMORY_COMMANDS}
    return "\n".join(f"{command.prefix}{name}: {use}" for name, use in uses.items())


def _retry(session: Session) -> str:
    if session.active_attempt_id:
        return notice_text(session, "still_answering")
    attempts = Attempt.objects.filter(session_id=session.id, turn__gt=session.reset_at_seq)
    if (last := attempts.filter(is_scheduled=False).order_by("-turn").first()) is None:
        return notice_text(session, "nothing_to_retry")
    replace_attempt(session, last.id)
    return ""
