"""Compare questions while ignoring case, spaces and punctuation."""

import re

from pipelines.runners.protocol import TRANSCRIPT_LABEL
from providers.protocol import Turn

_SENTENCES = re.compile("[?!\uff1f\uff01\u061f]")
MAX_LENGTH = 2000


def question_text(turn: Turn) -> str:
    """Return the start of what a user wrote or said."""
    return turn.text.replace(TRANSCRIPT_LABEL, "").strip()[:MAX_LENGTH]


def normalize_question(query: str) -> str:
    return "".join(filter(str.isalnum, query.casefold()))


def heading_matches_question(heading: str, question: str) -> bool:
    """Return whether a heading is this question, or lists it among others, as in an FAQ."""
    *sentences, _ = _SENTENCES.split(heading.rpartition(" > ")[2])
    asked = normalize_question(question)
    return bool(asked) and asked in map(normalize_question, [*sentences, "".join(sentences)])
