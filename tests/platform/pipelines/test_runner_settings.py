"""A runner's own settings, and the built-in settings that a runner reads."""

import json
from dataclasses import replace

import pytest
from cryptography.fernet import Fernet
from django import forms
from django.db import connection

from pipelines.models import Pipeline
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import Runner
from pipelines.settings_forms import SecretField, ServerField
from providers.protocol import Text
from tenants import encryption
from tenants.management.export_import_delete import PASSPHRASE_VARIABLE
from tenants.models import AuditEntry
from tenants.workspaces.key_rotation import reencrypt_workspace
from tests.support.admin_forms import form_values, submit
from tests.support.archives import PASSPHRASE, import_as_tenant, read_lines, workspace_command

KEY = "fake-runner-key"
SHOWN = {"server": "", "tone": "dry", "heat": 0.5, "brief": True, "topics": [], "since": None}


class Settings(forms.Form):
    key = SecretField()
    server = ServerField(required=False)
    tone = forms.CharField(initial="dry")
    heat = forms.FloatField(required=False, initial=0.5, max_value=2)
    brief = forms.BooleanField(required=False, initial=True)
    topics = forms.MultipleChoiceField(required=False, choices=[("a", "A"), ("b", "B")])
    since = forms.DateField(required=False)

    def clean(self):
        if self.cleaned_data.get("tone") == "wordy" and self.cleaned_data.get("brief"):
            raise forms.ValidationError("A wordy reply cannot be brief.")


async def reply_with_settings(prompt):
    assert KEY not in repr(prompt)
    yield Text(json.dumps(prompt.settings))


@pytest.fixture
def install(monkeypatch):
    def install(form):
        runner = Runner("Mirror", reply_with_settings, reads=(), settings_form=form)
        monkeypatch.setitem(RUNNERS, "mirror", runner)

    return install


@pytest.fixture
def path(tenant, install):
    """The API path of a pipeline whose runner replies with its settings."""
    install(Settings)
    return f"/pipelines/{tenant.new_pipeline(runner='mirror', runner_settings={'key': KEY})['id']}"


def admin_page(path):
    return f"/admin/pipelines/pipeline/{path.split('/')[-1]}/change/"


def run(tenant, path):
    session = tenant.create("/sessions", pipeline=path.split("/")[-1])["id"]
    tenant.ask(session)
    return session


def received(tenant, path):
    return json.loads(tenant.replies(run(tenant, path))[0])


def failure(tenant, path):
    (attempt,) = tenant.attempts(run(tenant, path))
    return attempt["error_code"], attempt["error"]


def test_an_update_keeps_the_settings_that_it_omits(tenant, path):
    assert tenant.get(path)["runner_settings"] == SHOWN
    changes = {"heat": None, "brief": False, "topics": ["b"], "since": "2030-01-02"}
    assert tenant.change(path, runner_settings=changes)["runner_settings"] == SHOWN | changes
    tenant.change(path, name="Renamed")
    tenant.change(path, runner_settings={"tone": "warm"})
    tenant.expect(200, "PUT", path, tenant.get(path))
    assert received(tenant, path) == SHOWN | changes | {"tone": "warm", "key": KEY}


def test_invalid_settings_are_rejected_by_name(tenant, path):
    def problems(**body):
        return tenant.expect(400, "PATCH", path, body)["error"]["fields"]

    unknown = problems(runner_settings={"tome": "x", "heet": 1})
    assert unknown.keys() == {"runner_settings.tome", "runner_settings.heet"}
    assert "It takes: key, server, tone" in unknown["runner_settings.tome"]
    for name, value in [
        *[("heat", 3), ("heat", True), ("heat", 10**400), ("brief", "no"), ("tone", ["x"])],
        *[("since", 5), ("topics", "a"), ("key", None), ("key", "two words")],
    ]:
        assert problems(runner_settings={name: value}).keys() == {f"runner_settings.{name}"}
    together = problems(runner_settings={"tone": "wordy"})
    assert together == {"runner_settings": "A wordy reply cannot be brief."}
    assert "It takes none" in problems(runner="echo", runner_settings={"x": 1})["runner_settings.x"]
    created = tenant.expect(400, "POST", "/pipelines", {"name": "P", "runner": "mirror"})
    assert created["error"]["field"] == "runner_settings.key"
    assert received(tenant, path) == SHOWN | {"key": KEY}


def test_a_stored_secret_is_not_sent_to_another_server(tenant, path, model, callback):
    tenant.change(path, runner_settings={"server": model.url})
    moved = {"server": callback.url}
    error = tenant.expect(400, "PATCH", path, {"runner_settings": moved})["error"]
    assert error["field"] == "runner_settings.key"
    tenant.change(path, runner_settings=moved | {"key": "another"})
    assert received(tenant, path)["key"] == "another"


def test_settings_survive_a_change_of_runner_and_cost_the_other_runner_no_decryption(
    tenant, path, monkeypatch
):
    stored = tenant.change(path, runner_settings={"tone": "warm"})
    assert tenant.expect(200, "PUT", path, stored | {"runner": "echo"})["runner_settings"] == {}
    with monkeypatch.context() as patch:
        decrypted = []
        patch.setattr(encryption, "decrypt", decrypted.append)
        assert (tenant.replies(run(tenant, path)), decrypted) == (["hi"], [])
    assert tenant.change(path, runner="mirror") == stored | {"revision": stored["revision"] + 2}
    assert received(tenant, path)["key"] == KEY


