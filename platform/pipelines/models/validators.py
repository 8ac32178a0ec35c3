"""Checks of single pipeline settings."""

import json
import math
from typing import Any

from django.core.exceptions import ValidationError

from providers.protocol import RESERVED_BODY_KEYS
from tenants.lib.text import sanitize_json_for_postgres
from tenants.lib.time_zones import time_zone_names

DEFAULT_DELAY, MIN_DELAY, MAX_DELAY = 1.5, 1.0, 10.0
MAX_EXTRA_BODY_BYTES = 16_384
MAX_EXTRA_BODY_DEPTH = 10


def clamp_delay(value: Any) -> float:
    """Clamp an aggregation delay to the allowed range. A non-numeric value gives the default."""
    try:
        seconds = float(str(value))
    except ValueError:
        return DEFAULT_DELAY
    if math.isnan(seconds):
        return DEFAULT_DELAY
    return min(max(seconds, MIN_DELAY), MAX_DELAY)


def validate_extra_body(value: Any) -> None:
    if not isinstance(value, dict):
        raise ValidationError('The extra body must be a JSON object, such as {"top_p": 0.9}.')
    if reserved := sorted(value.keys() & RESERVED_BODY_KEYS):
        raise ValidationError(
            f"The extra body may not set {', '.join(reserved)}, because Manyroom depends on its "
            f"own value. The reserved keys are {', '.join(sorted(RESERVED_BODY_KEYS))}."
        )
    level: list[Any] = [value]
    for _ in range(MAX_EXTRA_BODY_DEPTH):
        children = (
            c for each in level for c in (each.values() if isinstance(each, dict) else each)
        )
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise ValidationError(f"The extra body may be nested {MAX_EXTRA_BODY_DEPTH} levels deep.")
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())
    except ValueError:
        raise ValidationError("The extra body has a number or text that JSON lacks.") from None
    if size > MAX_EXTRA_BODY_BYTES:
        raise ValidationError(f"The extra body may have at most {MAX_EXTRA_BODY_BYTES:,} bytes.")
    if sanitize_json_for_postgres(value) != value:
        raise ValidationError("The extra body may not contain null characters.")


def validate_time_zone(name: str) -> None:
    if name not in time_zone_names():
        raise ValidationError("Give an IANA time zone, such as Europe/Berlin or UTC.")
