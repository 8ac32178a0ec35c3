"""Validate when a schedule runs, and find its next run.

cronsim matches times on the wall clock. This module turns them into instants, because cronsim's own
handling of time zones assumes that clocks change by whole hours.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from django.conf import settings

from chat.models.schedules import MAX_CRON_LENGTH
from tenants.errors import Invalid
from tenants.lib.time_zones import time_zone_names

MAX_YEAR = 2999
DAY = timedelta(days=1)
MINUTES_PER_DAY = 24 * 60
DAYS_CHECKED = 400


def invalid(field: str, problem: str) -> Invalid:
    return Invalid(f"{field}: {problem}", field=field)


def find_zone(name: str) -> ZoneInfo:
    if name not in time_zone_names():
        raise invalid("time_zone", "Give an IANA time zone, such as Europe/Berlin or UTC.")
    return ZoneInfo(name)


def parse_run_at(text: str) -> datetime:
    """Parse an ISO 8601 date and time, which may lack an offset."""
    try:
        if len(text.strip()) > len("2030-01-31"):  # A date alone would mean midnight.
            return datetime.fromisoformat(text.strip())
    except ValueError:
        pass
    raise invalid("run_at", "Give a date and a time, such as 2030-01-31T09:00.")


def resolve_run_at(given: datetime, zone: ZoneInfo, now: datetime) -> datetime:
    """Return the instant of a single run. A local time that occurs twice means the first."""
    if given.year > MAX_YEAR:
        raise invalid("run_at", f"The year can be {MAX_YEAR} at most.")
    if given.year >= now.year - 1:  # A far earlier time could overflow.
        instants = [given.astimezone(UTC)] if given.tzinfo else _instants(given, zone)
        if not instants:
            problem = f"{given:%Y-%m-%d %H:%M} does not exist in {zone.key}"
            raise invalid("run_at", f"{problem}, because the clocks go forward then.")
        if later := [each for each in instants if each > now]:
            return later[0]
    raise invalid("run_at", f"This time is in the past. It is now {describe_time(now, zone)}.")


def describe_time(moment: datetime, zone: ZoneInfo) -> str:
    return f"{moment.astimezone(zone):%A %Y-%m-%d %H:%M} ({zone.key})"


def parse_cron(cron: str, now: datetime) -> CronSim:
    """Return the parsed expression, or raise `Invalid` if it is malformed or never matches."""
    if len(cron.split()) != 5 or len(cron) > MAX_CRON_LENGTH:
        problem = f"Give five fields in at most {MAX_CRON_LENGTH} characters"
        raise invalid("cron", f"{problem}: minute, hour, day, month and weekday, as in 0 9 * * 1.")
    try:
        next(parsed := CronSim(cron, now.replace(tzinfo=None)))
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        detail = f" {error}." if isinstance(error, CronSimError) else ""
        raise invalid("cron", f"This expression is not valid.{detail}") from None
    except StopIteration:
        raise invalid("cron", "This expression never matches a date.") from None
    return parsed


def check_cron(cron: str, now: datetime) -> None:
    """Raise `Invalid` unless the expression is valid, and all its runs are far enough apart."""
    parsed, shortest = parse_cron(cron, now), settings.SCHEDULE_MIN_MINUTES
    times = sorted(hour * 60 + minute for hour in parsed.hours for minute in parsed.minutes)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    if (overnight := times[0] + MINUTES_PER_DAY - times[-1]) < shortest:
        days = CronSim(" ".join(["0", "0", *cron.split()[2:]]), now.replace(tzinfo=None))
        pairs = pairwise(islice(days, DAYS_CHECKED))
        gaps += [overnight + ((b - a).days - 1) * MINUTES_PER_DAY for a, b in pairs]
    if gaps and min(gaps) < shortest:
        problem = f"Runs must be at least {shortest} minutes apart"
        raise invalid("cron", f"{problem}, and this expression has a gap of {min(gaps)}.")


def next_run(cron: str, zone: ZoneInfo, after: datetime) -> datetime | None:
    """Return the first run that is later than `after`, or None if there is none in 50 years.

    A time that the clocks skip runs when they have gone forward, and a time that they repeat runs
    the first time. An expression that matches every hour follows the elapsed time instead.
    """
    after = after.astimezone(UTC)
    # If the clocks are about to go back, an earlier time on the wall clock is still to come.
    offset = min(each.astimezone(zone).utcoffset() or timedelta() for each in (after, after + DAY))
    matches = CronSim(cron, after.replace(tzinfo=None) + offset)
    found: list[datetime] = []
    for instants in _runs_of_each_match(matches, zone):
        found += [each for each in instants if each > after]
        if instants and instants[0] > after:
            break
    return min(found, default=None)


def _runs_of_each_match(matches: CronSim, zone: ZoneInfo) -> Iterator[list[datetime]]:
    is_hourly = len(matches.hours) == 24
    for wall in matches:
        while not (instants := _instants(wall, zone)) and not is_hourly:
            wall += timedelta(minutes=1)
        yield instants if is_hourly else instants[:1]


def _instants(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """Return the instants at which the zone's clocks show this time: none, one or two."""
    both = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(each for each in both if each.astimezone(zone).replace(tzinfo=None) == wall)
