"""Price a model call, from its provider's own prices or else from genai-prices' bundled data."""

import asyncio
import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from providers.models import Provider
from providers.prices import parse_dollars
from providers.protocol import Receipt
from tenants.lib.money import round_dollars

if TYPE_CHECKING:
    from genai_prices import types

MILLION = 1_000_000


def price_call(
    provider: Provider, model: str, receipt: Receipt, at: datetime | None = None
) -> Decimal | None:
    """Return the dollars for one call, or None if the price is unknown.

    This may load the built-in prices. On the event loop, await `load_prices()` first.
    """
    if (own := _own_prices(provider, receipt.model, model)) is not None:
        cost = _at_own_prices(own, receipt)
    else:
        cost = _at_public_prices(provider.base_url, model, receipt, at or datetime.now(UTC))
    return None if cost is None else round_dollars(cost)


async def load_prices(provider: Provider, model: str) -> None:
    """Load the built-in prices on a thread if this model may need them. It takes 0.4 s, once."""
    if _vendors.cache_info().currsize or _own_prices(provider, model) is not None:
        return
    if _is_https(provider.base_url):
        await asyncio.to_thread(_vendors)


def _own_prices(provider: Provider, *models: str) -> dict[str, Any] | None:
    prices = provider.prices if isinstance(provider.prices, dict) else {}
    return next((prices[name] for name in models if isinstance(prices.get(name), dict)), None)


def _at_own_prices(prices: dict[str, Any], receipt: Receipt) -> Decimal | None:
    def price(name: str) -> Decimal | None:
        return parse_dollars(prices.get(name))

    if receipt.audio_seconds is not None and (per_minute := price("audio_minute")) is not None:
        return per_minute * receipt.audio_seconds / 60
    if not (receipt.input_tokens or receipt.output_tokens):
        is_free = bool(prices) and all(price(name) == 0 for name in prices)
        return Decimal(0) if is_free else None
    prices = {"cache_read": prices.get("input"), "cache_write": prices.get("input"), **prices}
    read, written = receipt.cached_parts
    counts = {
        "input": receipt.input_tokens - read - written,
        "cache_read": read,
        "cache_write": written,
        "output": receipt.output_tokens,
    }
    total = Decimal(0)
    for name, count in counts.items():
        if (rate := price(name)) is None:
            return None
        total += rate * count
    return total / MILLION


def _at_public_prices(base_url: str, model: str, receipt: Receipt, at: datetime) -> Decimal | None:
    if not (_is_https(base_url) and (found := _find_model(base_url, model, receipt.model))):
        return None
    from genai_prices import types

    vendor, entry = found
    read, written = receipt.cached_parts
    counts: dict[str, Any] = {
        "input_tokens": receipt.input_tokens,
        "output_tokens": receipt.output_tokens,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": min(receipt.hour_cache_write_tokens, written),
        "input_audio_tokens": min(receipt.audio_tokens, receipt.input_tokens),
    }
    if receipt.audio_seconds is not None:
        counts |= dict.fromkeys(("audio_seconds", "input_audio_seconds"), receipt.audio_seconds)
    context = {"service_tier": receipt.service_tier} if receipt.service_tier else None
    try:
        usage = types.Usage(**counts)
        price = entry.calc_price(usage, vendor, genai_request_timestamp=at, price_context=context)
    except ValueError:  # The server's counts contradict each other.
        return None
    # The sum is also zero if the data has no price for the units that the server reported.
    return price.total_price if price.total_price or entry.id.endswith(":free") else None


@lru_cache(maxsize=4096)
def _find_model(
    base_url: str, asked: str, served: str
) -> "tuple[types.Provider, types.ModelInfo] | None":
    """Find a model among those of the vendor who runs the server. Its name alone never decides."""
    if (vendor := _find_vendor(base_url)) is None:
        return None
    asked, served = (name.lower().removeprefix("models/") for name in (asked, served or asked))
    if asked.startswith(f"{served}:"):  # OpenRouter leaves out a variant, such as `:free`.
        names = [asked]
    else:  # A new snapshot may be missing from the data, but it has its model's price.
        names = [served, asked] if re.fullmatch(rf"{re.escape(asked)}-[\d-]+", served) else [served]
    entries = (vendor.find_model(name, all_providers=_vendors()) for name in names)
    return next(((vendor, entry) for entry in entries if entry), None)


def _find_vendor(base_url: str) -> "types.Provider | None":
    parts = urlsplit(base_url)
    origin = f"https://{parts.hostname}"
    for vendor in _vendors():
        if match := re.match(vendor.api_pattern, f"{origin}{parts.path}"):
            # Many patterns are open at the end, and some leave out the top-level domain.
            rest = origin[match.end() :]
            if not rest or (match[0].endswith(".") and rest.isalpha()):
                return vendor
    return None


def _is_https(base_url: str) -> bool:
    """Every vendor uses HTTPS, so a local server never causes the prices to be loaded."""
    return base_url.lower().startswith("https://")


@cache
def _vendors() -> "list[types.Provider]":
    from genai_prices.data import providers

    return providers
