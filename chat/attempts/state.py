"""What a worker keeps in memory about the attempt that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bots.adapters.network import Network
from bots.messages import ReplyContext
from bots.notices import Wording
from chat.models import Attachment, Attempt
from pipelines.runners.protocol import RunFailed, Step, Wait
from pipelines.segments import ButtonPressSegment, FileSegment
from providers.costs.charges import Ledger
from providers.models import Provider
from providers.protocol import Turn, Usage
from tenants.jobs.leases import Claim
from toolbox.protocol import ContactInfo

Outcome = Usage | RunFailed | Wait | None
"""How a run ended: `Usage` if it succeeded, and None if the runner was stopped."""


@dataclass(frozen=True, slots=True)
class HistoryTurn:
    """One turn of a conversation, with its images and other files, which are not loaded yet."""

    turn: Turn
    image_ids: Sequence[str] = ()
    files: Sequence[FileSegment] = ()
    quoted_ids: Sequence[str] = ()
    """Those of the images and files that belong to a message which this turn replies to."""
    presses: Sequence[ButtonPressSegment] = ()

    @property
    def attachment_ids(self) -> list[str]:
        return list(dict.fromkeys([*self.image_ids, *(file.attachment_id for file in self.files)]))


@dataclass(frozen=True, slots=True)
class Run:
    """A claimed attempt, with everything that its runner needs from the database."""

    claim: Claim
    attempt: Attempt
    models: list[tuple[Provider, str]]
    summary: str
    conversation: list[HistoryTurn]
    needs_summary: bool
    """Whether the history is long enough that older turns should be summarised."""
    origin: dict[str, Any]
    epoch: int
    """The session's `reset_at_seq` at the time of the claim. A reset changes it."""
    steps: list[Step]
    """The committed steps, including those of earlier runs. This run appends its own."""
    instructions: str = ""
    network: Network | None = None
    """The network on which to show the typing indicator and the preview, if any."""
    external_id: str = ""
    """The external id of the last message being answered, which a preview can quote."""
    reply_context: ReplyContext = field(default_factory=ReplyContext)
    response_format: dict[str, Any] | None = None
    is_history_cut: bool = False
    contact: ContactInfo | None = None
    """The person who asked, if the pipeline could use their contact."""
    memory_note: str = ""
    """The facts about that person, as the text that follows the question."""
    earlier_files: Sequence[Attachment] = ()
    """The latest documents whose messages are older than `conversation`."""
    scratch_clearings: int = 0
    wording: Wording = field(default_factory=Wording)
    paged_ids: list[str] = field(default_factory=list)
    """The files of other attempts that the current tool call has read from."""
    ledger: Ledger = field(default_factory=Ledger)
    """The attempt's model calls, including those of earlier runs."""
