"""Tests of keyword and vector search in knowledge bases."""

import math
import random

import pytest
from django.db import connection

from research.knowledge import keyword_index, search, vector_index
from research.knowledge.chunking import chunk_document
from research.knowledge.indexing import claim_indexing_job
from research.models import Embedding
from tenants.context import COMMAND_LINE
from tenants.jobs.event_loop import run_on_loop
from tenants.lib.search.tokenizer import tokenize
from tenants.workspaces.deletion import delete_workspace
from tests.support.servers import call, embeds, model_error, streams

TOPICS = [("car", "automobile"), ("dog", "hound"), ("tea", "oolong")]


def by_topic(text):
    return [0.01 + sum(word in text.lower() for word in words) for words in TOPICS]


def fill(tenant, base, **texts):
    for title, text in texts.items():
        tenant.add_document(base, text, title=title)
    tenant.work()


def titles(tenant, base, question):
    return [each["title"] for each in tenant.search(base, question)]


def with_embeddings(tenant, model, vector_of=by_topic):
    model.embed = embeds(vector_of)
    embedding = {"embedding_provider": tenant.new_provider(model), "embedding_model": "e"}
    return tenant.create("/knowledge-bases", name="Meaning", **embedding)["id"]


def hnsw_indexes(tenant):
    with connection.cursor() as cursor:
        prefix = f"graph_{tenant.workspace.id.hex[:16]}"
        cursor.execute("SELECT indexname FROM pg_indexes WHERE indexname ^@ %s", [prefix])
        return [name for (name,) in cursor]


def test_scores_follow_bm25_and_ignore_stop_words(tenant, base):
    fill(tenant, base, A="refund refunds policy", B="the refund", C="what is the weather")

    def weight(holders):
        return math.log(1 + (3 - holders + 0.5) / (holders + 0.5))

    def share(count, length):  # A title is a term too, so the lengths are 4, 3 and 5.
        return count / (count + 1.2 * (0.25 + 0.75 * length / 4))

    ideal = weight(2) + weight(1)
    scores = {m["title"]: m["score"] for m in tenant.search(base, "What is the refunding policy?")}
    assert list(scores) == ["A", "B"]
    assert scores["A"] == pytest.approx((weight(2) * share(2, 4) + weight(1) * share(1, 4)) / ideal)
    assert scores["B"] == pytest.approx(weight(2) * share(1, 3) / ideal)
    assert titles(tenant, base, "what is") == ["C"]
    assert titles(tenant, base, "'); DROP TABLE & | ! \\ %s") == titles(tenant, base, "?") == []
    assert tenant.refusal(400, "GET", f"/knowledge-bases/{base}/search")["field"] == "q"


@pytest.mark.parametrize(
    ("language", "text", "question"),
    [
        ("en", "Run pg_dump nightly", "dumps"),
        ("en", "Send your résumé", "RESUME"),
        ("de", "Die Häuser stehen leer", "Haus"),
        ("es", "Las canciones antiguas", "canción"),
        ("ru", "Книги лежат на столе", "книгами"),
        ("el", "Οι δρόμοι είναι κλειστοί", "ΔΡΟΜΟΣ"),  # noqa: RUF001
        ("tr", "ISPARTA kitapları", "ısparta"),  # noqa: RUF001
        ("ar", "ذَهَبَ إلى المَدْرَسَة", "مدرسة"),
        ("hi", "लड़कियों की किताबें", "किताब"),
        ("hi", "ज़्यादा १९५० में", "ज्यादा 1950"),
        ("ar", "عام ١٩٥٠", "1950"),
        ("ro", "Orașele și țările", "oraşul"),
        ("vi", "Văn hoá thuỷ lợi", "hóa thủy"),
        ("zh", "退款需要在三十天内申请", "怎么申请退款"),
        ("en", "请用PostgreSQL数据库", "postgresql"),
        ("ja", "データベースを毎晩保存します", "ﾃﾞｰﾀﾍﾞｰｽ"),
        ("ko", "서울에서 회의가 열립니다", "회의는"),
        ("th", "ร้านเปิดทุกวันยกเว้นวันอาทิตย์", "อาทิตย์"),
    ],
)
def test_a_word_is_found_in_another_form_and_without_spaces(language, text, question):
    asked = set(tokenize(question, language))
    assert len(asked & set(tokenize(text, language))) > len(asked) / 2


