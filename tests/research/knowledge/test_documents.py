"""Tests of adding, indexing and deleting documents."""

import asyncio
import io
import itertools
import os
from unittest.mock import Mock

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import OperationalError

from research import subprocesses
from research.knowledge import bases, documents, indexing, keyword_index
from research.knowledge.search import _find
from research.models import Document, KnowledgeBase, Passage, Piece, Posting
from tenants.context import COMMAND_LINE
from tenants.jobs.event_loop import run_on_loop
from tenants.jobs.wakeups import queue_name
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.placement import move_workspace
from tests.support.data.documents import docx, pdf
from tests.support.servers import Gate, status
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually

PARAGRAPH = "\n\n"


def titles(tenant, base, question):
    return [each["title"] for each in tenant.search(base, question)]


def outcomes(tenant, base):
    return {each["title"]: each["error"] or each["status"] for each in tenant.documents(base)}


def test_every_format_is_indexed_and_a_bad_file_does_not_affect_others(tenant, base):
    files = {
        "A.TXT": "Café apricots\r\n".encode("utf-16"),
        "b.md": b"# Guide\n\n## Fruit\n\nbananas",
        "c.html": b"<title>Page</title><p>cherries</p><script>hidden</script>",
        "d.pdf": pdf("first page", "dates"),
        "e.docx": docx("elderberries"),
        "f.csv": "fruit;price\r\nfigs;£5\r\n".encode("cp1252"),
        "locked.pdf": pdf("secret", encrypted=True),
        "cut.docx": docx("lost")[:500],
        "photo.png": b"\x89PNG",
    }
    for name, content in files.items():
        assert tenant.upload(base, name, content)["status"] == "pending"
    tenant.work()

    found = {
        word: [(m["title"], m["heading"], m["page"], m["text"]) for m in tenant.search(base, word)]
        for word in ("cafe", "banana", "cherry", "date", "elderberry", "fig", "hidden", "secret")
    }
    assert found == {
        "cafe": [("A.TXT", "", None, "Café apricots")],
        "banana": [("Guide", "Guide > Fruit", None, "bananas")],
        "cherry": [("Page", "", None, "cherries")],
        "date": [("d.pdf", "", 2, "dates")],
        "elderberry": [("e.docx", "", None, "elderberries")],
        "fig": [("f.csv", "", None, found["fig"][0][3])],
        "hidden": [],
        "secret": [],
    }
    assert "price: £5" in found["fig"][0][3]
    results = outcomes(tenant, base)
    assert "password" in results["locked.pdf"] and "damaged" in results["cut.docx"]
    assert ".png is not supported" in results["photo.png"]
    counts = tenant.get(f"/knowledge-bases/{base}")["documents"]
    assert counts == {"pending": 0, "ready": 6, "failed": 3}
    path = f"/knowledge-bases/{base}/documents/{tenant.documents(base)[3]['id']}"
    assert tenant.request("GET", f"{path}/content").content == files["d.pdf"]
    assert [each["text"] for each in tenant.all(f"{path}/passages")] == ["first page", "dates"]


def test_the_language_selects_the_windows_code_page(tenant):
    base = tenant.create("/knowledge-bases", name="Polish", language="pl")["id"]
    text = "Właściciel może żądać zwrotu pieniędzy."
    tenant.upload(base, "a.txt", text.encode("cp1250"))
    tenant.work()
    assert [each["text"] for each in tenant.search(base, "zwrot")] == [text]


def test_an_invalid_or_oversized_document_is_rejected_with_the_reason(tenant, base, settings):
    path = f"/knowledge-bases/{base}/documents"
    assert "one of" in tenant.refusal(400, "POST", path, {"title": "Only"})["message"]
    assert tenant.refusal(400, "POST", path, {"url": "http://10.0.0.1/"})["field"] == "url"
    settings.MAX_DOCUMENT_BYTES = 2**20
    assert "1 MiB" in tenant.upload(base, "a.txt", b"x" * (2**20 + 1), 413)["error"]["message"]
    change_workspace(tenant.workspace.id, COMMAND_LINE, stored_bytes=100)
    tenant.add_document(base, "x" * 60)
    assert tenant.refusal(429, "POST", path, {"text": "x" * 60})["limit"] == "stored_bytes"
    assert len(tenant.documents(base)) == 1
    assert tenant.all("/quotas")[4] == {"name": "stored_bytes", "limit": 100, "used": 60}


