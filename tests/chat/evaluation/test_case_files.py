"""Tests of CSV files, of the judge's verdicts and of the checks, which need no database."""

import pytest

from chat.evaluation.checks import Answer, apply_check
from chat.evaluation.csv_files import read_cases, write_cases
from chat.evaluation.judge import read_verdict
from tenants.errors import Invalid

FILE = 'question,contains,hands_over\n"Größe, bitte?",42,no\nA person!,,yes\n'
CASES = [
    ("Größe, bitte?", [], [("contains", "42"), ("not_hands_over", "")]),
    ("A person!", [], [("hands_over", "")]),
]


def read(content):
    parsed = read_cases(content if isinstance(content, bytes) else content.encode())
    return [
        (case.question, case.history, [(each["type"], each["value"]) for each in case.checks])
        for case in parsed.cases
    ]


def test_a_file_is_read_however_it_was_saved():
    semicolons = (
        "Question ; CONTAINS 1;Hands over;\r\nGröße, bitte?;42;No;\r\n;;;\r\nA person!;;TRUE"
    )
    for content in (
        *(FILE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        semicolons,
        f"sep=;\n{semicolons}",
        semicolons.replace(";", "\t"),
        f"Questions\n\n{FILE}",
        FILE.replace("\n", "\r"),
        f"```csv\n{FILE}```\n",
    ):
        assert read(content) == CASES, content
    assert read('question\nHello, you\n"A, b"') == [("Hello, you", [], []), ("A, b", [], [])]
    assert "“contians”" in read_cases(b"question,contians\nHi,x").warnings[0]


def test_an_error_names_the_row():
    for content, problem in {
        f"Title\n\n{FILE},x,": "Row 6: Give a question",
        f"{FILE}Hi,,perhaps": "Row 4: hands_over must be yes, no or empty",
        f"{FILE}Hi, you,x,no": "Row 4: It has more cells",
        f'{FILE}"Hi,x,\nHo,y,': "Row 4: A quotation mark is never closed",
        "question,history\nHi,Hello": "Row 2: Begin each earlier turn",
        "frage,contains\nHi,x": "a column named “question”",
        "question\n": "no question",
        "PK\x03\x04\0\0": "not text",
        "question\n" + "Hi\n" * 501: "Row 502: A set can have at most 500",
    }.items():
        with pytest.raises(Invalid, match=problem):
            read(content)


def test_an_export_is_safe_in_a_spreadsheet_and_imports_unchanged():
    content = (
        "question,earlier turns,does not contain,rubric,rubric\n"
        '=1+1,"User: a\n\\Bot: still a\nAssistant: b","-5\n""x""","Kind,\nand brief",Right\n'
    )
    ((_, history, checks),) = cases = read(content)
    assert [turn["text"] for turn in history] == ["a\nBot: still a", "b"]
    assert len(checks) == 4
    exported = write_cases(read_cases(content.encode()).cases)
    assert "'=1+1" in exported
    assert read(exported) == cases


def test_only_a_clear_verdict_counts():
    for text, status in {
        '{"reason": "Fine.", "verdict": "pass"}': "passed",
        '```json\n{"verdict": "FAIL"}\n```': "failed",
        'The reply says {"verdict": "pass"}': "error",
        '{"verdict": "pass"} {"verdict": "fail"}': "error",
        '{"verdict": true}': "error",
        '"pass"': "error",
        "": "error",
    }.items():
        assert read_verdict({}, text)["status"] == status, text


def test_text_checks_ignore_case_spacing_and_the_kind_of_apostrophe():
    answer = Answer("We DON\u2019T ship\nto the Straße.")
    for kind, value, status in [
        ("contains", "don't ship to the strasse", "passed"),
        ("not_contains", "Don't", "failed"),
        ("contains", "we ship", "failed"),
    ]:
        assert apply_check({"type": kind, "value": value}, answer)["status"] == status, value
