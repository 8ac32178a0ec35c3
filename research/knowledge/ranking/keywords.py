"""Score an index's passages for a question's keywords, and measure how much of it each covers."""

from dataclasses import dataclass
from typing import Any, Protocol

from research.knowledge.chunking import COUNT_BITS
from research.knowledge.ranking import spelling
from research.knowledge.ranking.query import GENERAL_IMPORTANCE, Keyword, general_terms
from tenants.lib.search.bm25 import idf, saturation
from tenants.lib.search.tokenizer import is_unspaced

MAX_TYPOS = 3
CORRECTED_WEIGHT = 0.8
CORRECTED_COVERAGE = 0.7
"""A corrected word is weak evidence, because it may be a real word that the base lacks."""
PARTS_WEIGHT = 0.7
"""A keyword's parts count less if some passage has it whole."""
HEADING_WEIGHT = 0.6
"""A term in a short heading closes this share of the gap to the term's highest possible score."""
SHORT_HEADING_TERMS = 3
PRIOR_PASSAGES = 100
"""Coverage assumes this many more passages, because in a tiny base every word seems common."""
UNKNOWN_WEIGHTS = 0.5, 1.2
"""The weight of a word that no passage has, in a tiny base and in a large one."""
UNKNOWN_NAME_FACTOR = 1.5
UNKNOWN_PAIR_FACTOR = 0.3
"""In a script without spaces, many pairs of characters are no word, and so are in no passage."""


@dataclass(frozen=True, slots=True)
class Postings:
    """The passages that have a term, as NumPy arrays of the parts of their entries."""

    numbers: Any
    counts: Any
    lengths: Any


