"""One round: search every engine for every query, and read what is new. All of it in parallel."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import aclosing
from dataclasses import astuple, dataclass, replace
from typing import Any, TypeVar

from pipelines.runners.protocol import Step
from research import apart
from research.engines.protocol import Engine, Found, Hit, SearchFailed
from research.fetching import FetchFailed, fetch
from research.knowledge.cutting import excerpts_of
from research.knowledge.documents import typed
from research.reading.protocol import Unreadable
from research.runner.journal import Journal, key_of
from research.sources import canonical

T = TypeVar("T")

HITS_PER_SEARCH = 5
PAGES_PER_SEARCH = 3
PASSAGES_PER_PAGE = 2
PAGE_BYTES = 10 * 2**20
PAGE_SECONDS = 15
PAGES_AT_ONCE = 6


@dataclass(frozen=True, slots=True)
class _Lead:
    hit: Hit
    query: str
    engine: str


class Gatherer:
    def __init__(self, journal: Journal, engines: dict[str, Engine], language: str) -> None:
        self._journal, self._engines, self._language = journal, engines, language
        self._room = asyncio.Semaphore(PAGES_AT_ONCE)

    async def round(self, seconds: float) -> AsyncGenerator[Step, None]:
        """Do what is left of the last plan. Past `seconds` of the whole run, it stops short."""
        journal, queries = self._journal, self._journal.plans[-1]
        pairs = [(query, key) for query in queries for key in self._engines]
        searches = [self._search(*pair) for pair in pairs if pair not in journal.hits]
        async with aclosing(_as_they_end(searches, seconds - journal.seconds)) as ended:
            async for query, key, outcome in ended:
                yield journal.search(query, key, self._engines[key].name, outcome)

        pages: dict[str, _Lead] = {}
        for lead in self._leads(pairs):
            if lead.hit.passage_id and not journal.has_read(lead.hit):
                yield journal.source(lead.hit, lead.engine)
            elif not lead.hit.passage_id:
                pages.setdefault(key_of(lead.hit.url, ""), lead)
        reads = [self._read(lead) for lead in pages.values() if not journal.has_read(lead.hit)]
        async with aclosing(_as_they_end(reads, seconds - journal.seconds)) as ended_reads:
            async for lead, read in ended_reads:
                for step in self._note_read(lead, read):
                    yield step

    def _leads(self, pairs: list[tuple[str, str]]) -> Iterable[_Lead]:
        for query, key in pairs:
            for rank, hit in enumerate(self._journal.hits.get((query, key), ())):
                if hit.text or rank < PAGES_PER_SEARCH:
                    yield _Lead(hit, query, self._engines[key].name)

    def _note_read(self, lead: _Lead, read: list[Hit] | Exception) -> list[Step]:
        journal, url = self._journal, lead.hit.url
        if isinstance(read, Exception):
            return [journal.failed_read(url, read)]
        if journal.has_read(read[0]):  # Another address led to the same page.
            journal.numbers.setdefault(
                canonical(url), journal.numbers.get(canonical(read[0].url), 0)
            )
            return []
        return [journal.source(each, lead.engine, found_at=url) for each in read]

    async def _search(self, query: str, key: str) -> tuple[str, str, Found | Exception]:
        try:
            return query, key, await self._engines[key].search(query, HITS_PER_SEARCH)
        except SearchFailed as error:
            return query, key, error

    async def _read(self, lead: _Lead) -> tuple[_Lead, list[Hit] | Exception]:
        """The page's best passages, each as a hit."""
        hit, file, about = lead.hit, typed(lead.hit.text), (lead.query, self._language)
        try:
            async with self._room:
                if not hit.text:
                    file, url = await fetch(hit.url, PAGE_BYTES, PAGE_SECONDS)
                    hit = replace(hit, url=url)
                reading = await apart.for_answering.call(
                    excerpts_of, *astuple(file), *about, PASSAGES_PER_PAGE
                )
        except (FetchFailed, Unreadable, apart.Aborted) as error:
            return lead, error
        hit = replace(hit, title=hit.title or reading.title[:300] or hit.url)
        return lead, [replace(hit, text=each.text, place=each.place) for each in reading.sections]


async def _as_they_end(
    work: list[Coroutine[Any, Any, T]], seconds: float
) -> AsyncGenerator[T, None]:
    """Whatever has not ended in time is dropped."""
    loop, tasks = asyncio.get_running_loop(), [asyncio.create_task(each) for each in work]
    deadline = loop.time() + seconds
    try:
        while tasks:
            done, _ = await asyncio.wait(
                tasks, timeout=max(0, deadline - loop.time()), return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                return
            for task in [task for task in tasks if task in done]:
                tasks.remove(task)
                yield task.result()
    finally:
        for task in tasks:
            task.cancel()
