"""Running an attempt: from its claim, through its runner, to its end."""

import asyncio
import logging
from contextlib import aclosing
from functools import partial
from uuid import UUID

from django.db import OperationalError

from chat.attachments.images import with_images
from chat.attempts import Run, claim_attempt, finish_attempt
from chat.drafts import Draft
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import Prompt, Restart, RunFailed
from providers.protocol import Text, Usage
from tenants.errors import Fenced
from tenants.text import storable
from tenants.work.running import Job, commit
from tenants.work.stops import until_unwanted

LONGEST_RUN_SECONDS = 30 * 60
MAX_REPLY_CHARACTERS = 2_000_000

logger = logging.getLogger(__name__)


def claim_to_answer(attempt_id: UUID) -> Job | None:
    run = claim_attempt(attempt_id)
    return Job(run.claim, partial(_answer, run)) if run else None


async def _answer(run: Run) -> None:
    draft = Draft(run)
    outcome: Usage | RunFailed | None
    try:
        outcome = await _write(run, draft)
    except RunFailed as failure:
        outcome = failure
    except (Fenced, OperationalError):
        raise
    except Exception:
        logger.exception("The runner of attempt %s crashed", run.attempt.id)
        outcome = RunFailed("internal_error", "The runner crashed. The server's log says why.")
    await commit(run.claim, finish_attempt, run, draft.text, outcome)


async def _write(run: Run, draft: Draft) -> Usage | None:
    """Fill the draft until the runner ends, or until the attempt is no longer wanted."""
    tasks: list[asyncio.Task[Usage | None]] = [
        asyncio.create_task(_follow_runner(run, draft)),
        asyncio.create_task(draft.keep_saved()),
        asyncio.create_task(until_unwanted(run.claim)),
    ]
    try:
        done, _ = await asyncio.wait(
            tasks, timeout=LONGEST_RUN_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        for task in tasks:
            task.cancel()
        draft.close()
    if not done:
        raise RunFailed("timeout", f"There was no answer in {LONGEST_RUN_SECONDS // 60} minutes.")
    return done.pop().result()


async def _follow_runner(run: Run, draft: Draft) -> Usage:
    pipeline, usage = run.attempt.pipeline, Usage()
    assert pipeline is not None
    *history, question = await with_images(run)
    prompt = Prompt(pipeline, history, question)
    async with aclosing(RUNNERS[pipeline.runner].run(prompt)) as events:
        async for event in events:
            match event:
                case Text(text):
                    if len(draft.text) + len(text) > MAX_REPLY_CHARACTERS:
                        limit = f"{MAX_REPLY_CHARACTERS:,} characters"
                        raise RunFailed("reply_too_long", f"The reply grew past {limit}.")
                    draft.append(storable(text))
                case Restart(reason):
                    await draft.restart(storable(reason))
                case Usage():
                    usage += event
    return usage
