"""Every change to a pipeline makes one revision, which holds no secret and can be restored."""

import json
from importlib import import_module

import pytest
from django.core.exceptions import ValidationError
from django.db import IntegrityError, connection, transaction
from django.db.migrations.loader import MigrationLoader

from chat.attempts.claim import _load_models
from pipelines.models import Fallback, Pipeline, models_with_fallbacks
from pipelines.revisions.diff import compare_texts
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.settings import build_pipeline, settings_of
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import Runner
from tenants.configuration import replace_list, save_configuration
from tests.platform.pipelines.test_runner_settings import Settings, reply_with_settings
from tests.support.admin_forms import filled_in
from tests.support.races import run_concurrently
from toolbox.models import HttpTool


def history(tenant, path):
    return tenant.all(f"{path}/revisions")


def submit(browser, page, **changes):
    return browser.post(page, filled_in(browser, page, **changes))


def restore(tenant, path, number, status=200):
    return tenant.expect(status, "POST", f"{path}/revisions/{number}/restore")


def test_each_source_makes_one_revision_with_its_author(tenant, model, operator):
    pipeline_id = tenant.new_bot(model)["pipeline"]
    path, page = f"/pipelines/{pipeline_id}", f"/admin/pipelines/pipeline/{pipeline_id}/change/"
    spare = {"provider": tenant.get(path)["provider"], "model": "spare"}
    for _ in range(2):
        changed = tenant.change(path, system_prompt="One.\nTwo.", fallbacks=[spare])
        assert changed["revision"] == 2
    member = tenant.browser("admin")
    assert submit(member, page).status_code == 302
    submit(member, page, stage_commands=True, **{"fallbacks-0-model": "other"})
    submit(operator, page, name="Renamed")
    with tenant.unit():
        pipeline = Pipeline.objects.get(id=pipeline_id)
        pipeline.temperature = 1.0
        save_configuration(pipeline)
        replace_list(pipeline, "fallbacks", [Fallback(provider=pipeline.provider, model="third")])
    revisions = history(tenant, path)
    authors = [each["author"]["type"] for each in revisions]
    assert authors == ["key", "key", "member", "operator", "system"]
    assert revisions[2]["author"]["name"] == member.user.username
    fallbacks = [[f["model"] for f in each["settings"]["fallbacks"]] for each in revisions]
    assert fallbacks == [[], ["spare"], ["other"], ["other"], ["third"]]

    run_concurrently(*(lambda n=n: tenant.change(path, name=f"Race {n}") for n in range(3)))
    assert [each["number"] for each in history(tenant, path)] == list(range(1, 9))
    with pytest.raises(IntegrityError, match="cannot be changed"), tenant.unit():
        PipelineRevision.objects.update(author_name="Someone else")

    for _ in range(2):
        restored = restore(tenant, path, 2)
        assert (restored["number"], restored["restored_from"]) == (9, 2)
    assert tenant.get(path) == changed | {"revision": 9}
    assert tenant.get(f"{path}/revisions/9")["settings"] == revisions[1]["settings"]
    restore(tenant, path, 10**20, 404)


def test_secrets_are_not_stored_and_stay_with_their_server(tenant, monkeypatch, callback, model):
    runner = Runner("Mirror", reply_with_settings, reads=(), settings_form=Settings)
    monkeypatch.setitem(RUNNERS, "mirror", runner)
    made = tenant.new_pipeline(
        runner="mirror",
        runner_settings={"key": "hush-1", "server": model.url},
        webhook_url=f"{callback.url}?hush-2",
        extra_body={"auth": {"api_key": "hush-3"}, "stop_token": "x"},
    )
    path = f"/pipelines/{made['id']}"
    tenant.change(path, runner_settings={"key": "hush-4"})
    tenant.change(path, runner_settings={"tone": "warm"})
    restore(tenant, path, 1)
    (stored,) = tenant.rows(Pipeline)
    assert dict(stored.runner_secrets) == {"mirror.key": "hush-4"}
    assert (stored.extra_body, stored.webhook_url) == (made["extra_body"], made["webhook_url"])
    tenant.change(path, runner_settings={"key": "hush-5", "server": callback.url})
    assert "Enter this secret again" in str(restore(tenant, path, 1, 409))
    changed = [each["changed_secrets"] for each in history(tenant, path)]
    assert changed == [[], ["runner_settings.mirror.key"], [], [], ["runner_settings.mirror.key"]]

    copy = tenant.create(f"{path}/duplicate")
    assert (copy["name"], copy["revision"]) == (f"{made['name']} (copy)", 1)
    assert copy["signing_secret"] not in ("", made["signing_secret"])
    assert dict(tenant.rows(Pipeline)[1].runner_secrets) == {"mirror.key": "hush-5"}
    with tenant.unit():
        everything = json.dumps(list(PipelineRevision.objects.values()), default=str)
    assert "hush" not in everything
    assert made["signing_secret"] not in everything


def test_an_attempt_records_the_revision_that_it_ran(tenant, model):
    bot = tenant.new_bot(model)
    path = f"/pipelines/{bot['pipeline']}"
    accepted = tenant.say(bot, "hi")
    spare = {"provider": tenant.get(path)["provider"], "model": "spare"}
    tenant.change(path, fallbacks=[spare])
    assert tenant.attempts(accepted["session_id"])[0]["pipeline_revision"] is None
    stale = tenant.claim(accepted).attempt.pipeline
    assert tenant.attempts(accepted["session_id"])[0]["pipeline_revision"] == 2

    tenant.change(path, model="new", fallbacks=[spare | {"model": "new spare"}])
    with tenant.unit():
        assert [name for _, name in _load_models(stale)] == ["new", "new spare"]
    tenant.work_after(3600)
    (attempt,) = tenant.attempts(accepted["session_id"])
    assert (attempt["status"], attempt["pipeline_revision"]) == ("completed", 3)
    assert "from revision 2 to 3" in attempt["steps"][0]["text"]
    trace = tenant.browser("viewer").get(f"/admin/chat/attempt/{attempt['id']}/change/")
    assert f"{bot['pipeline']}/revisions/?number=3" in trace.text


