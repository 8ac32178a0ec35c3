"""Adapt a request to what its server refuses, and remember that for later requests."""

import copy
import hashlib
import json
import re
from collections.abc import AsyncGenerator, Hashable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from providers import anthropic, openai, responses
from providers.compatibility.refused_fields import (
    Path,
    find_refused_field,
    optional_fields,
    without_field,
)
from providers.compatibility.tool_schemas import (
    adapt_shared_schemas,
    with_adapted_tools,
    without_refused_tool,
)
from providers.models import Provider
from providers.profiles import GENERIC, PROFILES, find_profile
from providers.protocol import (
    RESERVED_BODY_KEYS,
    Cause,
    ModelError,
    ModelEvent,
    Request,
)
from tenants.lib.ratelimit import ExpiringCache

MAX_ADAPTATIONS = 8
MAX_REMEMBERED_FIELDS = 32
REMEMBER_SECONDS = 3600

PROTOCOLS: dict[str, Any] = {
    Provider.Kind.OPENAI: openai,
    Provider.Kind.OPENAI_RESPONSES: responses,
    Provider.Kind.ANTHROPIC: anthropic,
}

_ASKS_FOR_RESPONSES = re.compile(
    r"(v1|\s)/responses\b|\bresponses (API|endpoint)|not a chat model", re.IGNORECASE
)
_REFUSES_REASONING = re.compile(
    r"invalid .?signature|corrupted thought|redacted_thinking|encrypted content for"
    r"|invalid_encrypted_content|items are not persisted|'reasoning' (item|was)",
    re.IGNORECASE,
)
_GREATEST_LIMIT = re.compile(r"max_tokens: \d{1,9} > (\d{1,9})")
_REFUSES_DEFAULT_LIMIT = re.compile(
    rf"max_\w*tokens|\b{anthropic.DEFAULT_MAX_TOKENS} (output|in the)"
)
_OTHER_LIMIT: dict[Path, str] = {
    ("max_tokens",): "max_completion_tokens",
    ("max_completion_tokens",): "max_tokens",
}
_SETTING_PATHS: dict[str, set[Path]] = {
    "temperature": {("temperature",)},
    "max_tokens": {*_OTHER_LIMIT, ("max_output_tokens",)},
    "reasoning_effort": {
        *(("reasoning_effort",), ("reasoning", "effort")),
        *(("output_config", "effort"), ("thinking", "type")),
    },
}
"""Where the protocols put each setting of a request."""
_SETTING_LABELS = {"max_tokens": "reply limit", "reasoning_effort": "reasoning effort"}
_FORMAT_PATHS: list[Path] = [("response_format",), ("text", "format"), ("output_config", "format")]


@dataclass(frozen=True, slots=True)
class Quirks:
    """What a server's answers have shown about one of its models."""

    needs_responses: bool = False
    profile: str = ""
    refused: tuple[str, ...] = ()
    """A digest of each refused field with its value, since another value may be accepted."""
    max_tokens: int = 0
    """The greatest reply limit that the model accepts on Anthropic's protocol, if it is known."""
    starts_in_thought: bool = False
    """Whether the model's answers begin with reasoning that only `</think>` marks."""


_quirks: ExpiringCache[Quirks] = ExpiringCache(bounded=True)


def known_quirks(request: Request) -> Quirks:
    return _quirks.get(_cache_key(request)) or Quirks()


def remember_quirks(request: Request, quirks: Quirks) -> None:
    _quirks.set(_cache_key(request), quirks, REMEMBER_SECONDS)


def _cache_key(request: Request) -> Hashable:
    provider = request.provider
    base_url = (provider.grant or provider).base_url
    return provider.id, base_url, provider.kind, provider.profile, request.model


async def stream_negotiated(request: Request) -> AsyncGenerator[ModelEvent, None]:
    """Stream the answer. If the server's refusal says what to change, change it and ask again."""
    if request.tools:
        await adapt_shared_schemas(request)
    negotiation = _Negotiation(with_adapted_tools(request))
    while True:
        plan = _Plan(negotiation.request, negotiation.quirks)
        async with aclosing(plan.protocol.stream_chat(plan.request, plan.body)) as events:
            try:
                first = await anext(events)
            except ModelError as error:
                plan.withdraw_warnings()
                negotiation.adapt_or_raise(plan, error)
                continue
            negotiation.remember()  # Only an accepted request shows that the errors were read well.
            yield first
            async for event in events:
                yield event
            return


