"""Tests of dumping and applying a configuration. No worker runs, so no server is contacted."""

import io
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from django import forms
from django.core.management import CommandError, call_command

from bots.models import Bot, SigningModel
from config.declarative.dumping import stored_values
from config.declarative.sections import SECTIONS, Names
from config.urls import api
from pipelines.models import Pipeline, editable_field_names
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.settings import flatten
from pipelines.runners import RUNNERS
from pipelines.settings_forms import SecretField, ServerField
from pipelines.stages import STAGES
from providers.models import Provider
from tenants.api.ignored_fields import known_fields
from tenants.api.keys import KeyViewSet
from tenants.api.viewsets import ConfigurationViewSet
from tenants.models import ApiKey, Workspace
from tenants.signing import new_signing_secret
from tests.config import access_helpers
from tests.support.races import run_concurrently
from toolbox.models import HttpTool

SAMPLE = Path(__file__).with_name("sample.yaml")
TEXT = SAMPLE.read_text()
SECRETS = {"KEY": "sk-hidden-0123456789", "SIGNING": new_signing_secret()}
APPLY = "/configuration/apply"


def apply(tenant, text=TEXT, **options):
    return tenant.expect(200, "POST", APPLY, {"file": text, **options})


def refused(tenant, text, **options):
    message = tenant.refusal(400, "POST", APPLY, {"file": text, **options})["message"]
    assert SECRETS["KEY"] not in message
    return message


def changed(result):
    return [(each["action"], each["name"]) for each in result["changes"]]


def snapshot(tenant):
    return access_helpers.snapshot(tenant) | {ApiKey: None}  # A key records its last use.


def dump(tenant):
    return tenant.get("/configuration")["file"]


def command(*arguments):
    call_command("config", *map(str, arguments), stdout=(output := io.StringIO()))
    return output.getvalue()


def test_a_file_is_applied_once_and_its_dump_makes_the_same_workspace(tenant, stranger):
    empty = snapshot(tenant)
    preview = apply(tenant, secrets=SECRETS, dry_run=True)
    assert (snapshot(tenant), tenant.wakeups(), preview["new_secrets"]) == (empty, [], [])
    result = apply(tenant, secrets=SECRETS)
    assert result["changes"] == preview["changes"]
    assert len(result["changes"]) == 12
    assert [each["name"] for each in result["new_secrets"]] == ["Hook", "telegram", "CRM"]
    bots = {bot.name: bot for bot in tenant.rows(Bot)}
    assert bots["site"].signing_secret == SECRETS["SIGNING"]
    assert bots["telegram"].signing_secret == result["new_secrets"][1]["signing_secret"]
    assert bots["telegram"].config["token"] == f"123:{SECRETS['KEY']}"
    assert len(tenant.rows(PipelineRevision)) == 2
    assert len(tenant.wakeups()) == 2  # They crawl the source and connect the bot.

    text, stored = dump(tenant), snapshot(tenant)
    assert not any(secret in text + str(result["changes"]) for secret in SECRETS.values())
    assert "system_prompt: |-\n      Grüße from Acme, {{ contact.name }}.\n" in text
    assert "not $${price}." in text
    assert "timeout_seconds" not in text
    for again in (apply(tenant, secrets=SECRETS), apply(tenant), apply(tenant, text, prune=True)):
        assert (again["changes"], again["new_secrets"]) == ([], [])
    assert (snapshot(tenant), tenant.wakeups()) == (stored, [])

    assert "Line 4: provider “Main”, api_key: The secret PROVIDER_MAIN_API_KEY" in refused(
        stranger, text
    )
    names = (part.partition("}")[0] for part in text.split("${env:")[1:])
    secrets = {n: "http://127.0.0.1:9/" if n.endswith("URL") else "1:other-key" for n in names}
    apply(stranger, text, secrets=secrets)
    assert dump(stranger) == text


