"""Tests of spellings, typos, headings, the relevance floor, and the upgrade of old indexes."""

import importlib.resources
import zlib

from django.apps import apps
from django.db import connection

from research.archiving import Documents
from research.knowledge import bases, chunking, indexing, keyword_index
from research.knowledge.chunking import chunk_document
from research.models import INDEX_VERSION, Document, Embedding
from tests.support.servers import embeds

# Each row has a passage, its nearest rival, and questions that must put the passage first.
SPELLINGS = [
    ("The XR-2000 ships in May", "XR-3000 costs 2000", ["XR2000", "xr 2000", "XR-2000"]),
    ("The QT500 ships in May", "QT-600 costs 500", ["QT-500", "QT 500"]),
    ("The ZB 70 ships in May", "ZB-80 costs 70", ["ZB70", "zb-70"]),
    ("Guests get Wi-Fi", "Guests get tea", ["wifi", "WiFi", "wi fi"]),
    ("Send an email", "Send a mail", ["e-mail"]),
    ("Release 2.1.10 fixes a leak", "Release 2.10.1", ["2.1.10", "v2.1.10", "release 2.1"]),
    ("We have a C# client too", "C++ client", ["C#", "c# client"]),
    ("It runs on ASP.NET servers", "Net prices", [".NET"]),
    ("You can log in with a passkey", "Read the log", ["login", "log in"]),
    ("The setup is short", "A tea set", ["set up"]),
    ("The sofa is $1,299.00 today", "299 for 1", ["1299", "1,299", "1 299"]),
    ("The lamp is 19,95 today", "95 for 19", ["19.95"]),
    ("Connect Telegram", "Connect Slack", ["telegarm", "elegram", "telegrram", "Talegram"]),
    ("The university is running", "The universal law", ["univeristy runnign"]),
    ("Ask the help desk", "A desk", ["helpdesk"]),
]


def add(tenant, base, *sections):
    text = "\n\n".join(f"## {heading}\n\n{text}" for heading, text in sections)
    document = tenant.upload(base, "-.md", text.encode())["id"]
    tenant.work()
    return document


def texts(tenant, base, question):
    return [each["text"] for each in tenant.search(base, question)]


def relevant(tenant, base, question):
    return [each["text"] for each in tenant.search(base, question) if each["relevant"]]


def test_other_spellings_and_typos_find_the_passage_but_no_code_is_corrected(
    tenant, base, monkeypatch
):
    add(tenant, base, *(("-", text) for right, rival, _ in SPELLINGS for text in (rival, right)))
    for right, _, questions in SPELLINGS:
        for question in questions:
            assert relevant(tenant, base, question)[:1] == [right], question
    assert relevant(tenant, base, "C#") == ["We have a C# client too"]
    for question in ("XR2001", "2.1.11", "1298", "F#", "QT501"):
        assert relevant(tenant, base, question) == [], question

    # In a large base, most blocks are read only by prefix.
    monkeypatch.setattr(keyword_index, "BLOCK", 2)
    large = tenant.create("/knowledge-bases", name="Large")["id"]
    add(tenant, large, *(("-", "Telegram" if at == 3 else "Tea") for at in range(20)))
    assert texts(tenant, large, "telegarm") == texts(tenant, large, "etlegram") == ["Telegram"]


def test_a_matching_heading_beats_a_passing_mention(tenant, base):
    long = "Send the parcel back, and we pay within a month. " * 8
    add(tenant, base, ("Gifts", "Gifts get no refunds."), ("Refunds", long), ("Tea", "It is hot."))
    assert texts(tenant, base, "refunds")[0] == long.strip()


def test_a_link_adds_only_its_host_and_no_length():
    def cut(text):
        return chunk_document("a.txt", text.encode(), "", "en", "-", "")

    plain = cut("Use this form now")
    for link in (
        "this form (https://shop.example/a/b_(c)?d=1)",
        "[this form](https://shop.example/a)",
    ):
        linked = cut(f"Use {link} now")
        assert linked.term_count == plain.term_count and link in linked.passages[0].text
        assert linked.entries.keys() - plain.entries.keys() == {
            *("shop", "exampl", "shopexampl", ".example")
        }