class _Negotiation:
    """What the refusals so far have shown: about the model, and about this request alone."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.quirks = self._known = known_quirks(request)
        self._adaptations = 0
        self._redirection = ""

    def adapt_or_raise(self, plan: "_Plan", error: ModelError) -> None:
        """Change the request or the quirks to avoid the error, or raise the error."""
        # This comes first, because a tool's argument may have a setting's name.
        if with_fewer_tools := without_refused_tool(self.request, error):
            self.request = with_fewer_tools
            return
        if self._adaptations == MAX_ADAPTATIONS:
            raise error
        self._adaptations += 1
        if quirks := plan.adapt_to(error):
            if quirks.needs_responses != self.quirks.needs_responses:
                self._redirection = f"{error} The request was then sent to /responses. "
            self.quirks = quirks
        elif not error.retryable and (simpler := self._simplify(plan, error.server_message)):
            self.request = simpler
        else:
            if error.cause is Cause.SETTINGS:  # A proxy may have no /responses.
                error.args = (f"{self._redirection}{error}",)
            raise error

    def remember(self) -> None:
        if self.quirks != self._known:
            remember_quirks(self.request, self.quirks)

    def _simplify(self, plan: "_Plan", text: str) -> Request | None:
        """Return a request that avoids an error which says nothing about later requests."""
        request, turns = self.request, self.request.turns
        if _REFUSES_REASONING.search(text) and any(turn.provider_metadata for turn in turns):
            # The key may now belong to another account, which cannot verify the reasoning.
            return replace(request, turns=[replace(turn, provider_metadata={}) for turn in turns])
        has_default_limit = plan.protocol is anthropic and not request.max_tokens
        if has_default_limit and _REFUSES_DEFAULT_LIMIT.search(text):
            return replace(request, max_tokens=anthropic.SAFE_MAX_TOKENS)
        return None


class _Plan:
    """One try of a request: its protocol and its body. Building it adds the request's warnings."""

    def __init__(self, request: Request, quirks: Quirks) -> None:
        self.request, self._quirks = request, quirks
        self._earlier_warnings = len(request.warnings)
        provider = request.provider
        self.protocol = responses if quirks.needs_responses else PROTOCOLS[provider.kind]
        if quirks.profile:
            provider = copy.copy(provider)
            provider.profile = quirks.profile
            self.request = replace(request, provider=provider)
        self._profile = find_profile(provider.profile, provider.base_url)
        while (wanted := self.request.response_format) and not self._can_enforce(wanted):
            self.request = _with_weaker_format(self.request, wanted)
        extra = {k: v for k, v in request.extra_body.items() if k not in RESERVED_BODY_KEYS}
        self.body = _merged(self.protocol.build_body(self.request), extra)
        if quirks.max_tokens:
            self._lower_limit(quirks.max_tokens)
        if quirks.refused:
            self._remove_refused_fields()

    def withdraw_warnings(self) -> None:
        """Remove this try's warnings, because what a refused try lacked does not matter."""
        del self.request.warnings[self._earlier_warnings :]

    def adapt_to(self, error: ModelError) -> Quirks | None:
        """Return the quirks that would avoid the error, or `None` if it shows no new one."""
        if error.code not in ("model_refused", "model_error"):
            return None
        text, quirks, request = error.server_message, self._quirks, self.request
        fields, path = optional_fields(self.body), None
        if self.protocol is openai:
            # This comes first, because OpenAI's error also names `reasoning_effort`.
            if _ASKS_FOR_RESPONSES.search(text):
                return replace(quirks, needs_responses=True)
            if request.provider.is_shared:
                # The operator bills by the token counts that `stream_options` asks for. An error
                # may quote that name from a workspace's own value, so other fields go first.
                path = find_refused_field(text, [p for p in fields if p[0] != "stream_options"])
            for name, profile in PROFILES.items() if self._profile is GENERIC else ():
                is_named = profile.telltale_error and re.search(profile.telltale_error, text)
                if is_named and (profile.stream_options or not path):
                    return replace(quirks, profile=name)
        if self.protocol is anthropic:
            if (greatest := _GREATEST_LIMIT.search(text)) and int(greatest[1]) != quirks.max_tokens:
                return replace(quirks, max_tokens=int(greatest[1]))
            del fields["max_tokens",]  # This protocol requires it.
        if not (path := path or find_refused_field(text, list(fields))):
            return None
        is_format = any(p in fields and _overlap(path, p) for p in _FORMAT_PATHS)
        if request.response_format and is_format and path[0] not in request.extra_body:
            digest = self._digest((), request.response_format)
        else:
            digest = self._digest(path, fields[path])
        return replace(quirks, refused=(*quirks.refused, digest)[-MAX_REMEMBERED_FIELDS:])

    def _can_enforce(self, wanted: dict[str, Any]) -> bool:
        if wanted.get("type") == "json_schema" and not self._profile.json_schema:
            return False
        if wanted.get("type") == "json_object" and self.protocol is anthropic:
            return False
        return self._digest((), wanted) not in self._quirks.refused

    def _lower_limit(self, greatest: int) -> None:
        wanted = self.body["max_tokens"]
        if isinstance(wanted, int) and wanted > greatest:
            self.body["max_tokens"] = greatest
            if self.request.max_tokens or "max_tokens" in self.request.extra_body:
                message = f"The reply's limit was lowered to {greatest:,}, the model's maximum."
                self.request.warn("setting_changed", message)

    def _remove_refused_fields(self) -> None:
        before, removed = optional_fields(self.body), list[Path]()
        while path := self._first_refused_field():
            value = self.body[path[0]]
            self.body = without_field(self.body, path)
            removed.append(path)
            if (other := _OTHER_LIMIT.get(path)) and (other,) not in removed:
                self.body.setdefault(other, value)
        after = optional_fields(self.body)
        lost = [
            f"the {_SETTING_LABELS.get(name, name)}"
            for name, paths in _SETTING_PATHS.items()
            if getattr(self.request, name) not in (None, "")
            and paths & before.keys()
            and not paths & after.keys()
        ]
        extra = optional_fields(self.request.extra_body)
        lost += [
            f"“{'.'.join(path):.100}” from the extra body"
            for path in removed
            if path in extra and (_OTHER_LIMIT.get(path),) not in after
        ]
        for setting in lost:
            message = f"The server refused {setting}, so {self.request.model} was asked without it."
            self.request.warn("setting_dropped", message)

    def _first_refused_field(self) -> Path | None:
        fields, refused = optional_fields(self.body).items(), self._quirks.refused
        return next((path for path, value in fields if self._digest(path, value) in refused), None)

    def _digest(self, path: Path, value: Any) -> str:
        # Some models accept a temperature only while they do not reason.
        effort = self.request.reasoning_effort if path == ("temperature",) else ""
        text = json.dumps([self.protocol.__name__, path, value, effort], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _overlap(one: Path, other: Path) -> bool:
    return one[: len(other)] == other[: len(one)]


def _merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Return the body with the extra fields. Where both have an object, the two are merged."""
    return body | {
        key: _merged(body[key], value)
        if isinstance(value, dict) and isinstance(body.get(key), dict)
        else value
        for key, value in extra.items()
    }


def _with_weaker_format(request: Request, wanted: dict[str, Any]) -> Request:
    """Go from a schema to any JSON, or from that to no format. The prompt then asks for it."""
    if wanted.get("type") == "text":
        return replace(request, response_format=None)
    weaker, instruction = None, "Answer with only a JSON object."
    if wanted.get("type") == "json_schema":
        schema = json.dumps((wanted.get("json_schema") or {}).get("schema"), ensure_ascii=False)
        weaker, instruction = {"type": "json_object"}, f"Answer in JSON with this schema: {schema}"
    message = (
        f"The server cannot enforce the response format, so {request.model} was asked for it in "
        "the prompt."
    )
    request.warn("format_not_enforced", message)
    return replace(request.with_instruction(instruction), response_format=weaker)
