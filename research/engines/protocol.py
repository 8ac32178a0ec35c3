"""A search engine takes a query and returns hits."""

from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Hit:
    title: str
    url: str = ""
    text: str = ""
    """The source's own words, if the engine has them. Otherwise its page must be read."""
    authors: list[str] = field(default_factory=list)
    published: str = ""
    """As much of an ISO 8601 date as is known."""
    document_id: str = ""
    passage_id: str = ""
    place: str = ""
    """Where in a document the passage is: its heading or its page."""
    is_markdown: bool = False


@dataclass(frozen=True, slots=True)
class Found:
    hits: list[Hit]
    """Best first."""
    warning: str = ""
    """Why they may be fewer or worse than usual."""


class SearchFailed(Exception):
    """The message is safe to show to the workspace."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    async def search(self, query: str, limit: int) -> Found:
        """Raises `SearchFailed`."""