def test_changes_keep_secrets_with_their_servers_and_are_all_or_nothing(tenant):
    apply(tenant, secrets=SECRETS)
    stored = snapshot(tenant)
    edited = TEXT.replace("max_pages: 5", "max_pages: 6")
    for old, new, words in [
        ("9/v1", "8/v1", "Line 7: provider “Main”, api_key: Give the key again"),
        ("9/orders", "8/orders", "Give the headers again"),
        ("9/mcp", "8/mcp", "token"),
        ("api_base: http://127.0.0.1:9", "api_base: http://127.0.0.1:8", "this secret again"),
        ("[Help]", "[Helq]", "Line 55: There is no knowledge base “Helq”"),
        ("attempt.failed", "nothing", "webhook “CRM”, events.1"),
        ("  Spare:", "  Other:", "provider has changed"),
    ]:
        text = edited.replace(old, new).replace(
            "provider: Spare", "provider: Other", "Other" in new
        )
        assert words in refused(tenant, text)
    assert "whsec_" in refused(tenant, edited, secrets=SECRETS | {"SIGNING": SECRETS["KEY"]})
    without_server = edited[: edited.index("mcp_servers")] + edited[edited.index("search_eng") :]
    assert "cannot be pruned" in refused(tenant, without_server, prune=True)
    assert snapshot(tenant) == stored

    edited = TEXT.replace("    office_hours: Mon-Fri 08:00-17:00\n", "").replace("/json", "/xml")
    result = apply(tenant, edited, variables={"company": "Globex"})
    assert changed(result) == [("update", "orders"), ("update", "Support")]
    assert "+   Grüße from Globex" in result["changes"][1]["diff"]
    (pipeline,) = tenant.rows(Pipeline, name="Support")
    assert (pipeline.office_hours, pipeline.revision) == ("", 2)
    assert pipeline.extra_body["api_key"] == SECRETS["KEY"]
    assert tenant.rows(HttpTool)[0].headers["Authorization"] == f"Bearer {SECRETS['KEY']}"

    assert changed(apply(tenant, "{}")) == []
    assert len(changed(apply(tenant, "{}", prune=True))) == 11
    assert dump(tenant) == "{}\n"


def test_every_writable_field_of_the_api_is_in_the_file(tenant):
    sections = [*SECTIONS, *(each.child for each in SECTIONS if each.child)]
    viewsets = {each for _, each, _ in api.registry if issubclass(each, ConfigurationViewSet)}
    assert viewsets - {each.viewset for each in sections} == {KeyViewSet}

    def assert_covers(values, known):
        for value in values if isinstance(values, list) else [values]:
            assert value.keys() - {"signing_secret"} == known.keys()
            for name in filter(known.get, known):
                assert_covers(value[name], known[name])

    apply(tenant, secrets=SECRETS)
    with tenant.unit():
        for section in sections:
            for row in section.rows():
                values = stored_values(section, row, Names())
                assert_covers(values, known_fields(section.serializer_class()))
                assert "signing_secret" in values or not isinstance(row, SigningModel)
                if isinstance(row, Pipeline):
                    assert flatten(values).keys() >= set(editable_field_names())


def test_a_plugins_settings_and_secrets_are_covered(tenant, monkeypatch):
    class Settings(forms.Form):
        server = ServerField(initial="http://127.0.0.1:9")
        key = SecretField(initial="")
        level = forms.IntegerField(initial=1)

    echo = RUNNERS["echo"]
    monkeypatch.setitem(RUNNERS, "plugin", replace(echo, settings_form=Settings))
    monkeypatch.setattr(STAGES["commands"], "settings_form", Settings)
    text = (
        "pipelines:\n  P:\n    runner: plugin\n"
        "    runner_settings: {key: '${env:KEY}', level: 2}\n"
        "    stages: [{name: commands, key: '${env:KEY}', level: 3}]"
    )
    apply(tenant, text, secrets=SECRETS)
    assert SECRETS["KEY"] not in (dumped := dump(tenant))
    assert changed(apply(tenant, dumped.replace("level: ", "level: 1"))) == [("update", "P")]
    (pipeline,) = tenant.rows(Pipeline)
    assert pipeline.runner_secrets["plugin.key"] == pipeline.stages[0]["key"] == SECRETS["KEY"]
    assert (pipeline.runner_settings["plugin"]["level"], pipeline.stages[0]["level"]) == (12, 13)
    for level in ("level: 2", "level: 3"):
        moved = text.replace(level, "server: 'http://127.0.0.1:8'")
        assert "Enter this secret again" in refused(tenant, moved)


