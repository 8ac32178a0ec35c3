"""Turns bytes into text."""

import re

from w3lib.encoding import html_to_unicode

from research.reading.protocol import Unreadable

# Never fetched. Without a Western domain as a hint, Windows-1252's pound sign reads as Polish.
_LOCALE_HINT = "https://example.uk/"
# Control codes other than white space and escape, and the mark of bytes that did not decode.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\N{REPLACEMENT CHARACTER}]")
_STRAY_SHARE = 0.02
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def decode(content: bytes, content_type: str) -> str:
    """As a browser does: by byte order mark, header, <meta> tag, valid UTF-8, or else a guess."""
    _, text = html_to_unicode(content_type, content, url=_LOCALE_HINT)
    text = text.removesuffix("\x1a")  # The end-of-file mark of old Windows programs.
    if _NOT_TEXT.subn("", text)[1] > max(1, len(text) * _STRAY_SHARE):
        raise Unreadable(
            "The file is binary, or text in an unknown encoding. If it is text, save it as UTF-8."
        )
    return _TERMINAL_COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
