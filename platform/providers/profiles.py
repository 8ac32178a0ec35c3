"""What differs between model servers: one row for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

RESOURCE_PLACEHOLDER = "YOUR-RESOURCE"


@dataclass(frozen=True, slots=True)
class Profile:
    """A server's preset, and its dialect of Chat Completions. The defaults suit an unknown one."""

    label: str
    base_url: str = ""
    kind: str = "openai"
    domains: tuple[str, ...] = ()
    """A provider without a profile gets this one if its host is in one of these domains."""
    limit_fields: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    """The fields for the reply limit. Both are sent to a server that may ignore either."""
    stream_options: bool = True
    no_reasoning: Mapping[str, object] = field(default_factory=lambda: {"reasoning_effort": "none"})
    """The fields that express the reasoning effort `none`."""
    json_schema: bool = True
    """Whether `response_format` may hold a schema."""
    default_reasoning_content: str = ""
    """With tools, the `reasoning_content` of an assistant message that has none of its own."""
    default_thought_signature: str = ""
    """The signature of a tool call that another model made."""
    call_id: str = ""
    """A pattern for the ids of tool calls. An id that does not match it is replaced."""
    telltale_error: str = ""
    """A pattern for an error that identifies this server behind an unknown host."""


_OLD_LIMIT, _NEW_LIMIT = ("max_tokens",), ("max_completion_tokens",)

GENERIC = Profile("Another server")

PROFILES = {
    "openai": Profile(
        "OpenAI",
        "https://api.openai.com/v1",
        kind="openai_responses",
        domains=("api.openai.com",),
        limit_fields=_NEW_LIMIT,
        call_id=".{1,40}",
    ),
    "azure": Profile(
        "Azure OpenAI",
        f"https://{RESOURCE_PLACEHOLDER}.openai.azure.com/openai/v1",
        domains=("openai.azure.com", "cognitiveservices.azure.com"),
        limit_fields=_NEW_LIMIT,
        call_id=".{1,40}",
    ),
    "anthropic": Profile(
        "Anthropic",
        "https://api.anthropic.com",
        kind="anthropic",
        domains=("api.anthropic.com",),
    ),
    "gemini": Profile(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        domains=("generativelanguage.googleapis.com",),
        limit_fields=_OLD_LIMIT,
        default_thought_signature="skip_thought_signature_validator",
        telltale_error="missing a .?thought_signature",
    ),
    "deepseek": Profile(
        "DeepSeek",
        "https://api.deepseek.com",
        domains=("api.deepseek.com",),
        limit_fields=_OLD_LIMIT,
        no_reasoning={"thinking": {"type": "disabled"}},
        json_schema=False,
        default_reasoning_content=" ",
        telltale_error="reasoning_content.{0,300} passed back|Missing .?reasoning_content",
    ),
    "mistral": Profile(
        "Mistral",
        "https://api.mistral.ai/v1",
        domains=("mistral.ai",),
        limit_fields=_OLD_LIMIT,
        stream_options=False,
        call_id="[A-Za-z0-9]{9}",
        telltale_error="Tool call id.{0,300} length of 9",
    ),
    "openrouter": Profile(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        domains=("openrouter.ai",),
        limit_fields=_OLD_LIMIT,
    ),
    "groq": Profile(
        "Groq", "https://api.groq.com/openai/v1", domains=("api.groq.com",), limit_fields=_NEW_LIMIT
    ),
    "ollama": Profile(
        "Ollama", "http://localhost:11434/v1", domains=("ollama.com",), limit_fields=_OLD_LIMIT
    ),
    "vllm": Profile("vLLM", "http://localhost:8000/v1", limit_fields=_OLD_LIMIT),
    "llama_cpp": Profile("llama.cpp", "http://localhost:8080/v1", limit_fields=_OLD_LIMIT),
}


def profile_choices() -> list[tuple[str, str]]:
    return [(name, profile.label) for name, profile in PROFILES.items()]


def with_preset(settings: dict[str, Any]) -> dict[str, Any]:
    """Give a new provider's settings their profile's `base_url` and `kind`, if they have none."""
    preset = PROFILES.get(settings.get("profile", ""))
    return {"base_url": preset.base_url, "kind": preset.kind} | settings if preset else settings


def find_profile(name: str, base_url: str) -> Profile:
    """Return the named profile, or else the one for the URL's host, or else the generic one."""
    if name in PROFILES:
        return PROFILES[name]
    host = f".{urlsplit(base_url).hostname}"
    matches = (p for p in PROFILES.values() if any(host.endswith(f".{d}") for d in p.domains))
    return next(matches, GENERIC)
