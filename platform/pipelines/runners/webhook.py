"""The webhook runner: post the turn to the tenant's own service, signed as a Standard Webhook."""

import asyncio
import json
import mimetypes
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import Any

import aiohttp

from pipelines.runners.protocol import (
    AttachedFile,
    Prompt,
    RunFailed,
    RunnerEvent,
    Step,
    buttons_step,
)
from pipelines.segments import clean_buttons
from providers.protocol import Text
from tenants import outbound
from tenants.lib.retry import ServiceError, backoff_seconds
from tenants.signing import signed_headers

MAX_TRIES = 3
FIRST_RETRY_SECONDS = 1
TIMEOUT_SECONDS = 60
MAX_ANSWER_BYTES = 2**20
MAX_FILE_TEXT_LENGTH = 100_000


async def run(prompt: Prompt) -> AsyncGenerator[RunnerEvent, None]:
    for tries in range(1, MAX_TRIES + 1):
        try:
            text, buttons = await _call_webhook(prompt)
            yield Text(text)
            # After a crash, this answer also replaces the buttons of the earlier one.
            if buttons or any(step.kind == "buttons" for step in prompt.steps):
                yield buttons_step(buttons)
            return
        except ServiceError as error:
            if not error.retryable or tries == MAX_TRIES:
                raise RunFailed("webhook_failed", str(error)) from None
            yield Step("retry", str(error))
        await asyncio.sleep(backoff_seconds(tries, first=FIRST_RETRY_SECONDS, linear=True))


async def _call_webhook(prompt: Prompt) -> tuple[str, list[dict[str, str]]]:
    pipeline, attempt_id = prompt.pipeline, str(prompt.caller.claim.work_id)
    turns = (turn for turn in prompt.history if not (turn.calls or turn.call_id))
    data = {
        **prompt.origin,
        "attempt_id": attempt_id,
        "contact": prompt.caller.contact and prompt.caller.contact.to_json(),
        "text": prompt.question.text,
        "quote": prompt.question.quote.strip() or None,
        "attachments": [
            _describe(file) for file in prompt.files if file.exchange == prompt.question.exchange
        ],
        "history": [{"role": turn.role, "text": turn.text} for turn in turns],
    }
    if prompt.presses:
        data["presses"] = [
            {"label": each.label, "value": each.value, "message_id": each.message_id}
            for each in prompt.presses
        ]
    body = json.dumps({"type": "turn.requested", "data": data})
    try:
        async with outbound.request(
            "POST",
            pipeline.webhook_url,
            data=body.encode(),
            headers=signed_headers([pipeline.signing_secret], attempt_id, body),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        ) as response:
            if 200 <= response.status < 300:
                answer = await outbound.read_at_most(response, MAX_ANSWER_BYTES + 1)
                return _parse_reply(response.status, answer)
            problem = f"The webhook answered {response.status}."
            retryable = outbound.is_retryable(response.status)
    except outbound.Unreachable as error:
        problem = f"The webhook was not reached. {error}"
        retryable = error.retryable
    raise ServiceError(problem, retryable=retryable)


def _describe(file: AttachedFile) -> dict[str, Any]:
    content_type = file.content_type
    if not content_type.startswith("image/"):  # Only an image's type is detected from its content.
        content_type = mimetypes.guess_type(f"/{file.name}")[0] or content_type
    return {
        **{name: getattr(file, name) for name in ("id", "name", "size", "url")},
        "content_type": content_type,
        "text": file.text[:MAX_FILE_TEXT_LENGTH] or None,
        "text_length": file.length,
        "error": file.error or None,
    }


def _parse_buttons(given: Any) -> list[dict[str, str]]:
    try:
        return clean_buttons(given) if given else []
    except ValueError as error:
        raise RunFailed("webhook_failed", f"The webhook's answer is not valid. {error}") from None


def _parse_reply(status: int, body: bytes) -> tuple[str, list[dict[str, str]]]:
    """Return the reply's text and buttons. The text is empty if the webhook chose not to reply."""
    if len(body) > MAX_ANSWER_BYTES:
        raise RunFailed("webhook_failed", "The webhook's answer is over 1 MiB.")
    try:
        if (answer := json.loads(body))["text"].strip():
            return answer["text"], _parse_buttons(answer.get("buttons"))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    # An empty 200 is what a handler sends when it forgets its reply, so that stays an error.
    if status == HTTPStatus.ACCEPTED or (status != HTTPStatus.OK and not body.strip()):
        return "", []
    raise RunFailed(
        "webhook_failed", 'The webhook must answer {"text": "the reply"}, or 204 for no reply.'
    )
