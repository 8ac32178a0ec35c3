"""What a model calls a tool."""

import hashlib
import re

_LONGEST = 64


def name_for_model(configured_name: str) -> str:
    """It depends on no other tool, so that a name means the same when an attempt resumes."""
    name = configured_name.replace("/", "__", 1)
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _LONGEST:
        return name
    digest = hashlib.sha256(configured_name.encode()).hexdigest()[:8]
    return f"{plain[: _LONGEST - len(digest) - 1]}_{digest}"
