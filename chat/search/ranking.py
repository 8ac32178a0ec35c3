"""Rank a contact's messages by BM25, their neighbours' scores and their dates.

The weights were chosen on half of LoCoMo's conversations (`tests/bench/locomo.py`).
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from chat.search.index import EXACT
from tenants.lib.search.bm25 import idf, saturation
from tenants.lib.search.stop_words import stop_words
from tenants.lib.search.tokenizer import split_words, variant_terms, words_to_terms

MAX_TERMS = 64
EXACT_WEIGHT = 0.1
PREVIOUS_WEIGHT = 0.5
"""The share that a message gets of the score of the one before it, which it often answers."""
NEXT_WEIGHT = 0.3
SESSION_WEIGHT = 0.5
"""The share that a message gets of the best score in its session."""
DATE_FACTOR = 2.0

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTHS.split(), 1)}


class Match(NamedTuple):
    """How often a message has each of the query's terms, and how many terms it has in all."""

    counts: Counter[str]
    length: int


class Neighbours(NamedTuple):
    session_id: UUID
    created_at: datetime
    previous_id: UUID | None
    next_id: UUID | None


def query_terms(query: str, language: str) -> list[str]:
    """Return the query's terms without stop words, unless it has nothing else."""
    words = split_words(query, language)
    ignored = stop_words(words, language)
    words = [word for word in words if word not in ignored] or words
    terms = words_to_terms(words, language) + variant_terms(query, language)
    return list(dict.fromkeys(terms + [EXACT + word for word in words]))[:MAX_TERMS]


def keyword_scores(matches: Mapping[UUID, Match], message_count: int) -> dict[UUID, float]:
    holders = Counter(term for match in matches.values() for term in match.counts)
    weights = {
        term: idf(count, max(message_count, len(matches)))
        * (EXACT_WEIGHT if term.startswith(EXACT) else 1)
        for term, count in holders.items()
    }
    usual_length = sum(match.length for match in matches.values()) / (len(matches) or 1)
    return {
        message_id: sum(
            weights[term] * saturation(count, match.length, usual_length)
            for term, count in match.counts.items()
        )
        for message_id, match in matches.items()
    }


def rank(query: str, scores: Mapping[UUID, float], rows: Mapping[UUID, Neighbours]) -> list[UUID]:
    """Return the ids of `rows`, best first. Of two equal messages, the newer comes first."""

    def score_of(message_id: UUID | None) -> float:
        return scores.get(message_id, 0) if message_id else 0

    best: dict[UUID, float] = {}
    for message_id, row in rows.items():
        best[row.session_id] = max(best.get(row.session_id, 0), score_of(message_id))
    months, years = _named_dates(re.findall(r"\w+", query))

    def final_score(message_id: UUID) -> tuple[float, datetime]:
        row = rows[message_id]
        score = score_of(message_id) + SESSION_WEIGHT * best[row.session_id]
        score += PREVIOUS_WEIGHT * score_of(row.previous_id) + NEXT_WEIGHT * score_of(row.next_id)
        if row.created_at.month in months and (not years or row.created_at.year in years):
            score *= DATE_FACTOR
        return score, row.created_at

    return sorted(rows, key=final_score, reverse=True)


def _named_dates(words: Iterable[str]) -> tuple[set[int], set[int]]:
    """Return the English months and the years among the words. A lower-case "may" is a verb."""
    months, years = set(), set()
    for word in words:
        if word != "may" and word.lower() in _MONTH_NUMBERS:
            months.add(_MONTH_NUMBERS[word.lower()])
        elif re.fullmatch(r"20\d\d", word):
            years.add(int(word))
    return months, years
