"""From a file's bytes to passages. This runs apart from the worker, and needs no Django."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from semantic_text_splitter import TextSplitter

from research.knowledge.bm25 import scores_among
from research.knowledge.terms import terms_in
from research.reading.formats import read
from research.reading.protocol import Reading, Section, Unreadable

SHORT_PASSAGE, LONGEST_PASSAGE = 400, 1500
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
    passages = [
        Section(text, section.heading[-LONGEST_HEADING:], section.page)
        for section in reading.sections
        for text in _pieces_of(section.text)
    ]
    if not passages:
        raise Unreadable("It holds no text.")
    if len(passages) > MAX_PASSAGES:
        raise Unreadable(f"It makes more than {MAX_PASSAGES:,} passages. Split it.")
    return passages


def _pieces_of(text: str) -> Iterator[str]:
    """A paragraph stays whole unless it is too long, and short ones are joined."""
    piece = ""
    for paragraph in re.split(r"\n{2,}", text):
        joined = f"{piece}\n\n{paragraph}" if piece else paragraph
        if len(joined) <= LONGEST_PASSAGE:
            piece = joined
        elif len(paragraph) <= LONGEST_PASSAGE:
            yield piece
            piece = paragraph
        else:
            *whole, piece = TextSplitter(LONGEST_PASSAGE).chunks(joined) or [""]
            yield from whole
        if len(piece) >= SHORT_PASSAGE:
            yield piece
            piece = ""
    if piece:
        yield piece