def test_the_index_after_replacing_and_deleting_equals_a_newly_built_one(tenant, base, monkeypatch):
    monkeypatch.setattr(keyword_index, "BLOCK", 4)
    long = "\n\n".join(f"shared old{number} " + "filler " * 70 for number in range(11))
    texts = {"Kept": "shared one", "Long": long, "Gone": "shared gone", "Last": "shared two two"}
    ids = {title: tenant.add_document(base, text, title=title) for title, text in texts.items()}
    tenant.work()
    path = f"/knowledge-bases/{base}/documents"

    tenant.expect(202, "PUT", f"{path}/{ids['Long']}", {"text": "shared new"})
    assert titles(tenant, base, "old7") == ["Long"]
    tenant.expect(204, "DELETE", f"{path}/{ids['Gone']}")
    tenant.expect(202, "PATCH", f"{path}/{ids['Last']}", {"title": "Renamed"})
    fresh = tenant.create("/knowledge-bases", name="Fresh")["id"]
    for title, text in {
        "Kept": "shared one",
        "Long": "shared new",
        "Renamed": texts["Last"],
    }.items():
        tenant.add_document(fresh, text, title=title)
    tenant.work(times=2)

    def scores(base_id):
        matches = tenant.search(base_id, "shared one two new old7 gone renamed last")
        return {each["title"]: each["score"] for each in matches}

    assert scores(base) == scores(fresh) and len(scores(base)) == 3
    terms = [{row.term for row in tenant.rows(Posting, base_id=each)} for each in (base, fresh)]
    assert terms[0] == terms[1]


def test_a_failed_replacement_keeps_the_old_text_findable(tenant, base):
    document = tenant.add_document(base, "walrus", title="Animals")
    tenant.work()
    tenant.expect(202, "PUT", f"/knowledge-bases/{base}/documents/{document}", {"text": " \n"})
    tenant.work()
    assert outcomes(tenant, base) == {"Animals": "The file has no text."}
    assert titles(tenant, base, "walrus") == ["Animals"]


def test_a_url_is_fetched_with_retries_and_again_on_request(tenant, base, pages):
    pages.pages = {"/a": status(503), "/moved": status(302, Location="http://127.0.0.2:9/")}
    document = tenant.add_document(base, url=f"{pages.address}/a")
    tenant.add_document(base, url=f"{pages.address}/missing", title="Missing")
    tenant.add_document(base, url=f"{pages.address}/moved", title="Private")
    tenant.work()
    assert [each["status"] for each in tenant.documents(base)] == ["pending", "failed", "failed"]

    pages.pages["/a"] = "<title>Otters</title><p>first edition</p>"
    tenant.work_after(3)
    results = outcomes(tenant, base)
    assert (
        results["Otters"] == "ready"
        and "404" in results["Missing"]
        and "private" in results["Private"]
    )

    pages.pages["/a"] = "<title>Otters</title><p>second edition</p>"
    tenant.expect(202, "POST", f"/knowledge-bases/{base}/documents/{document}/reindex")
    tenant.work()
    (match,) = tenant.search(base, "edition")
    assert (match["text"], match["url"]) == ("second edition", f"{pages.address}/a")


@pytest.mark.parametrize("meanwhile", ["replace", "delete", "move"])
def test_a_worker_that_lost_its_lease_commits_nothing(tenant, base, pages, meanwhile):
    gate = Gate()
    pages.pages["/a"] = lambda exchange: gate(exchange) or exchange.reply(200, b"stale")
    path = f"/knowledge-bases/{base}/documents/"
    path += tenant.add_document(base, url=f"{pages.address}/a", title="A")
    tenant.start_work()
    eventually(lambda: gate.arrivals)

    pages.pages["/a"] = b"fresh"
    if meanwhile == "move":
        move_workspace(tenant.workspace, tenant.slug)
    else:
        tenant.request(
            *(("PUT", path, {"text": "fresh"}) if meanwhile == "replace" else ("DELETE", path))
        )
    gate.open()
    finish_running_work()
    tenant.work()
    expected = [] if meanwhile == "delete" else ["fresh"]
    assert [row.text for row in tenant.rows(Passage)] == expected


