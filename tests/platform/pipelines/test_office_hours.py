"""Office hours: their syntax, and the next opening across nights, closures and clock changes."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError

from pipelines.office_hours import parse_office_hours, validate_office_hours

WEEK = "Mon-Fri 9-12, 13:00 to 17:30"
OPEN = object()


def test_the_next_opening():
    # 2027-01-04 is a Monday. Berlin's clocks change on 2027-03-28 and 2027-10-31, both Sundays.
    for text, now, expected in [
        ("", "2027-01-04T03:00Z", OPEN),
        (WEEK, "2027-01-04T08:00Z", OPEN),
        (WEEK, "2027-01-04T11:00Z", "2027-01-04T12:00Z"),
        (WEEK, "2027-01-08T16:30Z", "2027-01-11T08:00Z"),
        (WEEK, "2027-03-26T17:00Z", "2027-03-29T07:00Z"),
        (
            f"{WEEK}\r\n\r\nClosed: 2027-01-04 to 2027-01-05",
            "2027-01-04T09:00Z",
            "2027-01-06T08:00Z",
        ),
        ("closed 2027-01-04, 2027-01-05", "2027-01-04T09:00Z", "2027-01-05T23:00Z"),
        ("closed 2027-01-01 - 2030-01-01", "2027-01-04T09:00Z", None),
        ("Friday-Mon, wed: 00:00-24:00", "2027-01-05T09:00Z", "2027-01-05T23:00Z"),
        ("Sun 22:00-06:00", "2027-01-04T04:59Z", OPEN),
        ("Sun 22:00-06:00\nclosed 2027-01-04", "2027-01-04T04:59Z", OPEN),
        ("Sun 22:00-06:00", "2027-01-04T05:00Z", "2027-01-10T21:00Z"),
        ("Sun 02:30-04:00", "2027-03-28T00:00Z", "2027-03-28T01:00Z"),
        ("Sun 02:10-02:50", "2027-03-28T00:00Z", "2027-04-04T00:10Z"),
        ("Sat 22:00-02:30", "2027-10-31T01:15Z", OPEN),
    ]:
        at = datetime.fromisoformat(now)
        wanted = at if expected is OPEN else expected and datetime.fromisoformat(expected)
        assert parse_office_hours(text).next_open(at, ZoneInfo("Europe/Berlin")) == wanted, text


def test_an_error_names_the_line_and_the_cause():
    for line, cause in [
        ("Mo 9-17", "“mo” is not a day"),
        ("09:00-17:00", "Give days and then times"),
        ("Mon", "Give days and then times"),
        ("Mon 9am-5pm", "24-hour times"),
        ("Mon 9-5", "passes midnight"),
        ("Mon 09:60-25:00", "24-hour times"),
        ("Mon 9-9", "ends when it begins"),
        ("closed 2027-02-30", "not a date"),
        ("closed", "not a date"),
        ("closed 2027-02-03 to 2027-02-01", "ends before it begins"),
    ]:
        with pytest.raises(ValidationError, match=f"Line 2: .*{cause}"):
            validate_office_hours(f"{WEEK}\n{line}")
