"""From a file's bytes to passages. This runs apart from the worker, and needs no Django."""

import struct
from collections import Counter, defaultdict
from dataclasses import dataclass

from semantic_text_splitter import TextSplitter

from research.knowledge.bm25 import scores_among
from research.knowledge.terms import terms_in
from research.reading.formats import read
from research.reading.protocol import Reading, Section, Unreadable

# A passage ends at the first paragraph's end after the lower figure, and else at a sentence's.
PASSAGE_CHARACTERS = (400, 1500)
MAX_PASSAGES = 20_000
LONGEST_HEADING = 300

ENTRY = struct.Struct("<3H")
"""A passage's number within its document or its block, the term's count, and all terms' count."""


@dataclass(frozen=True, slots=True)
class Cut:
    title: str
    passages: list[Section]
    entries: dict[str, bytes]
    """By term."""
    term_count: int


def cut_document(
    name: str, content: bytes, content_type: str, language: str, title: str, fallback_title: str
) -> Cut:
    reading = read(name, content, content_type, language)
    title = title or reading.title or fallback_title
    passages, total = _passages_in(reading), 0
    entries: dict[str, bytearray] = defaultdict(bytearray)
    for number, passage in enumerate(passages):
        terms = terms_in(in_context(title, passage.heading, passage.text), language)
        total += len(terms)
        for term, count in Counter(terms).items():
            entries[term] += ENTRY.pack(number, count, len(terms))
    return Cut(title, passages, {term: bytes(each) for term, each in entries.items()}, total)


def in_context(title: str, heading: str, text: str) -> str:
    """What a passage is found by."""
    title = title[:LONGEST_HEADING]
    return "\n".join(filter(None, ["" if title in heading else title, heading, text]))


def best_passages(reading: Reading, query: str, language: str, most: int) -> list[Section]:
    """Those that fit the query best, in the order of the page."""
    passages = _passages_in(reading)
    counts = [Counter(terms_in(f"{each.heading}\n{each.text}", language)) for each in passages]
    scores = scores_among(counts, set(terms_in(query, language)))
    ranked = sorted(range(len(passages)), key=lambda index: -scores[index])[:most]
    return [passages[index] for index in sorted(ranked) if scores[index] or index == ranked[0]]


def excerpts_of(
    name: str, content: bytes, content_type: str, query: str, language: str, most: int
) -> Reading:
    reading = read(name, content, content_type, language)
    return Reading(reading.title, best_passages(reading, query, language, most))


def _passages_in(reading: Reading) -> list[Section]:
    splitter = TextSplitter(PASSAGE_CHARACTERS)
    passages = [
        Section(text, section.heading[-LONGEST_HEADING:], section.page)
        for section in reading.sections
        for text in splitter.chunks(section.text)
    ]
    if not passages:
        raise Unreadable("It holds no text.")
    if len(passages) > MAX_PASSAGES:
        raise Unreadable(f"It makes more than {MAX_PASSAGES:,} passages. Split it.")
    return passages
