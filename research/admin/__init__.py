"""Admin pages for knowledge bases, documents and search engines."""

from research.admin import documents, gaps, knowledge_bases, search_engines, sources  # noqa: F401
