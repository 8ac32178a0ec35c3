"""Turn the error that a model's server sent into a `ModelError` with the real cause.

The status alone says little: servers answer 400 to a wrong key, 404 or 500 to an image, and report
an overflow inside a 200. The wording and the codes of the whole error therefore decide.
"""

import json
import re
from contextlib import suppress
from typing import Any

from django.utils.text import Truncator

from providers.models import Provider
from providers.protocol import CONTEXT_OVERFLOW, Cause, ModelError
from tenants import outbound
from tenants.lib.text import sanitize_for_postgres

MAX_DETAIL_CHARACTERS = 500
_MAX_DEPTH = 10


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_WRONG_KEY = _any_of(
    r"(invalid|incorrect|missing)[ _](x-)?api[ _-]?key",
    r"api[ _]key[ _](is )?(not valid|invalid|expired)|pass a valid api key|authentication_error",
)
_OVERFLOW = _any_of(
    r"context[ _](length|size|window|limit)|maximum (model|prompt|sequence|input) length",
    r"(prompt|input|conversation)( is|s are| was)?[ _]too[ _](long|large)",
    r"(input|prompt) (token count|tokens|length).{0,40}exceed|range of input length",
    r"exceed.{0,40}(token limit|number of tokens allowed)|`inputs` (must have less|tokens \+)",
    r"reduce the length of the (messages|input|prompt)|max_seq_len|max_model_len",
    r"max_tokens must be at least 1, got -",  # vLLM subtracts the prompt from the window.
)
# With another status than 4xx, these words are about a timeout or a rate limit.
_LIKELY_OVERFLOW = _any_of(r"too many (input )?tokens|(?<!string )too long|not fit.{0,30}tokens")
_NO_VISION = _any_of(
    r"(not|n't|cannot) (support|accept|process|read)s? (the )?(images|image[ _](input|url)|vision)",
    r"(not|n't) support (image\b(?! (format|type))|multi-?modal)",
    r"(images?|image_url|vision|multi-?modal)( inputs?| content)?( modality)? (is|are) "
    r"(not (supported|enabled)|only supported|unsupported)",
    r"support image input|required for image input|not a (multi-?modal|vision|vlm)|mmproj",
    r"unknown variant .image_url|content must be a string",
)
_BAD_IMAGE = _any_of(r"(?<![a-z/-])image")
_BAD_CONTENT = _any_of(
    r"content[ _](filter|policy|management)|flagged|moderation",
    r"roles must alternate|jinja|chat template|unexpected role",
)
_IN_MESSAGES = _any_of(r"\b(messages|input|contents)(\[|\.)\d")
_BAD_SETTINGS = _any_of(
    r"model_not_found|deploymentnotfound|(unknown|invalid|no such)[ _]model|not a valid model",
    r"model.{0,100}(not found|not exist|decommissioned|deprecated)|not a chat model",
    r"billing|credit balance|insufficient[ _](quota|balance|credits|funds)|must be verified",
    r"(unknown|unsupported|unrecognized)[ _](request )?(parameter|argument|name|field|value)",
    r"extra inputs|extra_forbidden|property .{1,80} is unsupported|support (tools|thinking)",
    r"invalid schema|input_schema|tool.choice|v1/responses|reasoning value",
    r"temperature|top_[pk]|_penalty|effort|response_format|max_(completion_|output_)?tokens",
)
_WINDOW = re.compile(r"maximum context length is (\d{1,9})")
_REPLY_LIMIT = re.compile(r"(\d{1,9}) (?:output tokens|in the completion)")
# Validation errors quote the request, whose words must not decide the kind of the error.
_QUOTED_INPUT = re.compile(r"""(?:, ?|\{)['"]input['"]: .*|input_value=.*""", re.DOTALL)
_SUMMARIES: dict[Cause | str | None, str] = {
    Cause.NO_VISION: "The model takes no images.",
    Cause.IMAGE: "It refused an image.",
    CONTEXT_OVERFLOW: "The request is too long for the model.",
    "model_unauthorized": "It refused the operator's key.",
    "model_rate_limited": "A rate limit or a quota was reached.",
    "model_refused": "It refused the request.",
}


