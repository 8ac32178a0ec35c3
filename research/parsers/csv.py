"""Parse CSV and TSV files, as programs and spreadsheets write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from research.parsers.decoding import decode
from research.parsers.protocol import (
    MAX_CHARACTERS,
    FileHints,
    ParsedDocument,
    ParseWarning,
    Section,
    check_length,
    within_limit,
)
from research.parsers.tables.records import Row, table_paragraphs

_DELIMITERS = "\t;,|"  # The first wins a tie. Commas often occur inside values.
_DECLARED_DELIMITER = re.compile(r'"?sep=([^\n" ])"?[\t;,]*\n', re.IGNORECASE)
_SAMPLE_ROWS = 200

csv.field_size_limit(MAX_CHARACTERS)


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    text = decode(content, labels)
    check_length(len(text))
    if declared := _DECLARED_DELIMITER.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _delimiter_score(text, candidate))
    paragraphs = table_paragraphs(list(_rows(text, delimiter)))
    return ParsedDocument(
        "", [Section("\n\n".join(within_limit(paragraphs)))], _quote_warnings(text, delimiter)
    )


def _quote_warnings(text: str, delimiter: str) -> list[ParseWarning]:
    """Warn about a quotation mark that is never closed, and so swallows the rows below it."""
    reader = csv.reader(io.StringIO(f"{text}\n\n"), delimiter=delimiter, skipinitialspace=True)
    line = end = 0
    is_open = False
    for row in reader:
        line, end, is_open = end + 1, reader.line_num, bool(row)
    if not is_open:  # The added empty line was not swallowed.
        return []
    message = f"A quotation mark on line {line} is never closed, so the rest was read as one value."
    return [ParseWarning("unclosed_quote", message)]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _delimiter_score(text: str, delimiter: str) -> int:
    """Count the sampled rows that the delimiter splits into the most common number of cells."""
    widths = Counter(len(row) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS))
    return max((count for width, count in widths.items() if width > 1), default=0)
