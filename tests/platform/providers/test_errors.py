"""Tests of how each vendor's errors are read and classified."""

import json
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from providers.protocol import CONTEXT_OVERFLOW, Cause
from providers.transport import errors
from tests.support.vendors import VENDORS

PROVIDER = SimpleNamespace(is_shared=False, api_key="sk-secret")
DETAILS = defaultdict(lambda: "x", window=900, tokens=950, limit=50, total=1000, index=1)


def classify(status, body):
    body = json.dumps(body).encode()
    if status == 200:
        return errors.stream_error(body, PROVIDER)
    return errors.response_error(status, body, PROVIDER)


@pytest.mark.parametrize(
    ("rule", "code", "cause"),
    [
        ("overflow", CONTEXT_OVERFLOW, None),
        ("text_only", "model_refused", Cause.NO_VISION),
        ("image_format", "model_refused", Cause.IMAGE),
        ("key", "model_unauthorized", Cause.SETTINGS),
        ("model", "model_refused", Cause.SETTINGS),
        ("unknown_field", "model_refused", Cause.SETTINGS),
        ("effort", "model_refused", Cause.SETTINGS),
        ("schema_top_level", "model_refused", Cause.SETTINGS),
    ],
)
def test_every_vendors_wording_is_shown_and_classified(rule, code, cause):
    for name, vendor in VENDORS.items():
        for protocol in vendor.protocols:
            sent = vendor.error_for(rule, protocol)
            param = sent.param and sent.param.format_map(DETAILS)
            sent = replace(sent, message=sent.message.format_map(DETAILS), param=param)
            error = classify(200 if sent.in_stream else sent.status, vendor.error_body(sent))
            assert (name, error.code, error.cause, error.retryable) == (name, code, cause, False)
            assert str(error).endswith(sent.message)
            assert error.server_message


@pytest.mark.parametrize(
    ("status", "body", "code", "cause", "retryable"),
    [
        (500, {"error": "x " * 400 + "roles must alternate"}, "model_refused", None, False),
        (500, {"error": "x " * 400 + "context size exceeded"}, CONTEXT_OVERFLOW, None, False),
        (400, {"error": {"code": "context_length_exceeded"}}, CONTEXT_OVERFLOW, None, False),
        (200, {"error": {"code": 402, "message": "Pay"}}, "model_refused", Cause.SETTINGS, False),
        (200, {"error": {"type": "overloaded_error"}}, "model_error", None, True),
        (504, {"message": "The upstream took too long"}, "model_error", None, True),
        (429, {"message": "Too many tokens. Check your billing"}, "model_rate_limited", None, True),
        (429, {"message": "Request too large for m"}, CONTEXT_OVERFLOW, None, False),
        (429, {"code": "insufficient_quota"}, "model_rate_limited", Cause.SETTINGS, False),
        (400, {"detail": "Your credit balance is too low"}, "model_refused", Cause.SETTINGS, False),
        (403, {"message": "Your input was flagged"}, "model_refused", None, False),
        (400, {"error": "max_tokens must be at least 1, got -9"}, CONTEXT_OVERFLOW, None, False),
        (400, {"error": "Invalid 'input': context size exceeded"}, CONTEXT_OVERFLOW, None, False),
        (413, "Request Entity Too Large", CONTEXT_OVERFLOW, Cause.IMAGE, False),
        (422, {"detail": [{"msg": "No", "input": "context window"}]}, "model_refused", None, False),
        (
            400,
            "This model's maximum context length is 8 tokens. You requested 9 output tokens",
            CONTEXT_OVERFLOW,
            Cause.SETTINGS,
            False,
        ),
    ],
)
def test_the_whole_error_decides_its_kind(status, body, code, cause, retryable):
    error = classify(status, body)
    assert (error.code, error.cause, error.retryable) == (code, cause, retryable)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ([{"error": {"message": "Bad sk-secret"}}], "Bad [key]"),
        ({"error": {"message": "Failed", "metadata": {"raw": "Bad sk-secret"}}}, "Bad [key]"),
        ({"message": {"detail": [{"loc": ["body", "a", 0], "msg": "Extra"}]}}, "a.0: Extra"),
        ({"message": "Not valid", "errors": [{"message": "No model"}]}, "Not valid: No model"),
        ({"message": "{broken"}, "{broken"),
        ({"error": None, "other": "sk-secret"}, '{"error": null, "other": "[key]"}'),
    ],
)
def test_the_innermost_cause_is_shown_without_the_key(body, shown):
    assert str(classify(400, body)) == f"The model's server answered 400: {shown}"


def test_an_error_in_a_200_that_is_no_stream_is_classified():
    body = b'{"error": {"message": "prompt is too long"}}'
    assert errors.no_stream_error(body, PROVIDER).code == CONTEXT_OVERFLOW
