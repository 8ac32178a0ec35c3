"""Find the passages for a question that may depend on the turns before it, without a model."""
# ruff: noqa: RUF001

from collections.abc import Sequence

import regex

from providers.protocol import Turn
from research.knowledge.search import Matches
from research.models import KnowledgeBase
from research.questions import question_text
from research.search.knowledge import search_relevant
from research.small_talk import is_small_talk, without_politeness
from tenants.context import ExecutionContext
from tenants.lib.search.tokenizer import tokenize

EARLIER_QUESTIONS = 4
EARLIER_QUESTION_LENGTH = 300
MAX_FOLLOW_UP_WORDS = 3
"""A question with more words of its own names its topic, even if it has a pronoun."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRONOUNS = _words("""
    it its that this they them their those these one ones he she him her his same
    es das dies dieser diese dieses davon dafur damit dazu ca cela celui celle il elle ils elles
    eso esto ese esa ello isso isto ele ela dele dela questo quello questa quella het dat dit
    он она оно они это этот эта его ее её их него нее неё них
""")
_CONNECTORS = _words("and but also so then or und aber et mais y pero e mas ma en maar а и но")
_FUNCTION_WORDS = _words("""
    a an the is are was were be do does did can could will would should have has i we you me my
    your s t to of for in on at with about what which who when where why how much many long more
    there any else not
    der die den ein eine ist sind wie was wo wann warum viel ich sie fur mit
    le la les un une est c ce que qu quel quelle combien comment pourquoi pour de du je vous
    el los las una cuanto cual como donde cuando por para o os um uma quanto qual onde che come
    wat hoe hoeveel что как где когда почему сколько какой какая у в на для ли
""")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_UNSPACED_REFERENCE = regex.compile(
    "它|[这那這][个個些]|呢|^多少|それ|その|これ|그거|그것|그건|그럼"
)
_MAX_UNSPACED_LENGTH = 15


def _own_words(question: str) -> list[str]:
    ignored = _PRONOUNS | _CONNECTORS | _FUNCTION_WORDS
    return [word for word in without_politeness(question).split() if word not in ignored]


def refers_back(question: str) -> bool:
    """Return whether a question seems to leave its topic to the earlier turns."""
    words, own = without_politeness(question).split(), _own_words(question)
    if _UNSPACED.search(text := "".join(words)):
        return len(text) <= _MAX_UNSPACED_LENGTH and bool(_UNSPACED_REFERENCE.search(text))
    if _PRONOUNS.intersection(words):
        return len(own) <= MAX_FOLLOW_UP_WORDS
    continues = bool(_CONNECTORS.intersection(words[:1])) or words[1:2] == ["about"]
    return len(own) <= continues


def earlier_topic(question: Turn, history: Sequence[Turn]) -> str:
    """Return the quoted message, or else the earlier questions back to one that names a topic."""
    if question.quote:
        return regex.sub("<[^<>]*>", " ", question.quote)[:EARLIER_QUESTION_LENGTH]
    topic: list[str] = []
    for turn in reversed(history):
        text = question_text(turn)[:EARLIER_QUESTION_LENGTH] if turn.role == "user" else ""
        if text and not is_small_talk(text):
            topic.insert(0, text)
            if len(topic) == EARLIER_QUESTIONS or not refers_back(text):
                break
    return "\n".join(topic)


async def search_in_context(
    context: ExecutionContext, bases: Sequence[KnowledgeBase], question: str, topic: str, limit: int
) -> Matches:
    """Search for a question, together with the earlier `topic` if the question needs it."""
    alone = await search_relevant(context, bases, question, limit)
    own, refers = _own_words(question), refers_back(question)
    if not topic or is_small_talk(question) or not (refers or len(own) == 1):
        return alone
    together = await search_relevant(context, bases, f"{topic}\n{question}", limit)
    # The question may stand alone, as "Is it possible to pay by card?" does.
    may_stand_alone = not refers or (len(own) > 1 and bool(alone.best))
    if may_stand_alone:
        found_alone = {match.passage.id for match in alone.best}
        language = bases[0].language
        terms = set(tokenize(" ".join(own), language))
        best = [
            match
            for match in together.best
            if match.passage.id in found_alone
            or terms <= set(tokenize(f"{match.passage.heading} {match.passage.text}", language))
        ]
    else:
        # Words that the documents lack may have kept every passage below the relevance floor.
        first = topic.partition("\n")[0]
        best = together.best or (await search_relevant(context, bases, first, limit)).best
    unique = {match.passage.id: match for match in [*best, *(alone.best if own else ())]}
    return Matches(list(unique.values())[:limit], alone.warning or together.warning)
