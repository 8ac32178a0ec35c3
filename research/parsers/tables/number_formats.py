"""Show a number as its Excel format does, except that dates are written as in ISO 8601."""

import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from openpyxl.utils.datetime import from_excel

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|.', re.IGNORECASE | re.DOTALL)
_DIGITS = ("0", "#", "?")
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)\]")
_CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)\]")
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


def format_number(value: float, code: str, epoch: datetime) -> str:
    tokens, is_signed = _section(value, code or "General")
    letters = "".join(token.lower() for token in tokens if len(token) == 1)
    if any(_ELAPSED.fullmatch(token.lower()) for token in tokens):
        minutes, seconds = divmod(round(abs(value) * 86400), 60)
        return f"{'-' * (value < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if set(letters) & set("ymdhs"):
        return _date(value, letters, epoch)
    number = Decimal(f"{value:.15g}")  # Excel keeps 15 digits.
    if re.search(r"e[-+]|[?#]/[?#\d]", letters):  # Scientific notation, or a fraction
        return f"{number:f}"
    sign = "-" if value < 0 and is_signed else ""
    if not any(token in _DIGITS for token in tokens):
        general = f"{abs(number):f}"
        parts = (general if each.lower() in ("general", "@") else _literal(each) for each in tokens)
        return sign + "".join(parts).strip()
    return sign + _fill(tokens, abs(number) * 100 ** tokens.count("%")).strip()


@lru_cache(maxsize=1000)
def _sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _section(value: float, code: str) -> tuple[list[str], bool]:
    """Return the part of a format that applies to a value, and whether it needs a minus sign."""
    sections = _sections(code)[:3]
    if _CONDITION.search(code):
        for tokens in sections:
            found = _CONDITION.search("".join(tokens))
            if not found:
                return tokens, True
            bound = float(found[2])
            if ("<" if value < bound else ">" if value > bound else "=") in found[1]:
                return tokens, True
        return ["General"], True
    if value < 0 and len(sections) > 1 and "@" not in sections[1]:
        # A number that only its colour marks as negative would lose its sign.
        tokens = sections[1]
        return tokens, bool(tokens) and not set("".join(map(_literal, tokens))) & set("-(\u2212")
    return sections[2 if value == 0 and len(sections) > 2 else 0], True


def _fill(tokens: list[str], number: Decimal) -> str:
    """Put a number's digits in the places that a format has for them."""
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    first, end = places[0], places[-1] + 1
    if first and tokens[first - 1] == ".":
        first -= 1
    while tokens[end : end + 1] == [","]:  # Each comma after the digits stands for thousands.
        number, end = number / 1000, end + 1
    pattern = tokens[first : places[-1] + 1]
    point = pattern.index(".") if "." in pattern else len(pattern)
    whole, decimals = pattern[:point], [each for each in pattern[point:] if each in _DIGITS]
    rounded = _ROUNDING.quantize(number, Decimal(1).scaleb(-len(decimals)))
    digits, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    if "," in whole:
        digits = f"{int(digits):,}"
    else:
        digits, shown = digits.zfill(whole.count("0")), ""
        for token in reversed(whole):  # A phone number has text between its digits.
            if token in _DIGITS:
                digits, shown = digits[:-1], digits[-1:] + shown
            else:
                shown = _literal(token) + shown
        digits += shown
    if not number and "0" not in pattern:
        digits = "" if "?" in pattern else "0"
    before, after = ("".join(map(_literal, part)) for part in (tokens[:first], tokens[end:]))
    return f"{before}{digits}{'.' * bool(fraction)}{fraction}{after}"


def _literal(token: str) -> str:
    if len(token) == 1:
        return token
    if token.startswith("[$"):  # A currency and its locale, as in `[$€-407]`
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], "")


def _date(value: float, letters: str, epoch: datetime) -> str:
    has_time = "h" in letters or "s" in letters
    has_date = "y" in letters or "d" in letters or not has_time
    time = (datetime.min + timedelta(seconds=round(value % 1 * 86400))).time()
    clock = time.isoformat("seconds" if time.second else "minutes")
    if not has_date:
        return clock
    try:
        moment = from_excel(round(value * 86400) / 86400, epoch)
    except (OverflowError, ValueError):
        moment = None
    if not isinstance(moment, datetime):
        return f"{value:.15g}"
    day = moment.date().isoformat()
    if has_time:
        return f"{day} {clock}"
    return day if "d" in letters else day[:7] if "m" in letters else day[:4]
