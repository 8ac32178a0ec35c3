"""The functions that the adapters' dialects share, to measure a message and to escape text."""

import html
import json
import re
from functools import partial

from bots.markup.syntax import ZERO_WIDTH_SPACE, Part, Syntax

escape_angles = partial(html.escape, quote=False)


def utf16_units(part: Part) -> int:
    return max(len(text.encode("utf-16-le")) for text in (part.text, part.plain)) // 2


def utf8_bytes(part: Part) -> int:
    return max(len(part.text.encode()), len(part.plain.encode()))


def json_bytes(part: Part) -> int:
    return len(json.dumps([part.text, part.plain]))


def characters(part: Part) -> int:
    return len(part.text)


def tags(*names: str) -> dict[str, str]:
    return {name: f"<{name}>{{}}</{name}>" for name in names}


def html_syntax(templates: dict[str, str]) -> Syntax:
    """Return the syntax of a network that takes HTML, with its own additions and changes."""
    return Syntax(
        templates={
            **tags("strong", "em", "s", "code", "p", "h1", "h2", "h3", "h4", "h5", "h6", "pre"),
            **tags("blockquote", "ul", "li", "table", "tr", "th", "td"),
            "link": '<a href="{address}">{}</a>',
            "url": '<a href="{address}">{address}</a>',
            "ol": '<ol start="{number}">{}</ol>',
            "hr": "<hr>",
            "bar": "",
            **templates,
        },
        escape=lambda text: escape_angles(text).replace("\n", "<br>"),
        escape_code=escape_angles,
        escape_address=escape_angles,
        nests=True,
    )


def break_fences(text: str) -> str:
    """Insert zero-width spaces into code fences that occur in the text.

    This is for networks that have no longer fence, and no escape that works inside one.
    """
    return re.sub(r"`{3,}", lambda fence: ZERO_WIDTH_SPACE.join(fence[0]), text)