def test_the_api_reads_no_environment_and_needs_its_scopes(tenant, monkeypatch):
    monkeypatch.setenv("KEY", SECRETS["KEY"])
    assert "The secret KEY is not set" in refused(tenant, TEXT)
    body = {"file": TEXT, "secrets": SECRETS}
    for scopes, missing in [([], "config:read"), (["config:read"], "sessions:read")]:
        key = tenant.with_key(scopes=["config:write", *scopes])
        assert key.refusal(403, "POST", APPLY, body)["scope"] == missing
    assert tenant.rows(Provider) == []


def test_a_name_that_two_rows_share_is_refused(tenant):
    for _ in range(2):
        tenant.new_pipeline(name="Twin")
    assert "2 pipelines are named “Twin”" in tenant.refusal(400, "GET", "/configuration")["message"]
    for text in ("pipelines:\n  Twin: {runner: echo}", "bots:\n  b: {pipeline: Twin}"):
        assert "Line 2: 2 pipelines are named “Twin”" in refused(tenant, text)


def test_a_shared_provider_is_used_but_never_changed(tenant):
    name = f"shared-{tenant.slug}"
    options = ["--base-url", "http://127.0.0.1:9/v1", "--model", "m"]
    call_command("provider", "create", name, *options, stdout=io.StringIO())
    call_command("provider", "grant", name, tenant.slug, stdout=io.StringIO())
    text = f"pipelines:\n  P:\n    provider: {name}\n    model: m\n"
    assert changed(apply(tenant, text, prune=True)) == [("create", "P")]
    assert dump(tenant) == text
    assert "Line 4: pipeline “P”, model" in refused(tenant, text.replace("l: m", "l: dear"))
    assert "operator shares" in refused(tenant, f"providers:\n  {name}: {{}}")
    assert changed(apply(tenant, "{}", prune=True)) == [("delete", "P")]


def test_applies_at_the_same_moment_make_one_workspace_and_no_duplicates(tenant, tmp_path):
    (path := tmp_path / "file.yaml").write_text("pipelines:\n  P: {runner: echo}")
    for slug in (tenant.slug, f"{tenant.slug}-new"):
        outputs = run_concurrently(*[partial(command, "apply", slug, path, "--create")] * 3)
        assert sorted("1 created." in each for each in outputs) == [False, False, True]
        assert command("dump", slug) == "pipelines:\n  P:\n    runner: echo\n"


def test_the_command_creates_a_workspace_only_if_the_file_is_applied(servers, monkeypatch):
    slug = f"w-{uuid.uuid4().hex[:8]}"
    arguments = ["apply", slug, SAMPLE, "--create", "--cell", slug, "--var", "company=A=B"]
    monkeypatch.setenv("KEY", SECRETS["KEY"])
    with pytest.raises(CommandError, match=r"Line 78: .* SIGNING is not set"):
        command(*arguments)
    monkeypatch.setenv("SIGNING", SECRETS["SIGNING"])
    assert "12 to create" in command(*arguments, "--dry-run")
    assert not Workspace.objects.filter(slug=slug).exists()
    output = command(*arguments)
    assert "API key, shown once" in output
    assert output.count("shown once: whsec_") == 3
    assert command(*arguments) == "No changes.\n"
    assert "Grüße from A=B" in command("dump", slug)
