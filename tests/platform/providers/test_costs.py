"""Prices, and the charges for each protocol's calls."""

import json
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from providers.client import stream_chat
from providers.costs.audio import audio_seconds
from providers.costs.calculation import price_call
from providers.costs.charges import Ledger, charging_to, is_charge
from providers.costs.forms import PricesField
from providers.models import Provider
from providers.prices import validate_prices
from providers.protocol import Receipt, Request
from tenants.lib.money import format_cost
from tests.support.model_client import HI
from tests.support.servers import Server, streams
from tests.support.toolbox import wait

OPENAI = "https://api.openai.com/v1"
PRICES = {"input": 10, "output": 100, "cache_read": 1, "cache_write": 20}


def provider(url, **settings):
    return Provider(workspace_id=None, created_at=None, base_url=url, operator_url=url, **settings)


def price(url, model, prices=None, **receipt):
    return price_call(provider(url, prices=prices or {}), model, Receipt(**receipt))


def test_a_public_price_applies_only_on_the_vendors_own_server():
    tokens = {"input_tokens": 10**6, "output_tokens": 10**6}
    assert price(OPENAI, "gpt-4o-mini", **tokens) == Decimal("0.75")
    assert price(OPENAI, "gpt-4o-mini", cache_read_tokens=10**6, **tokens) == Decimal("0.675")
    assert price(OPENAI, "gpt-4o-mini", {"gpt-4o-mini": PRICES}, **tokens) == 110
    assert price(OPENAI, "no-such-model", **tokens) is None
    for url in ("http://localhost/v1", "https://llm.example", "https://api.openai.com.example/v1"):
        assert price(url, "gpt-4o-mini", **tokens) is None

    azure = provider("https://acme.openai.azure.com/openai/v1")
    assert price_call(azure, "support", Receipt(model="gpt-4o-mini", **tokens)) == Decimal("0.75")
    assert price_call(azure, "gpt-4o-mini", Receipt(model="no-such-model", **tokens)) is None

    short, long = (price(OPENAI, "gpt-5.4", input_tokens=n) for n in (100_000, 400_000))
    assert long == 2 * 4 * short  # Each token of a long prompt costs twice as much.


def test_transcription_has_a_price_only_if_its_length_or_tokens_are_known():
    ogg = b"OggS\0" + bytes(23) + b"OpusHead" + b"OggS\0\4" + (48_000 * 30).to_bytes(8, "little")
    seconds, own = audio_seconds(ogg), {"w": {"audio_minute": "0.02"}}
    assert price(OPENAI, "whisper-1", audio_seconds=seconds) == Decimal("0.003")
    assert price(OPENAI, "w", own, audio_seconds=seconds) == Decimal("0.01")
    assert price(OPENAI, "whisper-1") is price(OPENAI, "w", own) is audio_seconds(b"RIFF") is None


def charge_for(kind, *events):
    async def ask(request):
        with charging_to(Ledger()) as ledger:
            async for _ in stream_chat(request):
                pass
        return ledger.charges()

    parts = [b"data: %s\n\n" % json.dumps(event).encode() for event in events]
    with Server(streams(*parts, finish=False)) as server:
        served_by = provider(server.address, kind=kind, prices={"renamed": PRICES})
        (charge,) = wait(ask(Request(served_by, "m", [HI])))
    assert is_charge(charge.to_json()) and not is_charge(charge.to_json() | {"cost": "NaN"})
    return charge.cost * 10**6


def test_every_protocol_reports_cached_tokens_and_the_model_that_answered():
    choices = [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]
    for cached in (
        {"prompt_tokens_details": {"cached_tokens": 60}},
        {"prompt_cache_hit_tokens": 60, "prompt_tokens_details": None},
        {"cached_tokens": 60},
    ):
        usage = {"prompt_tokens": 100, "completion_tokens": 2, **cached}
        assert charge_for("openai", {"model": "renamed", "choices": choices, "usage": usage}) == 660

    details = {"cached_tokens": 60, "cache_write_tokens": 10}
    usage = {"input_tokens": 100, "output_tokens": 2, "input_tokens_details": details}
    end = {"type": "response.completed", "response": {"model": "renamed", "usage": usage}}
    assert charge_for("openai_responses", end) == 760

    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    start = {"type": "message_start", "message": {"model": "renamed", "usage": usage}}
    delta = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    end = [{"type": "message_delta", **delta}, {"type": "message_stop"}]
    assert charge_for("anthropic", start, *end) == 760


def test_prices_are_validated_and_edited_as_lines():
    for wrong in (-1, "NaN", True, None, "1e-10", 1e7):
        with pytest.raises(ValidationError, match="m: input must be"):
            validate_prices({"m": {"input": wrong, "output": 1}})
    field, text = PricesField(), "my model input=0.15 output=0.0000006\nw audio_minute=1"
    prices = field.clean(text)
    assert prices == {"my model": {"input": 0.15, "output": 6e-7}, "w": {"audio_minute": 1}}
    assert field.prepare_value(prices) == text and not field.has_changed(prices, text)
    for wrong in ("m", "m input=1", "m input=1 outptu=1", "m input=x output=1", f"{text}\n{text}"):
        with pytest.raises(ValidationError):
            field.clean(wrong)


def test_an_amount_never_looks_like_zero_or_like_a_whole_total():
    amounts = map(Decimal, ("0", "0.00001234", "0.5", "1234.567"))
    assert [format_cost(a, a) for a in amounts] == ["$0.00", "$0.0000123", "$0.50", "$1,234.57"]
    assert [format_cost(None, Decimal(a)) for a in (0, 2)] == ["Unknown", "$2.00 + unknown"]
