"""The tools with which a model keeps and removes facts about the person who asked.

A result names a fact only by its id, so that no step of a later attempt holds a copy of it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chat.memory.access import MemoryScope, own_questions, scope_of
from chat.memory.actions import clean_fact, find_same, lock_contact, store_fact
from chat.memory.prompt import relevance
from chat.models import Event, Memory, Message, Session, Step
from chat.models.memories import MAX_FACT_LENGTH
from chat.sessions.locking import lock_session
from chat.sessions.serializers import describe_step
from tenants.jobs.executor import run_in_transaction
from toolbox.protocol import FORGET_TOOL, REMEMBER_TOOL, Call, Tool, ToolError, object_schema

NOBODY = "Nothing was changed, because this turn does not come from one known person."


@dataclass(frozen=True, slots=True)
class _Context:
    call: Call
    session: Session
    scope: MemoryScope
    questions: list[Message]
    was_cleared: bool
    """Whether the person has cleared their memory since they asked."""


def _run_locked(call: Call, change: Callable[[_Context], str]) -> str:
    """Lock the session, check the lease, lock the contact, and make the change."""
    caller = call.caller
    if (contact := caller.contact) is None:
        raise ToolError(NOBODY)
    with lock_session(id=caller.session_id) as session:
        caller.claim.renew(only_if_wanted=True)
        if not (questions := own_questions(caller.claim.work_id, contact)):
            raise ToolError(NOBODY)
        cleared_at = lock_contact(contact.id).memory_cleared_at
        was_cleared = cleared_at is not None and questions[0].created_at <= cleared_at
        return change(_Context(call, session, scope_of(session, contact), questions, was_cleared))


def _remember(context: _Context) -> str:
    arguments, questions = context.call.arguments, context.questions[::-1]
    if context.was_cleared:
        raise ToolError("Nothing was stored, because the user has since asked to be forgotten.")
    text, outcome = clean_fact(arguments["fact"]), ""
    if arguments.get("replaces", "").strip():
        if (old := _find(context, "replaces")) is None:
            outcome = " Nothing was replaced, because no fact has that id."
        elif old.text != text:
            outcome = f" It replaces [{old.short_id}]."
            old.delete()
    scores = relevance(context.session, text, [each.text for each in questions])
    memory = store_fact(context.scope, text, questions[scores.index(max(scores))])
    return f"The fact is stored as [{memory.short_id}].{outcome}"


def _forget(context: _Context) -> str:
    if (memory := _find(context, "fact")) is None:
        raise ToolError("No such fact is stored. Give the id of one fact in <memory>.")
    result = f"The fact [{memory.short_id}] is deleted."
    memory.delete()
    return result


def _find(context: _Context, argument: str) -> Memory | None:
    """Return the fact that an argument names by its id or, as some models do, by its text."""
    memories, given = list(context.scope.memories), context.call.arguments[argument]
    for memory in memories:
        if memory.short_id == given.strip(" []"):
            return memory
    if found := find_same(memories, given):
        _replace_argument(context, argument, found.short_id)
    return found


def _replace_argument(context: _Context, argument: str, value: str) -> None:
    """Change an argument in the running call's steps, which may outlive the fact's message."""
    arguments = json.dumps(context.call.arguments | {argument: value}, ensure_ascii=False)
    steps = list(Step.objects.filter(attempt_id=context.call.caller.claim.work_id))
    started = [each.data.get("call_id") for each in steps if each.kind == "tool_call"]
    for step in steps if started else ():
        calls: Any = step.data.get("turn", {}).get("calls", ()) if step.kind == "tool_plan" else ()
        if planned := [each for each in calls if each["id"] == started[-1]]:
            planned[0]["arguments"] = arguments
        elif step.kind in ("tool_call", "approval") and step.data.get("call_id") == started[-1]:
            step.text = f"{step.data.get('tool')} {arguments}"
            step.data |= {"arguments": arguments} if "arguments" in step.data else {}
        else:
            continue
        step.save(update_fields=["text", "data"])
        for event in Event.objects.filter(session_id=context.session.id, seq=step.position):
            event.data |= describe_step(step)
            event.save(update_fields=["data"])


REMEMBER = Tool(
    REMEMBER_TOOL,
    "Keep one lasting fact about the user who wrote the last message, for later conversations. "
    "Keep only what they said about themselves, and never a password or another secret.",
    object_schema(
        {"replaces": "The id of a fact in <memory> that this one makes outdated."},
        fact=f"One short sentence that stands alone, of at most {MAX_FACT_LENGTH} characters.",
    ),
    lambda call: run_in_transaction(call.caller.claim, _run_locked, call, _remember),
)
FORGET = Tool(
    FORGET_TOOL,
    "Delete one fact about the user, if it is wrong or they ask you to forget it.",
    object_schema(fact="The fact's id, as listed in <memory>."),
    lambda call: run_in_transaction(call.caller.claim, _run_locked, call, _forget),
)
