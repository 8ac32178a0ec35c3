"""Answer with a model, asking again where that can help."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from pipelines.runners.protocol import Prompt, Restart, RunFailed, RunnerEvent
from providers.openai import stream_chat
from providers.protocol import CONTEXT_OVERFLOW, ModelError, Text, Turn

MAX_TRIES = 3
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30
# Someone is waiting: no new try begins this long after the first.
PATIENCE_SECONDS = 90
_ABOUT_CONTENT = (CONTEXT_OVERFLOW, "model_refused", "model_error")


async def run(prompt: Prompt) -> AsyncGenerator[RunnerEvent, None]:
    history, failures, began = prompt.history, 0, time.monotonic()
    while True:
        try:
            async with aclosing(_ask(prompt, history)) as answer:
                async for event in answer:
                    yield event
            return
        except ModelError as error:
            # Whatever the history holds, it must not fail every later turn.
            if error.code in _ABOUT_CONTENT and any(turn.images for turn in history):
                history, pause = [replace(turn, images=()) for turn in history], 0.0
            elif error.code == CONTEXT_OVERFLOW and history:
                history, pause = _newer_half(history), 0.0
            elif error.code == "model_refused" and history:
                history, pause = [], 0.0
            else:
                failures += 1
                backoff = FIRST_PAUSE_SECONDS * 2 ** (failures - 1) * random.uniform(1, 1.5)
                pause = max(backoff, error.retry_after)
                too_late = time.monotonic() - began > PATIENCE_SECONDS
                too_long = pause > LONGEST_PAUSE_SECONDS
                if not error.passing or failures == MAX_TRIES or too_late or too_long:
                    raise RunFailed(error.code, str(error)) from None
            yield Restart(str(error))
            await asyncio.sleep(pause)


async def _ask(prompt: Prompt, history: list[Turn]) -> AsyncGenerator[RunnerEvent, None]:
    pipeline = prompt.pipeline
    assert pipeline.provider is not None
    system = [Turn("system", pipeline.system_prompt)] if pipeline.system_prompt else []
    turns = [*system, *history, prompt.question]
    said_something = False
    async with aclosing(stream_chat(pipeline.provider, pipeline.model, turns)) as answer:
        async for event in answer:
            said_something |= isinstance(event, Text) and not event.text.isspace()
            yield event
    if not said_something:
        raise ModelError("model_empty", "The model's answer was empty.", passing=True)


def _newer_half(history: list[Turn]) -> list[Turn]:
    kept = history[(len(history) + 1) // 2 :]
    return kept[1:] if kept and kept[0].role == "assistant" else kept
