"""A release's dump, backup and archive open whole, and their pending work is finished once."""

import gzip
import json
import shutil
import subprocess
from collections import defaultdict
from functools import cached_property

import pytest

from config.runtime.data_dir import DataDir
from config.runtime.programs import find_programs
from config.runtime.servers import private_servers
from tests.compatibility.checkout import RELEASES
from tests.compatibility.database import Database
from tests.support.api import Api
from tests.support.deployment import Deployment
from tests.support.servers import Server, embeds, status, streams
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(300)

NOT_EXPORTED = {
    *("chat_link", "chat_retention", "chat_ticket"),
    *("tenants_invitation", "tenants_member", "tenants_meter"),
}
# A retention timer and a bot's connection are never finished. Indexing waits for new messages.
RECURRING_WORK = {"chat_indexrun", "chat_retention", "bots_connection"}


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.facts = json.loads((folder / "facts.json").read_text())
        self.workspace_id = self.facts["workspace"]["id"]

    @cached_property
    def rows(self):
        """The released rows. An upgrade queues each document to be read again, and no more."""
        rows = json.loads(gzip.decompress((self.folder / "rows.json.gz").read_bytes()))
        rows["research_document"] = [
            without(row, "due_at") | {"stage": "read"} for row in rows["research_document"]
        ]
        return rows

    def exported_rows(self):
        """The rows that an import should yield, less the values that an import resets."""
        (workspace,) = (r for r in self.rows["tenants_workspace"] if r["id"] == self.workspace_id)
        found = {"tenants_workspace": [without(workspace, "created_at", "generation")]}
        for table, rows in self.rows.items():
            if table not in NOT_EXPORTED:
                own = [row for row in rows if row.get("workspace_id") == self.workspace_id]
                found.setdefault(table, [self._imported(row) for row in own])
        found["bots_connection"] = [without(row, "site") for row in found["bots_connection"]]
        return found

    def senders(self):
        """Each person who wrote to one of the workspace's bots, with their latest name."""
        own = (row for row in self.rows["chat_session"] if row["workspace_id"] == self.workspace_id)
        bots, names = {row["id"]: row["bot_id"] for row in own}, {}
        for row in sorted(self.rows["chat_message"], key=lambda row: row["created_at"]):
            person = bots.get(row["session_id"]), row["sender_id"]
            if row["role"] == "user" and all(person):
                names[person] = row["sender_name"] or names.get(person, "")
        return sorted((*person, name) for person, name in names.items())

    def _imported(self, row):
        return without(row, "due_at") | {"lease_token": None} if row.get("lease_token") else row


def without(row, *columns):
    return {name: value for name, value in row.items() if name not in columns}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def outside(release, model, callback):
    """The servers that the stored workspace talks to. Each checks the secret that it is sent."""

    def last_question(exchange):
        return [each for each in exchange.body["messages"] if each["role"] == "user"][-1]["content"]

    model.default = streams("Re: ", last_question)
    # The stored embedding is [1, length]. The unindexed document must point elsewhere.
    unindexed = release.facts["passages"][-1]
    model.embed = embeds(lambda text: [1, 0 if unindexed in text else len(text)])
    callback.secrets.append(release.facts["signing_secret"])
    with Server(status(200, release.facts["download"].encode())) as files:
        yield {"model": model, "callback": callback, "files": files}


def test_a_released_database_migrates_and_goes_on(release, outside):
    deployment = Deployment()
    shutil.copytree(release.folder / "data", deployment.data_dir)
    with (data_dir := DataDir(deployment.data_dir)).locked(), private_servers(data_dir):
        address = ["--host", data_dir.sockets, "--port", "5432", "--username", "postgres"]
        subprocess.run(
            [find_programs() / "psql", *address, "-qX", "--set=ON_ERROR_STOP=1", "-1", "manyroom"],
            input=gzip.decompress((release.folder / "database.sql.gz").read_bytes()),
            check=True,
        )
    with deployment:
        check_whole_deployment(deployment, release, outside)


def test_a_released_backup_restores_and_goes_on(release, outside):
    deployment = Deployment()
    restored = deployment.run("restore", release.folder / "backup.zip", seconds=120)
    with deployment:
        assert restored.returncode == 0, restored.stderr
        check_whole_deployment(deployment, release, outside)


def test_a_released_archive_imports_and_goes_on(release, outside, deployment, tmp_path):
    (tmp_path / "passphrase").write_text(release.facts["passphrase"])
    imported = deployment.run(
        *("workspace", "import", release.folder / "workspace.manyroom"),
        *("--cell", release.facts["workspace"]["cell"]),
        *("--passphrase-file", tmp_path / "passphrase"),
    )
    assert imported.returncode == 0, imported.stderr
    check_workspace(deployment, release, release.exported_rows(), outside)


def check_whole_deployment(deployment, release, outside):
    check_workspace(deployment, release, release.rows, outside)
    operator = Api(release.facts["operator_key"], deployment.address)
    slugs = {each["slug"] for each in operator.all("/operator/workspaces")}
    assert slugs == {each["slug"] for each in release.rows["tenants_workspace"]}
    home = deployment.log_in().get(f"{deployment.address}/admin/", allow_redirects=False)
    assert home.status_code == 200
    deployment.credentials = {f"admin_{k}": v for k, v in release.facts["member"].items()}
    member, url = deployment.log_in(), f"{deployment.address}/api/v1/workspace"
    answer = member.get(url, headers={"X-Workspace": release.facts["workspace"]["slug"]})
    assert answer.status_code == 200


