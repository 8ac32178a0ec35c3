"""Write links, superscripts, subscripts and list numbers as plain text."""

import re
from unicodedata import normalize
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

MAX_ADDRESS = 1000
"""A longer address would not fit in a passage."""

_SCHEMES = ("http", "https", "ftp", "mailto", "tel", "sms")
_ORDINAL_ENDING = re.compile(r"st|nd|rd|th|er|re|ère|ème|nde|[ºª]", re.IGNORECASE)
_ONE_TERM = re.compile(r"[-+\N{MINUS SIGN}]?\w+(?:[.,]\d+)?|\d*[-+\N{MINUS SIGN}]|\([^()]*\)|\S")
_RAISED_DIGITS = re.compile("(?<=[0-9])[⁺⁻]?[⁰¹²³⁴-⁹]++(?![\N{FRACTION SLASH}/][₀-₉])")
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def link_address(href: str, base: str = "", page: str = "") -> str:
    """Return the address that a reader could follow, or an empty string.

    A script, a local file and a place in the same `page` have no such address.
    """
    href = re.sub(r"[\t\n\r]", "", href).strip()
    if not href or href.startswith("#"):
        return ""
    try:
        address = urljoin(base or "https:", href).replace(" ", "%20")
        parts = urlsplit(address)
        is_same_page = urldefrag(address).url == urldefrag(page).url
    except ValueError:
        return ""
    is_complete = parts.netloc if parts.scheme in _SCHEMES[:3] else parts.path
    is_usable = parts.scheme in _SCHEMES and is_complete and len(address) <= MAX_ADDRESS
    return address if is_usable and not is_same_page else ""


def address_after(label: str, address: str) -> str:
    """Return ` (address)`, or nothing if the link has no label or its label is the address."""
    label, plain = label.strip().rstrip("/"), unquote(address).rstrip("/")
    repeats = {plain, address.rstrip("/"), plain.removeprefix("mailto:").removeprefix("tel:")}
    return f" ({address})" if address and label and label not in repeats else ""


def grouped(text: str) -> str:
    """Put brackets around a part of a formula, unless it is a single term."""
    text = text.strip()
    return text if not text or _ONE_TERM.fullmatch(text) else f"({text})"


def superscript(text: str, before: str, after: str = "") -> str:
    """Write raised text, as in `10^6`, given the text on each side of it."""
    core = text.strip()
    is_ordinal = before[-1:].isdigit() and _ORDINAL_ENDING.fullmatch(core)
    if is_ordinal or not any(map(str.isalnum, core)):  # As in 1st, or a trademark sign.
        return text
    gap = " " if text[-1].isspace() or after[:1].isdigit() else ""
    return f"^{grouped(core)}{gap}"


def with_plain_exponents(text: str) -> str:
    """Write `10⁶` as `10^6`, because a search would normalize it to `106`."""
    return _RAISED_DIGITS.sub(
        lambda found: "^" + normalize("NFKC", found[0]).replace("\N{MINUS SIGN}", "-"), text
    )


def subscript(text: str, before: str) -> str:
    """Write lowered text, as in `H2O`. An underscore keeps two numbers apart, as in `101_2`."""
    return f"_{text}" if before[-1:].isdigit() and text[:1].isdigit() else text


def list_number(number: int, style: str) -> str:
    """Write a number in one of HTML's styles: `a`, `A`, `i`, `I`, or else in digits."""
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    text = ""
    if style in "aA":
        while number:
            number, letter = divmod(number - 1, 26)
            text = chr(ord("a") + letter) + text
    else:
        for numeral, value in _ROMAN.items():
            count, number = divmod(number, value)
            text += numeral * count
    return text.upper() if style.isupper() else text


def integer(value: str | None, default: int) -> int:
    """Read an attribute that should be a small whole number."""
    return int(value) if value and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", value) else default
