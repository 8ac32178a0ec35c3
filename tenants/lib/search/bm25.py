"""Okapi BM25 scoring, with Lucene's inverse document frequency and the standard constants."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

K1, B = 1.2, 0.75


def idf(holders: int, passages: int) -> float:
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def saturation(count: Any, length: Any, usual_length: float) -> Any:
    """Return the term frequency factor, from 0 to 1. This accepts numbers or NumPy arrays."""
    return count / (count + K1 * (1 - B + B * length / usual_length))


def score_passages(passages: Sequence[Counter[str]], terms: set[str]) -> list[float]:
    """Score passages that are not in an index, such as those of one fetched page."""
    lengths = [counts.total() for counts in passages]
    usual_length = sum(lengths) / len(passages) if any(lengths) else 1
    weights = {t: idf(sum(t in counts for counts in passages), len(passages)) for t in terms}
    return [
        sum(weight * saturation(counts[t], length, usual_length) for t, weight in weights.items())
        for counts, length in zip(passages, lengths, strict=True)
    ]
