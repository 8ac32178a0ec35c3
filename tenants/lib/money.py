"""Amounts of dollars: how they are rounded, sent and shown."""

from decimal import ROUND_HALF_UP, Context, Decimal

PLACES = 12
"""With this many decimal places, a billion rounded amounts still add up to the cent."""
DIGITS = 36

_CONTEXT = Context(prec=DIGITS + PLACES, rounding=ROUND_HALF_UP)


def round_dollars(amount: Decimal, places: int = PLACES) -> Decimal:
    return amount.quantize(Decimal(1).scaleb(-places), context=_CONTEXT)


def dollars_to_json(amount: Decimal | None) -> str | None:
    """Return the exact amount, with no exponent and no trailing zeros."""
    return None if amount is None else f"{amount.normalize(_CONTEXT):f}"


def format_dollars(amount: Decimal) -> str:
    """Show cents, or three significant digits of less than a dollar, so none looks like zero."""
    places = 2 - amount.adjusted() if 0 < amount < 1 else 2
    whole, _, fraction = f"{round_dollars(amount, places):,f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def format_cost(cost: Decimal | None, known_cost: Decimal) -> str:
    """Show a total, which is None if any of its parts has an unknown price."""
    if cost is not None:
        return format_dollars(cost)
    return f"{format_dollars(known_cost)} + unknown" if known_cost else "Unknown"
