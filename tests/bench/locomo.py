"""Measure `search_history` on LoCoMo, beside plain BM25. `--locomo` of `research.py` runs this.

Each conversation is one contact, and each of its sessions is a session with its date. The first
speaker is the contact, and the second gives the replies.
"""

import json
import os
import re
import sys
import zipfile
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

import django
from django.test.utils import setup_test_environment

from tenants.lib.search.bm25 import score_passages
from tenants.lib.search.tokenizer import split_words, tokenize

FIRST = 5
BASELINES = {"plain_bm25": split_words, "stemmed_bm25": tokenize}


def read_conversations(path):
    """Return each conversation's sessions and questions, from either of LoCoMo's layouts."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if name.endswith(".json"))
            return [json.loads(archive.read(name)) for name in names]
    return [{**each["conversation"], "qa": each["qa"]} for each in json.loads(path.read_bytes())]


def sessions_in(conversation):
    for name, turns in conversation.items():
        if re.fullmatch(r"session_\d+", name):
            time = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
            yield time.replace(tzinfo=UTC), turns


def questions_in(conversation):
    """Yield each question that names a turn as its evidence, with those turns' ids."""
    known = {turn["dia_id"] for _, turns in sessions_in(conversation) for turn in turns}
    for each in conversation["qa"]:
        if evidence := known.intersection(re.findall(r"D\d+:\d+", " ".join(each["evidence"]))):
            yield each["question"], evidence


def store(tenant, conversation):
    """Store and index the turns. Return the last session, and each turn's id by its message's."""
    from chat.models import Message, Session
    from chat.search.indexing import index_batch
    from chat.sessions.events import append_message
    from chat.sessions.locking import lock_session

    bot, turn_ids = tenant.new_bot(), {}
    with tenant.unit() as unit:
        for number, (time, turns) in enumerate(sessions_in(conversation)):
            names = {"chat_id": str(number), "handle_name": f"s{number}"}
            row = Session.objects.create(bot_id=bot["id"], chat_type="person", **names)
            with lock_session(id=row.id) as session:
                for turn in turns:
                    author = {"role": Message.Role.ASSISTANT}
                    if turn["speaker"] == conversation["speaker_a"]:
                        author = {"role": Message.Role.USER, "sender_id": "contact"}
                    message = append_message(session, text=turn["text"], created_at=time, **author)
                    turn_ids[message.id] = turn["dia_id"]
        while index_batch(unit.now):
            pass
    return session, turn_ids


def measure(conversation):
    from chat.search.history import search_history
    from tests.support.tenant import Tenant
    from toolbox.protocol import ContactInfo

    tenant, totals = Tenant(), Counter()
    session, turn_ids = store(tenant, conversation)
    contact = ContactInfo(session.id, "contact", verified=True)
    turns = [turn for _, turns in sessions_in(conversation) for turn in turns]
    counts = {
        name: [Counter(split(turn["text"], "en")) for turn in turns]
        for name, split in BASELINES.items()
    }
    for question, evidence in questions_in(conversation):
        with tenant.unit():
            found = search_history(session, contact, question).messages
        rankings = {"search_history": [turn_ids[message.id] for message in found]}
        for name, split in BASELINES.items():
            scores = score_passages(counts[name], set(split(question, "en")))
            order = sorted(range(len(turns)), key=scores.__getitem__, reverse=True)
            rankings[name] = [turns[index]["dia_id"] for index in order[:FIRST]]
        totals["questions"] += 1
        totals.update({n: int(not evidence.isdisjoint(ids[:FIRST])) for n, ids in rankings.items()})
    return totals


def main(path):
    conversations = read_conversations(path)
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    setup_test_environment()  # The test client creates each workspace's bot.
    from django.conf import settings

    from config.runtime.servers import private_servers
    from tenants.db.connections import close_pool
    from tests.support.database_template import copy_migrated_database

    copy_migrated_database(settings.DATA_DIR)
    halves = defaultdict(Counter)
    with private_servers(settings.DATA_DIR):
        for number, conversation in enumerate(conversations):
            halves["held out" if number % 2 else "tuning"].update(measure(conversation))
        close_pool()
    for half, totals in {**halves, "all": sum(halves.values(), Counter())}.items():
        count = totals.pop("questions")
        shares = {name: round(100 * hits / count, 1) for name, hits in totals.items()}
        row = {"locomo": half, "questions": count, f"percent_with_evidence_in_{FIRST}": shares}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