def test_the_admin_site_compares_restores_and_duplicates(tenant, operator, callback):
    base = tenant.create("/knowledge-bases", name="Handbook")["id"]
    pipeline_id = tenant.new_pipeline(system_prompt="Be kind.", knowledge_bases=[base])["id"]
    path, listing = f"/pipelines/{pipeline_id}", "/admin/pipelines/pipeline/"
    page, workspace = f"{listing}{pipeline_id}/revisions/", {"_workspace": tenant.slug}
    tenant.change(path, knowledge_bases=[])
    tenant.change(path, system_prompt="Be <rude>.", stages=[{"name": "commands"}])
    tenant.expect(204, "DELETE", f"/knowledge-bases/{base}")
    shown = operator.get(f"{page}?compare=1").text
    assert "<del>Handbook</del>" in shown
    assert "Be <del>kind</del><ins>&lt;rude&gt;</ins>." in shown
    assert operator.get(f"{page}?number=x").status_code == 404

    assert tenant.browser("viewer").post(page, {"restore": 2, **workspace}).status_code == 403
    refused = operator.post(page, {"restore": 1, **workspace}, follow=True)
    assert "knowledge base “Handbook”, which was deleted" in refused.text
    restored = operator.post(page, {"restore": 2, **workspace}, follow=True)
    assert "restored, as revision 4" in restored.text
    assert tenant.get(path)["system_prompt"] == "Be kind."

    action = {"action": "duplicate", "_selected_action": pipeline_id, "_from_row": pipeline_id}
    response = operator.post(listing, action | workspace)
    copy = tenant.all("/pipelines")[1]
    assert (response.url, copy["system_prompt"]) == (f"{listing}{copy['id']}/change/", "Be kind.")

    with tenant.unit():
        tool = HttpTool.objects.create(name="old", description="Old", url=callback.url)
    tenant.change(path, tools=["old"])
    tenant.change(f"/http-tools/{tool.id}", name="new")
    assert [each["settings"]["tools"] for each in history(tenant, path)[4:]] == [["old"], ["new"]]
    assert "There is no tool" in str(restore(tenant, path, 5, 409))


def test_older_pipelines_and_older_revisions_work(tenant, model):
    bot = tenant.new_bot(
        model,
        system_prompt="Old",
        stages=[{"name": "commands"}],
        fallbacks=[{"provider": tenant.new_provider(model), "model": "spare"}],
        extra_body={"keys": [{"api_key": "sk-hidden"}]},
    )
    path = f"/pipelines/{bot['pipeline']}"
    (first,) = history(tenant, path)
    with tenant.unit():
        PipelineRevision.objects.all().delete()
        Pipeline.objects.update(revision=0)
    name = "0014_first_revisions"
    apps = MigrationLoader(None).project_state(("pipelines", name)).apps
    with transaction.atomic():
        migration = import_module(f"pipelines.migrations.{name}")
        migration.add_first_revisions(apps, connection.schema_editor())
    assert [each["settings"] for each in history(tenant, path)] == [first["settings"]]
    assert tenant.get(path)["revision"] == 1
    assert "sk-hidden" not in str(tenant.rows(PipelineRevision)[0].settings)

    older = {k: v for k, v in first["settings"].items() if k not in ("human_command", "research")}
    with tenant.unit():
        Pipeline.objects.get().revisions.create(number=2, settings=older | {"removed": 1})
    tenant.change(path, system_prompt="New", research={"rounds": 9})
    restored = restore(tenant, path, 2)["settings"]
    assert restored == first["settings"] | {"human_command": False}


def test_a_long_prompt_shows_only_the_lines_around_a_change():
    lines = "".join(f"{number}\n" for number in range(10))
    assert compare_texts(f"{lines}请用中文", f"{lines}请用英文") == [
        *[("same", "0\n1\n"), ("skipped", "6 unchanged lines"), ("same", "8\n9\n")],
        *[("same", "请用"), ("removed", "中"), ("added", "英"), ("same", "文")],
    ]


def test_a_pipeline_is_built_from_settings_without_saving(tenant, model):
    bot = tenant.new_bot(model)
    with tenant.unit():
        stored = Pipeline.objects.get(id=bot["pipeline"])
        settings = settings_of(stored)
        assert settings_of(build_pipeline(settings)) == settings
        fallback = {"provider": settings["provider"], "model": "spare"}
        built = build_pipeline({"fallbacks": [fallback], "research": {"rounds": 5}}, stored)
        assert [name for _, name in models_with_fallbacks(built)] == [stored.model, "spare"]
        assert (built.research_rounds, settings_of(stored)) == (5, settings)
        for name, value in {
            "colour": 1,
            "system_prompt": None,
            "temperature": 3,
            "provider": "x",
            "tools": 1,
            "stages": [1],
            "research": 1,
            "fallbacks": [{}],
            "knowledge_bases": ["x"],
        }.items():
            with pytest.raises(ValidationError, match=name):
                build_pipeline({name: value}, stored)
    with tenant.unit():
        assert [each.settings for each in stored.revisions.all()] == [settings]
