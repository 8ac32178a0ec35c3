"""The tables of knowledge bases and web search engines."""

from research.models.engines import SearchEngine, engine_kinds
from research.models.gaps import MAX_QUESTION_LENGTH, KnowledgeGap
from research.models.knowledge import (
    INDEX_VERSION,
    MAX_NAME_LENGTH,
    MAX_TITLE_LENGTH,
    Document,
    Embedding,
    KnowledgeBase,
    Passage,
    Piece,
    Posting,
    RealField,
    validate_language,
)
from research.models.sources import SitePage, SiteSource

__all__ = [
    "INDEX_VERSION",
    "MAX_NAME_LENGTH",
    "MAX_QUESTION_LENGTH",
    "MAX_TITLE_LENGTH",
    "Document",
    "Embedding",
    "KnowledgeBase",
    "KnowledgeGap",
    "Passage",
    "Piece",
    "Posting",
    "RealField",
    "SearchEngine",
    "SitePage",
    "SiteSource",
    "engine_kinds",
    "validate_language",
]
