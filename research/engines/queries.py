"""A query is a user's or a model's text. No part of it may act as an engine's operator."""

import regex

_WORD = regex.compile(r"\w+(?:[-.'\N{RIGHT SINGLE QUOTATION MARK}]\w+)*(?:\+\+|#)?")
_BOOLEAN = regex.compile(r"\b(?:AND|OR|NOT|ANDNOT)\b")
_FIELD_COLON = regex.compile(r"(?<=[a-zA-Z]):(?![:\s]|//)")  # Not those of std::map or https://.
_PREFIX = regex.compile(r"(?<!\S)(?:[!:<]|-(?!\d))+")
_FILLER = frozenset(
    regex.findall(
        r"\w+",
        """a about an and any are as at be been between but by can could describe did do does
        explain for from had has have how i if in into is it its many me much my of on or our
        please should so some tell than that the their them there these they this those to us was
        we were what when where which who whom whose why will with would you your""",
    )
)


def prose(query: str) -> str:
    """For an engine that takes sentences: without `!bang`, `:lang`, `<3`, `-word` and `site:`."""
    return " ".join(_PREFIX.sub("", _FIELD_COLON.sub(" ", _without_booleans(query))).split())


def keywords(query: str, *, english: bool = True) -> list[str]:
    """For an engine that matches words: each once, without the filler of an English question."""
    words = list({word.lower(): word for word in _WORD.findall(_without_booleans(query))}.values())
    return [word for word in words if not (english and _is_filler(word))] or words


def shortened(query: str, length: int) -> str:
    """Cut between words, if there is more than one."""
    if len(query) <= length:
        return query
    return query[: length + 1].rpartition(" ")[0] or query[:length]


def _without_booleans(query: str) -> str:
    return _BOOLEAN.sub(lambda match: match[0].lower(), query)


def _is_filler(word: str) -> bool:
    acronym = len(word) > 1 and word.isupper()  # Such as WHO, US and IT.
    return word.lower() in _FILLER and not acronym
