"""Tokenize and stem text into search terms. After a change here, raise `INDEX_VERSION`.

An older index is searched until it is rebuilt, so a change should add terms and not alter any. The
message index is not rebuilt.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import regex
from Stemmer import Stemmer

MAX_TERM_LENGTH = 64

# Scripts that are written without spaces. Korean has spaces, but attaches particles to words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = r"[\p{L}\p{M}\p{N}]"
_SPACED = rf"[{_LETTER}--[{_UNSPACED}]]+"
_WORD = regex.compile(rf"(?V1)[{_LETTER}&&[{_UNSPACED}]]+|{_SPACED}(?:_+{_SPACED})*")
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]").match
_IS_SINGLE_CHARACTER_WORD = regex.compile(r"[\p{Han}\p{Hangul}]").match
_CHARACTERS = regex.compile(r"\X").findall
# Soft hyphens, joiners, and the marks that Hebrew, Arabic and Hindi often leave out.
_IGNORED = regex.compile(r"[\p{Cf}\u0591-\u05bd\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u093c]")
_OTHER_DIGIT = regex.compile(r"(?V1)[\p{Nd}--[0-9]]")
# Vietnamese has two conventions for placing the tone mark: hoà and hòa, thuỷ and thủy.
_EARLY_TONE = regex.compile(r"([ou])([\u0300\u0301\u0303\u0309\u0323])([aey])$")
_ACCENT = regex.compile(r"(?<=\p{Latin})\p{Mn}+")
_DOTLESS = str.maketrans("Iİ", "ıi")  # noqa: RUF001
_STEMMED_AS = {"nb": "no", "nn": "no", "hr": "sr", "bs": "sr", "ms": "id"}

_PLAIN = rf"{_SPACED}(?:_+{_SPACED})*"
_HYPHENS = r"\-\u2010"
# A token is a word, or words that punctuation joins, as in Wi-Fi, 2.1.10, C++ and .NET.
_TOKEN = regex.compile(
    rf"(?V1)[{_LETTER}&&[{_UNSPACED}]]+|(?:(?<![\w.])\.(?=[A-Za-z]))?{_PLAIN}"
    rf"(?:(?:[{_HYPHENS}.&]|(?<=\d)[,:/'\u2019](?=\d)){_PLAIN})*"
    r"(?:(?<=[A-Za-z])(?:\+\+|[+#](?![\p{L}\d+#])))?"
)
_NUMBER = regex.compile(rf"\d+(?:[{_HYPHENS}.,:/'\u2019]\d+)+")
_THOUSANDS = regex.compile(r"([1-9]\d{0,2}([.,'\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_DIGITS_OR_LETTERS = regex.compile(r"\d+|[^\d_]+").findall
# A space is optional in a model's name (XR 2000), in a large number, and in some verbs (log in).
_SPACED_COMPOUND = regex.compile(
    r"\b(?:[a-z]?[A-Z][A-Za-z]* \d+\b(?![.,]\d)|[1-9]\d{0,2}(?: \d{3})+\b|(?i:"
    r"(?:add|back|check|clean|drop|log|look|opt|pay|pick|plug|pop|roll|set|shut|sign|start|time|top)"
    r" (?:back|down|in|off|on|out|up))\b)"
)
_MAX_PIECES = 4
_PHONE_NUMBER_DIGITS = 7


def normalize(text: str, language: str) -> str:
    """Unify the spellings of each character, but keep its case."""
    text = _IGNORED.sub("", unicodedata.normalize("NFKC", text))
    if language in ("tr", "az"):
        text = text.translate(_DOTLESS)
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)


def split_words(text: str, language: str) -> list[str]:
    """Split text into lower-case words. A run of a script without spaces counts as one word."""
    return list(_WORD.findall(normalize(text, language).lower()))


def split_tokens(text: str, language: str) -> list[str]:
    """Split text into words in their own case. Words that punctuation joins stay together."""
    return list(_TOKEN.findall(normalize(text, language)))


def spaced_compounds(text: str, language: str) -> list[str]:
    """Return the text's phrases that are also written as one word, such as `log in`."""
    return [each.lower() for each in _SPACED_COMPOUND.findall(normalize(text, language))]


def is_unspaced(word: str) -> bool:
    return bool(_IS_UNSPACED(word))


def words_to_terms(words: Iterable[str], language: str) -> list[str]:
    terms: list[str] = []
    for word in words:
        if _IS_UNSPACED(word):
            terms += _bigrams(word)
        else:
            terms += _stems(word[:MAX_TERM_LENGTH], language)
    if language == "vi":  # Vietnamese puts spaces between syllables, and most words have two.
        terms += [f"{first} {second}" for first, second in pairwise(terms)]
    return terms


def tokenize(text: str, language: str) -> list[str]:
    return words_to_terms(split_words(text, language), language) + variant_terms(text, language)