class Index(Protocol):
    language: str
    size: int
    """An upper limit of the passages' numbers."""
    passage_count: int
    term_count: int

    def read(self, terms: list[str]) -> dict[str, Postings]: ...
    def terms_near(self, words: list[str]) -> set[str]: ...
    def is_outdated(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class Coverage:
    share: float
    """The part of the question that a passage has, from 0 to 1. Rare words count more."""
    words: float
    """How many of the question's keywords the passage has."""
    known: float
    """The part of the question that the base has anywhere, from 0 to 1."""


class KeywordMatches:
    def __init__(self, index: Index, keywords: list[Keyword]) -> None:
        self._index, self._keywords = index, keywords
        terms = {term for each in keywords for term in (*each.terms, *each.parts)}
        self._postings = index.read(sorted(terms)) if terms else {}
        self._correct_typos()

    def best(self, limit: int) -> dict[int, float]:
        """Map passage numbers to BM25 scores, best first, as fractions of the possible maximum."""
        import numpy  # Imported here to save memory in processes that never search.

        scores, max_score = numpy.zeros(self._index.size), 0.0
        for keyword in self._keywords:
            factor = CORRECTED_WEIGHT if keyword.is_corrected else 1
            terms = self._known(keyword.terms)
            if len(terms) > 1:
                either = numpy.zeros(self._index.size)
                for term in terms:
                    numbers = self._postings[term].numbers
                    either[numbers] = numpy.maximum(either[numbers], self._scores(term))
                scores += factor * either
            elif terms:
                scores[self._postings[terms[0]].numbers] += factor * self._scores(terms[0])
            if keyword.parts:
                scores += factor * (PARTS_WEIGHT if terms else 1) * self._scores_of_parts(keyword)
            max_score += max(map(self._idf, terms or keyword.terms))
            max_score += sum(map(self._idf, keyword.parts))
        found = scores.nonzero()[0]
        if len(found) > limit:
            found = found[scores[found] >= numpy.partition(scores[found], -limit)[-limit]]
        best = found[numpy.argsort(-scores[found], kind="stable")[:limit]]
        return {int(number): float(scores[number]) / max_score for number in best}

    def coverage(self, numbers: list[int]) -> dict[int, Coverage]:
        import numpy

        def have(term: str) -> Any:
            postings = self._postings.get(term)
            return numpy.isin(numbers, postings.numbers if postings else [])

        if not (numbers and self._postings):
            return dict.fromkeys(numbers, Coverage(0, 0, 0))
        # An index from an older release has only the parts of C# and 2.1.10.
        exact = [each for each in self._keywords if each.is_exact]
        has_only_parts = bool(exact) and self._index.is_outdated()
        covered, words = numpy.zeros((2, len(numbers)))
        total = known = 0.0
        for keyword in self._keywords:
            credit = numpy.zeros(len(numbers))
            parts = keyword.parts if has_only_parts or not keyword.is_exact else []
            if parts:
                credit = numpy.mean([have(part) for part in parts], axis=0)
                # XR-3000 is not half of XR-2000.
                if keyword.needs_all_parts or not "".join(parts).isalpha():
                    credit = numpy.floor(credit)
            for term in self._known(keyword.terms):
                credit[have(term)] = 1
            weight = keyword.importance * self._rarity(keyword, parts)
            trust = CORRECTED_COVERAGE if keyword.is_corrected else 1
            covered += weight * credit * trust
            words += keyword.importance * credit * trust
            known += weight * trust * bool(self._holders_of(keyword, parts))
            total += weight
        rows = zip(numbers, covered.tolist(), words.tolist(), strict=True)
        return {n: Coverage(weight / total, count, known / total) for n, weight, count in rows}

    def _correct_typos(self) -> None:
        unknown = [each for each in self._keywords if not self._known(each.terms)]
        typos = [each for each in unknown if spelling.may_be_typo(each.word)][:MAX_TYPOS]
        if not typos:
            return
        vocabulary = self._index.terms_near([each.word for each in typos])
        language, terms = self._index.language, []
        for keyword in typos:
            if found := spelling.corrections(keyword.word, vocabulary, language):
                keyword.terms, keyword.is_corrected = found, True
                if general_terms(language).issuperset(found):
                    keyword.importance = GENERAL_IMPORTANCE
            elif found := spelling.split_in_two(keyword.word, vocabulary, language):
                keyword.parts, keyword.is_corrected = found, True
            terms += found
        if terms:
            self._postings |= self._index.read(terms)

    def _known(self, terms: list[str]) -> list[str]:
        return [term for term in dict.fromkeys(terms) if term in self._postings]

    def _holders(self, term: str) -> int:
        postings = self._postings.get(term)
        return min(len(postings.numbers), self._index.passage_count) if postings else 0

    def _holders_of(self, keyword: Keyword, parts: list[str]) -> int:
        return max(map(self._holders, keyword.terms)) or min(map(self._holders, parts), default=0)

    def _idf(self, term: str) -> float:
        return idf(self._holders(term), self._index.passage_count)

    def _scores(self, term: str) -> Any:
        postings, index = self._postings[term], self._index
        counts, heading_terms = postings.counts % 2**COUNT_BITS, postings.counts >> COUNT_BITS
        share = saturation(counts, postings.lengths, index.term_count / index.passage_count)
        shortness = SHORT_HEADING_TERMS / heading_terms.clip(SHORT_HEADING_TERMS)
        share += (1 - share) * HEADING_WEIGHT * shortness**0.5 * (heading_terms > 0)
        return self._idf(term) * share

    def _scores_of_parts(self, keyword: Keyword) -> Any:
        import numpy

        scores, found = numpy.zeros(self._index.size), numpy.zeros(self._index.size, "u1")
        for term in self._known(keyword.parts):
            scores[self._postings[term].numbers] += self._scores(term)
            found[self._postings[term].numbers] += 1
        return scores * (found == len(set(keyword.parts))) if keyword.needs_all_parts else scores

    def _rarity(self, keyword: Keyword, parts: list[str]) -> float:
        """Return 1 for a keyword that one passage has, and less for a more common one."""
        passages = self._index.passage_count + PRIOR_PASSAGES
        if holders := self._holders_of(keyword, parts):
            return idf(holders, passages) / idf(1, passages)
        # The larger a base is, the more it means that a word is nowhere in it.
        in_tiny, in_large = UNKNOWN_WEIGHTS
        weight = in_large - (in_large - in_tiny) * PRIOR_PASSAGES / passages
        if is_unspaced(keyword.terms[0]):
            return weight * UNKNOWN_PAIR_FACTOR
        return weight * (UNKNOWN_NAME_FACTOR if keyword.is_name else 1)
