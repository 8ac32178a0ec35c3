"""A form field that edits a provider's prices as text, with a line for each model."""

import re
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from unfold.widgets import UnfoldAdminTextareaWidget

from providers.prices import PRICE_NAMES, parse_dollars, validate_prices

EXAMPLE = "my-model input=0.15 output=0.60"


class PricesField(forms.Field):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(
            required=False,
            widget=UnfoldAdminTextareaWidget({"rows": 4, "placeholder": EXAMPLE}),
            help_text=f"One line for each model, in dollars for a million tokens: “{EXAMPLE}”. You "
            "can add cache_read, cache_write, and audio_minute for a minute of transcription. "
            "Models on a well-known vendor's own server need no line.",
            **kwargs,
        )

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return "\n".join(_line(model, prices) for model, prices in sorted(value.items()))

    def to_python(self, value: Any) -> dict[str, Any]:
        prices: dict[str, Any] = {}
        for line in filter(str.strip, (value or "").splitlines()):
            model, *pairs = re.split(r"\s(?=\w+=)", re.sub(r" ?= ?", "=", " ".join(line.split())))
            given = {name: _number(text) for name, _, text in (p.partition("=") for p in pairs)}
            if not given or len(given) < len(pairs):
                raise ValidationError(f"Write “{line[:80]}” like “{EXAMPLE}”.")
            if model in prices:
                raise ValidationError(f"{model[:80]} has two lines.")
            prices[model] = given
        validate_prices(prices)
        return prices

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return bool(
                self.prepare_value(self.to_python(data)) != self.prepare_value(initial or {})
            )
        except ValidationError:
            return True


def _line(model: str, prices: Any) -> str:
    given = prices if isinstance(prices, dict) else {}
    amounts = ((name, parse_dollars(given.get(name))) for name in PRICE_NAMES)
    return " ".join([model, *(f"{n}={a.normalize():f}" for n, a in amounts if a is not None)])


def _number(text: str) -> float | str:
    """Return a JSON number if that is exact. Other text is left for the validation to report."""
    amount = parse_dollars(text.removeprefix("$"))
    return float(amount) if amount is not None and Decimal(str(float(amount))) == amount else text
