"""Tenants' patterns run on RE2, whose time grows only with the length of the text."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import re2
from django.core.exceptions import ValidationError

MAX_PATTERN_LENGTH = 500
MAX_PROGRAM_SIZE = 5000
# The time is also in proportion to the pattern, so the text that it may see is bounded too.
MAX_TEXT_LENGTH = 100_000
LONGEST_SEARCH_SECONDS = 1.0

# Scripts that are written without spaces, where a word has no edge to look for.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    pass


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """It ignores letter case, unless it begins with `(?-i)`, and matches UTF-8 bytes."""
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    return re2.compile(pattern.encode(), options)


@contextmanager
def time_limit() -> Iterator[None]:
    """For all of the block's searches together. Each is linear, but there may be very many."""
    token = _deadline.set(min(_deadline.get(), time.thread_time() + LONGEST_SEARCH_SECONDS))
    try:
        yield
    finally:
        _deadline.reset(token)


def search(pattern: Any, data: bytes, position: int = 0) -> Any:
    if time.thread_time() > _deadline.get():
        raise OutOfTime("It takes too long to check against the patterns.")
    return pattern.search(data, position)


def matches(pattern: str, text: str) -> bool:
    return search(compiled(pattern), text[:MAX_TEXT_LENGTH].encode()) is not None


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
