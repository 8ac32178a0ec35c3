"""Stream a reply's text to listeners while it is generated, and checkpoint it regularly."""

import asyncio
import json
from dataclasses import replace
from typing import NoReturn
from uuid import UUID

from django.db import OperationalError

from chat.attempts.state import Run
from chat.attempts.steps import restart_attempt
from chat.sessions.publish import publish
from pipelines.runners.protocol import RunFailed, Step, buttons_step, warning_step
from pipelines.segments import clean_buttons
from pipelines.stages import find_output_filter
from pipelines.stages.filters import OutputFilter
from pipelines.stages.protocol import Stop
from providers.costs.charges import Ledger
from tenants.context import ExecutionContext
from tenants.db import prepared
from tenants.errors import Fenced
from tenants.jobs.event_loop import in_unit
from tenants.jobs.executor import run_in_transaction
from tenants.jobs.leases import Claim

DELTA_SECONDS = 0.1
CHECKPOINT_SECONDS = 1
MAX_REPLY_CHARACTERS = 2_000_000
BATCH_SECONDS = 0.1
# A checkpoint rewrites the whole text. So that the total stays linear, a long text is saved only
# after it has grown by this fraction.
LONG_TEXT_CHARACTERS = 50_000
MIN_GROWTH = 0.05

# Locked rows are skipped, because waiting for one row while holding others could deadlock.
_SAVE_CHECKPOINTS = """
    WITH held AS MATERIALIZED (
        SELECT attempt.id, given.text, given.charges
        FROM unnest(%s::uuid[], %s::uuid[], %s::text[], %s::text[])
            given (id, token, text, charges),
        LATERAL (
            SELECT id FROM chat_attempt
            WHERE id = given.id AND lease_token = given.token AND due_at > clock_timestamp()
            FOR NO KEY UPDATE SKIP LOCKED
        ) attempt
    )
    UPDATE chat_attempt SET partial_text = held.text,
        charges = coalesce(held.charges::jsonb, chat_attempt.charges) FROM held
    WHERE chat_attempt.id = held.id AND chat_attempt.id = ANY(ARRAY(SELECT id FROM held))
    RETURNING held.id
"""

Texts = list[tuple[UUID, UUID, str, Ledger | None]]
_batches: dict[ExecutionContext, tuple[Texts, asyncio.Task[set[UUID]]]] = {}


async def filter_buttons(output_filter: OutputFilter | None, given: object) -> list[Step]:
    """Return any warnings, and then the step that sets the buttons.

    Raise `ValueError` if the buttons are invalid, or `Stop` if the output filter blocks one.
    """

    async def censor(text: str) -> str:
        if output_filter is None:
            return text
        return output_filter.censored(text, await asyncio.to_thread(output_filter.find, text))

    kept, warnings = [], []
    for button in clean_buttons(given) if given != [] else []:
        filtered = {name: await censor(text) for name, text in button.items()}
        if filtered.get("url") == button.get("url"):
            kept.append(filtered)
        else:  # A masked address would lead somewhere else.
            problem = "A button was left out, because the output filter matches its address."
            warnings.append(warning_step("button_filtered", problem))
    return [*warnings, replace(buttons_step(kept), text=", ".join(each["label"] for each in kept))]


