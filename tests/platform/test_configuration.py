"""Tests of configuring providers, pipelines and bots through the API."""

import pytest

from providers.models import Provider
from tests.support.servers import Server, status


def test_bots_pipelines_and_providers_can_be_created_read_updated_and_deleted(tenant, model):
    bot = tenant.new_bot(model)
    pipeline = tenant.get(f"/pipelines/{bot['pipeline']}")
    paths = [
        f"/bots/{bot['id']}",
        f"/pipelines/{pipeline['id']}",
        f"/providers/{pipeline['provider']}",
    ]
    for path in paths:
        before = tenant.get(path)
        changed = {"name": "Renamed"} | ({"revision": 2} if path == paths[1] else {})
        assert tenant.change(path, name="Renamed") == tenant.get(path) == before | changed
    assert tenant.rows(Provider)[0].api_key == model.key
    for path in paths[1:]:
        assert tenant.refusal(409, "DELETE", path)["code"] == "in_use"
    for path in paths:
        tenant.expect(204, "DELETE", path)
        tenant.expect(404, "GET", path)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/providers", {"name": ""}, "name"),
        ("/providers", {"kind": "other"}, "kind"),
        ("/providers", {"base_url": "ftp://example.com"}, "base_url"),
        ("/providers", {"base_url": "http://127.0.0.2/v1"}, "base_url"),
        ("/providers", {"api_key": "a\r\nX-Other: b"}, "api_key"),
        ("/pipelines", {"runner": "other"}, "runner"),
        ("/pipelines", {"runner": "agent"}, "provider"),
        ("/pipelines", {"provider": "7"}, "provider"),
        ("/pipelines", {"aggregation": {"enabled": "maybe"}}, "aggregation.enabled"),
        ("/bots", {"adapter": "other"}, "adapter"),
        ("/bots", {"pipeline": None}, "pipeline"),
        ("/bots", {"name": "Taken"}, "name"),
        ("/bots", {"config": []}, "config"),
        ("/bots", {"config": {"callback": "https://example.com"}}, "config.callback"),
        ("/bots", {"config": {"callback_url": "http://127.0.0.2/"}}, "config.callback_url"),
    ],
)
def test_an_invalid_setting_is_reported_with_its_field(tenant, path, body, field):
    pipeline = tenant.new_pipeline()["id"]
    tenant.create("/bots", name="Taken", pipeline=pipeline)
    good = {"name": "N", "base_url": "https://example.com", "runner": "echo", "pipeline": pipeline}
    error = tenant.refusal(400, "POST", path, good | body)
    assert (error["field"], error["message"].split(":")[0]) == (field, field)


def test_an_id_from_another_workspace_is_rejected(tenant, stranger, model):
    theirs = stranger.new_pipeline(model)
    bot = {"name": "B", "pipeline": theirs["id"]}
    pipeline = {"name": "P", "provider": theirs["provider"], "model": "m"}
    assert tenant.refusal(400, "POST", "/bots", bot)["field"] == "pipeline"
    assert tenant.refusal(400, "POST", "/pipelines", pipeline)["field"] == "provider"


def test_a_tenant_cannot_change_the_operators_url_to_another_private_url(tenant):
    with Server(status(200), host="127.0.0.2") as private, tenant.unit():
        url = f"{private.address}/v1"
        provider = Provider.objects.create(name="P", base_url=url, operator_url=url)
    path, other = f"/providers/{provider.id}", f"{private.address}/other"
    assert tenant.change(path, name="Renamed")["base_url"] == url
    error = tenant.refusal(400, "PATCH", path, {"base_url": other, "operator_url": other})
    assert "MANYROOM_ALLOWED_PRIVATE_NETWORKS" in error["message"]


def test_a_stored_key_is_not_kept_when_the_server_changes(tenant, operator, model):
    provider = tenant.new_pipeline(model)["provider"]
    path, elsewhere = f"/providers/{provider}", "https://elsewhere.example/v1"
    assert tenant.change(path, base_url=f"{model.address}/v2")["has_api_key"]
    assert tenant.refusal(400, "PATCH", path, {"base_url": elsewhere})["field"] == "api_key"
    form = {"name": "P", "kind": "openai", "base_url": elsewhere, "timeout_seconds": 60}
    page = operator.post(f"/admin/providers/provider/{provider}/change/", form)
    assert "Give the key again" in page.text
    assert not tenant.change(path, base_url=elsewhere, api_key="")["has_api_key"]