@pytest.mark.parametrize("interruption", [None, "crash", "move", "delete"])
def test_a_search_between_any_two_batches_finds_one_whole_version(
    tenant, base, monkeypatch, interruption
):
    for name, size in {"BLOCK": 4, "INSERT_BATCH_SIZE": 5}.items():
        monkeypatch.setattr(keyword_index, name, size)
    monkeypatch.setattr(indexing, "PASSAGE_BATCH_SIZE", 2)
    old, new = ([f"shared {v}{n} {'filler ' * 70}end" for n in range(5)] for v in ("old", "new"))
    path = f"/knowledge-bases/{base}/documents/{tenant.add_document(base, PARAGRAPH.join(old))}"
    tenant.work()
    seen, commit = [], indexing._Indexer._commit

    def look():
        with tenant.unit():
            matches = _find(KnowledgeBase.objects.get(), "shared", None, 5)
        seen.append(sorted(match.passage.text for match in matches))
        if len(seen) == 6:  # Now all the new passages and a part of their entries are stored.
            if interruption == "crash":
                raise OperationalError
            if interruption == "move":
                move_workspace(tenant.workspace, tenant.slug)
            if interruption == "delete":
                tenant.expect(204, "DELETE", path)
        elif len(seen) == 5:
            assert [each["text"] for each in tenant.all(f"{path}/passages")] == old

    async def commit_and_look(*arguments):
        result = await commit(*arguments)
        await asyncio.to_thread(look)
        return result

    monkeypatch.setattr(indexing._Indexer, "_commit", commit_and_look)
    tenant.expect(202, "PUT", path, {"text": PARAGRAPH.join(new)})
    tenant.work()
    tenant.work_after(60)
    terms = {row.term for row in tenant.rows(Posting)}
    if interruption == "delete":
        assert (seen, tenant.rows(Passage), terms) == ([old] * 6, [], set())
    else:
        assert seen == [old] * seen.count(old) + [new] * seen.count(new) and seen.count(old) > 6
        assert sorted(row.text for row in tenant.rows(Passage)) == seen[-1] == new
        assert "new0" in terms and not any(term.startswith("old") for term in terms)
        assert tenant.get(path)["status"] == "ready"


@pytest.mark.parametrize("whole_base", [False, True])
def test_an_interrupted_deletion_leaves_nothing_half_visible(tenant, base, monkeypatch, whole_base):
    monkeypatch.setattr(keyword_index, "BLOCK", 4)
    monkeypatch.setattr(documents, "PASSAGE_BATCH_SIZE", 2)
    monkeypatch.setattr(bases, "DELETION_BATCH_SIZE", 2)
    tenant.add_document(base, "shared", title="Small")
    text = PARAGRAPH.join(f"shared old{n} {'filler ' * 70}" for n in range(6))
    large = f"/knowledge-bases/{base}/documents/{tenant.add_document(base, text, title='Large')}"
    tenant.work()
    path, others = (f"/knowledge-bases/{base}", []) if whole_base else (large, ["Small"])
    units, open_unit = itertools.count(), documents.unit_of_work

    def fail_at_the_third(*arguments, **options):
        unit = open_unit(*arguments, **options)
        return lambda work: unit(work) if next(units) != 2 else Mock(side_effect=OperationalError)

    monkeypatch.setattr(documents, "unit_of_work", fail_at_the_third)
    tenant.expect(503, "DELETE", path)
    assert titles(tenant, base, "shared") == others
    assert "delete it again" in outcomes(tenant, base)["Large"]
    tenant.expect(202, "POST", f"{large}/reindex")
    tenant.work()
    assert sorted(titles(tenant, base, "shared")) == ["Large"] * 6 + others
    tenant.expect(204, "DELETE", path)
    assert len(tenant.rows(Passage)) == len(tenant.rows(Document)) == len(others)
    assert {row.term for row in tenant.rows(Posting)} == ({"share", "small"} if others else set())


def test_relative_links_are_resolved_against_the_address_after_a_redirect(tenant, base, pages):
    pages.pages["/help"] = status(301, Location="/help/")
    pages.pages["/help/"] = status(200, b"<a href=form>Refunds</a>", Content_Type="text/html")
    tenant.add_document(base, url=f"{pages.address}/help")
    tenant.work()
    assert tenant.search(base, "refunds")[0]["text"] == f"Refunds ({pages.address}/help/form)"


def test_stuck_indexing_does_not_delay_chat(tenant, base, pages):
    gate = Gate()
    for path in (f"/slow{number}" for number in range(8)):
        pages.pages[path] = lambda exchange: gate(exchange) or exchange.reply(200, b"slow")
        tenant.add_document(base, url=pages.address + path)
    queues = [tenant._broker.llen(queue_name(tenant.slug, name)) for name in ("", "indexing")]
    assert queues == [0, 8]
    tenant.start_work()
    eventually(lambda: len(gate.arrivals) == 2)

    session = tenant.new_session()
    tenant.send(session, "hello")
    tenant.start_work()
    assert tenant.wait_for_replies(session, 1) == ["hello"]
    assert len(gate.arrivals) == 2
    gate.open()
    finish_running_work()
    assert {each["status"] for each in tenant.documents(base)} == {"ready"}


