"""Tests of the JSON parser."""

import pytest

from research.parsers.formats import read, read_as_text
from research.parsers.protocol import Unreadable


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            '{"plans": [{"name": "Pro", "fee": {"eur": 9.90}, "extras": [{"gb": 1e3}]}]}',
            "plans.name: Pro\nplans.fee.eur: 9.90\n\nplans.name: Pro\nplans.extras.gb: 1e3",
        ),
        (
            '{"a": [1, true, null], "a": "x\\n\\ny", "b": {"c": 0}}',
            "a: 1, true, null\na: x\ny\n\nb.c: 0",
        ),
        ('{"a": 1}\n\n{"a": 2}\n', "a: 1\n\na: 2"),
        ('[["Plan", "Price"], ["Pro", 20]]', "Plan: Pro\nPrice: 20"),
    ],
)
def test_values_keep_their_paths_and_their_spelling(source, expected):
    assert read("a.json", source.encode()).sections[0].text == expected


def test_invalid_json_fails_with_its_cause_but_is_readable_as_an_attachment():
    for source, cause in [
        ('{"a": 1}\n{"a": }', "line 2, column 7"),
        ("[" * 100 + "]" * 100, "64 levels"),
        ("[" * 100_000, "64 levels"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read("a.jsonl", source.encode())
        assert read_as_text("a.jsonl", source.encode()) == (source, [])
