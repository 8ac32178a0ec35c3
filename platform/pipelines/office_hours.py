"""Parse a pipeline's office hours, and find when the office is next open."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError

MAX_LENGTH = 4000
DAYS_SEARCHED = 400
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DASH = r"\s*(?:[-\u2013]|\bto\b)\s*"
_TIME = r"([0-9]{1,2})(?::([0-9]{2}))?"
_DATE = r"([0-9]{4}-[0-9]{2}-[0-9]{2})"
_ONE_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class OfficeHours:
    ranges: list[tuple[int, timedelta, timedelta]]
    """Each weekday (0 is Monday), with a start and an end as clock times from its midnight."""
    closed: list[tuple[date, date]]
    """The first and last dates of each closure. No range begins on those dates."""

    def next_open(self, now: datetime, zone: ZoneInfo) -> datetime | None:
        """Return `now` if the office is open, or else its next opening, or None if none is near."""
        yesterday = now.astimezone(zone).date() - _ONE_DAY
        for day in (yesterday + number * _ONE_DAY for number in range(DAYS_SEARCHED)):
            if any(first <= day <= last for first, last in self.closed):
                continue
            for weekday, start, end in self.ranges:
                if weekday == day.weekday():
                    opens = max(now, _instant(day, start, zone, fold=0))
                    if opens < _instant(day, end, zone, fold=1):
                        return opens
        return None


def _instant(day: date, clock: timedelta, zone: ZoneInfo, fold: int) -> datetime:
    """Return a clock time in UTC. A time that daylight saving skips becomes the next real one."""
    wall = datetime.combine(day, time()) + clock
    while True:
        instant = wall.replace(tzinfo=zone, fold=fold).astimezone(UTC)
        if instant.astimezone(zone).replace(tzinfo=None) == wall:
            return instant
        wall += timedelta(minutes=1)


def parse_office_hours(text: str) -> OfficeHours:
    """Parse lines such as `Mon-Fri 9:00-17:00` and `closed 2027-12-25`, or raise an error.

    A text that has no weekly line is open all day on each date that is not closed.
    """
    ranges: set[tuple[int, timedelta, timedelta]] = set()
    closed: list[tuple[date, date]] = []
    for number, line in enumerate(text.lower().splitlines(), 1):
        line = " ".join(line.split())
        try:
            if line.startswith("closed"):
                closed += map(_parse_dates, _items(line.removeprefix("closed")))
            elif match := re.fullmatch(r"([^0-9]+)([0-9].*)", line):
                days = [day for each in _items(match[1]) for day in _parse_days(each)]
                times = {_parse_times(each) for each in _items(match[2])}
                ranges |= {(day, *each) for day in set(days) for each in times}
            elif line:
                raise ValueError("Give days and then times, such as Mon-Fri 09:00-17:00.")
        except ValueError as error:
            raise ValidationError(f"Line {number}: {error}") from None
    always = [(day, timedelta(), _ONE_DAY) for day in range(7)]
    return OfficeHours(sorted(ranges) or always, closed)


def validate_office_hours(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ValidationError(f"The office hours may have at most {MAX_LENGTH:,} characters.")
    parse_office_hours(text)


def _items(text: str) -> list[str]:
    return [each.strip() for each in text.strip(" :").split(",")]


def _parse_days(text: str) -> list[int]:
    names = re.split(_DASH, text, maxsplit=1)
    first, last = _parse_day(names[0]), _parse_day(names[-1])
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _parse_day(text: str) -> int:
    for number, name in enumerate(_DAY_NAMES):
        if len(text) >= 3 and name.startswith(text):
            return number
    raise ValueError(f"“{text[:40]}” is not a day. Use Mon, Tue, Wed, Thu, Fri, Sat or Sun.")


def _parse_times(text: str) -> tuple[timedelta, timedelta]:
    problem = f"“{text[:40]}” is not a range of 24-hour times, such as 09:00-17:00."
    if not (match := re.fullmatch(_TIME + _DASH + _TIME, text)):
        raise ValueError(problem)
    hour, minute, end_hour, end_minute = (int(each or 0) for each in match.groups())
    start = timedelta(hours=hour, minutes=minute)
    end = timedelta(hours=end_hour, minutes=end_minute)
    if max(minute, end_minute) > 59 or start >= _ONE_DAY or end > _ONE_DAY:
        raise ValueError(problem)
    if start == end:
        raise ValueError(f"“{text}” ends when it begins. For a whole day, give 00:00-24:00.")
    if end < start and not (match[2] and match[4]):  # "9-5" is rarely meant to last 20 hours.
        raise ValueError(f"{problem} Give a range that passes midnight in full, as 22:00-06:00.")
    return start, end if end > start else end + _ONE_DAY


def _parse_dates(text: str) -> tuple[date, date]:
    problem = f"“{text[:40]}” is not a date or a range of dates, such as 2027-12-24 to 2027-12-26."
    if not (match := re.fullmatch(f"{_DATE}(?:{_DASH}{_DATE})?", text)):
        raise ValueError(problem)
    try:
        first, last = date.fromisoformat(match[1]), date.fromisoformat(match[2] or match[1])
    except ValueError:
        raise ValueError(problem) from None
    if last < first:
        raise ValueError(f"“{text}” ends before it begins.")
    return first, last
