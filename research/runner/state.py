"""The state of a research run. It is rebuilt from the steps, so another worker can resume it."""

import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from pipelines.runners.protocol import Step, usage_from_data, usage_to_data
from providers.protocol import Usage
from research.engines.protocol import Hit, SearchResults
from research.sources import Source, add_source, canonical_url

# All unreadable pages share one warning, so that they do not crowd out other warnings.
_PAGE_NOT_READ = {
    "code": "page_not_read",
    "message": "A page that the search found could not be read. The steps name each such page.",
}


def hits_of(source: Source) -> list[Hit]:
    fields = {name: getattr(source, name) for name in ("document_id", "authors", "published")}
    hit = Hit(source.title, source.url, **fields)
    return [replace(hit, **asdict(passage)) for passage in source.passages]


def source_key(url: str, passage_id: str) -> str:
    """Return the key that identifies a source: its canonical URL, or else its passage id.

    An uploaded document has no URL, so each of its passages is a separate source.
    """
    return canonical_url(url) if url else passage_id


class ResearchState:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.plans: list[list[str]] = []
        """The queries of each round. An empty list ends the search."""
        self.hits: dict[tuple[str, str], list[Hit]] = {}
        """The hits of each finished search, by query and engine."""
        self.sources: dict[int, Source] = {}
        self.numbers: dict[str, int] = {}
        """The source numbers, by every key under which a source was found."""
        self.unreadable: set[str] = set()
        self._complete_pages: set[int] = set()
        self._read_for: set[tuple[int, str]] = set()
        """Pairs of a page's number and a query for which its passages were selected."""
        self.sections: list[str] = []
        self.is_out_of_budget = False
        self.failures = 0
        self.is_incomplete = False
        """Whether a search was done only in part."""
        self.usage = Usage()
        self._started_at = time.monotonic()
        for step in steps:
            self._apply(step)
            self._started_at = time.monotonic() - step.data.get("seconds", self.seconds)

    @property
    def seconds(self) -> float:
        """The working time of all runs so far. The time between runs is not counted."""
        return time.monotonic() - self._started_at

    @property
    def queries(self) -> list[str]:
        return [query for plan in self.plans for query in plan]

    def has_passage(self, hit: Hit) -> bool:
        """Return whether this exact passage is already among the sources."""
        source = self.sources.get(self.numbers.get(source_key(hit.url, hit.passage_id), 0))
        return source is not None and any(each.text == hit.text for each in source.passages)

    def has_read(self, url: str, query: str) -> bool:
        """Return whether the page needs no further reading for this query.

        A long page is read again for each query, because another part of it may be relevant.
        """
        key = canonical_url(url)
        number = self.numbers.get(key, 0)
        return (
            key in self.unreadable
            or number in self._complete_pages
            or (number, query) in self._read_for
        )

    def sources_for(self, query: str) -> list[Source]:
        """Return the sources that a query found, best first, alternating between engines."""
        ranked = sorted(
            (rank, self.numbers.get(source_key(hit.url, hit.passage_id), 0))
            for (asked, _), hits in self.hits.items()
            if asked == query
            for rank, hit in enumerate(hits)
        )
        numbers = dict.fromkeys(number for _, number in ranked)
        return [self.sources[number] for number in numbers if number in self.sources]

    def plan(self, queries: list[str], usage: Usage) -> Step:
        text = "\n".join(queries) or "Nothing more needs searching."
        return self._add("plan", text, usage, round=len(self.plans) + 1, queries=queries)

    def search(
        self, query: str, engine_key: str, engine: str, outcome: SearchResults | Exception
    ) -> Step:
        if isinstance(outcome, Exception):
            hits, result = [], f"failed. {outcome}"
            warning = {"code": "search_failed", "message": f"{engine} was not searched. {outcome}"}
        else:
            hits = outcome.hits
            result = f"found {len(hits) or 'nothing'}. {outcome.warning}"
            warning = {"code": "search_incomplete", "message": f"{engine}: {outcome.warning}"}
        return self._add(
            "search",
            f"“{query}” in {engine}: {result}".strip(),
            round=len(self.plans),
            engine=engine,
            query=query,
            found=len(hits),
            failed=isinstance(outcome, Exception),
            _engine=engine_key,
            _hits=[asdict(hit) for hit in hits],
            _warning=warning if isinstance(outcome, Exception) or outcome.warning else None,
        )

    def failed_read(self, url: str, reason: Exception) -> Step:
        text = f"{url} was not read. {reason}"
        return self._add("read", text, url=url, failed=True, _warning=_PAGE_NOT_READ)

    def read(
        self, url: str, passages: list[Hit], engine: str, queries: list[str], is_whole: bool
    ) -> list[Step]:
        """Record a page's passages, and return the new steps.

        Only the last step marks the page as done, so a crash between steps loses nothing.
        """
        done = {"_queries": queries, "_is_whole": is_whole}
        if steps := self._new_sources(passages, engine, done, found_at=url):
            return steps
        keys = [canonical_url(passages[0].url), canonical_url(url)]
        number = self.numbers[keys[0]]
        text = f"{url} has nothing to add to [{number}]."
        return [self._add("read", text, None, url=url, number=number, _keys=keys, **done)]

    def source(self, hit: Hit, engine: str, found_at: str = "", **extra: Any) -> Step:
        """Record a passage as a source. `found_at` is the URL that redirected to the hit's URL."""
        keys = [source_key(url, hit.passage_id) for url in (hit.url, found_at or hit.url)]
        known = [self.numbers[key] for key in keys if key in self.numbers]
        number = known[0] if known else max(self.numbers.values(), default=0) + 1
        fields = asdict(hit) | {"number": number, "engine": engine, "_keys": keys} | extra
        fields["passage"] = fields.pop("text")
        return self._add("source", f"[{number}] {hit.title}", **fields)

    def carry_over(self, source: Source, is_whole: bool) -> list[Step]:
        """Record a source from an earlier answer, under the number that it had there."""
        hits = hits_of(source)
        return self._new_sources(hits, source.engine, {"_is_whole": is_whole}, earlier=True)

    def _new_sources(
        self, hits: list[Hit], engine: str, last_step_data: dict[str, Any], **extra: Any
    ) -> list[Step]:
        new = [hit for hit in hits if not self.has_passage(hit)]
        steps = [self.source(hit, engine, **extra) for hit in new[:-1]]
        return steps + [self.source(hit, engine, **extra, **last_step_data) for hit in new[-1:]]

    def budget(self, reason: str) -> Step:
        return self._add("budget", reason)

    def section(self, heading: str, text: str, usage: Usage) -> Step:
        return self._add("section", heading, usage, _text=text)

    def _add(self, kind: str, text: str, usage: Usage | None = None, /, **data: Any) -> Step:
        if usage:
            data |= usage_to_data(usage)
        return self._apply(Step(kind, text, {**data, "seconds": round(self.seconds, 1)}))

    def _apply(self, step: Step) -> Step:
        data = step.data
        self.usage += usage_from_data(data)
        self.failures += bool(data.get("failed"))
        match step.kind:
            case "plan":
                self.plans.append(data["queries"])
            case "search":
                self.hits[data["query"], data["_engine"]] = [Hit(**each) for each in data["_hits"]]
                self.is_incomplete |= bool(data.get("_warning"))
            case "read" if data.get("failed"):
                self.unreadable.add(canonical_url(data["url"]))
            case "read" | "source":
                if step.kind == "source":
                    add_source(self.sources, data)
                self.numbers |= dict.fromkeys(data["_keys"], data["number"])
                self._read_for |= {(data["number"], query) for query in data.get("_queries", ())}
                self._complete_pages |= {data["number"]} if data.get("_is_whole") else set()
            case "budget":
                self.is_out_of_budget = True
            case "section":
                self.sections.append(data["_text"])
        return step
