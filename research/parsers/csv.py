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
    Section,
    check_length,
    within_limit,
)
from research.parsers.records import Row, table_paragraphs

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
    return ParsedDocument("", [Section("\n\n".join(within_limit(paragraphs)))])


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _delimiter_score(text: str, delimiter: str) -> int:
    """Count the sampled rows that the delimiter splits into the most common number of cells."""
    widths = Counter(len(row) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS))
    return max((count for width, count in widths.items() if width > 1), default=0)
