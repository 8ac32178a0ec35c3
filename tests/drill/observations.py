"""What the clients saw. The checker is given nothing else."""

import re
from dataclasses import dataclass, field

_WORKSPACE = re.compile(r"\bspace-\d+\b")


def workspaces_named_in(text):
    """Every message, file and model's key of the drill bears its workspace's name."""
    return set(_WORKSPACE.findall(text))


def reply_to(question, workspaces):
    """The model's answer, which also tells whose words it was shown."""
    return f"Re: {question} (shown {' '.join(sorted(workspaces))})"


@dataclass
class Chat:
    workspace: str
    name: str
    session_id: str | None = None
    acknowledged: dict[str, str] = field(default_factory=dict)
    """Each text by the `message_id` of its 202, in the order of sending."""
    callbacks: list[tuple[str, dict]] = field(default_factory=list)
    """The `webhook-id` and `data` of each one that was taken, repeats included."""
    frames: list[dict] = field(default_factory=list)
    """From its websocket, over all reconnections."""
    transcript: list[dict] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    """These two are read by REST at the end."""

    @property
    def answers(self):
        """The callbacks as a receiver has them that drops a repeated `webhook-id`."""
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
    doomed: set[str] = field(default_factory=set)
    """The texts for which the model was made to fail every time."""
    strays: list[str] = field(default_factory=list)
    """Callbacks that were not signed by the bot at whose address they arrived."""
    surprises: list[str] = field(default_factory=list)
    """Responses other than success and 503."""
    scratch_left: list[str] = field(default_factory=list)
