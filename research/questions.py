"""Whether two wordings are the same question."""

import re

_SENTENCES = re.compile("[?!\uff1f\uff01\u061f]")


def gist_of(query: str) -> str:
    return "".join(filter(str.isalnum, query.casefold()))


def asks(heading: str, question: str) -> bool:
    """Whether a heading is that very question, or lists it, as in an FAQ."""
    *sentences, _ = _SENTENCES.split(heading.rpartition(" > ")[2])
    return gist_of(question) in map(gist_of, sentences)
