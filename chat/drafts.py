"""A reply while it is being written: told to listeners at once, and saved now and then."""

import asyncio
from typing import NoReturn

from chat.attempts import Run
from chat.checkpoints import checkpoint
from chat.live.notifications import announce
from chat.progress import restart_attempt
from pipelines.runners.protocol import RunFailed
from pipelines.stages import output_filter_in
from pipelines.stages.protocol import Stop
from tenants.work.running import commit

DELTA_SECONDS = 0.1
CHECKPOINT_SECONDS = 1
MAX_REPLY_CHARACTERS = 2_000_000


class Draft:
    def __init__(self, run: Run) -> None:
        self.text = ""
        self._run = run
        self._number = run.attempt.draft
        self._announced = self._saved = 0
        self._timer: asyncio.TimerHandle | None = None
        self._writing = asyncio.Lock()
        self._filter = output_filter_in(run.attempt.pipeline.stages if run.attempt.pipeline else [])

    def append(self, text: str) -> None:
        """Raises `Stop` if the pipeline's filter blocks the reply."""
        if len(self.text) + len(text) > MAX_REPLY_CHARACTERS:
            limit = f"{MAX_REPLY_CHARACTERS:,} characters"
            raise RunFailed("reply_too_long", f"The reply grew past {limit}.")
        self._show(self._filter.feed(text) if self._filter else text)

    async def end(self) -> None:
        if self._filter:  # Its patterns read the whole reply, which may take a while.
            self._show(await asyncio.to_thread(self._filter.end))

    async def masked(self, text: str) -> str:
        """Other words of the model's, such as its reasoning, without what the filter finds."""
        if self._filter is None:
            return text
        try:
            return self._filter.masked(text, await asyncio.to_thread(self._filter.find, text))
        except Stop as stop:
            return f"It was filtered. {stop}"

    def _show(self, text: str) -> None:
        self.text += text
        if self._timer is None:
            self._announce_news()

    async def restart(self, reason: str) -> None:
        if self._filter:
            self._filter.restart()
        async with self._writing:
            self.text, self._announced, self._saved = "", 0, 0
            self._number = await commit(self._run.claim, restart_attempt, self._run, reason)

    async def keep_saved(self) -> NoReturn:
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            async with self._writing:
                text = self.text
                if len(text) > self._saved and await checkpoint(self._run.claim, text):
                    self._saved = len(text)
                    self._announce()  # Whoever joined while the model was silent learns of it.

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if len(self.text) > self._announced:
            self._announce()

    def _announce_news(self) -> None:
        self._timer = None
        if len(self.text) > self._announced:
            self._announce()
            self._timer = asyncio.get_running_loop().call_later(DELTA_SECONDS, self._announce_news)

    def _announce(self) -> None:
        """Send all that follows the checkpoint, so that a listener can mend any gap from there."""
        attempt = self._run.attempt
        delta = {
            "attempt_id": str(attempt.id),
            "draft": self._number,
            "offset": self._saved,
            "text": self.text[self._saved :],
        }
        announce(self._run.claim.context.workspace_id, attempt.session_id, delta=delta)
        self._announced = len(self.text)
