"""The relevance floor, which decides whether a passage may answer a question at all.

A score only orders one search's passages, so the floor uses measures that mean the same in every
base. `tests/bench/research.py` measures the effect of its constants.
"""

from research.knowledge.ranking.keywords import Coverage

KEYWORD_FLOOR = 1.05
HYBRID_FLOOR = 0.92
SIMILARITY_FLOOR = 0.33
FACTORS = {"normal": 1, "low": 0.7, "off": 0}
"""What each value of a base's `relevance_floor` multiplies the floors by."""


def is_relevant(coverage: Coverage, similarity: float | None, setting: str) -> bool:
    """`similarity` is 0 for unrelated texts and 1 for equal ones, or None if it is unknown."""
    if not (factor := FACTORS.get(setting, 1)):
        return True
    if similarity is None:
        # A long question is rarely covered whole, but several of its words are no accident.
        evidence = coverage.share + 0.2 * min(coverage.words, 3) + 0.4 * coverage.known
        return evidence >= KEYWORD_FLOOR * factor
    evidence = coverage.share + 0.05 * min(coverage.words, 2) + 2 * max(similarity, 0)
    # Missing keywords say nothing about a question in other words, or in another language.
    by_meaning_alone = similarity >= (SIMILARITY_FLOOR + 0.3 * coverage.known) * factor
    return by_meaning_alone or evidence >= HYBRID_FLOOR * factor
