"""The Markdown of Feishu's cards, and their size limit."""

import re
from functools import partial

from bots.adapters.feishu.open_api import to_json
from bots.markup.dialects import break_fences
from bots.markup.syntax import ZERO_WIDTH_SPACE, Dialect, Part, Syntax

# A `!` before a link would make it an image, and `:DONE:` is an emoji.
_MARKUP = re.compile(r"[&<>*_~`\[\]\\#|$]|!\Z|:(?=[A-Za-z]\w*:)")
_BLOCK_START = re.compile(r"^(\s*\d+(?=[.)](?:\s|$))|\s*(?=[-+=]))(.)")
_CJK, _PUNCTUATION = r"[^\W\x00-\u2e7f]", r"[^\w\s*~]"
# The first two alternatives skip code spans and the addresses of links.
_UNRECOGNISED_EMPHASIS = re.compile(
    rf"(`+).*?\1|\]\([^)]*\)|(?P<before_gap>{_PUNCTUATION}(?=[*~]+{_CJK})"
    rf"|(?<={_CJK})[*~]+(?={_PUNCTUATION}))"
)


def request_bytes(text: str) -> int:
    """Return the size of a text in a request, where it is JSON inside a JSON string."""
    return len(to_json(to_json(text)).encode())


def _size(part: Part) -> int:
    return max(request_bytes(part.text), request_bytes(part.plain))


def _entity(character: str) -> str:
    """Feishu documents only HTML entities as escapes, not backslashes."""
    return f"&#{ord(character)};"


def _escape_line(line: str) -> str:
    """Keep a line from starting a list, and keep its emphasis beside CJK punctuation working."""
    line = _BLOCK_START.sub(lambda found: found[1] + _entity(found[2]), line)
    return _UNRECOGNISED_EMPHASIS.sub(
        lambda found: found[0] + (ZERO_WIDTH_SPACE if found["before_gap"] else ""), line
    )


def _code_span(code: str) -> str:
    if "`" not in code:
        return f"`{code}`"
    return f"`` {re.sub('`(?=`)', '`' + ZERO_WIDTH_SPACE, code)} ``"


FEISHU = Dialect(
    limit=20_000,  # A card holds 30 KB, which includes its buttons and the expansion of its styles.
    size=_size,
    schemes=("http:", "https:"),
    # Code cannot be escaped, and Feishu does not promise to ignore a mention in it.
    control=re.compile(r"<(?=\s*(?:at|person)\b)", re.IGNORECASE),
    syntax=Syntax(
        templates={
            "strong": "**{}**",
            "em": "*{}*",
            "s": "~~{}~~",
            "link": "[{}]({address})",
            "url": "[{}]({address})",
            "h1": "# {}",
            "h2": "## {}",
            "h3": "### {}",
            "pre": "```\n{}\n```",
            "pre with language": "```{language}\n{}\n```",
        },
        escape=partial(_MARKUP.sub, lambda found: _entity(found[0])),
        escape_code=break_fences,
        escape_address=lambda address: address.replace("(", "%28").replace(")", "%29"),
        escape_line=_escape_line,
        code_span=_code_span,
        bullet="-",
    ),
)