def check_workspace(deployment, release, expected_rows, outside):
    """No worker serves the workspace's cell, so its rows lie still until `resume_work`."""
    facts, api = release.facts, Api(release.facts["api_key"], deployment.address)
    with Database(deployment) as database:
        assert list(differences(expected_rows, database)) == []
        assert {each["group_context"] for each in api.all("/pipelines")} == {0}
        assert {each["human_command"] for each in api.all("/pipelines")} == {False}
        for pipeline in api.all("/pipelines"):
            (first,) = api.all(f"/pipelines/{pipeline['id']}/revisions")
            assert (first["number"], pipeline["revision"]) == (1, 1)
            assert first["settings"]["stages"] == pipeline["stages"]
            assert first["settings"]["fallbacks"] == pipeline["fallbacks"]
        handled = {(bool(each["taken_over_by"]), each["handling"]) for each in api.all("/sessions")}
        assert handled == {(False, "bot"), (True, "human")}
        queued = {row["id"] for row in database.rows("research_document") if row["due_at"]}
        assert queued >= {row["id"] for row in expected_rows["research_document"]}
        assert stored_files(api) == facts["files"]
        contacts = [(c["bot"], c["external_id"], c["name"]) for c in api.all("/contacts")]
        assert contacts and sorted(contacts) == release.senders()
        point_at_new_servers(database, release, outside)
        (approval,) = api.all("/approvals")
        api.expect(204, "POST", f"/approvals/{approval['id']}/allow")
        resume_work(database, release.workspace_id)
        eventually(lambda: not unfinished_work(database, release.workspace_id), 60)

    callback, delivered = outside["callback"], defaultdict(list)
    for each in callback.taken:
        delivered[each["chat"]["id"]].append(each["text"])
    assert delivered == facts["deliveries"]
    pending = {row["id"] for row in release.rows["chat_delivery"] if row["status"] == "pending"}
    assert pending < set(callback.tries)
    assert {each["status"] for each in api.all("/deliveries")} == {"delivered"}

    sessions = api.all("/sessions")
    attempts = [each for session in sessions for each in api.attempts(session["id"])]
    assert {each["status"] for each in attempts} == {"completed"}
    for attempt in attempts:  # No tool call was lost or repeated.
        kinds = [step["kind"] for step in attempt["steps"]]
        assert kinds.count("tool_plan") == kinds.count("tool_call") == kinds.count("tool_result")
    roles = [each["role"] for each in api.messages(facts["waiting_session"])]
    assert roles[-2:] == ["notice", "assistant"] and roles.count("notice") == 1
    assert stored_files(api) == facts["files"] | {"download.txt": facts["download"]}
    assert {each["status"] for each in api.documents(facts["knowledge_base"])} == {"ready"}
    for text in facts["passages"]:  # A full score needs both its keywords and its embedding.
        best = api.search(facts["knowledge_base"], text)[0]
        assert (best["text"], best["score"]) == (text, pytest.approx(1))


def differences(expected_rows, database):
    """Compare the released columns of the released rows, with secrets decrypted."""
    for table, rows in expected_rows.items():
        key = "id" if rows and "id" in rows[0] else "name"
        found = {row.get(key): row for row in database.rows(table)} if rows else {}
        for row in rows:
            if (now := found.get(row[key])) is None:
                yield f"{table} has lost the row {row[key]}"
                continue
            for column, value in row.items():
                if (actual := now.get(column, "no such column")) != value:
                    yield f"{table}.{column} of {row[key]} was {value!r}, and is {actual!r}"


def stored_files(api):
    return {
        each["name"]: api.request("GET", f"/attachments/{each['id']}/content").text
        for each in api.all("/attachments")
        if each["status"] == "ready"
    }


def point_at_new_servers(database, release, outside):
    """Change the ports in stored URLs. The API would ask for the provider's key again."""
    for table, column, server in [
        ("providers_provider", "base_url", "model"),
        ("bots_bot", "config", "callback"),
        ("chat_attachment", "source_url", "files"),
    ]:
        old, new = release.facts["servers"][server], outside[server].address
        for row in database.rows(table):
            if row["workspace_id"] == release.workspace_id:
                if isinstance(value := row[column], dict):
                    value = database.encrypt(value["decrypted"].replace(old, new))
                else:
                    value = value.replace(old, new)
                statement = f"UPDATE {{}} SET {column} = %s WHERE id = %s"
                database.execute(statement, value, row["id"], table=table)


def resume_work(database, workspace_id):
    """Make all work overdue, whatever today's date is, and give it to the deployment's worker.

    A move would take the leases back. This leaves them, as a start after a crash finds them.
    """
    for table in database.tables("due_at"):
        statement = "UPDATE {} SET due_at = now() WHERE workspace_id = %s AND due_at > now()"
        database.execute(statement, workspace_id, table=table)
    database.execute("UPDATE tenants_workspace SET cell = 'default' WHERE id = %s", workspace_id)


def unfinished_work(database, workspace_id):
    """One statement reads all tables, since finishing one kind of work begins another."""
    queries = [
        f"SELECT '{table}' FROM {table} WHERE workspace_id = %s AND due_at IS NOT NULL"
        for table in database.tables("due_at")
        if table not in RECURRING_WORK
    ]
    return database.execute(" UNION ".join(queries), *[workspace_id] * len(queries)).fetchall()
