"""CSV that a spreadsheet opens as it was written."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any


def as_csv(columns: list[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}"  # Without it, spreadsheets misread names.
    for row in chain([columns], rows):
        csv.writer(line := io.StringIO()).writerow(map(_inert, row))
        yield line.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would take a text that begins like this for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠"))  # noqa: RUF001
    return f"'{value}" if is_risky else value
