"""What a request contains: fit it into the context window, and cut it when a server refuses it.

Every cut is recorded as a warning.
"""

from collections.abc import Sequence
from dataclasses import replace

from pipelines.runners.context_window import (
    estimate_turn_tokens,
    group_exchanges,
    newest_within,
    truncate_tool_results,
)
from pipelines.runners.file_text import FileTexts
from pipelines.runners.protocol import AttachedFile, Step, warning_step
from providers.protocol import CONTEXT_OVERFLOW, Cause, ModelError, Turn

NO_VISION_WARNING = "images_unsupported"
IMAGE_NOTE = "[You cannot see the image in this message. Say so if the answer depends on it.]"
MIN_FILE_TOKENS = 500
LOWER_THE_WINDOW = "Check that the pipeline's context_tokens is not larger than the model's window."


class PromptContent:
    def __init__(
        self,
        system: Sequence[str],
        summary: str,
        history: list[Turn],
        question: Turn,
        window: int,
        may_forget: bool,
    ) -> None:
        """`system` has the texts before and after the summary.

        With `may_forget`, old turns that do not fit in the window give no warning.
        """
        self._system, self._summary, self._history = system, summary, history
        self._question, self._window, self._may_forget = question, window, may_forget
        self._max_result_tokens = window
        self._warnings: dict[str, str] = {}
        self._files = FileTexts([], 0)

    def add_files(self, files: Sequence[AttachedFile], tokens: int, can_page: bool) -> None:
        """Give the files up to `tokens`. They stay in the prompt when their turns are cut."""
        if files:
            self._files = FileTexts(files, min(tokens, self.room * 3 // 4), can_page)
            self._warn_of_cut_files("The model cannot call a tool to read the rest.")

    @property
    def warnings(self) -> list[Step]:
        return [warning_step(code, message) for code, message in self._warnings.items()]

    @property
    def room(self) -> int:
        """The tokens that the history and the current tool calls share."""
        taken = estimate_turn_tokens([*self._system_turns(), self._question])
        return self._window - taken - self._files.tokens

    def fit(self, since: list[Turn]) -> list[Turn]:
        """Return the turns of a request, where `since` follows the question."""
        results = self._fit_results(since)
        if results != since:
            message = "Tool results were truncated, because they did not fit in the context window."
            self._warnings["tool_results_truncated"] = message
        room = self.room - estimate_turn_tokens(results)
        if self._history and estimate_turn_tokens(self._history) > room:
            self._history = newest_within(self._history, room)
            if not self._history:
                self._drop_history("It did not fit in the context window.")
            elif not self._may_forget:
                message = "Older turns did not fit in the context window, and no summary has them."
                self._warnings["history_trimmed"] = message
        turns = self._files.add_to([*self._history, self._question])
        return [*self._system_turns(), *turns, *results]

    def cut(self, error: ModelError, since: list[Turn]) -> bool:
        """Make the smallest cut that may avoid the error, and return whether there was one.

        Otherwise one bad message in the history would make every later turn fail.
        """
        if error.cause is Cause.SETTINGS or error.code not in (CONTEXT_OVERFLOW, "model_refused"):
            return False
        if error.cause is Cause.NO_VISION:
            return self.drop_all_images(error)
        if self._drop_earlier_images(error):
            return True
        is_overflow = error.code == CONTEXT_OVERFLOW
        if (error.cause is Cause.IMAGE or not is_overflow) and self.drop_all_images(error):
            return True
        # A refusal with no known cause may be an overflow in other words.
        if self._halve_results(since, is_overflow):
            return True
        if self._files.text_tokens > estimate_turn_tokens(self._history):
            return self._halve_files(error)
        return self._cut_history(error) or self.drop_all_images(error)

    def drop_all_images(self, error: ModelError) -> bool:
        if not any(turn.images for turn in (*self._history, self._question)):
            return False
        self._history = list(map(_without_images, self._history))
        self._question = _without_images(self._question)
        if error.cause is Cause.NO_VISION:
            message = "The model cannot see images, so it answered from the text alone."
            self._warnings[NO_VISION_WARNING] = message
        else:
            self._warnings["image_left_out"] = f"All images were left out. {error}"
        return True

    def _drop_earlier_images(self, error: ModelError) -> bool:
        if not any(turn.images for turn in self._history):
            return False
        self._history = list(map(_without_images, self._history))
        self._warnings["image_left_out"] = f"Earlier images were left out. {error}"
        return True

    def _halve_results(self, since: list[Turn], is_overflow: bool) -> bool:
        """Halve the current tool results, if they are the larger part of the prompt."""
        tokens = estimate_turn_tokens(self._fit_results(since))
        rest = self._history if is_overflow else [*self._history, self._question]
        if tokens < max(estimate_turn_tokens(rest), self._files.text_tokens):
            return False
        if estimate_turn_tokens(truncate_tool_results(since, tokens // 2)) >= tokens:
            return False
        self._max_result_tokens = tokens // 2
        return True

    def _halve_files(self, error: ModelError) -> bool:
        tokens = self._files.text_tokens // 2
        self._files = self._files.within(tokens if tokens >= MIN_FILE_TOKENS else 0)
        self._warn_of_cut_files(str(error), even_with_paging=True)
        return True

    def _warn_of_cut_files(self, reason: str, even_with_paging: bool = False) -> None:
        if self._files.can_page and not even_with_paging:
            return
        if any(file.exchange for file in self._files.cut_files):
            self._warnings["file_truncated"] = f"Only a part of a file's text fitted. {reason}"

    def _cut_history(self, error: ModelError) -> bool:
        """Halve the history. When one exchange is left, drop it, and after that the summary."""
        reason = f"{error} {LOWER_THE_WINDOW}" if error.code == CONTEXT_OVERFLOW else str(error)
        exchanges = group_exchanges(self._history)
        if len(exchanges) > 1:
            self._history = [turn for each in exchanges[-(len(exchanges) // 2) :] for turn in each]
            self._warnings["history_halved"] = f"Older turns were left out. {reason}"
        elif exchanges:
            self._drop_history(reason)
        elif self._summary:
            self._summary = ""
            self._warnings["history_dropped"] = f"The history and summary were left out. {reason}"
        else:
            return False
        return True

    def _drop_history(self, reason: str) -> None:
        self._history = []
        self._warnings.pop("history_halved", None)
        self._warnings["history_dropped"] = f"The whole history was left out. {reason}"

    def _fit_results(self, since: list[Turn]) -> list[Turn]:
        """Truncate the tool results so that the newest exchanges of the history still fit."""
        if not since:
            return since
        history, room = self._history, self.room
        kept = newest_within(history, room / 4) or newest_within(history, room / 2, exchanges=1)
        tokens = min(self._max_result_tokens, room - estimate_turn_tokens(kept))
        return truncate_tool_results(since, tokens)

    def _system_turns(self) -> list[Turn]:
        summary = self._summary and f"A summary of the conversation before this:\n{self._summary}"
        before, after = self._system
        text = "\n\n".join(filter(None, [before, summary, after]))
        return [Turn("system", text)] if text else []


def _without_images(turn: Turn) -> Turn:
    if not turn.images:
        return turn
    return replace(turn, images=(), note="\n".join(filter(None, [IMAGE_NOTE, turn.note])))