def variant_terms(text: str, language: str) -> list[str]:
    """Return the terms for the text's other spellings, such as `wifi` for Wi-Fi."""
    text = normalize(text, language)
    terms: list[str] = []
    for token in _TOKEN.findall(text):
        if not token.isalpha():
            terms += token_variants(token.lower(), language)
    for words in _SPACED_COMPOUND.findall(text):
        terms.append(stem(words.replace(" ", "").lower(), language))
    return terms


@lru_cache(10_000)
def token_variants(token: str, language: str) -> tuple[str, ...]:
    """Return the terms that a lower-case token has besides those of its words."""
    if _IS_UNSPACED(token) or len(token) > MAX_TERM_LENGTH:
        return ()
    words = _WORD.findall(token)
    terms = [*whole_terms(token, language)]
    for word in words:
        terms += code_pieces(word, language)
    for number in _NUMBER.findall(token):
        terms += _number_terms(number)
        if number.count(".") > 1:  # Version 2.1.10 belongs to version 2.1.
            terms.append(".".join(number.split(".")[:2]))
    if len(words) > 2:  # Wi-Fi-enabled, XR-2000-B
        pairs = (pair for pair in pairwise(words) if not _joins_digits(*pair))
        terms += [stem("".join(pair), language) for pair in pairs]
    if len(words) > 1 and (ending := regex.search(r"\.[a-z]+$", token)):  # ASP.NET, prices.csv
        terms.append(ending[0])
    own = words_to_terms(words, language)
    return tuple(term for term in dict.fromkeys(terms) if term not in own)


def whole_terms(token: str, language: str) -> list[str]:
    """Return the terms that each stand for the whole of a lower-case token."""
    token = token[:MAX_TERM_LENGTH]
    if _NUMBER.fullmatch(number := token.removeprefix("v")):
        return _number_terms(number)
    words = _WORD.findall(token)
    if signs := token[len(token.rstrip("+#")) :]:
        return [words[-1] + signs]
    if token[0] == "." and len(words) == 1:
        return [token]
    joined = words[0]
    for before, word in pairwise(words):
        joined += f".{word}" if _joins_digits(before, word) else word
    return [stem(joined, language)]


def code_pieces(word: str, language: str) -> list[str]:
    """Split a code such as `xr2000` into its letters and digits. A digest is not split."""
    pieces = _DIGITS_OR_LETTERS(word)
    is_code = any(map(str.isdigit, pieces)) and 1 < len(pieces) <= _MAX_PIECES
    return [stem(piece, language) for piece in pieces] if is_code else []


def stem(word: str, language: str) -> str:
    return _stems(word[:MAX_TERM_LENGTH], language)[0]


def _joins_digits(before: str, after: str) -> bool:
    return before[-1].isdigit() and after[0].isdigit()


def _number_terms(number: str) -> list[str]:
    """Spell a number in one way, so that 1,299.00 is 1299, but 2.1.10 is not 2.10.1 or 21.10."""
    groups = regex.findall(r"\d+", number)
    if amount := _THOUSANDS.fullmatch(number):
        whole = amount[1].replace(amount[2], "")
        if amount[3]:
            return [f"{whole}.{amount[3]}".removesuffix(".00")]
        return [whole, ".".join(groups)]  # 1.250 is a thousand or a fraction, by country.
    if regex.fullmatch(r"\d+[.,]00", number):
        return [groups[0]]
    is_phone_number = "-" in number and len("".join(groups)) >= _PHONE_NUMBER_DIGITS
    return [".".join(groups), *(["".join(groups)] if is_phone_number else [])]


def _bigrams(run: str) -> list[str]:
    """Split text without spaces into character pairs, because its word boundaries are unknown."""
    characters = [each[:MAX_TERM_LENGTH] for each in _CHARACTERS(run)]
    pairs = [first + second for first, second in pairwise(characters)]
    return [*pairs, *filter(_IS_SINGLE_CHARACTER_WORD, characters)] if pairs else characters


@lru_cache(50_000)
def _stems(word: str, language: str) -> tuple[str, ...]:
    if "_" in word:  # An identifier is indexed both whole and by its parts.
        return (word, *(_stems(part, language)[0] for part in word.split("_") if part))
    if language == "en":  # The stemmers of other languages need the accents.
        word = _unaccented(word)
    elif language == "vi":
        decomposed = unicodedata.normalize("NFD", word)
        word = unicodedata.normalize("NFC", _EARLY_TONE.sub(r"\1\3\2", decomposed))
    try:
        # A stemmer is not thread-safe, so each call creates its own.
        word = Stemmer(_STEMMED_AS.get(language, language), 0).stemWord(word) or word
    except KeyError:
        # Accents are kept because they distinguish words, as in Vietnamese.
        return (word.casefold(),)
    return (_unaccented(word).casefold(),)


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))