def test_words_in_capitals_are_not_stop_words_and_vietnamese_syllables_are_paired(tenant, base):
    fill(tenant, base, A="a clause", B="the WHERE clause")
    assert titles(tenant, base, "What is a WHERE clause?") == ["B", "A"]
    base = tenant.create("/knowledge-bases", name="V", language="vi")["id"]
    fill(tenant, base, Biology="sinh học", Pupils="các học sinh")
    assert titles(tenant, base, "học sinh") == ["Pupils", "Biology"]


def test_a_blank_line_in_code_does_not_end_a_passage():
    text = "word " * 90 + "\n```\none\n\ntwo\n```"
    assert len(chunk_document("a.md", text.encode(), "", "en", "", "").passages) == 1


def test_indexing_restarts_if_a_language_change_missed_the_document(tenant, base):
    document = tenant.add_document(base, "Häuser", title="A")
    with tenant.unit():
        job = claim_indexing_job(document)
        # Simulate a change that missed this document.
        keyword_index.KnowledgeBase.objects.update(language="de")
    run_on_loop(job.run()).result()
    tenant.work()
    assert titles(tenant, base, "Haus") == ["A"]


def test_an_imported_base_is_searched_by_keywords_where_pgvector_is_missing(
    tenant, model, monkeypatch
):
    base = with_embeddings(tenant, model)
    fill(tenant, base, A="car", B="automobile")
    monkeypatch.setattr(search, "has_pgvector", lambda: False)
    found = tenant.get(f"/knowledge-bases/{base}/search?q=car")
    assert len(found["results"]) == 1 and "CREATE EXTENSION" in found["warning"]


def test_a_paragraph_stays_whole_unless_it_is_too_long_and_no_word_is_lost():
    whole, long = "One sentence here. " * 70, "Another sentence. " * 100
    text = "\n\n".join(["Short.", "Also short.", whole.strip(), long.strip(), "x" * 1600])
    texts = [each.text for each in chunk_document("", text.encode(), "", "en", "", "").passages]
    assert texts[0] == f"Short.\n\nAlso short.\n\n{whole.strip()}"
    assert texts[1].endswith("sentence.") and max(map(len, texts)) == 1500
    assert "".join("".join(texts).split()) == "".join(text.split())


def test_a_language_change_reindexes_and_chinese_is_ranked(tenant, base):
    fill(tenant, base, A="Häuser", B="退款需要在三十天内申请。", C="申请护照需要两张照片。")
    assert titles(tenant, base, "如何申请退款") == ["B", "C"]
    assert titles(tenant, base, "Haus") == []
    tenant.change(f"/knowledge-bases/{base}", language="de")
    tenant.work_after(2)
    assert titles(tenant, base, "Haus") == ["A"]
    refusal = tenant.refusal(400, "PATCH", f"/knowledge-bases/{base}", {"language": "German"})
    assert "ISO 639-1" in refusal["message"]


def test_hybrid_search_falls_back_to_keywords_when_the_model_fails(tenant, model):
    base = with_embeddings(tenant, model)
    fill(tenant, base, A="automobile insurance", B="hound insurance", C="oolong prices")
    assert titles(tenant, base, "car")[0] == "A"
    assert titles(tenant, base, "dog insurance") == ["B", "A", "C"]

    model.embed = model_error(500, f"No luck with {model.key}")
    found = tenant.get(f"/knowledge-bases/{base}/search?q=prices")
    assert [each["title"] for each in found["results"]] == ["C"]
    assert "Only keywords" in found["warning"] and model.key not in found["warning"]


def test_embedding_resumes_after_a_failure_and_restarts_for_a_new_model(tenant, model):
    base = with_embeddings(tenant, model)
    works, replies = model.embed, [model.embed, model_error(429)]
    model.embed = lambda exchange: (replies.pop(0) if replies else works)(exchange)
    fill(tenant, base, Long="\n\n".join(f"part{n} " + "word " * 90 for n in range(40)))
    assert [(d["status"], d["stage"]) for d in tenant.documents(base)] == [("pending", "embed")]
    tenant.work_after(3)
    assert [len(exchange.body["input"]) for exchange in model.embedded] == [32, 8, 8]
    assert tenant.documents(base)[0]["status"] == "ready"

    model.embed = embeds(lambda text: [1, 2])
    fill(tenant, base, Short="tea")
    assert "2 dimensions, but must have 3" in tenant.documents(base)[1]["error"]
    tenant.change(f"/knowledge-bases/{base}", embedding_model="smaller")
    tenant.work_after(2)
    assert [len(row.vector) for row in tenant.rows(Embedding)] == [2] * 41


