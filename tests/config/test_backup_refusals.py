"""What `backup` and `restore` refuse, and that they then leave everything as it was."""

import json
import shutil
import signal
from dataclasses import asdict
from zipfile import ZipFile

import pytest
from cryptography.fernet import Fernet
from django.core.management import call_command

from config.backup.format import DUMP, FORMAT, MANIFEST, Manifest
from config.backup.making import READER_VARIABLE
from config.runtime.data_dir import DataDir
from config.runtime.errors import SetupError
from tests.support.deployment import new_folder

KEY = Fernet.generate_key().decode()
FILE = "files/workspaces/w/attachments/a"


@pytest.fixture
def target(settings):
    root = new_folder()
    root.chmod(0o755)
    settings.DATA_DIR = DataDir(root / "data")
    settings.MEDIA_ROOT = root / "data" / "files"
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield settings.DATA_DIR
    for number, handler in handlers.items():
        signal.signal(number, handler)
    shutil.rmtree(root)


@pytest.fixture
def backup(tmp_path):
    """Makes one that is sound but for its dump."""

    def make(**changes):
        proofs = [Fernet(KEY).encrypt(b"").decode()]
        manifest = Manifest(FORMAT, "9.9", "", [], 1, 1, 0, ["secrets.json"], False, proofs, 0)
        with ZipFile(path := tmp_path / "backup", "w") as archive:
            archive.writestr(DUMP, "no dump")
            archive.writestr(FILE, "an attachment")
            archive.writestr("secrets.json", json.dumps({"encryption_keys": [KEY]}))
            archive.writestr(MANIFEST, json.dumps(asdict(manifest) | changes))
        return path

    return make


def refusal(command, file):
    with pytest.raises(SetupError) as raised:
        call_command(command, file)
    return str(raised.value)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: b"", "not a Manyroom backup"),
        (lambda whole: whole.replace(DUMP.encode(), b"another.files"), "not a Manyroom backup"),
        (lambda whole: whole[:-1], "cut short or damaged"),
        (lambda whole: whole[: len(whole) // 2], "cut short or damaged"),
        (lambda whole: whole.replace(b"an attachment", b"An attachment"), "cut short or damaged"),
        (lambda whole: whole.replace(b"/w/attachments/", b"/../../../../w/"), "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(target, backup, spoil, cause):
    file = backup()
    file.write_bytes(spoil(file.read_bytes()))
    assert cause in refusal("restore", file)
    assert not target.path.exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": FORMAT + 1, "novel": 1}, "Upgrade Manyroom"),
        ({"migrations": ["chat.9999_later"]}, "newer release of Manyroom (9.9)"),
        ({"files": 2}, "damaged"),
        ({"private_files": []}, "Set MANYROOM_ENCRYPTION_KEYS"),
    ],
)
def test_a_backup_that_cannot_work_here_is_refused(target, backup, changes, cause):
    assert cause in refusal("restore", backup(**changes))
    assert not target.path.exists()


def test_keys_in_the_environment_must_read_the_backups_secrets(target, backup, settings):
    settings.ENCRYPTION_KEYS = (Fernet.generate_key().decode(),)
    assert "unset it" in refusal("restore", backup())


@pytest.mark.parametrize("name", ["postgres/PG_VERSION", "secrets.json", FILE])
def test_a_deployment_that_has_data_keeps_it(target, backup, name):
    (kept := target.path / name).parent.mkdir(parents=True)
    kept.write_text("ours")
    assert "a restore replaces nothing" in refusal("restore", backup())
    assert [each for each in target.path.rglob("*") if each.is_file()] == [kept]
    assert kept.read_text() == "ours"


def test_a_running_deployment_is_refused(backup):
    assert "Manyroom is running on" in refusal("restore", backup())


def test_a_database_of_ones_own_must_be_empty(servers, target, backup, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "set")
    assert "already has tables" in refusal("restore", backup())


def test_a_restore_that_fails_is_undone(target, backup):
    assert "pg_restore failed" in refusal("restore", backup())
    left = {each.name for each in target.path.rglob("*") if each.is_file()}
    assert left == {"lock", "postgres.log", "valkey.log"}


def test_nothing_starts_on_a_restore_that_was_killed(target):
    target.path.mkdir()
    target.restoring.touch()
    with pytest.raises(SetupError, match="was cut short"), target.claimed():
        pass


def test_a_role_that_would_see_no_rows_makes_no_backup(servers, settings, backup, monkeypatch):
    file = backup()
    earlier, bound = (
        file.read_bytes(),
        f"postgres://manyroom@/manyroom?host={settings.DATA_DIR.sockets}",
    )
    monkeypatch.setenv("DATABASE_URL", bound)
    assert "LOGIN BYPASSRLS" in refusal("backup", file)
    monkeypatch.setenv(READER_VARIABLE, bound)
    assert "LOGIN BYPASSRLS" in refusal("backup", file)
    monkeypatch.setenv(READER_VARIABLE, bound.replace("manyroom@/manyroom", "postgres@/postgres"))
    assert "the same database" in refusal("backup", file)
    assert [each.read_bytes() for each in file.parent.iterdir()] == [earlier]


def test_a_backup_replaces_no_other_file(tmp_path):
    (notes := tmp_path / "notes").write_text("ours")
    assert "is not a backup" in refusal("backup", notes)
    assert notes.read_text() == "ours"