def test_the_floor_works_in_a_base_of_one_passage_and_can_be_switched_off(tenant, base):
    add(tenant, base, ("Refunds", "We pay the capital back within 14 days."))
    chatty = "Hi there, could you please tell me how long refunds take? Thanks"
    for question in (chatty, "refund", "refnud"):
        assert relevant(tenant, base, question), question
    off_topic = "What is the capital of France?"
    assert texts(tenant, base, off_topic) and not relevant(tenant, base, off_topic)
    tenant.change(f"/knowledge-bases/{base}", relevance_floor="off")
    assert relevant(tenant, base, off_topic)


def test_the_floor_adapts_to_a_models_range_of_similarities(tenant, model):
    for shared in (0, 2):  # Unrelated texts have a similarity of 0, and then of 0.8.

        def vector_of(text, shared=shared):
            topic = (
                0 if "Refunds" in text or "возврат" in text else 1 + zlib.crc32(text.encode()) % 99
            )
            return [shared, *(float(axis == topic) for axis in range(100))]

        model.embed = embeds(vector_of)
        embedding = {"embedding_provider": tenant.new_provider(model), "embedding_model": "e"}
        base = tenant.create("/knowledge-bases", name="B", **embedding)["id"]
        add(tenant, base, ("Refunds", "They take 14 days."))
        assert relevant(tenant, base, "Когда будет возврат?")
        assert texts(tenant, base, "Who wrote Hamlet?")
        assert not relevant(tenant, base, "Who wrote Hamlet?")


def test_an_old_index_is_searched_and_then_rebuilt_with_its_vectors(tenant, model, monkeypatch):
    model.embed = embeds(lambda text: [len(text), 1])
    embedding = {"embedding_provider": tenant.new_provider(model), "embedding_model": "e"}
    base = tenant.create("/knowledge-bases", name="B", **embedding)["id"]
    content = b"## One\n\nWi-Fi for C# users\n\n## Two\n\nTea"
    document = tenant.upload(base, "a.md", content)["id"]
    with monkeypatch.context() as old_release:
        old_release.setattr(chunking, "variant_terms", lambda *_: [])
        indexing.index_in_process(tenant.workspace.id, *tenant.rows(Document))
    tenant.work()

    def by_keywords(question):
        with tenant.unit():
            found = keyword_index.match_keywords(Document.objects.get().base, question)
            return [each.share for each in found.coverage(list(found.best(5))).values()]

    with tenant.unit():
        Document.objects.update(index_version=1)
        Embedding.objects.update(digest="")
    assert (by_keywords("C#"), by_keywords("Wi-Fi"), by_keywords("wifi")) == ([1], [1], [])

    (path,) = importlib.resources.files("research.migrations").glob("*_index_version.py")
    migration = importlib.import_module(f"research.migrations.{path.stem}")
    with tenant.unit():
        migration.queue_documents(apps, connection.cursor(), tenant.workspace.id)
    requests, vectors = len(model.embedded), {row.id for row in tenant.rows(Embedding)}
    tenant.work_after(2)
    assert by_keywords("wifi") == [1] and len(model.embedded) == requests
    assert {row.id for row in tenant.rows(Embedding)} == vectors
    assert [(d.status, d.index_version) for d in tenant.rows(Document)] == [
        ("ready", INDEX_VERSION)
    ]

    path = f"/knowledge-bases/{base}/documents/{document}"
    tenant.expect(202, "PATCH", path, {"title": "Renamed"})
    tenant.work()
    assert len(model.embedded[-1].body["input"]) == 2 and len(model.embedded) == requests + 1

    # A large base's vectors outlive a change of model for a while, and must not be kept.
    monkeypatch.setattr(bases, "_delete_embeddings", lambda base: None)
    tenant.change(f"/knowledge-bases/{base}", embedding_model="other")
    tenant.work_after(2)
    assert len(model.embedded) == requests + 2


def test_only_an_old_archives_documents_are_queued():
    for more, is_queued in [
        ({}, True),
        ({"index_version": INDEX_VERSION}, False),
        ({"stage": "fetch"}, False),
    ]:
        row = {"stage": "", "error": "", "due_at": None, **more}
        Documents(Document).adjust(row, [])
        assert (row["stage"] == "read" and row["due_at"] is not None) == is_queued