class _ErrorBody:
    """What an error's body says. A body that is not JSON has no `message`, codes or fields."""

    def __init__(self, body: bytes) -> None:
        self.text, self.message = body.decode(errors="replace"), ""
        self.codes: list[str] = []
        self.fields: list[str] = []
        """The fields of the request that the error points to."""
        with suppress(ValueError, RecursionError):
            self.message = self._message_in(json.loads(self.text), _MAX_DEPTH)

    def detail(self, provider: Provider, status: int = 500) -> str:
        """Return the cause to show: without the key, and on one line."""
        if provider.is_shared:
            # A server may quote a part of the key, or name the operator's account and models.
            error = self.to_error(status, "")
            summary = _SUMMARIES.get(error.cause) or _SUMMARIES.get(error.code, "It failed.")
            return f"{summary} Only the operator can see a shared provider's own error text."
        text = self.message or self.text
        if provider.api_key:
            text = text.replace(provider.api_key, "[key]")
        text = sanitize_for_postgres(" ".join(text.split()))
        return Truncator(text).chars(MAX_DETAIL_CHARACTERS) or "(no reason given)"

    def to_error(self, status: int, message: str, retry_after: float = 0) -> ModelError:
        said = _QUOTED_INPUT.sub("", self.message or self.text)
        text = "\n".join([said, *(f"field {name}" for name in self.fields), *self.codes])
        code, cause = _classify(status, text)
        retryable = code in ("model_error", "model_rate_limited") and cause is None
        error = ModelError(code, message, retryable=retryable, retry_after=retry_after)
        error.server_message, error.cause = text, cause
        return error

    def _message_in(self, value: Any, depth: int) -> str:
        """Return the innermost message, and collect the codes and the fields on the way."""
        if not depth:
            return ""
        if isinstance(value, str):
            with suppress(ValueError):  # A proxy passes on another server's error as a string.
                if value.lstrip().startswith(("{", "[")):
                    return self._message_in(json.loads(value), depth - 1) or value
            return value
        if isinstance(value, list):
            return "; ".join(filter(None, (self._message_in(each, depth - 1) for each in value)))
        if not isinstance(value, dict):
            return ""
        codes = (value.get(name) for name in ("code", "type", "status", "reason"))
        self.codes += [str(each) for each in codes if isinstance(each, str | int)]
        metadata, steps = value.get("metadata"), value.get("loc")
        raw = metadata.get("raw") if isinstance(metadata, dict) else None
        place = ".".join(str(s) for s in steps if s != "body") if isinstance(steps, list) else ""
        self.fields += [
            each for each in (place, value.get("param")) if each and isinstance(each, str)
        ]

        def first_of(*values: Any) -> str:
            return next(filter(None, [self._message_in(each, depth - 1) for each in values]), "")

        # A message such as "Validation failed" has its cause in the details beside it.
        message = first_of(raw, *map(value.get, ("message", "error", "msg", "response", "choices")))
        details = first_of(value.get("detail"), value.get("errors"))
        parts = dict.fromkeys(filter(None, (message, details)))
        return ": ".join([place, *parts] if place and parts else parts)


def response_error(
    status: int, body: bytes, provider: Provider, retry_after: float = 0
) -> ModelError:
    """Return the error for a response whose status is not 200."""
    parsed = _ErrorBody(body)
    message = f"The model's server answered {status}: {parsed.detail(provider, status)}"
    return parsed.to_error(status, message, retry_after)


def stream_error(event: bytes, provider: Provider) -> ModelError:
    """Return the error for an event that reports a failure after a 200."""
    return _error_after_200(_ErrorBody(event), provider)


def no_stream_error(body: bytes, provider: Provider) -> ModelError:
    """Return the error for a 200 that is not an event stream."""
    parsed = _ErrorBody(body)
    if parsed.message and not (error := _error_after_200(parsed, provider)).retryable:
        return error
    problem = f"The model's server sent no stream: {parsed.detail(provider)}"
    return ModelError("model_protocol_error", problem)


def error_detail(body: bytes, provider: Provider) -> str:
    """Return the cause that an error body gives, without the key, on one line."""
    return _ErrorBody(body).detail(provider)


def _error_after_200(parsed: _ErrorBody, provider: Provider) -> ModelError:
    # Such an error is temporary, unless its codes or its wording say otherwise.
    status = next((int(code) for code in parsed.codes if re.fullmatch(r"4[0-9][0-9]", code)), 500)
    if status == 500 and {"invalid_request_error", "invalid_prompt"} & set(parsed.codes):
        status = 400
    return parsed.to_error(status, f"The model failed: {parsed.detail(provider, status)}")


def _classify(status: int, text: str) -> tuple[str, Cause | None]:
    """Return the error's code, and its cause if the text shows one."""
    if status == 429:
        if "request too large" in text.lower():  # One request is over the limit for a minute.
            return CONTEXT_OVERFLOW, None
        return "model_rate_limited", Cause.SETTINGS if "insufficient_quota" in text else None
    if status == 401 or _WRONG_KEY.search(text):
        return "model_unauthorized", Cause.SETTINGS
    if status == 403 and not _BAD_CONTENT.search(text):
        return "model_unauthorized", Cause.SETTINGS
    is_temporary = outbound.is_retryable(status)
    if _NO_VISION.search(text):
        return "model_refused", Cause.NO_VISION
    if status == 413:
        return CONTEXT_OVERFLOW, None if "token" in text.lower() else Cause.IMAGE
    if _OVERFLOW.search(text) or (not is_temporary and _LIKELY_OVERFLOW.search(text)):
        window, limit = _WINDOW.search(text), _REPLY_LIMIT.search(text)
        has_no_room = window and limit and int(limit[1]) >= int(window[1])
        return CONTEXT_OVERFLOW, Cause.SETTINGS if has_no_room else None
    if _BAD_CONTENT.search(text):
        return "model_refused", None
    if is_temporary:
        return "model_error", None
    if status not in (400, 403, 415, 422):
        return "model_refused", Cause.SETTINGS
    if _BAD_SETTINGS.search(text) and not _IN_MESSAGES.search(text):
        return "model_refused", Cause.SETTINGS
    return "model_refused", Cause.IMAGE if _BAD_IMAGE.search(text) else None
