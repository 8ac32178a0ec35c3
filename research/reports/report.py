"""The input of every report format. It is sent to a subprocess, so it has only plain values."""

import datetime
from dataclasses import dataclass

from research.sources import Source


@dataclass(frozen=True, slots=True)
class Report:
    question: str
    text: str
    """The whole reply, in Markdown, with its short list of sources if it has one."""
    sources: list[Source]
    date: datetime.date
    sources_heading: str = "Sources"


def http_url(source: Source) -> str:
    """Return the source's URL if it is HTTP or HTTPS, and an empty string otherwise."""
    return source.url if source.url.lower().startswith(("http://", "https://")) else ""


def one_line(text: str) -> str:
    return " ".join(text.split())
