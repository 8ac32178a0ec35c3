"""What a workspace may ask of a shared provider, and the only way to that provider's server."""

import copy
from collections.abc import Iterable
from dataclasses import replace

from providers.models import PUBLIC_GRANT_FIELDS, Provider
from providers.protocol import Cause, ModelError, Request

SAFE_BODY_KEYS = frozenset(
    {
        *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "stop_sequences"),
        *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "logit_bias"),
        *("response_format", "reasoning_effort", "verbosity", "parallel_tool_calls"),
    }
)
"""The keys of an extra body that change neither the model nor the price of a token."""


def authorize(provider: Provider, model: str) -> Provider:
    """Return the provider to call for this model, or raise `ModelError` if it is not allowed.

    A shared provider's row has no URL and no key, so no request can avoid this check. The result
    is a copy that has both. Never store or show it.
    """
    if problem := provider.problem_with_model(model):
        code = "model_not_allowed" if provider.grant else "provider_not_granted"
        error = ModelError(code, problem, retryable=False)
        error.cause = Cause.SETTINGS
        raise error
    if not (grant := provider.grant):
        return provider
    server = copy.copy(provider)
    server.shared_name = str(provider.shared_name)  # Without the grant, its own values count.
    for name in (*PUBLIC_GRANT_FIELDS, "base_url", "api_key"):
        setattr(server, name, getattr(grant, name))
    server.operator_url = grant.base_url
    return server


def authorize_request(request: Request) -> Request:
    """Return the request to send. Keys that its extra body may not set are left out."""
    provider = request.provider
    if not provider.is_shared:
        return request
    server = authorize(provider, request.model)
    if refused := refused_body_keys(provider, request.extra_body):
        message = f"{describe_refused_keys(provider, refused)} The model was asked without that."
        request.warn("setting_dropped", message)
    extra_body = {key: value for key, value in request.extra_body.items() if key not in refused}
    return replace(request, provider=server, extra_body=extra_body)


def refused_body_keys(provider: Provider, keys: Iterable[str]) -> list[str]:
    if not (grant := provider.grant):
        return []
    return sorted(set(keys) - SAFE_BODY_KEYS - set(grant.extra_body_keys))


def describe_refused_keys(provider: Provider, keys: list[str]) -> str:
    return (
        f"The shared provider “{provider}” does not allow {', '.join(keys):.300} in the extra body."
    )
