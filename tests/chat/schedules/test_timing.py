"""The times at which schedules run."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from chat.schedules.timing import check_cron, next_run, parse_run_at, resolve_run_at
from tenants.errors import Invalid

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
NOW = datetime(2030, 1, 1, tzinfo=UTC)
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]


def days_around_clock_changes(zone):
    days = [NOW + number * DAY for number in range(366)]
    offsets = [each.astimezone(zone).utcoffset() for each in days]
    return [days[n - 1] for n in range(1, 365) if offsets[n] != offsets[n + 1]]


def watch_the_clock(ticks, minutes, hours):
    """Return the runs by looking at the wall clock each minute, as a cron daemon does."""
    runs, latest = [], ticks[0][1]
    for instant, wall in ticks[1:]:
        reached = [latest + n * MINUTE for n in range(1, (wall - latest) // MINUTE + 1)]
        times = [wall] if len(hours) == 24 else reached
        if any(each.minute in minutes and each.hour in hours for each in times):
            runs.append(instant)
        latest = max(latest, wall)
    return runs


@pytest.mark.parametrize("name", ZONES)
def test_no_run_is_skipped_or_doubled_when_the_clocks_change(name):
    zone, chance = ZoneInfo(name), random.Random(name)
    cases = [([30], [2]), ([15], [2]), ([45], [1]), ([0], [0]), ([30], [23]), ([0, 30], range(24))]
    for _ in range(10):
        hours = chance.choice([range(24), chance.sample([23, 0, 1, 2, 3, 9], 3)])
        cases.append((chance.sample(range(60), chance.randint(1, 2)), hours))
    spring, autumn = days_around_clock_changes(zone)
    for start in (spring, autumn):
        instants = [start + n * MINUTE for n in range(3 * 24 * 60)]
        ticks = [(each, each.astimezone(zone).replace(tzinfo=None)) for each in instants]
        for minutes, hours in cases:
            cron = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
            runs = watch_the_clock(ticks, minutes, hours)
            assert len(runs) >= 2
            for before, expected in zip([start, *runs], runs, strict=False):
                for after in (before, before + (expected - before) * chance.random()):
                    assert next_run(cron, zone, after) == expected, (cron, after)


def test_a_single_run_in_a_gap_or_the_past_is_refused():
    def resolve(text):
        return resolve_run_at(parse_run_at(text), ZoneInfo("Europe/Berlin"), NOW)

    assert resolve("2030-10-27T02:30") == datetime(2030, 10, 27, 0, 30, tzinfo=UTC)
    assert resolve("2030-03-31T02:30Z") == datetime(2030, 3, 31, 2, 30, tzinfo=UTC)
    for text, problem in {
        "2030-03-31T02:30": "does not exist in Europe/Berlin",
        "2029-12-31T09:00": "in the past. It is now Tuesday 2030-01-01 01:00",
        "0001-01-01T00:00+14:00": "in the past",
        "9999-12-31T23:59-12:00": "The year",
        "2030-05-05": "a date and a time",
    }.items():
        with pytest.raises(Invalid, match=problem):
            resolve(text)


def test_the_shortest_interval_holds_for_uneven_expressions():
    for cron in ("*/5 * * * *", "0,58 0,23 * * 1", "0 9 29 2 *"):
        check_cron(cron, NOW)
    for cron, problem in {
        "* * * * *": "gap of 1",
        "*/7 * * * *": "gap of 4",
        "0,2 9 1 1 *": "gap of 2",
        "0,58 0,23 * * 1,2": "gap of 2",
        "0 9 30 2 *": "not valid",
        "0 9 */20 2 1#5": "never matches",
        "* * * * * *": "five fields",
    }.items():
        with pytest.raises(Invalid, match=problem):
            check_cron(cron, NOW)
