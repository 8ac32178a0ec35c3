"""Validate the prices that a provider gives for its models."""

from decimal import Decimal, InvalidOperation
from typing import Any

from django.core.exceptions import ValidationError

PRICE_NAMES = ("input", "output", "cache_read", "cache_write", "audio_minute")
"""`audio_minute` is in dollars for a minute, and the others are in dollars for a million tokens."""

MAX_PRICE = 1_000_000
MAX_PLACES = 9
MAX_MODELS = 500
MAX_MODEL_LENGTH = 200


def validate_prices(prices: Any) -> None:
    """Require `{MODEL: {input, output}}`. A price is a number, or a string that holds one."""
    if not isinstance(prices, dict) or len(prices) > MAX_MODELS:
        raise ValidationError(
            f"Give an object with at most {MAX_MODELS} models, such as "
            '{"my-model": {"input": 0.15, "output": 0.6}}.'
        )
    for model, given in prices.items():
        if not (isinstance(model, str) and model.isprintable() and model == model.strip()):
            raise ValidationError(f"{str(model)[:50]!r} is not a model's name.")
        if not 0 < len(model) <= MAX_MODEL_LENGTH:
            raise ValidationError(f"A model's name has 1 to {MAX_MODEL_LENGTH} characters.")
        if problem := _problem_with(given):
            raise ValidationError(f"{model}: {problem}")


def parse_dollars(value: Any) -> Decimal | None:
    """Return the amount that a JSON number or string gives, or None if it is not an amount."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        amount = Decimal(str(value))
    except (InvalidOperation, ValueError):
        return None
    return amount.copy_abs() if amount.is_finite() and 0 <= amount <= MAX_PRICE else None


def _problem_with(given: Any) -> str:
    if not isinstance(given, dict):
        return "Give an object with input and output."
    for name, value in given.items():
        if name not in PRICE_NAMES:
            return f"{str(name)[:50]!r} is not a price. The prices are {', '.join(PRICE_NAMES)}."
        amount = parse_dollars(value)
        if amount is None or amount != round(amount, MAX_PLACES):
            return (
                f"{name} must be a number of dollars from 0 to {MAX_PRICE:,}, with at most "
                f"{MAX_PLACES} decimal places."
            )
    if set(given) != {"audio_minute"} and not {"input", "output"} <= set(given):
        return "Give both input and output. The output price of an embedding model is 0."
    return ""
