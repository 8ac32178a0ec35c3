"""Measure knowledge bases through the REST API of a real deployment, and `search_history`."""

import argparse
import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from research import local_embeddings
from tests.bench import search_accuracy
from tests.bench.processes import CpuMeter, memory_megabytes
from tests.support.deployment import Deployment

SEARCHES = 300


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.research", description=__doc__)
    add = parser.add_argument
    add("--questions", type=Path, help="a file in SQuAD's format, to measure accuracy")
    add("--language", default="en", help="of that file (default: en)")
    add("--translated", type=Path, help="the same questions in another language")
    add("--manual", action="store_true", help="ask the labelled questions about the manual")
    add("--embeddings", action="store_true", help="repeat --questions and --manual with the model")
    add("--pages", type=Path, help="a folder of HTML pages, to measure speed")
    add("--copies", type=int, default=10, help="how often to index them in all (default: 10)")
    add("--locomo", type=Path, help="LoCoMo's zip or JSON file, to measure search_history")
    options = parser.parse_args()
    needs_deployment = options.questions or options.manual or options.pages
    if not (needs_deployment or options.locomo):
        parser.error("give --questions, --manual, --pages or --locomo")
    if options.locomo and not options.locomo.is_file():
        parser.error(f"--locomo: {options.locomo} is not a file")
    if options.translated and not options.questions:
        parser.error("--translated needs --questions")

    if options.locomo:  # This one sets Django up with its own database, so it has its own process.
        subprocess.run([sys.executable, "-m", "tests.bench.locomo", options.locomo], check=True)
    if not needs_deployment:
        return

    models = {name: value for name, value in os.environ.items() if name == "MANYROOM_MODELS_DIR"}
    out = sys.stdout
    with redirect_stdout(sys.stderr), Deployment(**models) as deployment:
        for row in _measure(deployment, options):
            print(json.dumps(row), file=out, flush=True)


def _measure(deployment, options):
    api, language = deployment.api, options.language
    if options.manual:
        for model in ["", local_embeddings.NAME][: 1 + options.embeddings]:
            yield from search_accuracy.manual(api, model)
    if options.questions:
        articles = json.loads(options.questions.read_bytes())["data"]
        for model in ["", local_embeddings.local_model_for(language)][: 1 + options.embeddings]:
            yield from search_accuracy.own_paragraph(api, articles, language, model)
            yield from search_accuracy.declining(api, articles, language, model)
        if options.translated:
            translated = json.loads(options.translated.read_bytes())["data"]
            for model in ("", local_embeddings.MULTILINGUAL_NAME):
                yield search_accuracy.across_languages(api, articles, translated, language, model)
    if options.pages:
        yield from speed(deployment, sorted(options.pages.glob("*.html")), options.copies)


def speed(deployment, pages, copies):
    api = deployment.api
    base = api.create("/knowledge-bases", name="Speed")["id"]
    chat, questions, indexed = api.new_session(), None, 0
    for total in dict.fromkeys([1, copies]):
        batch, cpu, began = pages * (total - indexed), CpuMeter(deployment), time.perf_counter()
        with _watching(deployment, chat) as (megabytes, replies):
            with ThreadPoolExecutor(2) as threads:
                list(
                    threads.map(lambda page: api.upload(base, page.name, page.read_bytes()), batch)
                )
            state = search_accuracy.await_indexing(api, base)
        seconds, cpu_seconds, indexed = time.perf_counter() - began, cpu.seconds(), total
        questions = questions or _questions_on(api, base)
        api.search(base, "warm")
        searches = [_timed(api.search, base, question) for question in questions]
        rng = random.Random(0)
        typos = [_timed(api.search, base, search_accuracy.with_typo(q, rng)) for q in questions]
        with deployment.database() as database:
            (size,) = database.execute("SELECT pg_database_size(current_database())").fetchone()
        yield {
            "pages": state["documents"]["ready"],
            "passages": state["passage_count"],
            "pages_per_second": round(len(batch) / seconds, 1),
            "cpu_ms_per_page": {k: round(1000 * v / len(batch), 1) for k, v in cpu_seconds.items()},
            "peak_memory_mb": round(max(megabytes)),
            "database_mb": round(size / 1e6),
            "chat_reply_ms_meanwhile": _percentiles(replies),
            "search_ms": _percentiles(searches),
            "search_with_typo_ms": _percentiles(typos),
        }


def _questions_on(api, base):
    """Return search queries: half are page titles, and half are the first 12 words of a passage."""
    rng, questions = random.Random(0), []
    documents = sorted(api.documents(base), key=lambda document: document["name"])
    for document in rng.choices(documents, k=SEARCHES // 2):
        passages = api.get(f"/knowledge-bases/{base}/documents/{document['id']}/passages")
        words = rng.choice(passages["results"])["text"].split()
        questions += [document["title"], " ".join(words[:12])]
    return questions


@contextmanager
def _watching(deployment, chat):
    """Sample the memory, and time an echo reply in the same workspace, once a second."""
    megabytes, replies, done = [], [], threading.Event()

    def watch():
        with deployment.api.socket(chat, deployment.api.get(f"/sessions/{chat}")["last_seq"]) as s:
            while not (done.wait(1) and replies):
                megabytes.append(memory_megabytes(deployment))
                echo = {"type": "message.send", "data": {"text": "ping"}}
                replies.append(_timed(lambda: (s.ask(echo), s.until("attempt.completed"))))  # noqa: B023

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield megabytes, replies
        finally:
            done.set()
        watching.result()


def _timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - began)


def _percentiles(times):
    ordered = sorted(times)
    return {
        name: round(ordered[int(at * len(times))]) for name, at in {"p50": 0.5, "p95": 0.95}.items()
    }


if __name__ == "__main__":
    main()
