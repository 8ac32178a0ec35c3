"""The sources that an answer may cite. Each passage that is used is stored as a `source` step."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from yarl import URL

TRACKING_PARAMETERS = ("utm_", "fbclid", "gclid", "msclkid", "mc_cid", "mc_eid", "igshid")


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    place: str = ""
    passage_id: str = ""
    is_markdown: bool = False


@dataclass(frozen=True, slots=True)
class Source:
    number: int
    title: str
    url: str
    """Empty for an uploaded document."""
    engine: str
    document_id: str = ""
    authors: list[str] = field(default_factory=list)
    published: str = ""
    passages: list[Excerpt] = field(default_factory=list)


def sources_from_steps(steps: Iterable[Any]) -> dict[int, Source]:
    """Return the sources that these steps recorded, keyed and sorted by number."""
    sources: dict[int, Source] = {}
    for step in steps:
        if is_source_step(step):
            add_source(sources, step.data)
    return dict(sorted(sources.items()))


def is_source_step(step: Any) -> bool:
    """Return whether a step records a source. A plugin's runner may use the same kind."""
    needed = {*Source.__slots__, "passage", "place", "passage_id"} - {"passages"}
    return bool(step.kind == "source" and needed <= step.data.keys())


def add_source(sources: dict[int, Source], data: dict[str, Any]) -> None:
    source_fields = {name: data[name] for name in Source.__slots__ if name != "passages"}
    source = sources.setdefault(data["number"], Source(**source_fields))
    is_markdown = data.get("is_markdown", False)  # Older steps do not have it.
    source.passages.append(Excerpt(data["passage"], data["place"], data["passage_id"], is_markdown))


def canonical_url(url: str) -> str:
    """Return a key that is the same for all variants of a page's URL. It may not be fetchable."""
    try:
        parsed = URL(url)
        host = (parsed.host or "").removeprefix("www.").rstrip(".")
        port = "" if parsed.is_default_port() else f":{parsed.port}"
    except ValueError:
        return url
    query = sorted(
        pair for pair in parsed.query.items() if not pair[0].startswith(TRACKING_PARAMETERS)
    )
    return f"{host}{port}{parsed.path.rstrip('/')}{URL().with_query(query)}"
