"""Reading settings from environment variables, with errors that name the variable."""

import os
from collections.abc import Callable
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured

T = TypeVar("T")


def one(name: str, parse: Callable[[str], T], default: T) -> T:
    text = os.environ.get(name, "").strip()
    return _parsed(name, text, parse) if text else default


def several(name: str, parse: Callable[[str], T]) -> tuple[T, ...]:
    """A comma-separated list."""
    items = (item.strip() for item in os.environ.get(name, "").split(","))
    return tuple(_parsed(name, item, parse) for item in items if item)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError("it must be 1 or more")
    return int(text)


def _parsed(name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} is not valid: {error}") from None