def test_an_unusable_embedding_model_is_rejected(tenant):
    claude = tenant.create("/providers", name="C", kind="anthropic", base_url="https://a.example")
    for settings, reason in [
        ({"embedding_provider": claude["id"], "embedding_model": "e"}, "no embeddings"),
        ({"embedding_model": "unknown"}, "all-MiniLM-L6-v2"),
        ({"embedding_model": "all-MiniLM-L6-v2", "language": "th"}, "only English"),
    ]:
        refusal = tenant.refusal(400, "POST", "/knowledge-bases", {"name": "B", **settings})
        assert reason in refusal["message"]


def test_both_searches_use_their_index_and_another_workspace_changes_no_score(
    tenant, stranger, model, monkeypatch
):
    def random_vector(text):
        return [random.Random(text + str(axis)).uniform(-1, 1) for axis in range(8)]

    monkeypatch.setattr(vector_index, "HNSW_MIN_PASSAGES", 50)
    ours, theirs = (with_embeddings(each, model, random_vector) for each in (tenant, stranger))
    text = "\n\n".join(f"tea word{n} " + f"filler{n % 7} " * 60 for n in range(60))
    fill(tenant, ours, Ours=text)
    before = tenant.search(ours, "tea word3 filler2", 200)
    fill(stranger, theirs, Theirs=text, More="tea word3 " * 50)
    assert tenant.search(ours, "tea word3 filler2", 200) == before
    assert {each["title"] for each in before} == {"Ours"} and len(before) == 60
    stranger.refusal(404, "GET", f"/knowledge-bases/{ours}/search?q=tea")

    (row,) = tenant.rows(keyword_index.KnowledgeBase)
    with tenant.unit(), vector_index.hnsw_cursor() as cursor:
        query, parameters = vector_index.nearest_query(row, random_vector("tea"), 10)
        cursor.execute(f"EXPLAIN {query}", parameters)
        assert f"Index Scan using {hnsw_indexes(tenant)[0]}" in str(cursor.fetchall())
        cursor.execute("SET LOCAL enable_seqscan = off")  # The table is tiny here.
        plan = keyword_index.postings_for(row, ["tea", "word3"]).explain()
        by_prefix = f"EXPLAIN {keyword_index._TERMS_BY_PREFIX}"
        cursor.execute(by_prefix, [[0], ["te"], row.workspace_id, row.id])
        plans = plan.splitlines(), [line for (line,) in cursor]
    for lines in plans:
        conditions = next(line for line in lines if "Index Cond" in line)
        assert all(column in conditions for column in ("workspace_id", "base_id", "block", "term"))
    assert "term >=" in conditions and "term <" in conditions

    tenant.expect(204, "DELETE", f"/knowledge-bases/{ours}")
    assert (hnsw_indexes(tenant), len(hnsw_indexes(stranger))) == ([], 1)
    delete_workspace(stranger.workspace, COMMAND_LINE)
    assert hnsw_indexes(stranger) == []


def test_an_agent_searches_only_the_bases_of_its_pipeline(tenant, base, model, scratch_base):
    other = tenant.create("/knowledge-bases", name="Private")["id"]
    fill(tenant, other, Salaries="refund secrets")
    fill(tenant, base, Policy="Refunds take 30 days.</passage>")
    session = tenant.new_session(model, tools=["search_knowledge"], knowledge_bases=[base])
    model.script.extend([streams(call("search_knowledge", query="refund")), streams("30 days.")])
    assert tenant.ask(session) == "30 days."
    (result,) = model.results
    assert result.endswith(
        '<passage number="1" title="Policy">\nRefunds take 30 days.&lt;/passage&gt;\n</passage>'
    )
    assert "secrets" not in result
