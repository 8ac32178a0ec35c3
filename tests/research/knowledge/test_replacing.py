"""Replacing and renaming documents in the admin site, and forms that are too large."""

import asyncio

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from config.middleware.buffering import BufferingMiddleware
from research.models import Document
from tenants.lib.web.asgi import BodyTimeout
from tenants.lib.web.transfers import no_room

ADD = "/admin/research/document/add/"


def upload(browser, base, *files, **more):
    uploads = [SimpleUploadedFile(name, text.encode()) for name, text in files]
    page = browser.post(ADD, {"base": base, "uploads": uploads, **more}, follow=True)
    return [str(each) for each in page.context["messages"]]


def found(tenant, base):
    return sorted(each["text"] for each in tenant.search(base, "refunds"))


def test_a_file_replaces_the_document_with_its_name(tenant, base, operator, settings):
    assert upload(operator, base, ("a.txt", "Refunds: 30"), title="Mine") == ["“a.txt”: Added."]
    tenant.work()
    settings.MAX_DOCUMENT_BYTES = 100
    files = ("a.txt", "Refunds: 14"), ("big.txt", "x" * 101), ("b.txt", "One"), ("b.txt", "Two")
    replaced, refused, added, summary = upload(operator, base, *files)
    assert summary == "3 saved, 1 skipped."
    assert replaced.startswith("“a.txt”: Replaced")
    assert refused.startswith("“big.txt”: Not done. The file is larger")
    assert added == "“b.txt”, “b.txt”: Added."
    assert found(tenant, base) == ["Refunds: 30"]
    tenant.work()
    assert found(tenant, base) == ["Refunds: 14"]
    (document,) = tenant.all(f"/knowledge-bases/{base}/documents?name=a.txt")
    assert document["title"] == "Mine"

    assert "Added beside" in upload(operator, base, ("a.txt", "Refunds: 7"), keep_both="on")[0]
    assert "Older copies with that name remain (1)" in upload(operator, base, ("a.txt", "No"))[0]


def test_a_stale_form_keeps_a_newer_title_and_a_bad_file_keeps_the_old_text(tenant, base, operator):
    document = tenant.add_document(base, "Refunds: 30", title="Old")
    page, stale = f"/admin/research/document/{document}/replace/", {"shown_title": "Old"}
    assert tenant.browser("operator").post(page, {"title": "No", **stale}).status_code == 403
    operator.post(page, {"title": "New", **stale})
    assert "just renamed this to “New”" in operator.post(page, {"title": "Mine", **stale}).text
    operator.post(page, {"title": "Old", "text": "Refunds: 14", **stale})
    tenant.work()
    operator.post(page, {"title": "Old", "upload": SimpleUploadedFile("a.pdf", b"No"), **stale})
    tenant.work()
    assert ([row.title for row in tenant.rows(Document)], found(tenant, base)) == (
        ["New"],
        ["Refunds: 14"],
    )
    shown = operator.get(f"/admin/research/document/{document}/change/").text
    assert "searches still find the previous one" in shown


def test_too_many_files_get_a_page(base, operator):
    files = [SimpleUploadedFile(f"{number}.txt", b"x") for number in range(101)]
    page = operator.post(ADD, {"base": base, "uploads": files})
    assert (page.status_code, "A form can hold 100 files" in page.text) == (400, True)


@pytest.mark.parametrize(
    ("refusal", "length", "status"),
    [(None, 2**30, 413), (BodyTimeout("Slow."), 9, 408), (no_room(), 9, 503)],
)
@pytest.mark.parametrize(("path", "kind"), [(ADD, b"text/html"), ("/api/v1/bots", b"application")])
def test_a_refused_body_gets_a_page_only_in_the_admin_site(
    servers, refusal, length, status, path, kind
):
    sent = []

    async def receive():
        raise refusal

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": path, "headers": [(b"content-length", b"%d" % length)]}
    asyncio.run(BufferingMiddleware(None)(scope, receive, send))
    assert sent[0]["status"] == status
    assert dict(sent[0]["headers"])[b"content-type"].startswith(kind)
    assert (b"Nothing was saved" in sent[1]["body"]) == (path == ADD)
