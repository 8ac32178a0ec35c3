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

_FENCE = re.compile(r"^ *```", re.MULTILINE)

ENTRY = struct.Struct("<3H")
"""A passage's number within its document or its block, the term's count, and all terms' count."""


@dataclass(frozen=True, slots=True)
class Cut:
    title: str
    passages: list[Section]
    entries: dict[str, bytes]
    """By term."""
    term_count: int


@dataclass(frozen=True, slots=True)
class Excerpts:
    title: str
    best: list[Section]
    is_whole: bool
    """Whether the page has no other passage."""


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


def excerpts_of(
    name: str, content: bytes, content_type: str, queries: list[str], language: str, most: int
) -> Excerpts:
    """The `most` passages that fit each query best."""
    reading = read(name, content, content_type, language)
    passages = _passages_in(reading)
    counts = [Counter(terms_in(f"{each.heading}\n{each.text}", language)) for each in passages]
    kept: dict[int, Section] = {}
    for query in queries:
        scores = scores_among(counts, set(terms_in(query, language)))
        ranked = sorted(range(len(passages)), key=scores.__getitem__, reverse=True)[:most]
        kept |= {index: passages[index] for index in ranked if scores[index]}
    best = list(kept.values()) or passages[:1]
    return Excerpts(reading.title, best, len(best) == len(passages))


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
        ends_inside_code = len(_FENCE.findall(piece)) % 2
        if len(piece) >= SHORT_PASSAGE and not ends_inside_code:
            yield piece
            piece = ""
    if piece:
        yield piece
