"""Decode text, sanitize it for PostgreSQL or a terminal, and format durations."""

import math
import re
from typing import Any

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def decode_text(content: bytes, content_type: str | None, url: str) -> str:
    """Decode as a browser does: by byte order mark, header, <meta> tag, valid UTF-8 or a guess.

    The guess uses the top-level domain of `url`.
    """
    from w3lib.encoding import html_to_unicode

    return html_to_unicode(content_type, content, url=url)[1]


def sanitize_for_postgres(text: str) -> str:
    """Replace NUL characters and lone surrogates, which PostgreSQL cannot store."""
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def sanitize_json_for_postgres(value: Any) -> Any:
    """Sanitize every string in a JSON value, and replace NaN and infinity with None."""
    if isinstance(value, dict):
        return {
            sanitize_for_postgres(key): sanitize_json_for_postgres(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [sanitize_json_for_postgres(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return sanitize_for_postgres(value) if isinstance(value, str) else value


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def escape_for_terminal(text: str, keep: str = "") -> str:
    """Escape the control characters that a terminal would obey, except for those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
