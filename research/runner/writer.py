"""Call the pipeline's model to plan the research or to write the answer."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from pipelines.runners import context_window
from pipelines.runners.conversation import Conversation
from pipelines.runners.file_text import FileTexts, file_budget
from pipelines.runners.protocol import Prompt, Restart, RunnerEvent, Step, warning_step
from providers.compatibility.turns import text_with_speaker
from providers.protocol import Text, Usage
from research.runner import prompts
from research.runner.citations import CitationFilter
from research.runner.formatting import notice
from research.sources import Source

# Leave a margin, because text that is not prose can use more tokens than estimated.
CONTEXT_WINDOW_FRACTION = 0.7


class Writer:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self.text = ""
        self.usage = Usage()
        """`text` and `usage` belong to the most recent request."""
        self._hidden_warnings: list[Step] = []

    def evidence_capacity(self) -> int:
        """Return how many tokens of evidence fit in one request."""
        pipeline = self._prompt.pipeline
        taken = context_window.estimate_tokens(pipeline.system_prompt + prompts.CONCLUSION)
        taken += context_window.estimate_turn_tokens([self._prompt.question])
        taken += FileTexts(self._prompt.files, file_budget(pipeline)).tokens
        return max(50, int((pipeline.prompt_tokens - taken) * CONTEXT_WINDOW_FRACTION))

    async def generate_hidden(self, instructions: str, material: str = "") -> None:
        """Request an answer that is not shown to the user, and store it in `text`."""
        conversation = Conversation(self._prompt_for(material, not material), [], instructions)
        self.usage = Usage()
        async with aclosing(conversation.ask([], False, may_be_empty=True)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    self.usage += replace(event, finish_reason="")
                elif isinstance(event, Step) and event.kind == "warning":
                    self._hidden_warnings.append(event)
        self.text = conversation.reply.text

    def hidden_events(self) -> list[RunnerEvent]:
        """Return the usage and the warnings of the last hidden request."""
        warnings, self._hidden_warnings = self._hidden_warnings, []
        return [self.usage, *warnings]

    async def write(
        self,
        instructions: str,
        material: str,
        citable: Sequence[Source],
        before: str = "",
        with_history: bool = False,
        is_last: bool = True,
    ) -> AsyncGenerator[RunnerEvent, None]:
        """Stream text with checked citations. After a restart, `before` is sent again first.

        Only the last part of a reply gives the attempt its finish reason.
        """
        conversation = Conversation(self._prompt_for(material, with_history), [], instructions)
        unverified = notice(self._prompt.wording, "unverified")
        citations, self.text, self.usage = CitationFilter(citable, unverified), "", Usage()
        pieces: list[str] = []
        async with aclosing(conversation.ask([], False, may_be_empty=False)) as events:
            async for event in events:
                if isinstance(event, Text):
                    event = Text(citations.feed(event.text))
                    pieces.append(event.text)
                elif isinstance(event, Usage):
                    self.usage += event
                    event = event if is_last else replace(event, finish_reason="")
                yield event
                if isinstance(event, Restart):
                    citations, pieces = CitationFilter(citable, unverified), []
                    yield Text(before)
        self.text = "".join(pieces) + (rest := citations.end())
        yield Text(rest)
        if not is_last and (reason := self.usage.finish_reason) not in ("", "stop"):
            yield warning_step("section_cut", f"A section of the report ended early ({reason}).")

    def _prompt_for(self, material: str, with_history: bool) -> Prompt:
        prompt, question = self._prompt, self._prompt.question
        if material:
            text = f"{material}\n\nThe question: {text_with_speaker(question)}"
            question = replace(question, text=text, speaker="", quote="")
        if not with_history:
            prompt = replace(prompt, history=[], files=(), is_history_cut=False)
        return replace(prompt, question=question)