class Draft:
    """The text of a reply so far, after the pipeline's output filter.

    A draft lives on the worker's event loop. New text is published as a delta at most every
    `DELTA_SECONDS`, and saved as a checkpoint every `CHECKPOINT_SECONDS`.
    """

    def __init__(self, run: Run) -> None:
        self._saved_text = ""
        self._unsaved: list[str] = []
        self._run = run
        self._number = run.attempt.draft
        # A scheduled run may still decide to say nothing, so nobody sees its text before it ends.
        self._is_hidden = run.attempt.is_scheduled
        self._published = self._length = 0
        self._timer: asyncio.TimerHandle | None = None
        self._write_lock = asyncio.Lock()
        self._filter = find_output_filter(
            run.attempt.pipeline.stages if run.attempt.pipeline else []
        )

    @property
    def text(self) -> str:
        return self._saved_text + self._unsaved_text()

    def append(self, text: str) -> None:
        """Add text from the model. Raise `Stop` if the output filter blocks the reply."""
        if self._length + len(text) > MAX_REPLY_CHARACTERS:
            limit = f"{MAX_REPLY_CHARACTERS:,} characters"
            raise RunFailed("reply_too_long", f"The reply grew past {limit}.")
        self._add_filtered(self._filter.feed(text) if self._filter else text)

    async def end(self) -> None:
        """Add the text that the output filter held back. Raise `Stop` if it blocks the reply."""
        if self._filter:  # The filter's patterns scan the whole reply, which can be slow.
            self._add_filtered(await asyncio.to_thread(self._filter.end))

    async def filter_text(self, text: str) -> str:
        """Apply the output filter to model text outside the reply, such as reasoning."""
        if self._filter is None:
            return text
        try:
            return self._filter.masked(text, await asyncio.to_thread(self._filter.find, text))
        except Stop as stop:
            return f"This text was filtered. {stop}"

    async def filter_buttons(self, given: object) -> list[Step]:
        return await filter_buttons(self._filter, given)

    def _add_filtered(self, text: str) -> None:
        self._unsaved.append(text)
        self._length += len(text)
        if self._timer is None:
            self._publish_if_changed()

    async def restart(self, reason: str) -> None:
        """Discard the text so far and begin a new draft. `restart_attempt()` locks the session."""
        if self._filter:
            self._filter.restart()
        async with self._write_lock:
            self._saved_text, self._unsaved, self._published, self._length = "", [], 0, 0
            self._number = await run_in_transaction(
                self._run.claim, restart_attempt, self._run, reason
            )

    async def run_checkpoints(self) -> NoReturn:
        """Checkpoint the text at regular intervals, until this task is cancelled."""
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            async with self._write_lock:
                saved = len(self._saved_text)
                if self._length == saved or self._is_hidden:
                    continue
                if saved < LONG_TEXT_CHARACTERS or self._length > saved * (1 + MIN_GROWTH):
                    text = self.text
                    if not await checkpoint(self._run.claim, text, self._run.ledger):
                        continue
                    if self._published < len(text):  # Listeners would have to read the checkpoint.
                        self._publish_delta()
                    self._unsaved = [self._unsaved_text()[len(text) - saved :]]
                    self._saved_text = text
                self._publish_delta()  # Update listeners that joined during a pause.

    def close(self) -> None:
        """Stop the delta timer, and publish any text that listeners have not received."""
        if self._timer:
            self._timer.cancel()
        if self._length > self._published:
            self._publish_delta()

    def _publish_if_changed(self) -> None:
        """Publish any new text, and check again after `DELTA_SECONDS`."""
        self._timer = None
        if self._length > self._published:
            self._publish_delta()
            # A delta repeats the text since the checkpoint, so a long one is sent less often.
            slowdown = max(1, (self._length - len(self._saved_text)) / LONG_TEXT_CHARACTERS)
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(DELTA_SECONDS * slowdown, self._publish_if_changed)

    def _unsaved_text(self) -> str:
        self._unsaved = ["".join(self._unsaved)]
        return self._unsaved[0]

    def _publish_delta(self) -> None:
        """Publish all text since the checkpoint, so that a listener can recover from any gap."""
        if self._is_hidden:
            return
        attempt = self._run.attempt
        delta = {
            "attempt_id": str(attempt.id),
            "draft": self._number,
            "offset": len(self._saved_text),
            "text": self._unsaved_text(),
        }
        publish(self._run.claim.context.workspace_id, attempt.session_id, delta=delta)
        self._published = self._length


async def checkpoint(claim: Claim, text: str, ledger: Ledger | None = None) -> bool:
    """Save an attempt's partial text and charges in the next batch. Return whether it was saved.

    The session is not locked. A lost lease does not raise here, because `wait_for_cancel()` stops
    the run in that case.
    """
    placement = replace(claim.context, bot_id=None, pipeline_id=None)
    if placement not in _batches:
        _batches[placement] = [], asyncio.create_task(_save_batch(placement))
    texts, saving = _batches[placement]
    texts.append((claim.work_id, claim.token, text, ledger))
    return claim.work_id in await asyncio.shield(saving)


async def _save_batch(placement: ExecutionContext) -> set[UUID]:
    """Wait briefly for more checkpoints, save them all, and return the saved attempts' ids."""
    await asyncio.sleep(BATCH_SECONDS)
    texts, _ = _batches.pop(placement)
    try:
        return await in_unit(placement, _write_checkpoints, texts)
    except (Fenced, OperationalError):
        return set()


def _write_checkpoints(texts: Texts) -> set[UUID]:
    rows = [(*row, json.dumps(ledger.to_json()) if ledger else None) for *row, ledger in texts]
    saved = prepared.run(_SAVE_CHECKPOINTS, [*map(list, zip(*rows, strict=True))])
    return {attempt_id for (attempt_id,) in saved.rows}
