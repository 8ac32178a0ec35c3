from research.admin import documents, knowledge_bases, search_engines  # noqa: F401
