"""What the clients observed. This is the checker's only input."""

import re
from dataclasses import dataclass, field

from tests.bench.studies.overload import Offer

_WORKSPACE = re.compile(r"\bspace-\d+\b")

# A message that ends with one of these triggers a fault.
RUNNER_RAISES, STAGE_RAISES = ", and the runner raises", ", and the stage raises"
MODEL_FLOODS = ", and the model floods"

# The two ways to ask for a person. The model answers the first with the tool `request_human`.
ASKS_FOR_PERSON, HUMAN_COMMAND = ", and asks for a person", "/human"
ANNOUNCEMENT = "I have asked a person from our team to join. They will answer you here."


def workspaces_named_in(text):
    """Return the workspace names in a text. Every message, file and provider key contains one."""
    return set(_WORKSPACE.findall(text))


def reply_to(question, workspaces):
    """Return the model's answer, which lists the workspaces whose text was in its prompt."""
    return f"Re: {question} (shown {' '.join(sorted(workspaces))})"


def asks_for_person(text):
    return text == HUMAN_COMMAND or text.endswith(ASKS_FOR_PERSON)


def is_announcement(message):
    return (message["role"], message["text"]) == ("notice", ANNOUNCEMENT)


def handoffs_in(events):
    """Return each handoff's events, from `handoff.requested` to `session.resolved` or the end."""
    handoffs, is_open = [], False
    for event in events:
        if event["type"] == "handoff.requested" and not is_open:
            handoffs.append([])
            is_open = True
        if is_open:
            handoffs[-1].append(event)
            is_open = event["type"] != "session.resolved"
    return handoffs


def left_to_staff(events):
    """Return the ids of the messages that a handoff has taken from the bot, by the log.

    They arrived during the handoff, were queued when it began, or lost their attempt to it.
    """
    left, cancelling = set(), set()
    for handoff in handoffs_in(events):
        for kind, data in ((event["type"], event["data"]) for event in handoff):
            if kind == "message.created" and data["role"] == "user":
                left.add(data["id"])
            elif kind == "messages.unanswered":
                left.update(data["message_ids"])
            elif kind in ("attempt.cancelling", "attempt.cancelled"):
                cancelling.add(data["attempt_id"])
    for event in events:  # If its worker is lost, an attempt can end after the handoff does.
        if event["type"] == "attempt.cancelled" and event["data"]["attempt_id"] in cancelling:
            left.update(event["data"]["message_ids"])
    return left


@dataclass
class Chat:
    workspace: str
    name: str
    session_id: str | None = None
    acknowledged: dict[str, str] = field(default_factory=dict)
    """Each sent text by the `message_id` of its 202 response, in the order of sending."""
    callbacks: list[tuple[str, dict]] = field(default_factory=list)
    """The `webhook-id` and `data` of each accepted callback, including repeats."""
    frames: list[dict] = field(default_factory=list)
    """The frames from the chat's websocket, across all reconnections."""
    transcript: list[dict] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    """The events and the transcript are read through the REST API at the end."""
    staff_replies: dict[str, str] = field(default_factory=dict)
    """Each reply of the staff by the `message_id` of its 202 response."""
    subscribed: tuple[str, ...] = ()
    """The types of event to which the workspace's webhook subscribes."""
    webhook_events: list[tuple[str, dict]] = field(default_factory=list)
    """The `webhook-id` and body of each event that the subscriber accepted, including repeats."""
    refused_events: list[tuple[str, dict]] = field(default_factory=list)
    """The same for the requests that the subscriber was made to fail."""

    @property
    def answers(self):
        """The callbacks, deduplicated by `webhook-id` as a receiver would do."""
        first = {}
        for webhook_id, data in self.callbacks:
            first.setdefault(webhook_id, data)
        return list(first.values())

    @property
    def numbered_frames(self):
        return [frame for frame in self.frames if "seq" in frame]


@dataclass
class Observations:
    chats: list[Chat] = field(default_factory=list)
    forced_failures: set[str] = field(default_factory=set)
    """The texts for which the model was made to fail every time."""
    misrouted_callbacks: list[str] = field(default_factory=list)
    """The callbacks that were not signed by the bot whose URL they arrived at."""
    unsigned_events: list[str] = field(default_factory=list)
    """The events that were not signed with the secret of the webhook whose URL they arrived at."""
    unexpected_responses: list[str] = field(default_factory=list)
    """Responses other than success and 503."""
    scratch_left: list[str] = field(default_factory=list)
    endless_streams: list[str] = field(default_factory=list)
    """The floods of the model that no worker cut off."""
    overload: list[tuple[Offer, Chat]] = field(default_factory=list)
    """Each message of the overload phase. It was sent once, in a chat of its own."""
    beside_overload: list[float] = field(default_factory=list)
    """The seconds from each of another workspace's messages to its answer, in that phase."""
    undisturbed: set[str] = field(default_factory=set)
    """The texts that were answered before any process was stopped or frozen."""
