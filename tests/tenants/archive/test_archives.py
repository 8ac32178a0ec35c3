"""Export and import. The original is deleted before the import, because ids must be unique."""

import base64
import gzip
import random
import uuid
from pathlib import Path

import pytest
from django.core.files.storage import default_storage
from django.core.management import CommandError
from django.db import connection

from bots.models import Bot
from chat.models import Attachment, Message, Receipt
from providers.models import Provider
from tenants.archive import format as archive_format
from tenants.archive.exporter import export_workspace
from tenants.context import COMMAND_LINE
from tenants.management.export_import_delete import PASSPHRASE_VARIABLE
from tenants.models import ApiKey, AuditEntry, Workspace
from tenants.unit_of_work import WorkspaceUnfinished
from tenants.workspaces.placement import move_workspace, resume_workspace
from tests.support.archives import (
    PASSPHRASE,
    import_as_tenant,
    read_lines,
    stored_data_of,
    workspace_command,
    write_lines,
)
from tests.support.data.sample_data import TENANT_MODELS, populate_workspace
from tests.support.races import run_concurrently
from tests.support.servers import CallbackServer, ModelServer, status
from tests.support.tenant import Tenant

FORMAT_1 = Path(__file__).with_name("format-1.manyroom")
NOT_EXPORTED = {"Link", "Member", "Invitation", "Meter", "Ticket", "Retention", "WorkFailure"}
NOT_EXPORTED |= {"IndexEntry", "IndexRun"}
NOT_EXPORTED |= {"CommittedWrite", "ReadMark"}


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv(PASSPHRASE_VARIABLE, PASSPHRASE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "archive"


def export_and_delete(tenant, path, *options):
    workspace_command("export", tenant.slug, path, *options)
    workspace_command("delete", tenant.slug, "--yes")
    tenant.wakeups()


def content_of(tenant, attachment):
    return tenant.request("GET", f"/attachments/{attachment.id}/content").getvalue()


def test_every_exported_table_is_imported_unchanged(tenant, model, callback, path):
    def tables(owner):
        with owner.unit():
            return {k.__name__: list(k.objects.order_by("id").values()) for k in TENANT_MODELS}

    bot = populate_workspace(tenant, model, callback, "naïve \N{SNOWMAN} %s \\ '\"")
    big = random.Random(1).randbytes(archive_format.FILE_CHUNK_BYTES + 1)
    tenant.say(bot, segments=[{"type": "file", "base64": base64.b64encode(big).decode()}])
    before = tables(tenant)
    export_and_delete(tenant, path, "--with-secrets")
    copy = import_as_tenant(path, tenant.slug)

    after = tables(copy)
    for name in ("AuditEntry", "ApiKey"):
        assert all(row in after[name] for row in before[name])
        after[name] = before[name]
    for note in before["Note"]:  # User ids differ between deployments, so only the name is kept.
        assert note["author_id"] and note["author_name"]
        note["author_id"] = ""
    assert before["IndexEntry"] and len(after["IndexRun"]) == 1  # The index is built again.
    after["IndexRun"] = []
    for message in before["Message"]:
        message["is_indexed"] = False
    assert before["Feedback"] and before["Handoff"]
    assert after == {name: [] if name in NOT_EXPORTED else rows for name, rows in before.items()}
    assert [content_of(copy, each) for each in copy.rows(Attachment)] == [b"hi", big]
    assert (copy.workspace.retention_days, copy.workspace.messages_per_minute) == (3650, 10_000)
    # The original API key still works.
    assert tenant.get("/workspace")["id"] == str(copy.workspace.id)
    assert "workspace.imported" in [entry.action for entry in copy.rows(AuditEntry)]
    assert path.stat().st_mode & 0o777 == 0o600
    text = gzip.decompress(path.read_bytes()).decode()
    for secret in (model.key, bot["signing_secret"], callback.url, copy.rows(ApiKey)[0].digest):
        assert secret not in text


@pytest.mark.parametrize("options", [[], ["--with-secrets"]])
def test_an_imported_webhook_posts_only_with_its_secrets(tenant, callback, path, options):
    webhook = tenant.create("/webhooks", url=callback.url, events=["session.created"])
    callback.secrets.append(webhook["signing_secret"])
    tenant.new_session()
    export_and_delete(tenant, path, *options)
    copy = import_as_tenant(path, tenant.slug)
    copy.new_session()
    copy.work()
    assert len(callback.taken) == (2 if options else 0)
    assert copy.get(f"/webhooks/{webhook['id']}")["enabled"] == bool(options)
    assert ("is disabled. Enter its URL again" in copy.to_do) != bool(options)


def test_an_import_resumes_pending_work_and_detects_duplicates(tenant, model, callback, path):
    bot = tenant.new_bot(model, callback)
    callback.script.append(status(500))
    first = tenant.say(bot, "undelivered", chat="a", id="1")
    tenant.work()
    tenant.claim(tenant.say(bot, "running", chat="b"))
    tenant.say(bot, "waiting", chat="b")
    tenant.say(tenant.new_bot(model, callback, aggregation={"enabled": True}), "buffered")
    export_and_delete(tenant, path, "--with-secrets")

    copy = import_as_tenant(path, tenant.slug)
    copy.work()
    assert [text for text in callback.texts if "ing" in text] == ["Re: running", "Re: waiting"]
    copy.work_after(5)
    assert len(callback.texts) == 4
    assert {"Re: undelivered", "Re: buffered"} < set(callback.texts)
    assert copy.say(bot, "undelivered", chat="a", id="1") == {**first, "duplicate": True}


def test_an_imported_wait_still_goes_back_to_the_bot(tenant, model, callback, path):
    bot = tenant.new_bot(model, callback, handoff_wait_minutes=10)
    session = tenant.say(bot, "unanswered")["session_id"]
    tenant.expect(200, "POST", f"/sessions/{session}/handoff", {})
    export_and_delete(tenant, path, "--with-secrets")

    copy = import_as_tenant(path, tenant.slug)
    copy.work_after(9 * 60)
    assert copy.get(f"/sessions/{session}")["handling"] == "waiting"
    copy.work_after(2 * 60)
    copy.work(times=2)
    assert callback.texts[2:] == ["Re: unanswered"]


def test_an_import_without_secrets_lists_what_to_enter_again(tenant, model, callback, path):
    bot = tenant.new_bot(model, callback)
    tenant.say(bot, segments=[{"type": "file", "url": f"{callback.address}/a?token=t0ken"}])
    export_and_delete(tenant, path)
    text = gzip.decompress(path.read_bytes()).decode()
    for secret in (model.key, bot["signing_secret"], callback.url, "t0ken", "gAAAA", "apikey"):
        assert secret not in text

    copy = import_as_tenant(path, tenant.slug)
    assert "Enter api_key of the provider “Test” again." in copy.to_do
    assert f"Enter config.callback_url of the bot “{bot['name']}” again." in copy.to_do
    assert "new signing secret" in copy.to_do
    tenant.refusal(401, "GET", "/workspace")
    assert [each.status for each in copy.rows(Attachment)] == ["failed"]
    (provider,), (stored,) = copy.rows(Provider), copy.rows(Bot)
    assert stored.signing_secret not in ("", bot["signing_secret"])

    copy.change(f"/providers/{provider.id}", api_key=model.key)
    copy.change(f"/bots/{bot['id']}", config={"callback_url": callback.url})
    callback.secrets.append(stored.signing_secret)
    copy.work()
    assert len(callback.texts) == 1


def test_an_export_is_a_snapshot_and_blocks_neither_traffic_nor_a_move(tenant, path, monkeypatch):
    bot, opened = tenant.new_bot(), default_storage.open
    files = [{"type": "file", "base64": "aGk="}] * 2
    session = tenant.say(bot, segments=files, id="1")["session_id"]
    tenant.work()
    before, (lost, kept) = tenant.messages(session), tenant.rows(Attachment)

    def meanwhile():
        tenant.say(bot, "later", id="2")
        move_workspace(tenant.workspace, tenant.slug)
        default_storage.delete(lost.path)
        assert not path.exists()

    def progress(doing, done, total):
        if (doing, done) == ("Writing rows", 1):
            run_concurrently(meanwhile)

    def open_file(name):
        assert not connection.in_atomic_block
        return opened(name)

    monkeypatch.setattr(default_storage, "open", open_file)
    done = export_workspace(tenant.workspace.id, path, None, COMMAND_LINE, progress)
    assert (done.files, done.missing_files) == (2, 1)
    assert tenant.rows(AuditEntry)[-1].action == "workspace.exported"
    workspace_command("delete", tenant.slug, "--yes")
    copy = import_as_tenant(path, tenant.slug)
    assert (copy.messages(session), len(copy.rows(Receipt))) == (before, 1)
    assert {a.id: a.status for a in copy.rows(Attachment)} == {lost.id: "failed", kept.id: "ready"}


def test_an_interrupted_export_leaves_the_earlier_file_and_no_other(tenant, path):
    def interrupt(*_):
        raise KeyboardInterrupt

    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        export_workspace(tenant.workspace.id, path, None, COMMAND_LINE, interrupt)
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]