def test_a_new_version_of_the_runner_may_change_its_form(tenant, operator, path, install):
    class Newer(forms.Form):
        tone = SecretField()
        length = forms.IntegerField(initial=7)

    install(Newer)
    for _ in ("before saving", "after saving"):
        assert tenant.get(path)["runner_settings"] == {"length": 7}
        assert received(tenant, path) == {"tone": "dry", "length": 7}
        assert submit(operator, admin_page(path)).status_code == 302
    (row,) = tenant.rows(Pipeline)
    assert row.runner_settings == {"mirror": {"length": 7}}
    assert row.runner_secrets == {"mirror.tone": "dry"}

    install(None)
    assert tenant.get(path)["runner_settings"] == received(tenant, path) == {}


def test_a_pipeline_outlives_its_runner(tenant, operator, path, install):
    del RUNNERS["mirror"]
    assert tenant.get(path)["runner_settings"] == SHOWN
    assert failure(tenant, path)[0] == "no_runner"
    assert submit(operator, admin_page(path), runner="echo").status_code == 302
    install(Settings)
    tenant.change(path, runner="mirror")
    assert received(tenant, path) == SHOWN | {"key": KEY}


def test_the_admin_site_edits_the_chosen_runners_settings(tenant, operator, path, monkeypatch):
    monkeypatch.setitem(RUNNERS, "other", replace(RUNNERS["mirror"], label="Other"))
    page = operator.get(url := admin_page(path))
    assert KEY not in page.text and "Stored. Leave this empty to keep it." in page.text
    assert page.context["conditions"]["runner_mirror__tone"] == {"runner": ["mirror"]}

    def errors(**changes):
        response = submit(operator, url, **changes)
        assert KEY not in response.text
        return response.context["adminform"].form.errors

    assert errors(runner_mirror__heat=3, runner_mirror__key=KEY).keys() == {"runner_mirror__heat"}
    assert errors(runner_mirror__heat="warm") == {"runner_mirror__heat": ["Enter a number."]}
    assert errors(runner_mirror__tone="wordy") == {"__all__": ["A wordy reply cannot be brief."]}
    assert errors(runner="other").keys() == {"runner_other__key"}

    changes = {"heat": 0.7, "brief": False, "topics": ["a", "b"], "since": "2030-01-02"}
    inputs = {f"runner_mirror__{name}": value for name, value in changes.items()}
    assert submit(operator, url, **inputs).status_code == 302
    assert submit(operator, url, runner="other", runner_other__key="second").status_code == 302
    assert received(tenant, path) == SHOWN | {"key": "second"}
    assert submit(operator, url, runner="mirror").status_code == 302
    assert received(tenant, path) == SHOWN | changes | {"key": KEY}


def test_a_secret_is_encrypted_rotated_and_kept_out_of_the_audit_log(tenant, path, settings):
    tenant.change(path, runner_settings={"tone": "warm"})
    tenant.change(path, runner_settings={"key": f"{KEY}-2"})
    entries = sorted(
        tenant.rows(AuditEntry, action__startswith="pipeline."), key=lambda e: e.created_at
    )
    created, tone, key = (entry.changes for entry in entries)
    assert (tone.keys(), key) == ({"runner_settings"}, {"runner_secrets": {"secret": True}})
    with tenant.unit(), connection.cursor() as cursor:
        cursor.execute("SELECT each::text FROM pipelines_pipeline each")
        assert KEY not in str([cursor.fetchall(), created, tone])

    new_key = Fernet.generate_key().decode()
    settings.ENCRYPTION_KEYS = (new_key, *encryption.current_keys())
    reencrypt_workspace(tenant.workspace)
    settings.ENCRYPTION_KEYS = (new_key,)
    assert received(tenant, path)["key"] == f"{KEY}-2"


def test_a_secret_is_exported_only_on_request(tenant, path, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSPHRASE_VARIABLE, PASSPHRASE)
    tenant.change(path, runner_settings={"tone": "warm"})
    unused = tenant.new_pipeline(runner="mirror", runner_settings={"key": KEY})["id"]
    tenant.change(f"/pipelines/{unused}", runner="echo")
    plain, sealed = tmp_path / "plain", tmp_path / "sealed"
    workspace_command("export", tenant.slug, plain)
    workspace_command("export", tenant.slug, sealed, "--with-secrets")
    assert KEY not in str([read_lines(plain), read_lines(sealed)])

    workspace_command("delete", tenant.slug, "--yes")
    tenant = import_as_tenant(sealed, tenant.slug)
    assert received(tenant, path) == SHOWN | {"tone": "warm", "key": KEY}

    workspace_command("delete", tenant.slug, "--yes")
    tenant = import_as_tenant(plain, tenant.slug)
    assert "Enter runner_settings.key of the pipeline" in tenant.to_do
    assert "runner_settings.key (if you return to the mirror runner)" in tenant.to_do
    assert failure(tenant, path) == (
        "missing_setting",
        "Enter runner_settings.key in the pipeline.",
    )
    tenant.change(path, runner_settings={"key": "new"})
    assert received(tenant, path) == SHOWN | {"tone": "warm", "key": "new"}


def test_each_setting_that_a_runner_reads_is_in_the_api_and_the_admin_site(tenant, operator):
    pipeline = tenant.new_pipeline()
    in_api = {*pipeline, *pipeline["research"], *(f"research_{n}" for n in pipeline["research"])}
    page = operator.get(admin_page(pipeline["id"]))
    read = {name for runner in RUNNERS.values() for name in runner.reads}
    assert read <= in_api
    assert read - page.context["adminform"].form.fields.keys() == {"fallbacks"}
    assert "fallbacks-TOTAL_FORMS" in form_values(page)
