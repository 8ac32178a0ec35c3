"""Tenants' patterns run on RE2, whose time grows only with the length of the text."""

from functools import lru_cache
from typing import Any

import re2
from django.core.exceptions import ValidationError

MAX_PATTERN_LENGTH = 500
MAX_PROGRAM_SIZE = 5000
# The time is also in proportion to the pattern, so the text that it may see is bounded too.
MAX_TEXT_LENGTH = 100_000

# Scripts that are written without spaces, where a word has no edge to look for.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """It ignores letter case, unless it begins with `(?-i)`, and matches UTF-8 bytes."""
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    return re2.compile(pattern.encode(), options)


def matches(pattern: str, text: str) -> bool:
    return compiled(pattern).search(text[:MAX_TEXT_LENGTH].encode()) is not None


def validate_pattern(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValidationError(f"A pattern can be {MAX_PATTERN_LENGTH} characters long at most.")
    try:
        size = compiled(pattern).programsize
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValidationError(
            f"“{pattern}” is not an RE2 pattern ({reason}). RE2 has no look-around or "
            "back-references."
        ) from None
    if size > MAX_PROGRAM_SIZE:
        raise ValidationError(f"“{pattern}” repeats too much. Use `+` in place of a large count.")
