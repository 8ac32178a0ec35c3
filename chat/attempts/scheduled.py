"""How an attempt differs when a schedule, and not a person, has started it."""

import re
from dataclasses import replace
from itertools import dropwhile

from chat.attempts.prompt import build_conversation, escape_peer_tags
from chat.attempts.state import Run
from chat.models import Message, Schedule, Session

SHORT_CONTEXT_MESSAGES = 6
SILENCE = "NO_REPLY"
INSTRUCTIONS = (
    "The last message is a scheduled prompt. Nobody has just written it, and nobody in the chat "
    "sees it. Carry it out now, and write only the message to send to the chat. If there is "
    f"nothing worth sending, answer with exactly {SILENCE}."
)
# Models put the marker in quotes or emphasis, or before or after an explanation.
_SILENT = re.compile(r"(?<![A-Za-z0-9@./])NO\\?_REPLY(?![A-Za-z0-9@])")


def is_silence(text: str) -> bool:
    """Return whether a scheduled run's text says that nothing should be sent."""
    return bool(_SILENT.search(text)) or text.strip(" \n.").lower() in ("no_reply", "no reply")


def as_scheduled_run(run: Run, session: Session, messages: list[Message]) -> Run:
    """Return the run with the schedule's context, and with no typing indicator or preview."""
    prompt, pipeline = messages[-1], run.attempt.pipeline
    assert pipeline is not None
    instructions = "\n\n".join(filter(None, [run.instructions, INSTRUCTIONS]))
    run = replace(run, network=None, instructions=instructions)
    if run.contact and not prompt.envelope["sender_verified"]:
        run = replace(run, contact=replace(run.contact, verified=False))
    if prompt.envelope["context"] == Schedule.Context.SHORT:
        latest = messages[-SHORT_CONTEXT_MESSAGES - 1 :]
        if len(latest) < len(messages):  # The limit may have parted a reply from its question.
            latest = list(dropwhile(lambda each: each.role == Message.Role.ASSISTANT, latest))
        pipeline.summarise = False  # A summary of this part would replace that of the whole.
        run = replace(
            run,
            conversation=build_conversation(session, latest),
            summary="",
            needs_summary=False,
            is_history_cut=False,
            earlier_files=(),
        )
    if pipeline.runner != "agent":  # Other runners search for, or pass on, the text as it is.
        last = run.conversation[-1]
        turn = replace(last.turn, text=escape_peer_tags(prompt.text))
        run.conversation[-1] = replace(last, turn=turn)
    return run
