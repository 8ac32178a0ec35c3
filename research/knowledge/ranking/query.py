"""Turn a question into keywords, each with the terms that can match it."""

from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from tenants.lib.search import tokenizer
from tenants.lib.search.stop_words import stop_words
from tenants.lib.search.tokenizer import split_words, stem, words_to_terms

MAX_KEYWORDS = 128
MAX_JOINED_PAIRS = 8
GENERAL_IMPORTANCE = 0.3

# These help to rank passages, but say little about a question's subject.
_GENERAL_WORDS = {
    "en": """able actually advance afternoon also another anywhere appreciate ask call come day else
        evening ever exactly explain find get give go good got happen help instead kind know let
        like long look lot make many may maybe mean morning much name need new often ok okay one
        people possible put question quick really say see show still take tell thing think today
        try type us use used usually want way went whether wonder work year yes yet""",
}


@dataclass(slots=True)
class Keyword:
    """One word of a question. A passage has it if it has one of `terms`, or all of `parts`."""

    terms: list[str]
    parts: list[str] = field(default_factory=list)
    word: str = ""
    """The word as it was typed, if it may be a typo. A code or a number never is."""
    importance: float = 1
    is_name: bool = False
    is_exact: bool = False
    """Whether its parts mean something else, as those of C# and 2.1.10 do."""
    needs_all_parts: bool = False
    """Whether one of its parts alone is no match, because the question has them as one word."""
    is_corrected: bool = False


def parse_query(question: str, language: str) -> list[Keyword]:
    """Return the question's keywords without stop words, unless it has only stop words.

    Words in capitals, such as WHO, US and SQL's WHERE, are not treated as stop words.
    """
    tokens = tokenizer.split_tokens(question.lower() if question.isupper() else question, language)
    words = split_words(question, language)
    ignored = stop_words(words, language) - {each.lower() for each in tokens if _is_acronym(each)}
    if ignored.issuperset(words) and all(map(str.isalpha, tokens)):
        ignored = set()
    compounds = tokenizer.spaced_compounds(question, language)

    keywords: dict[str, Keyword] = {}
    for position, token in enumerate(tokens):
        if tokenizer.is_unspaced(token):
            for term in words_to_terms([token], language):
                keywords[term] = Keyword([term])
        elif token.lower() not in ignored:
            keyword = keywords.setdefault(token.lower(), _keyword(token, ignored, language))
            keyword.is_name = position > 0 and token[0].isupper() and language != "de"
            if keyword.terms[0] in general_terms(language) and not _is_acronym(token):
                keyword.importance, keyword.word = GENERAL_IMPORTANCE, ""

    # The documents may write two words as one: website, XR2000, login.
    pairs = [(a, b) for a, b in pairwise(map(str.lower, tokens)) if a in keywords and b in keywords]
    pairs = [(a, b) for a, b in pairs if a.isalpha() and b.isalnum()]
    for phrase in [*pairs[:MAX_JOINED_PAIRS], *(each.split() for each in compounds)]:
        for word in keywords.keys() & phrase:
            keyword, joined = keywords[word], stem("".join(phrase), language)
            if ignored.isdisjoint(phrase):
                keyword.terms.append(joined)
            elif not keyword.parts:  # Only the joined term tells `log in` from `log`.
                keywords[word] = Keyword([joined], keyword.terms, importance=keyword.importance)
    if language == "vi":
        for term in words_to_terms(words, language):
            if " " in term:
                keywords[term] = Keyword([term], importance=GENERAL_IMPORTANCE)
    distinct = {keyword.terms[0]: keyword for keyword in keywords.values()}
    return list(distinct.values())[:MAX_KEYWORDS]


@cache
def general_terms(language: str) -> frozenset[str]:
    return frozenset(words_to_terms(_GENERAL_WORDS.get(language, "").split(), language))


def _keyword(token: str, ignored: set[str], language: str) -> Keyword:
    lower = token.lower()
    terms, words = tokenizer.whole_terms(lower, language), split_words(token, language)
    parts = []
    for word in words:
        if word not in ignored:
            parts += words_to_terms([word], language) + tokenizer.code_pieces(word, language)
    parts = [part for part in dict.fromkeys(parts) if part not in terms][:MAX_JOINED_PAIRS]
    is_number = len(words) > 1 and all(word.lstrip("v").isdigit() for word in words)
    is_word = words == [lower] and not _is_acronym(token) and not parts and not lower.isdigit()
    return Keyword(
        terms,
        parts,
        lower if is_word else "",
        is_exact=is_number or lower[-1] in "+#",
        needs_all_parts=lower.isalnum(),
    )


def _is_acronym(token: str) -> bool:
    return len(token) > 1 and token.isupper()
