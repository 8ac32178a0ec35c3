"""Run an admin action on each selected row separately, and report what happened to each."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from django.contrib import messages
from django.http import HttpRequest
from django.utils.text import Truncator

from tenants.errors import Refusal
from tenants.unit_of_work import current_workspace_id, in_unit_of_work, unit_of_work

T = TypeVar("T")

NAMES_SHOWN = 3


def run_for_each(
    request: HttpRequest,
    rows: Iterable[T],
    act: Callable[[T], str],
    name: Callable[[T], str] = str,
    refusals_named: int = NAMES_SHOWN,
) -> None:
    """Call `act` for each row in order, and show one message for each kind of result.

    `act` returns a sentence that says what it did. If it raises a `Refusal`, only that row's
    changes are rolled back.
    """
    results: dict[tuple[int, str], list[str]] = defaultdict(list)
    for row in rows:
        try:
            with _savepoint():
                result = messages.SUCCESS, act(row)
        except Refusal as refusal:
            result = messages.ERROR, f"Not done. {refusal}"
        results[result].append(name(row))
    for (level, sentence), names in results.items():
        most = refusals_named if level == messages.ERROR else NAMES_SHOWN
        messages.add_message(request, level, f"{_list_names(names, most)}: {sentence}")


def _savepoint() -> AbstractContextManager[object]:
    """Return a nested unit of work. An operators' action opens its own units, so it needs none."""
    if in_unit_of_work():
        return unit_of_work(current_workspace_id(), even_if_suspended=True)
    return nullcontext()


def _list_names(names: list[str], most: int) -> str:
    shown = ", ".join(f"“{Truncator(name).chars(40)}”" for name in names[:most])
    more = len(names) - most
    return f"{shown} and {more:,} more" if more > 0 else shown
