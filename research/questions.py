"""Compare questions while ignoring case, spaces and punctuation."""

import re

from pipelines.runners.protocol import TRANSCRIPT_LABEL
from providers.protocol import Turn

_SENTENCES = re.compile("[?!\uff1f\uff01\u061f]")
_QUESTION = re.compile(
    "[?\uff1f\u061f\u00bf]"
    r"|^\W*(who|what|when|where|why|how|which|is|are|do|does|did|can|could|will|would)\b",
    re.IGNORECASE,
)
_FILE_PLACEHOLDER = re.compile(r"\[(?:image|audio|file): [^\[\]\n]*\]")
MAX_LENGTH = 2000


def question_text(turn: Turn) -> str:
    """Return the start of what a user wrote or said."""
    return turn.text.replace(TRANSCRIPT_LABEL, "").strip()[:MAX_LENGTH]


def without_file_placeholders(query: str) -> str:
    """Remove placeholders such as `[file: order.txt]`, unless the query has nothing else."""
    return _FILE_PLACEHOLDER.sub(" ", query).strip() or query


def looks_like_question(text: str) -> bool:
    """Return whether a text has a question mark, or begins like an English question."""
    return bool(_QUESTION.search(text))


def normalize_question(query: str) -> str:
    return "".join(filter(str.isalnum, query.casefold()))


def heading_matches_question(heading: str, question: str) -> bool:
    """Return whether a heading is this question, or lists it among others, as in an FAQ."""
    *sentences, _ = _SENTENCES.split(heading.rpartition(" > ")[2])
    asked = normalize_question(question)
    return bool(asked) and asked in map(normalize_question, [*sentences, "".join(sentences)])
