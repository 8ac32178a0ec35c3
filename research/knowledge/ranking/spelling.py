"""Find the terms of an index that a mistyped word may stand for."""

from collections import Counter
from itertools import islice

from tenants.lib.search.tokenizer import stem

MIN_LENGTH, MAX_LENGTH = 4, 24
# A shorter word with one other letter is mostly another word: cake, case.
MIN_LENGTH_FOR_WRONG_LETTER = 5
MIN_LENGTH_FOR_TWO_TYPOS = 9
MAX_CORRECTIONS = 4
_MAX_LETTERS = 40


def may_be_typo(word: str) -> bool:
    return MIN_LENGTH <= len(word) <= MAX_LENGTH and not any(map(str.isdigit, word))


def slips(word: str) -> list[str]:
    """Return the word, and the word with two letters swapped or with one left out."""
    swapped = [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)]
    shortened = [word[:i] + word[i + 1 :] for i in range(len(word))]
    return [word, *swapped, *(shortened if len(word) > MIN_LENGTH else [])]


def corrections(word: str, vocabulary: set[str], language: str) -> list[str]:
    """Return the terms of the words that are one typo from `word`, or two from a long word.

    The index holds stems, and a typo changes how a word is stemmed. So this makes each possible
    correction first, and then looks up its stem.
    """
    alike = (term for term in sorted(vocabulary) if term[0] in word and term.isalpha())
    counts = Counter("".join(islice(alike, 5000)) + word)
    letters = [letter for letter, _ in counts.most_common(_MAX_LETTERS)]
    spellings = slips(word)
    spellings += [word[:i] + new + word[i:] for i in range(len(word) + 1) for new in letters]
    if len(word) >= MIN_LENGTH_FOR_WRONG_LETTER:
        spellings += [word[:i] + new + word[i + 1 :] for i in range(len(word)) for new in letters]
    stems = dict.fromkeys(stem(spelling, language) for spelling in spellings)
    # A wrong letter can make an ending of a word's larger part, and leave only a short stem.
    shortest = min(len(stem(word, language)) - 1, max(3, len(word) // 2))
    found = [term for term in stems if term in vocabulary and len(term) >= shortest]
    if not found and len(own := stem(word, language)) >= MIN_LENGTH_FOR_TWO_TYPOS:
        found = _within_two_typos(own, vocabulary)
    return found[:MAX_CORRECTIONS]


def split_in_two(word: str, vocabulary: set[str], language: str) -> list[str]:
    """Return the terms of two words that make up this one, as in `helpdesk`, if there are any."""
    for at in range(3, len(word) - 2):
        if vocabulary.issuperset(halves := [stem(word[:at], language), stem(word[at:], language)]):
            return halves
    return []


def _within_two_typos(term: str, vocabulary: set[str]) -> list[str]:
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

    words = sorted(filter(str.isalpha, vocabulary))
    return [each for each, *_ in process.extract(term, words, scorer=OSA.distance, score_cutoff=2)]
