"""Read a test set from CSV, as people and spreadsheets save it, and write one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice, zip_longest

from django.core.exceptions import ValidationError

from chat.evaluation import cases
from chat.evaluation.cases import CaseData
from chat.evaluation.checks import LISTED, CheckType
from chat.models import TestCase, TestSet
from chat.models.evaluation import MAX_CASES
from tenants.errors import Invalid
from tenants.lib.csv import as_csv, unescape_formula
from tenants.lib.text import decode_text

MAX_BYTES = 5 * 2**20
MAX_ROWS_ABOVE_HEADER = 20
MAX_REPORTED_ROWS = 10

_DELIMITERS = ",;\t|"
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_BAD_QUOTES = (
    "A quotation mark is never closed, or text follows it. Put the whole cell in quotation marks, "
    "and double those inside it."
)
_COLUMNS = {
    **{name.replace("_", ""): name for name in ("question", "history", *CheckType.values)},
    "questions": "question",
    "earlierturns": "history",
    "doesnotcontain": CheckType.NOT_CONTAINS.value,
    "citesadocument": CheckType.CITES.value,
    "callsatool": CheckType.CALLS_TOOL.value,
    "doesnothandover": CheckType.NOT_HANDS_OVER.value,
}
"""Each column by the letters of its heading, so that “Calls tool 2” is `calls_tool`."""
_YES = {"yes", "y", "true", "1", "x", "ja", "wahr", "oui", "vrai", "sí", "verdadero"}
_NO = {"no", "n", "false", "0", "nein", "falsch", "non", "faux", "falso"}


@dataclass(frozen=True, slots=True)
class ParsedCases:
    cases: list[CaseData]
    warnings: list[str]


def import_cases(test_set: TestSet, content: bytes, *, replace: bool = False) -> ParsedCases:
    """Add all of a file's cases, or none. The caller must be in a unit of work."""
    parsed = read_cases(content)
    cases.add_cases(test_set, [TestCase(**asdict(each)) for each in parsed.cases], replace=replace)
    return parsed


def read_cases(content: bytes) -> ParsedCases:
    """Return a file's cases, or raise `Invalid` with the numbers of the rows that are wrong."""
    text = _decode(content)
    delimiter, header_row, headings = _find_header(text)
    columns = [_column_of(each) for each in headings]
    if columns.count("question") > 1 or columns.count("history") > 1:
        raise _invalid(f"Row {header_row}: A file has one question and one history column.")
    found, problems, filled = [], [], set[int]()
    for number, row in islice(_rows(text, delimiter), header_row, None):
        cells = [unescape_formula(cell.strip()) for cell in row]
        named = [_column_of(each) for each in cells[: len(columns)]]
        if "".join(cells) in ("", "```") or (named == columns and sum(map(bool, columns)) > 1):
            continue  # Joined files repeat their header, and pasted ones may end a code block.
        try:
            if any(cells[len(columns) :]):
                raise ValidationError(
                    f"It has more cells than the header. Put a text that contains {delimiter!r} "
                    "in quotation marks."
                )
            found.append(_case_from(list(zip(columns, cells, strict=False))))
        except ValidationError as error:
            problems.append(f"Row {number}: {' '.join(error.messages)}")
        filled |= {index for index, cell in enumerate(cells) if cell}
        if len(problems) == MAX_REPORTED_ROWS:
            break
        if len(found) > MAX_CASES:
            raise _invalid(f"Row {number}: A set can have at most {MAX_CASES} cases.")
    if problems or not found:
        raise _invalid(" ".join(problems) or "The file has no question below its header.")
    warnings = [
        f"Column {index + 1} was ignored, because “{heading.strip():.50}” is not a known heading."
        for index, heading in enumerate(headings)
        if index in filled and not columns[index]
    ]
    return ParsedCases(found, warnings)


def _invalid(problem: str) -> Invalid:
    return Invalid(f"Nothing was imported. {problem}", field="file")


def _decode(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise _invalid(f"A file can have at most {MAX_BYTES // 2**20} MiB.")
    # This URL is never fetched. Its domain makes Windows' Western code page the last guess.
    text = decode_text(content, None, "https://example.uk/").removesuffix("\x1a")
    if "\0" in text or (_UNDECODED in text and _UNDECODED.encode() not in content):
        raise _invalid("The file is not text in a known encoding. Save it as “CSV UTF-8”.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number that a spreadsheet shows beside it."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            yield number, row
    except csv.Error as error:
        problem = "A cell is too long." if "limit" in str(error) else _BAD_QUOTES
        raise _invalid(f"Row {number + 1}: {problem}") from None


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """Return the separator, number and cells of the row that names the most known columns."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(Invalid):
            for number, row in islice(
                _rows(text, delimiter, strict=False), MAX_ROWS_ABOVE_HEADER + 1
            ):
                columns = [_column_of(cell) for cell in row]
                if "question" in columns:
                    candidates.append((sum(map(bool, columns)), -number, len(row), delimiter, row))
    if not candidates:
        raise _invalid("The file needs a header row with a column named “question”.")
    _, number, width, delimiter, row = max(candidates, key=lambda each: each[:3])
    # A lone column has no separator, so its questions may have commas without quotation marks.
    return delimiter if width > 1 else "\x1f", -number, row


def _column_of(heading: str) -> str:
    return _COLUMNS.get(re.sub(r"[\s_-]|[\d.:#()]+$", "", heading.strip().casefold()), "")


def _case_from(cells: list[tuple[str, str]]) -> CaseData:
    case = CaseData()
    for column, cell in cells:
        if column == "question":
            case.question = cell
        elif column == "history":
            case.history = cases.history_from_text(cell)
        elif column in LISTED:
            case.checks += cases.checks_from_lines(column, cell)
        elif cell and column == CheckType.RUBRIC:
            case.checks.append({"type": column, "value": cell})
        elif cell and column:
            if cell.casefold() not in _YES | _NO:
                raise ValidationError(f"{column} must be yes, no or empty, not “{cell:.50}”.")
            hands_over = (cell.casefold() in _YES) == (column == CheckType.HANDS_OVER)
            kind = CheckType.HANDS_OVER if hands_over else CheckType.NOT_HANDS_OVER
            case.checks.append({"type": kind})
    cases.clean_case(case)
    return case


def write_cases(rows: Sequence[TestCase | CaseData]) -> str:
    """Return CSV that `read_cases()` reads. A case's further rubrics get columns of their own."""
    rubrics = max([1, *(len(cases.values_of(case, CheckType.RUBRIC)) for case in rows)])
    columns = ["question", "history", *(each.value for each in LISTED), "hands_over", "rubric"]
    columns += [f"rubric {number}" for number in range(2, rubrics + 1)]
    answers: dict[str, str] = {CheckType.HANDS_OVER: "yes", CheckType.NOT_HANDS_OVER: "no"}

    def cells(case: TestCase | CaseData) -> list[str]:
        given = [
            *(case.question, cases.history_as_text(case.history)),
            *("\n".join(cases.values_of(case, kind)) for kind in LISTED),
            answers.get(cases.handoff_expectation(case), ""),
            *cases.values_of(case, CheckType.RUBRIC),
        ]
        return [cell for _, cell in zip_longest(columns, given, fillvalue="")]

    return "".join(as_csv(columns, map(cells, rows)))
