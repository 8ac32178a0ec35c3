"""The agent's `search_knowledge` tool."""

from pipelines.models import Pipeline
from pipelines.runners.context_window import BYTES_PER_TOKEN
from research.agent.findings import PASSAGES, Findings, current_findings, describe_for_model
from research.knowledge.search import load_bases
from research.models import KnowledgeBase
from research.search.knowledge import search_relevant
from tenants.jobs.event_loop import in_unit
from toolbox.protocol import MAX_RESULT_LENGTH, Call, Caller, Tool, ToolError, object_schema

_MAX_TOKENS = MAX_RESULT_LENGTH * 9 // 10 // BYTES_PER_TOKEN


async def _search_knowledge(call: Call) -> str:
    context, query = call.caller.claim.context, call.arguments["query"]
    if not (bases := await in_unit(context, _pipeline_bases, call.caller)):
        raise ToolError("This pipeline has no knowledge base.")
    findings = current_findings.get(Findings())
    try:
        matches = await search_relevant(context, bases, query, PASSAGES)
    except Exception:
        findings.add_failure(query)
        raise
    found = describe_for_model(findings.add_search(query, matches, _MAX_TOKENS))
    advice = "" if matches.best else "Try other words, or say so."
    return "\n".join(filter(None, [matches.warning, found, advice]))


def _pipeline_bases(caller: Caller) -> list[KnowledgeBase]:
    if caller.knowledge_bases is not None:
        return load_bases(list(caller.knowledge_bases))
    pipeline_id = caller.claim.context.pipeline_id
    pipeline = pipeline_id and Pipeline.objects.filter(id=pipeline_id).first()
    return load_bases(pipeline.knowledge_bases if pipeline else [])


SEARCH_KNOWLEDGE = Tool(
    "search_knowledge",
    "Search the documents that you were given, and return the passages that fit best.",
    object_schema(query="A question, or a few keywords."),
    _search_knowledge,
    read_only=True,
)
