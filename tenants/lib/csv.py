"""Write CSV that a spreadsheet program opens safely and with the right encoding."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any


def as_csv(columns: list[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}"  # Without this, spreadsheets misread non-ASCII text.
    for row in chain([columns], rows):
        csv.writer(line := io.StringIO()).writerow(map(_escape_formula, row))
        yield line.getvalue()


def _escape_formula(value: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would otherwise treat as a formula."""
    return f"'{value}" if isinstance(value, str) and _looks_like_formula(value) else value


def unescape_formula(cell: str) -> str:
    """Remove the quote that `as_csv()` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _looks_like_formula(cell[1:]) else cell


def _looks_like_formula(text: str) -> bool:
    return text.lstrip().startswith(tuple("=+-@＝＋－＠"))  # noqa: RUF001