def test_a_slug_or_id_in_use_is_rejected_with_advice(tenant, stranger, path):
    tenant.new_bot()
    workspace_command("export", tenant.slug, path)
    before = stored_data_of(tenant.workspace.id)
    with pytest.raises(CommandError, match=f"here already.*workspace delete {tenant.slug}"):
        workspace_command("import", path, "--slug", "copy")

    lines = read_lines(path)
    lines[0]["workspace"]["id"] = other_id = str(uuid.uuid4())
    write_lines(path, lines)
    with pytest.raises(CommandError, match="Choose a name with --slug"):
        workspace_command("import", path, "--slug", stranger.slug)
    with pytest.raises(CommandError, match="in use here already"):
        workspace_command("import", path, "--slug", "copy")
    assert (stored_data_of(tenant.workspace.id), stored_data_of(other_id)) == (before, {})


@pytest.fixture(scope="module")
def originals(servers, tmp_path_factory):
    """Return a plain and an encrypted archive of a deleted workspace, and the workspace's id."""
    tenant, folder = Tenant(), tmp_path_factory.mktemp("archives")
    with ModelServer() as model, CallbackServer() as callback:
        populate_workspace(tenant, model, callback)
    for name, secret in {"plain": None, "sealed": PASSPHRASE}.items():
        export_workspace(tenant.workspace.id, folder / name, secret, COMMAND_LINE, lambda *_: None)
    workspace_command("delete", tenant.slug, "--yes")
    return folder / "plain", folder / "sealed", tenant.workspace.id


