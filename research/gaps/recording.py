"""Record that the documents did not cover an attempt's question."""

import hashlib
import logging
from uuid import UUID

from pipelines.runners.protocol import Prompt
from research.knowledge.search import load_bases
from research.models import MAX_QUESTION_LENGTH, KnowledgeGap
from research.questions import question_text
from research.small_talk import is_small_talk, without_politeness
from tenants.jobs.event_loop import in_unit
from tenants.lib.search.tokenizer import tokenize
from tenants.lib.text import sanitize_for_postgres

# Articles and auxiliary verbs, which do not change what is asked. "s" is left of "what's".
_IGNORED_WORDS = frozenset(
    {"a", "an", "the", "is", "are", "s", "do", "does", "any"}
    | {"der", "die", "das", "ein", "eine", "le", "la", "les", "l", "un", "une", "el", "los", "las"}
)

logger = logging.getLogger(__name__)


async def record_gap(prompt: Prompt, subject: str = "") -> None:
    """Record the question once for its attempt, unless it is small talk. This never raises.

    `subject` is the title of the document that a follow-up is about. The earlier question is not
    stored, because erasing its message would not remove it from this row.
    """
    question = " ".join(question_text(prompt.question).split())
    if prompt.caller.is_test or is_small_talk(question):
        return
    question = (f"{subject[:100]}: {question}" if subject else question)[:MAX_QUESTION_LENGTH]
    claim = prompt.caller.claim
    try:
        await in_unit(claim.context, _store, prompt, sanitize_for_postgres(question))
    except Exception:  # The reply matters more than the gap.
        logger.exception("The knowledge gap of attempt %s was not recorded", claim.work_id)


def gap_key(question: str, language: str) -> UUID:
    """Return a key that ignores case, punctuation, word order, inflection and politeness."""
    words = [word for word in without_politeness(question).split() if word not in _IGNORED_WORDS]
    terms = sorted(set(tokenize(" ".join(words), language)))
    return UUID(bytes=hashlib.sha256(" ".join(terms).encode()).digest()[:16], version=4)


def _store(prompt: Prompt, question: str) -> None:
    if bases := load_bases(prompt.pipeline.knowledge_bases):
        key = gap_key(question, min(bases, key=lambda base: base.created_at).language)
        gap = KnowledgeGap(attempt_id=prompt.caller.claim.work_id, key=key, question=question)
        KnowledgeGap.objects.bulk_create([gap], ignore_conflicts=True)
