"""Detect a document's language. This runs in a subprocess, without Django."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from research.knowledge.chunking import ChunkedDocument, chunk_document

SAMPLES = 20
MIN_SAMPLE_BYTES = 80
MIN_CONFIDENCE = 0.8
MIN_SHARE = 0.7


def chunk_and_detect_language(*arguments: Any) -> ChunkedDocument:
    """Return `chunk_document(*arguments)` with its `language` set."""
    cut = chunk_document(*arguments)
    return replace(cut, language=detect_language([each.text for each in cut.passages]))


def detect_language(passages: Sequence[str]) -> str:
    """Return an ISO 639-1 code, or an empty string if the text is short, mixed or not prose."""
    # Bytes are counted, because a Chinese character says more than a Latin letter.
    long = [text for text in passages if len(text.encode()) >= MIN_SAMPLE_BYTES]
    count = min(len(long), SAMPLES)
    samples = [long[index * len(long) // count] for index in range(count)]
    votes: Counter[str] = Counter()
    for text in samples:
        language, confidence = _identifier().classify(text)
        votes[language if confidence >= MIN_CONFIDENCE else ""] += len(text.encode())
    for language, size in votes.most_common(1):
        if size >= MIN_SHARE * votes.total():
            return language
    return ""


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # Only two-letter codes are valid for a base. A dialect then counts as its nearest language.
    identifier.set_languages([code for code in identifier.labels if len(code) == 2])
    return identifier