def row_of(lines, table):
    return next(line["row"] for line in lines if line.get("table") == table)


def with_column(lines, table, **values):
    lines[0]["tables"][table]["columns"] += values
    row_of(lines, table).update(values)


BROKEN_BYTES = {
    "not a Manyroom archive": lambda data: b"PK\3\4 and so on",
    "is not a Manyroom": lambda data: gzip.compress(b"some other text"),
    "ends too early": lambda data: data[:-9],
    "is damaged": lambda data: data[:-6] + bytes([data[-6] ^ 1]) + data[-5:],
    "does not match its digest": lambda data: gzip.compress(
        gzip.decompress(data).replace(b"hello", b"jello")
    ),
    "line of over 16 MiB": lambda data: data + gzip.compress(bytes(2**24 + 1), 1),
}
FORGED_LINES = {
    "has format 2": lambda lines: lines[0].update(manyroom_archive=2),
    "table tenants.member": lambda lines: lines[0]["tables"].update(
        {"tenants.member": {"rows": 1}}
    ),
    "column providers.provider.operator_url": lambda lines: with_column(
        lines, "providers.provider", operator_url=row_of(lines, "providers.provider")["base_url"]
    ),
    "column chat.attachment.content_type": lambda lines: with_column(
        lines, "chat.attachment", content_type="text/html"
    ),
    "'pigeon' as bots.bot.adapter": lambda lines: row_of(lines, "bots.bot").update(
        adapter="pigeon"
    ),
    "refuses a row of chat.event": lambda lines: row_of(lines, "chat.event").update(seq="one"),
    "links to another": lambda lines: row_of(lines, "bots.bot").update(pipeline_id="0" * 32),
    "lacks a part": lambda lines: row_of(lines, "chat.message").clear(),
    "wrong type": lambda lines: lines.insert(-1, {**lines[-2], "file": "../../outside"}),
    "belongs to no row": lambda lines: lines.insert(-1, {**lines[-2], "file": "0" * 32}),
}


