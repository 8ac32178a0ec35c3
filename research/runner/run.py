"""The research runner. It derives its next action from its steps, so any worker can resume it."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bots.notices import Wording
from pipelines.models import Pipeline, ResearchMode, WhenBusy
from pipelines.runners.context_window import estimate_tokens
from pipelines.runners.protocol import (
    MODEL_SETTINGS,
    TRANSCRIPT_LABEL,
    Prompt,
    Runner,
    RunnerEvent,
    Step,
    warning_step,
)
from providers.protocol import Text, Usage
from research.engines.protocol import Engine
from research.gaps.recording import record_gap
from research.knowledge.search import MAX_QUERY_LENGTH
from research.questions import heading_matches_question
from research.runner import formatting, prompts
from research.runner.citations import cited_numbers
from research.runner.earlier_sources import earlier_findings
from research.runner.retrieval import Retriever
from research.runner.state import ResearchState
from research.runner.writer import Writer
from research.search.engines import load_engines
from research.small_talk import is_small_talk, without_politeness
from research.sources import Source
from tenants.jobs.event_loop import in_unit
from tenants.lib.search.bm25 import score_passages
from tenants.lib.search.tokenizer import tokenize

T = TypeVar("T")
Events = AsyncGenerator[RunnerEvent, None]

SUB_QUESTIONS = 4
MAX_GAP_QUERIES = 3
EARLIER_SOURCES = 5
PASSAGES_PER_SOURCE = 5
TOKENS_TO_FIND_GAPS = 6000
MIN_EVIDENCE_TOKENS = 500


async def run(prompt: Prompt) -> Events:
    engines, language = await in_unit(prompt.caller.claim.context, load_engines, prompt.pipeline)
    research = _ResearchRun(prompt, engines, language)
    yield research.state.usage
    for part in (research.search, research.answer):
        async with aclosing(part()) as events:
            async for event in events:
                yield event
    if research.is_gap():
        await record_gap(prompt)


def _validate_pipeline(pipeline: Pipeline) -> dict[str, str]:
    if not (pipeline.knowledge_bases or pipeline.search_engines):
        return {"knowledge_bases": "Research needs a knowledge base or a search engine."}
    if pipeline.model and not pipeline.provider_id:
        return {"provider": "Choose the model's provider."}
    if not pipeline.model and (pipeline.provider_id or pipeline.research_mode == ResearchMode.DEEP):
        return {"model": "A model is required for deep research, or if a provider is set."}
    return {}


RESEARCH = Runner(
    "Research: search, and answer with citations",
    run,
    problems_with=_validate_pipeline,
    when_busy=WhenBusy.REJECT,
    is_external=False,
    reads=(
        *(*MODEL_SETTINGS, "knowledge_bases", "search_engines", "no_evidence_reply"),
        *("research_mode", "research_rounds", "research_seconds", "research_tokens"),
    ),
)


class _ResearchRun:
    def __init__(self, prompt: Prompt, engines: dict[str, Engine], language: str) -> None:
        self.prompt, self.pipeline, self.language = prompt, prompt.pipeline, language
        self.state, self.writer = ResearchState(prompt.steps), Writer(prompt)
        self.gatherer = Retriever(self.state, engines, language)
        asked = prompt.question.text.replace(TRANSCRIPT_LABEL, "")
        self.question = prompts.as_query(asked, MAX_QUERY_LENGTH)
        self.is_deep = bool(prompt.models) and self.pipeline.research_mode == ResearchMode.DEEP
        self.is_follow_up = bool(prompt.models and (prompt.history or prompt.question.quote))
        # A greeting or thanks must not bring back the passages of the last answer.
        if self.question and not (
            self.pipeline.search_engines or without_politeness(asked).strip()
        ):
            self.is_follow_up = False
        self.reused: list[int] = []
        self.notice = partial(formatting.notice, prompt.wording)

    async def search(self) -> Events:
        state, pipeline = self.state, self.pipeline
        if not state.plans:
            yield state.plan(await self._first_queries(), self.writer.usage)
            for event in self.writer.hidden_events():
                yield event
        if self.is_follow_up:
            for step in await self._reuse_earlier_sources():
                yield step
        while state.plans[-1] and not (state.is_out_of_budget or state.sections):
            async with aclosing(self.gatherer.round(pipeline.research_seconds)) as steps:
                async for step in steps:
                    yield step
            if reason := self._stop_reason():
                yield state.budget(reason)
            elif self.is_deep:
                yield state.plan(await self._gap_queries(), self.writer.usage)
                for event in self.writer.hidden_events():
                    yield event
            else:
                return

    def answer(self) -> Events:
        if not self.state.sources:
            return self._reply_without_evidence()
        if not self.prompt.models:
            return self._quote()
        return self._report() if self.is_deep else self._quick_answer()

    def is_gap(self) -> bool:
        """Return whether neither the bases, the web nor an earlier source had an answer."""
        state = self.state
        if not self.pipeline.knowledge_bases or state.failures or state.is_incomplete:
            return False
        cited = cited_numbers("".join([*state.sections, self.writer.text]))
        return not (any(state.hits.values()) or cited & state.sources.keys())

    async def _first_queries(self) -> list[str]:
        if self.is_deep:
            await self.writer.generate_hidden(prompts.PLAN.format(most=SUB_QUESTIONS))
            # A follow-up question may make no sense to a search engine without its context.
            own = [] if self.is_follow_up else [self.question]
            planned = prompts.parse_queries(self.writer.text, own, SUB_QUESTIONS)
            return own + planned or [self.question]
        if self.is_follow_up:
            await self.writer.generate_hidden(prompts.REPHRASE)
        return prompts.parse_queries(self.writer.text, [], 1) or [self.question]

    async def _reuse_earlier_sources(self) -> list[Step]:
        """Keep the session's source numbers, and reuse earlier sources that are relevant now."""
        state, caller = self.state, self.prompt.caller
        earlier = await in_unit(caller.claim.context, earlier_findings, caller)
        state.numbers = earlier.numbers | state.numbers
        last_cited = cited_numbers(self.prompt.history[-1].text)
        query = " ".join([self.question, *state.plans[0]])
        texts = ["\n".join(each.text for each in source.passages) for source in earlier.sources]
        # Ranking runs in a thread, because earlier reports can have megabytes of sources.
        ranked = await asyncio.to_thread(self._rank, earlier.sources, texts, query)
        wanted = [source for source, score in ranked if score or source.number in last_cited]
        steps = []
        for source in wanted[:EARLIER_SOURCES]:
            self.reused.append(source.number)
            is_complete = (
                source.number in earlier.complete_pages
                and len(source.passages) <= PASSAGES_PER_SOURCE
            )
            steps += state.carry_over(self._with_best_passages(source, query), is_complete)
        return steps

    def _stop_reason(self) -> str:
        state, pipeline = self.state, self.pipeline
        if state.seconds >= pipeline.research_seconds:
            return f"The search time limit of {pipeline.research_seconds:,} s was reached."
        if not self.is_deep:
            return ""
        if len(state.plans) >= pipeline.research_rounds:
            return f"Round {len(state.plans)} was the last allowed round."
        found, _ = prompts.format_evidence(list(state.sources.values()), pipeline.research_tokens)
        if self._tokens_left() <= estimate_tokens(found) + TOKENS_TO_FIND_GAPS:
            return f"The rest of the {pipeline.research_tokens:,} tokens is reserved for writing."
        return ""

    async def _gap_queries(self) -> list[str]:
        asked = self.state.queries
        interleaved = _interleave([self.state.sources_for(query) for query in asked])
        found, _ = prompts.format_evidence(
            interleaved, min(self.writer.evidence_capacity(), TOKENS_TO_FIND_GAPS)
        )
        material = "\n".join([found, "\nAlready searched:", *asked])
        await self.writer.generate_hidden(prompts.FIND_GAPS.format(most=MAX_GAP_QUERIES), material)
        return prompts.parse_queries(self.writer.text, asked, MAX_GAP_QUERIES)

    def _unused_file_warnings(self, reason: str) -> list[Step]:
        question = self.prompt.question
        files = [each for each in self.prompt.files if each.exchange == question.exchange]
        if not (question.images or any(each.text and not each.is_in_turn for each in files)):
            return []
        return [warning_step("file_not_opened", f"The question's files were not used. {reason}")]

    async def _reply_without_evidence(self) -> Events:
        for step in self._unused_file_warnings("Research found no source to answer from."):
            yield step
        failures = f" {self.notice('some_searches_failed')}" if self.state.failures else ""
        if self.pipeline.search_engines:
            default = self.notice("no_evidence")
        elif self.question and is_small_talk(self.question):
            default = self.notice("nothing_asked")
        else:
            default = self.notice("not_covered")
        yield Text((self.pipeline.no_evidence_reply or default) + failures)

    async def _quote(self) -> Events:
        for step in self._unused_file_warnings("Without a model, research only quotes sources."):
            yield step
        found = self._main_sources()
        answers = [
            each
            for each in found
            if heading_matches_question(each.passages[0].place, self.question)
        ]
        best = (answers or found)[: formatting.QUOTED_PASSAGES]
        hits = [hit for each in self.state.hits.values() for hit in each]
        in_markdown = {hit.passage_id for hit in hits if hit.is_markdown}
        quoted = formatting.quotations(best, in_markdown, self.prompt.wording)
        yield Text(quoted + formatting.format_source_list(best, f"**{self.notice('sources')}**"))

    async def _quick_answer(self) -> Events:
        sources = [
            self._with_best_passages(each, self.state.plans[0][0]) for each in self._main_sources()
        ]
        found, shown = prompts.format_evidence(sources, self._evidence_budget(1))
        writing = self.writer.write(prompts.ANSWER, found, shown, with_history=True)
        async with aclosing(writing) as events:
            async for event in events:
                yield event
        yield Text(self._source_list(self.writer.text, shown, f"**{self.notice('sources')}**"))

    async def _report(self) -> Events:
        state, title = (
            self.state,
            f"# {formatting.escape_markdown(prompts.as_query(self.question))}",
        )
        topics = [query for query in state.queries if query != self.question]
        wording = self.prompt.wording or Wording()
        headings = [*topics, wording.text("conclusion" if topics else "findings")]
        yield Text(title + "".join(state.sections))
        for index in range(len(state.sections), len(headings)):
            opening = f"\n\n## {formatting.escape_markdown(headings[index])}\n\n"
            yield Text(opening)
            before, remaining = title + "".join(state.sections) + opening, len(headings) - index
            if index == len(topics):
                writing = self._conclude(before)
            elif sources := state.sources_for(topics[index]):
                sources = [self._with_best_passages(each, topics[index]) for each in sources]
                found, shown = prompts.format_evidence(sources, self._evidence_budget(remaining))
                material = f"{found}\n\nThe section: {topics[index]}"
                writing = self.writer.write(prompts.SECTION, material, shown, before, is_last=False)
            else:
                yield Text(nothing := self.notice("no_evidence"))
                yield state.section(topics[index], opening + nothing, Usage())
                continue
            async with aclosing(writing) as events:
                async for event in events:
                    yield event
            yield state.section(headings[index], opening + self.writer.text, self.writer.usage)
        everything = state.sources.values()
        heading = f"## {self.notice('sources')}"
        yield Text(self._source_list("".join(state.sections), everything, heading))

    def _conclude(self, before: str) -> Events:
        budget = self._evidence_budget(1)
        findings = prompts.truncate_to_tokens("".join(self.state.sections), budget * 2 // 3)
        found, shown = prompts.format_evidence(
            self._main_sources(), budget - estimate_tokens(findings)
        )
        shown += [s for n, s in self.state.sources.items() if n in cited_numbers(findings)]
        material = f"{found}\n\nThe report's findings:{findings}" if findings else found
        return self.writer.write(prompts.CONCLUSION, material, shown, before, with_history=True)

    def _main_sources(self) -> list[Source]:
        """Return the sources for the question itself, interleaved with those of earlier answers."""
        state = self.state
        query = self.question if self.is_deep else state.plans[0][0]
        reused = [state.sources[number] for number in self.reused]
        return _interleave([state.sources_for(query), reused])

    def _with_best_passages(self, source: Source, query: str) -> Source:
        """Keep only the source's best passages for this query. It may have been read for others."""
        ranked = self._rank(source.passages, [each.text for each in source.passages], query)
        return replace(source, passages=[each for each, _ in ranked[:PASSAGES_PER_SOURCE]])

    def _rank(self, items: list[T], texts: list[str], query: str) -> list[tuple[T, float]]:
        counts = [Counter(tokenize(text, self.language)) for text in texts]
        scores = score_passages(counts, set(tokenize(query, self.language)))
        return sorted(zip(items, scores, strict=True), key=lambda pair: -pair[1])

    def _source_list(self, text: str, read: Iterable[Source], heading: str) -> str:
        """List the cited sources or, if the model cited none, all sources that it was given."""
        read, cited = list(read), cited_numbers(text)
        if not (any(self.state.hits.values()) or cited & {each.number for each in read}):
            return ""  # There are only the sources of earlier answers, and they did not help.
        return formatting.format_source_list(
            [each for each in read if each.number in cited] or read, heading
        )

    def _tokens_left(self) -> int:
        used = self.state.usage
        return self.pipeline.research_tokens - used.input_tokens - used.output_tokens

    def _evidence_budget(self, requests_left: int) -> int:
        """Return how many tokens of evidence the next request may contain.

        A third of each request's share of the budget is left for the instructions and the answer.
        """
        share = self._tokens_left() // requests_left * 2 // 3
        return min(self.writer.evidence_capacity(), max(share, MIN_EVIDENCE_TOKENS))


def _interleave(rankings: list[list[Source]]) -> list[Source]:
    ranked = sorted(
        ((rank, source) for ranking in rankings for rank, source in enumerate(ranking)),
        key=lambda pair: pair[0],
    )
    return list({source.number: source for _, source in ranked}.values())
