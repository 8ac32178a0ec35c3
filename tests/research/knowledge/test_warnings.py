"""What was not read is reported: documents' warnings, skipped files and subprocesses' errors."""

import base64
import io
import os
import resource
import sys

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from research import subprocesses
from research.models import Document
from research.parsers import text
from research.parsers.protocol import ParsedDocument, ParseWarning, Section, limit_warnings
from tenants.jobs.event_loop import run_on_loop

WARNING = {"code": "picture", "message": "A <b>picture</b> was not read."}


@pytest.fixture
def warning_parser(monkeypatch):
    """Parse in this process, and give each plain text that mentions a picture a warning."""

    def read(content, hints):
        warnings = [ParseWarning(**WARNING)] * (b"picture" in content)
        return ParsedDocument("", [Section(content.decode())], warnings)

    async def call(self, work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(text, "read", read)
    monkeypatch.setattr(subprocesses.SubprocessPool, "call", call)


def add_folder(tenant, folder, *options):
    output, status = io.StringIO(), 0
    try:
        arguments = "knowledge", "add", tenant.slug, "Handbook", folder, *options
        call_command(*arguments, stdout=output, stderr=output)
    except (SystemExit, CommandError):
        status = 1
    tenant.work()
    return status, output.getvalue()


def test_warnings_are_limited_in_number_and_length():
    many = [ParseWarning("a", f"{number}\0\n" + "x" * 600) for number in range(30)]
    kept = limit_warnings(many + many)
    assert [len(each.message) for each in kept[:-1]] == [500] * 19
    assert kept[0].message.startswith("0\ufffd x")
    assert kept[-1] == ParseWarning("too_many_warnings", "The file has 11 more warnings.")


def test_warnings_are_shown_with_the_document(tenant, base, operator, warning_parser, tmp_path):
    (tmp_path / "a.txt").write_text("Refunds: see the picture")
    (tmp_path / "b.txt").write_text("Prices")
    add_folder(tenant, tmp_path)
    status, output = add_folder(tenant, tmp_path)
    assert status == 0 and f"a.txt: Warning. {WARNING['message']}" in output
    assert "2 unchanged, 1 with warnings." in output
    assert add_folder(tenant, tmp_path, "--strict")[0] == 1

    path = f"/knowledge-bases/{base}"
    (document,) = tenant.all(f"{path}/documents?has_warnings=true")
    (whole,) = tenant.all(f"{path}/documents?has_warnings=false")
    assert (document["warnings"], whole["warnings"]) == ([WARNING], [])
    assert tenant.get(path)["documents_with_warnings"] == 1
    assert tenant.search(base, "refunds")[0]["document_warnings"] == [WARNING]
    listed = operator.get("/admin/research/document/?has_warnings=yes").text
    assert "1 warning<" in listed and "b.txt" not in listed
    page = operator.get(f"/admin/research/document/{document['id']}/change/").text
    assert "A &lt;b&gt;picture" in page and "<b>picture" not in page + listed

    tenant.expect(202, "PUT", f"{path}/documents/{document['id']}", {"text": "Refunds: 30"})
    tenant.work()
    assert tenant.get(path)["documents_with_warnings"] == 0


def test_the_model_and_the_attempt_learn_what_was_not_read(
    tenant, model, pages, searxng, warning_parser
):
    session = tenant.new_session(model)
    data = base64.b64encode(b"A picture").decode()
    tenant.send(session, segments=[{"type": "file", "name": "a.txt", "base64": data}])
    tenant.work()
    (warning,) = tenant.attempts(session)[-1]["warnings"]
    assert warning["code"] == "file_partly_read" and WARNING["message"] in warning["message"]
    assert "[Not all of this file was read. A " in model.questions[-1]

    pages.pages["/a.txt"] = b"Otters: see the picture"
    searxng.results = lambda query: [{"url": f"{pages.address}/a.txt", "title": "Otters"}]
    web = tenant.create("/search-engines", name="Web", kind="searxng", base_url=searxng.address)
    session = tenant.new_session(model, runner="research", search_engines=[web["id"]])
    tenant.ask(session, "otters")
    assert "page_partly_read" in [each["code"] for each in tenant.attempts(session)[-1]["warnings"]]
    assert "[Not all of this page was read. A " in model.questions[-1]

    pages.pages["/b"] = '<p>Beavers build dams.</p><img src="dam.jpg">'
    searxng.results = lambda query: [{"url": f"{pages.address}/b", "title": "Beavers"}]
    session = tenant.new_session(model, runner="research", search_engines=[web["id"]])
    tenant.ask(session, "beavers")
    assert tenant.attempts(session)[-1]["warnings"] == []
    assert "[Not all of this page was read. Pictures" in model.questions[-1]


def test_skipped_files_are_named_and_never_pruned(tenant, base, warning_parser, tmp_path):
    (tmp_path / "photo\x1b.png").write_text("x")
    status, output = add_folder(tenant, tmp_path)
    assert status == 1 and "photo\\x1b.png: Skipped. The format .png is not" in output

    (tmp_path / "sub").mkdir()
    for name in ("kept.txt", "link.txt", "gone.txt", "sub/deep.txt", "~$lock.docx"):
        (tmp_path / name).write_text("Words")
    assert add_folder(tenant, tmp_path)[0] == 0
    for name in ("link.txt", "gone.txt", "sub/deep.txt"):
        (tmp_path / name).unlink()
    (tmp_path / "sub").rmdir()
    for name in ("link.txt", "sub"):
        (tmp_path / name).symlink_to(tmp_path / "unmounted")
    os.mkfifo(tmp_path / "pipe.txt")
    status, output = add_folder(tenant, tmp_path, "--prune", "--strict")
    assert status == 1 and "link.txt: Skipped. The link is broken." in output
    assert "1 unchanged, 4 skipped, 1 hidden or temporary ignored, 1 deleted." in output
    assert {row.name for row in tenant.rows(Document)} == {"kept.txt", "link.txt", "sub/deep.txt"}


def test_an_upload_names_every_skipped_file(tenant, base, operator):
    names = ["a.txt", "~$a.docx", *(f"{number}.exe" for number in range(5))]
    form = {"base": base, "uploads": [SimpleUploadedFile(name, b"x") for name in names]}
    page = operator.post("/admin/research/document/add/", form, follow=True)
    _, lock, unsupported, summary = map(str, page.context["messages"])
    assert "lock file" in lock and "“4.exe”: Not done. The format .exe" in unsupported
    assert (summary, len(tenant.rows(Document))) == ("1 saved, 6 skipped.", 1)


def test_a_subprocess_works_if_its_memory_limit_is_refused(tmp_path, monkeypatch, caplog):
    # The kernel refuses to raise a hard limit, except for root.
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\n"
        "import os, resource, research.subprocesses as subprocesses\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))\n"
        "os.geteuid() or os.setuid(65534)\n"
        "subprocesses._serve(0)\n"
    )
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    pool = subprocesses.SubprocessPool(most=1, seconds=60, niceness=0)
    limits = run_on_loop(pool.call(resource.getrlimit, resource.RLIMIT_DATA)).result()
    assert limits == (2**30, 2**30) and "The memory limit could not be set" in caplog.text


def test_a_crash_is_logged_with_the_end_of_its_output_and_without_secrets(monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", "hf_very_secret")
    pool = subprocesses.SubprocessPool(most=1, seconds=60, niceness=0)
    crash = (
        "import logging, os; os.write(2, b'x' * 200_000 + b'Cause ' + os.environb[b'HF_TOKEN']);"
        "logging.error('The file says'); print('The file says', flush=True); os._exit(3)"
    )
    with pytest.raises(subprocesses.SubprocessFailed, match=r"^The subprocess crashed \(exit s"):
        run_on_loop(pool.call(exec, crash)).result()
    assert "Cause ****" in caplog.text and len(caplog.text) < 4500
    assert "very_secret" not in caplog.text and "The file says" not in caplog.text