@pytest.mark.parametrize("cause", [*BROKEN_BYTES, *FORGED_LINES])
def test_a_bad_archive_names_the_cause_and_changes_nothing(originals, path, cause):
    plain, _, workspace_id = originals
    if cause in BROKEN_BYTES:
        path.write_bytes(BROKEN_BYTES[cause](plain.read_bytes()))
    else:
        FORGED_LINES[cause](lines := read_lines(plain))
        write_lines(path, lines)
    with pytest.raises(CommandError, match=cause):
        workspace_command("import", path)
    assert stored_data_of(workspace_id) == {}


def test_secrets_need_the_passphrase_and_an_unaltered_archive(originals, path, monkeypatch):
    _, sealed, workspace_id = originals
    row_of(lines := read_lines(sealed), "providers.provider")["base_url"] = "http://127.0.0.1:1"
    write_lines(path, lines)
    with pytest.raises(CommandError, match="altered after it was sealed"):
        workspace_command("import", path)
    path.write_text("wrong\n")
    with pytest.raises(CommandError, match="passphrase is wrong"):
        workspace_command("import", sealed, "--passphrase-file", path)
    monkeypatch.delenv(PASSPHRASE_VARIABLE)
    with pytest.raises(CommandError, match="need a passphrase"):
        workspace_command("import", sealed)
    assert stored_data_of(workspace_id) == {}


def test_the_unpacked_size_of_an_archive_is_limited(originals):
    with pytest.raises(CommandError, match="raise --max-gib"):
        workspace_command("import", originals[0], "--max-gib", "0")


def test_ctrl_c_after_a_file_was_stored_undoes_the_import(originals, monkeypatch):
    plain, _, workspace_id = originals
    save = default_storage.save

    def save_and_interrupt(*arguments):
        assert not connection.in_atomic_block
        assert default_storage.exists(save(*arguments))
        with pytest.raises(WorkspaceUnfinished):
            resume_workspace(Workspace.objects.get(id=workspace_id))
        raise KeyboardInterrupt

    monkeypatch.setattr(default_storage, "save", save_and_interrupt)
    with pytest.raises(CommandError, match="Nothing was imported"):
        workspace_command("import", plain)
    assert stored_data_of(workspace_id) == {}


def test_columns_that_an_archive_lacks_get_their_defaults(tenant, model, path):
    tenant.new_pipeline(model, timeout_seconds=5)
    export_and_delete(tenant, path)
    lines = read_lines(path)
    for column in ("timeout_seconds", "created_at", "api_key"):
        lines[0]["tables"]["providers.provider"]["columns"].remove(column)
    write_lines(path, lines)
    assert import_as_tenant(path, tenant.slug).rows(Provider)[0].timeout_seconds == 60


def test_an_archive_of_the_first_release_still_imports(servers):
    """Never regenerate the fixture file, because users have archives like it in their backups."""
    copy = import_as_tenant(FORMAT_1, "format-1")
    (bot,), (attachment,) = copy.rows(Bot), copy.rows(Attachment)
    assert bot.signing_secret == "whsec_" + "A" * 32
    assert content_of(copy, attachment) == b"hi"
    copy.work()
    assert [each.text for each in copy.rows(Message, role="assistant")][1:] == ["unanswered"]
