"""Admin pages for knowledge bases, documents and search engines."""

from research.admin import documents, gaps, knowledge_bases, search_engines  # noqa: F401
