"""Matrix's markup syntax, message size limit and ping patterns."""

import re

from bots.markup.dialects import html_syntax, json_bytes
from bots.markup.syntax import Dialect

MATRIX = Dialect(
    limit=28_000,  # An edit contains both bodies twice, and an event is at most 65,536 bytes.
    size=json_bytes,
    control=re.compile(r"@(?=room)|matrix(?=\.to\b|:(?:u|r|roomid)/)", re.IGNORECASE),
    syntax=html_syntax(
        {
            "s": "<del>{}</del>",
            "pre": "<pre><code>{}</code></pre>",
            "pre with language": '<pre><code class="language-{language}">{}</code></pre>',
        }
    ),
)
