"""Measure how often a search finds the right passage, and how often it declines a question."""

import io
import json
import random
import re
import statistics
import string
import subprocess
import tarfile
import time
from pathlib import Path

# The questions were labelled on this commit's manual, so later edits do not move the figures.
MANUAL_COMMIT = "9311bc9"
MANUAL_QUESTIONS = Path(__file__).with_name("manual_questions")
RESULTS = 5


def own_paragraph(api, articles, language, model):
    """Each paragraph is one document, without its article's title."""
    base, wanted = _index(api, articles, language, model)
    questions, rng = _questions(articles), random.Random(0)
    yield _finding(api, base, wanted, questions, "own paragraph", model)
    mistyped = {key: with_typo(question, rng) for key, question in questions.items()}
    yield _finding(api, base, wanted, mistyped, "own paragraph, with one typo", model)


def across_languages(api, articles, translated, language, model):
    base, wanted = _index(api, articles, language, model)
    return _finding(api, base, wanted, _questions(translated), "translated questions", model)


def declining(api, articles, language, model):
    """Index every second article. The floor was tuned on half of the articles' questions."""
    base, wanted = _index(api, articles[::2], language, model)
    halves = {
        "tuning": [each for at, each in enumerate(articles) if at % 4 < 2],
        "other": [each for at, each in enumerate(articles) if at % 4 >= 2],
    }
    declined = {
        key: _is_declined(api.search(base, question, RESULTS))
        for key, question in _questions(articles).items()
    }
    for name, part in {"all": articles, **halves}.items():
        keys = _questions(part).keys()
        yield {
            **_labels(f"half of the articles removed, {name}", model, keys),
            "unanswerable_declined_percent": _percent(declined[k] for k in keys - wanted.keys()),
            "answerable_declined_percent": _percent(declined[k] for k in keys & wanted.keys()),
        }


def manual(api, model):
    """A passage is right if it is on a labelled page and contains that label's quotation."""
    base = api.create("/knowledge-bases", name="Manual", embedding_model=model)["id"]
    command = ["git", "archive", MANUAL_COMMIT, "docs", "README.md"]
    packed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        pages = {
            api.upload(base, Path(each.name).name, archive.extractfile(each).read())[
                "id"
            ]: each.name
            for each in archive
            if each.name.endswith(".md")
        }
    await_indexing(api, base)

    def is_right(match, answers):
        page, text = pages[match["document_id"]], " ".join(match["text"].split())
        return any(a["page"] == page and " ".join(a["quote"].split()) in text for a in answers)

    for half in ("tuning", "held_out"):
        if not (path := MANUAL_QUESTIONS / f"{half}.json").exists():
            continue
        labelled = json.loads(path.read_bytes())
        results = [api.search(base, each["question"], RESULTS) for each in labelled]
        found = [
            [is_right(match, each["answers"]) for match in matches]
            for each, matches in zip(labelled, results, strict=True)
        ]
        yield {
            **_labels(f"manual, {half}", model, labelled),
            "first_percent": _percent(any(each[:1]) for each in found),
            "within_three_percent": _percent(any(each[:3]) for each in found),
            "declined_percent": _percent(map(_is_declined, results)),
        }


def with_typo(question, rng):
    """Swap, drop, replace or add one letter, anywhere in one word of five letters or more."""
    if not (words := list(re.finditer(r"[^\W\d_]{5,}", question))):
        return question
    word = rng.choice(words)
    at, letter = rng.randrange(word.start(), word.end() - 1), rng.choice(string.ascii_lowercase)
    first, second = pair = question[at : at + 2]
    typos = [
        each for each in (second + first, second, letter + second, letter + pair) if each != pair
    ]
    return question[:at] + rng.choice(typos) + question[at + 2 :]


def await_indexing(api, base):
    while (state := api.get(f"/knowledge-bases/{base}"))["documents"]["pending"]:
        time.sleep(0.5)
    if failed := api.all(f"/knowledge-bases/{base}/documents?status=failed"):
        raise SystemExit(
            f"{len(failed)} failed, such as {failed[0]['title']}: {failed[0]['error']}"
        )
    return state


def _index(api, articles, language, model):
    """Return a new base, and the id of each question's document."""
    settings = {"language": language, "embedding_model": model}
    base, wanted = api.create("/knowledge-bases", name="Accuracy", **settings)["id"], {}
    for article in articles:
        for paragraph in article["paragraphs"]:
            document = api.add_document(base, paragraph["context"], title="-")
            wanted |= {asked["id"]: document for asked in paragraph["qas"]}
    await_indexing(api, base)
    return base, wanted


def _questions(articles):
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return {asked["id"]: asked["question"] for each in paragraphs for asked in each["qas"]}


def _finding(api, base, wanted, questions, work, model):
    results = {key: api.search(base, question, RESULTS) for key, question in questions.items()}
    found = [[m["document_id"] == wanted[key] for m in each] for key, each in results.items()]
    return {
        **_labels(work, model, questions),
        "first_percent": _percent(any(each[:1]) for each in found),
        "within_five_percent": _percent(map(any, found)),
        "declined_percent": _percent(map(_is_declined, results.values())),
    }


def _is_declined(matches):
    return not any(match["relevant"] for match in matches)


def _labels(work, model, questions):
    search = f"keywords and {model}" if model else "keywords"
    return {"work": work, "search": search, "questions": len(questions)}


def _percent(outcomes):
    return round(100 * statistics.mean(outcomes), 1)
