"""Turns bytes into text."""

import re

from w3lib.encoding import html_to_unicode

from research.reading.protocol import Labels, Unreadable

# The library learns which code page is usual from a domain. Any other language gets a Western one.
_DOMAINS = {
    "bs": "ba",
    "cs": "cz",
    "ja": "jp",
    "ko": "kr",
    "sl": "si",
    "vi": "vn",
    **{code: code for code in ("hr", "hu", "lt", "lv", "pl", "ro", "ru", "sk", "th", "tr")},
}
# Control codes other than white space and escape, and the mark of bytes that did not decode.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\N{REPLACEMENT CHARACTER}]")
_STRAY_SHARE = 0.02
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def decode(content: bytes, labels: Labels) -> str:
    """As a browser does: by byte order mark, header, <meta> tag, valid UTF-8, or else a guess."""
    never_fetched = f"https://example.{_DOMAINS.get(labels.language, 'uk')}/"
    _, text = html_to_unicode(labels.content_type, content, url=never_fetched)
    text = text.removesuffix("\x1a")  # The end-of-file mark of old Windows programs.
    if _NOT_TEXT.subn("", text)[1] > max(1, len(text) * _STRAY_SHARE):
        raise Unreadable(
            "The file is binary, or text in an unknown encoding. If it is text, save it as UTF-8."
        )
    return _TERMINAL_COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
