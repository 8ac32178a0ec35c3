"""Parse a file and chunk it into passages. This runs in a subprocess, without Django."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from semantic_text_splitter import TextSplitter

from research.parsers.formats import read
from research.parsers.protocol import ParsedDocument, ParseWarning, Section, Unreadable
from research.parsers.tables.splitting import split_tables
from tenants.lib.search.bm25 import score_passages
from tenants.lib.search.tokenizer import split_words, tokenize, variant_terms, words_to_terms

MIN_PASSAGE_LENGTH, MAX_PASSAGE_LENGTH = 400, 1500
MAX_PASSAGES = 20_000
MAX_HEADING_LENGTH = 300
MIN_PART_LENGTH = 50

_FENCE = re.compile(r"^ *```", re.MULTILINE)
_PART_BOUNDARY = re.compile(r"\n\n|\n(?=[|*-] )")

ENTRY = struct.Struct("<3H")
"""An index entry: the passage's number, the term's count in it, and its total number of terms.

The number is relative to the document here, and relative to the block once it is stored.
"""
COUNT_BITS = 11
"""The count's higher bits hold the heading's number of terms, if the term is in the heading."""
_MAX_COUNT, _MAX_HEADING_TERMS = 2**COUNT_BITS - 1, 2 ** (16 - COUNT_BITS) - 1

# The address of `label (https://address)`, or any target of a Markdown link.
_LINK_ADDRESS = re.compile(
    r"(?:(?<=\])\(|(?<=\S) \((?=https?://))(?:https?://([^\s/()?#]+))?(?:[^\s()]|\([^\s()]*\))*+\)"
)


@dataclass(frozen=True, slots=True)
class ChunkedDocument:
    title: str
    passages: list[Section]
    entries: dict[str, bytes]
    """The packed index entries of each term."""
    term_count: int
    warnings: list[ParseWarning] = field(default_factory=list)
    language: str = ""


@dataclass(frozen=True, slots=True)
class Excerpts:
    title: str
    best: list[Section]
    is_complete: bool
    """Whether `best` contains all of the page's passages."""
    warnings: list[ParseWarning] = field(default_factory=list)


def chunk_document(
    name: str,
    content: bytes,
    content_type: str,
    language: str,
    title: str,
    fallback_title: str,
    url: str = "",
) -> ChunkedDocument:
    reading = read(name, content, content_type, language, url)
    title = title or reading.title or fallback_title
    passages, total = _split_into_passages(reading), 0
    entries: dict[str, bytearray] = defaultdict(bytearray)
    for number, passage in enumerate(passages):
        # A document's title is the heading of the text that it starts with.
        heading = passage.heading.rpartition(" > ")[2] or ("" if number else title)
        counts, length = _count_terms(title, heading, passage, language)
        total += length
        for term, count in counts.items():
            entries[term] += ENTRY.pack(number, count, length)
    return ChunkedDocument(
        title,
        passages,
        {term: bytes(each) for term, each in entries.items()},
        total,
        reading.warnings,
    )


def _count_terms(
    title: str, own_heading: str, passage: Section, language: str
) -> tuple[dict[str, int], int]:
    """Return a passage's packed counts and its length. Variants and links' hosts add no length."""
    text = indexed_text(title, passage.heading, passage.text)
    terms = words_to_terms(split_words(text, language), language)
    hosts = " ".join(sorted(set(_LINK_ADDRESS.findall(passage.text))))
    found = Counter([*terms, *variant_terms(text, language)])
    counts = dict.fromkeys(tokenize(hosts, language), 1)
    counts |= {term: min(count, _MAX_COUNT) for term, count in found.items()}
    in_heading = tokenize(own_heading[:MAX_HEADING_LENGTH], language)
    for term in counts.keys() & in_heading:
        counts[term] |= min(len(in_heading), _MAX_HEADING_TERMS) << COUNT_BITS
    return counts, len(terms)


def indexed_text(title: str, heading: str, text: str) -> str:
    """Return the text that is indexed for a passage: with its headings, without link addresses."""
    title, text = title[:MAX_HEADING_LENGTH], _LINK_ADDRESS.sub("", text)
    return "\n".join(filter(None, ["" if title in heading else title, heading, text]))


def indexed_parts(title: str, heading: str, text: str) -> list[str]:
    """Return `indexed_text()` for each paragraph, table row and list item of a passage."""
    parts = [""]
    for part in _PART_BOUNDARY.split(text):
        if len(parts[-1]) >= MIN_PART_LENGTH and len(part) >= MIN_PART_LENGTH // 2:
            parts.append("")
        parts[-1] += f"\n{part}"
    return [indexed_text(title, heading, part.strip()) for part in parts]


def best_excerpts(
    name: str,
    content: bytes,
    content_type: str,
    queries: list[str],
    language: str,
    most: int,
    url: str = "",
) -> Excerpts:
    """Parse a file and return up to `most` best-matching passages for each query."""
    reading = read(name, content, content_type, language, url)
    passages = _split_into_passages(reading)
    counts = [Counter(tokenize(f"{each.heading}\n{each.text}", language)) for each in passages]
    kept: dict[int, Section] = {}
    for query in queries:
        scores = score_passages(counts, set(tokenize(query, language)))
        ranked = sorted(range(len(passages)), key=scores.__getitem__, reverse=True)[:most]
        kept |= {index: passages[index] for index in ranked if scores[index]}
    best = list(kept.values()) or passages[:1]
    return Excerpts(reading.title, best, len(best) == len(passages), reading.warnings)


def _split_into_passages(reading: ParsedDocument) -> list[Section]:
    passages = [
        Section(text, section.heading[-MAX_HEADING_LENGTH:], section.page)
        for section in reading.sections
        for text in _chunks(section.text)
    ]
    if not passages:
        raise Unreadable("The file has no text.")
    if len(passages) > MAX_PASSAGES:
        raise Unreadable(f"The file has more than {MAX_PASSAGES:,} passages. Split it up.")
    return passages


def _chunks(text: str) -> Iterator[str]:
    """Split text into chunks. Short paragraphs are joined, and only very long ones are split."""
    chunk = ""
    for header, paragraph in split_tables(re.split(r"\n{2,}", text), MAX_PASSAGE_LENGTH):
        joined = f"{chunk}\n\n{paragraph}" if chunk else header + paragraph
        if len(joined) <= MAX_PASSAGE_LENGTH:
            chunk = joined
        elif len(paragraph) <= MAX_PASSAGE_LENGTH:
            yield chunk
            chunk = header + paragraph
        else:
            *whole, chunk = TextSplitter(MAX_PASSAGE_LENGTH).chunks(joined) or [""]
            yield from whole
        ends_inside_code = len(_FENCE.findall(chunk)) % 2
        if len(chunk) >= MIN_PASSAGE_LENGTH and not ends_inside_code:
            yield chunk
            chunk = ""
    if chunk:
        yield chunk
