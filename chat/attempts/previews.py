"""Show a typing indicator and a preview message while a reply is generated.

The preview grows by edits. Both are best effort: the reply's delivery either replaces the preview
or sends a new message.
"""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from bots.adapters.network import Network, send_options_for
from bots.adapters.pacing import PacedRequest
from bots.adapters.protocol import SendFailed
from bots.markup import Part, split
from bots.messages import Chat
from chat.attempts.state import Run
from chat.attempts.streaming import Draft
from chat.models import Attempt, Delivery
from pipelines.runners.agent_state import AgentState
from tenants.errors import Fenced
from tenants.jobs.executor import run_in_transaction

# A reply that is ready sooner than this needs no typing indicator or preview.
TYPING_DELAY_SECONDS = 0.3
EDIT_SECONDS = 1.5
FINAL_EDITS = 3
"""How many of a network's `max_edits` are left for the finished reply and its retries."""
EDIT_PAUSE_GROWTH = 1.15
"""If edits are limited, each pause is this much longer than the last, so that they last longer."""
UNFINISHED = " …"
STOPPED = " … (stopped)"
"""The English form of `_stopped_mark()`."""


@asynccontextmanager
async def show_preview(run: Run, draft: Draft) -> AsyncIterator[None]:
    """Show the typing indicator and the preview while the block runs.

    On exit, wait for a request in progress, which could otherwise overwrite the delivery's edit.
    """
    if run.network is None:
        yield
        return
    preview = _Preview(run, run.network, draft)
    tasks = [asyncio.create_task(each) for each in (preview.keep_typing(), preview.keep_editing())]
    try:
        yield
    finally:
        try:
            await preview.request_lock.acquire()
        finally:
            for task in tasks:
                task.cancel()


async def mark_if_cancelled(run: Run, text: str) -> None:
    """Mark the preview as stopped if the attempt was cancelled, or ended with no reply.

    No delivery will replace such a preview.
    """
    network, attempt = run.network, run.attempt
    if not (network and attempt.preview_id):
        return
    has_reply = text.strip() or AgentState(run.steps).file_ids
    is_silent = attempt.status == Attempt.Status.COMPLETED and not has_reply
    if is_silent or attempt.status == Attempt.Status.CANCELLED:
        chat = _chat_of(run)
        part = await _first_part(network, _preview_text(network, text) + _stopped_mark(run))
        edit = partial(network.edit, chat, attempt.preview_id, part)
        with suppress(SendFailed):
            await network.paced(chat, PacedRequest(edit, is_edit=True))


def _chat_of(run: Run) -> Chat:
    return Chat(**run.origin["chat"], reply_context=run.reply_context)


def _stopped_mark(run: Run) -> str:
    # A preview is Markdown, and a rewording must stay text.
    word = re.sub(r"[\\`*_\[\]<>~&|]", r"\\\g<0>", run.wording.text("preview_stopped"))
    return f"{UNFINISHED} ({' '.join(word.split())})"


class _Preview:
    def __init__(self, run: Run, network: Network, draft: Draft) -> None:
        self._run, self._network, self._draft = run, network, draft
        self._chat, self._shown = _chat_of(run), ""
        self._may_lack_edits = False
        self._edits, self._allowed_edits = 0, _allowed_edits(network, run.attempt)
        self.request_lock = asyncio.Lock()

    async def keep_typing(self) -> None:
        await asyncio.sleep(TYPING_DELAY_SECONDS)
        try:
            while self._network.typing_seconds:
                await self._network.show_typing(self._chat)
                await asyncio.sleep(self._network.typing_seconds)
        except SendFailed as failure:
            # A server without the typing API may lack edits too. The preview would then remain next
            # to the reply.
            self._may_lack_edits = not failure.retryable

    async def keep_editing(self) -> None:
        network, attempt = self._network, self._run.attempt
        with suppress(SendFailed, Fenced):
            while network.bot.config.get("stream") and self._edits < self._allowed_edits:
                growth = EDIT_PAUSE_GROWTH**self._edits if network.max_edits else 1
                spacing = network.edit_spacing * growth if self._shown else 1
                await asyncio.sleep(EDIT_SECONDS * spacing)
                if self._may_lack_edits:
                    return
                text = _preview_text(network, self._draft.text)
                if text == self._shown or not text.strip():
                    continue
                if bool(attempt.preview_id) or await run_in_transaction(
                    self._run.claim, self._is_outbox_empty
                ):
                    show = PacedRequest(self._show, bool(attempt.preview_id), is_preview=True)
                    await network.paced(self._chat, show)

    async def _show(self) -> None:
        run, network = self._run, self._network
        text = _preview_text(network, self._draft.text)  # It may have changed during the wait.
        if not text.strip():
            return
        part = await _first_part(network, text + UNFINISHED)
        async with self.request_lock:
            if run.attempt.preview_id:
                await network.edit(self._chat, run.attempt.preview_id, part)
                self._edits += 1
            else:
                sending = send_options_for(self._chat, f"{run.attempt.id.hex}-p", run.external_id)
                run.attempt.preview_id = await network.post(self._chat, part, sending)
                await run_in_transaction(
                    run.claim, partial(run.claim.renew, preview_id=run.attempt.preview_id)
                )
        self._shown = text

    def _is_outbox_empty(self) -> bool:
        """Return whether no earlier reply is still being delivered.

        A preview must not overtake one.
        """
        self._run.claim.renew(only_if_wanted=True)
        waiting = Delivery.objects.filter(session_id=self._run.attempt.session_id)
        return not waiting.filter(due_at__isnull=False).exists()


def _allowed_edits(network: Network, attempt: Attempt) -> float:
    """Return how often this run may edit the preview.

    A preview from before a crash or an approval may have used up its edits, so it gets no more.
    """
    if network.max_edits is None:
        return math.inf
    return 0 if attempt.preview_id else network.max_edits - FINAL_EDITS


def _preview_text(network: Network, text: str) -> str:
    """Return enough of the text to build the first part, which is all that a preview shows."""
    return text[: 2 * network.dialect.limit]


async def _first_part(network: Network, text: str) -> Part:
    return (await asyncio.to_thread(split, text, network.dialect))[0]
