"""The names of the IANA time zones."""

from functools import cache
from zoneinfo import available_timezones


@cache
def time_zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})