def test_a_subprocess_crash_timeout_or_memory_error_fails_only_that_call():
    children = subprocesses.SubprocessPool(most=1, seconds=1, niceness=0)
    for work, reason in {
        (os.abort,): "crashed",
        (bytearray, 2**32): "memory",
        (int, "users' text"): "^Processing raised ValueError.$",
        (sum, range(10**12)): "longer than 1 s",
    }.items():
        children.seconds = 1 if work[0] is sum else 60
        with pytest.raises(subprocesses.SubprocessFailed, match=reason):
            run_on_loop(children.call(*work)).result()
    children.seconds = 60
    assert run_on_loop(children.call(os.getenv, "MANYROOM_DATA_DIR", "hidden")).result() == "hidden"


def test_a_base_is_deleted_with_all_its_rows_unless_it_is_in_use(tenant, base):
    tenant.add_document(base, "walrus")
    tenant.work()
    pipeline = tenant.new_pipeline(runner="research", knowledge_bases=[base])
    assert tenant.refusal(409, "DELETE", f"/knowledge-bases/{base}")["code"] == "in_use"
    tenant.expect(204, "DELETE", f"/pipelines/{pipeline['id']}")
    tenant.expect(204, "DELETE", f"/knowledge-bases/{base}")
    assert not any(map(tenant.rows, (KnowledgeBase, Document, Piece, Passage, Posting)))


def test_a_folder_is_imported_and_then_synchronized(tenant, tmp_path, settings):
    def add(*options):
        out, err = io.StringIO(), io.StringIO()
        try:
            call_command(
                "knowledge", "add", tenant.slug, "Docs", tmp_path, *options, stdout=out, stderr=err
            )
        except SystemExit as ending:
            err.write(f"exit {ending.code}")
        tenant.work()
        return out.getvalue().partition(": ")[2].strip(), err.getvalue()

    settings.MAX_DOCUMENT_BYTES = 2**20
    (tmp_path / "sub").mkdir()
    files = {"a.md": "one", "sub/B.TXT": "two", "c.txt": "three", ".hidden.md": "x", "d.bin": "x"}
    for name, text in {**files, "big.txt": "x" * (2**20 + 1)}.items():
        (tmp_path / name).write_text(text)
    assert add() == (
        "1 failed, 1 skipped, 1 hidden or temporary ignored, 3 to be indexed once a worker runs.",
        "d.bin: Skipped. The format .bin is not supported.\n"
        "big.txt: The file is larger than 1 MiB.\nexit 1",
    )

    (tmp_path / "a.md").write_text("uno")
    for name in ("c.txt", "big.txt", "d.bin", ".hidden.md"):
        (tmp_path / name).unlink()
    assert add("--prune") == ("1 unchanged, 1 deleted, 1 to be indexed once a worker runs.", "")
    assert sorted(row.text for row in tenant.rows(Passage)) == ["two", "uno"]


def test_the_admin_site_takes_several_files_and_links_a_base_to_a_pipeline(tenant, base, operator):
    files = [SimpleUploadedFile("a.txt", b"alpha"), SimpleUploadedFile("b.txt", b"")]
    form = {"base": base, "uploads": files, "text": "<b>gamma</b>"}
    assert operator.post("/admin/research/document/add/", form).status_code == 302
    tenant.work()
    results = {"a.txt": "ready", "b.txt": "The file is empty.", "Untitled": "ready"}
    assert outcomes(tenant, base) == results
    (typed,) = tenant.rows(Document, title="Untitled")
    page = operator.get(f"/admin/research/document/{typed.id}/change/")
    assert "&lt;b&gt;gamma" in page.text

    form = operator.get("/admin/pipelines/pipeline/add/").context["adminform"].form
    values = {field.name: field.value() for field in form if field.value() not in (None, False)}
    values |= {"fallbacks-TOTAL_FORMS": 0, "fallbacks-INITIAL_FORMS": 0}
    values |= {"name": "Ask", "runner": "research", "knowledge_bases": [base]}
    assert operator.post("/admin/pipelines/pipeline/add/", values).status_code == 302
    (pipeline,) = tenant.all("/pipelines")
    assert (pipeline["knowledge_bases"], pipeline["when_busy"]) == ([base], "reject")
    page = operator.get(f"/admin/pipelines/pipeline/{pipeline['id']}/change/")
    assert [box.data["selected"] for box in page.context["adminform"].form["knowledge_bases"]] == [
        True
    ]
