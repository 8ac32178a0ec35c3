"""Registers the research runner, its tool, the file parsers, and quota and deletion hooks."""

from dataclasses import replace

from django.apps import AppConfig


class ResearchConfig(AppConfig):
    name = "research"

    def ready(self) -> None:
        from chat.attachments import parsing
        from chat.usage.quotas import EXTRA_BYTE_COUNTERS
        from pipelines.dependants import register_linked_model
        from pipelines.runners import RUNNERS
        from research.agent.run import with_knowledge
        from research.agent.tool import SEARCH_KNOWLEDGE
        from research.attachments import SubprocessParser
        from research.knowledge.bases import documents_of
        from research.knowledge.documents import stored_bytes
        from research.knowledge.vector_index import drop_hnsw_indexes
        from research.models import KnowledgeBase, SearchEngine, SiteSource
        from research.runner.run import RESEARCH
        from research.sites.actions import documents_of_source, sources_of_base
        from tenants.dependants import dependants_of
        from tenants.workspaces.deletion import CLEANUP_HOOKS
        from toolbox.registry import TOOLS

        RUNNERS["research"] = RESEARCH
        RUNNERS["agent"] = replace(RUNNERS["agent"], run=with_knowledge(RUNNERS["agent"].run))
        TOOLS[SEARCH_KNOWLEDGE.name] = SEARCH_KNOWLEDGE
        register_linked_model("knowledge_bases", KnowledgeBase)
        register_linked_model("search_engines", SearchEngine)
        dependants_of(KnowledgeBase)(documents_of)
        dependants_of(KnowledgeBase)(sources_of_base)
        dependants_of(SiteSource)(documents_of_source)
        parsing.parser = SubprocessParser()
        EXTRA_BYTE_COUNTERS.append(stored_bytes)
        CLEANUP_HOOKS.append(drop_hnsw_indexes)
