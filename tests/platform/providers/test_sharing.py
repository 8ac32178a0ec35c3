"""The operator's shared providers: what a workspace can do with them, and what it cannot."""

import io
import json
from decimal import Decimal

import pytest
from cryptography.fernet import Fernet
from django.core.management import CommandError, call_command

from providers.embedding import embed
from providers.models import Provider, SharedProvider
from providers.protocol import ModelError
from providers.transcription import transcribe
from tenants.context import COMMAND_LINE
from tenants.encryption import current_keys
from tenants.jobs.event_loop import run_on_loop
from tenants.models import Workspace
from tenants.workspaces.deletion import delete_workspace
from tests.chat.test_cost import recorded_statements
from tests.support import archives
from tests.support.admin_forms import filled_in
from tests.support.servers import model_error, streams
from tests.support.services.transcription import TranscriptionServer, recording
from tests.support.tenant import Tenant
from tests.support.vendors.server import VendorServer
from tests.tenants.api.test_operators import command
from tests.tenants.api.test_operators import control as control

PRICE = {"input": 1, "output": 4}


@pytest.fixture
def shared(control, tenant, model):
    """Yield the path of a provider that is granted to `tenant`, whose id for it is `.house`."""
    made = control.create(
        "/operator/providers",
        name=f"House of {tenant.slug}",
        base_url=model.url,
        api_key=model.key,
        allowed_models=["m", "small"],
        prices={"m": PRICE, "unlisted": PRICE},
        workspaces=[tenant.slug],
    )
    assert (made["workspaces"], "api_key" in made) == ([tenant.slug], False)
    (row,) = tenant.all("/providers")
    tenant.house, tenant.house_name = row["id"], row["name"]
    tenant.agent = {"runner": "agent", "provider": row["id"], "model": "m"}
    yield f"/operator/providers/{made['id']}"
    SharedProvider.objects.filter(name__contains=tenant.slug).delete()


def new_session(tenant, **settings):
    pipeline = tenant.create("/pipelines", name="Test", **tenant.agent | settings)
    return tenant.create("/sessions", pipeline=pipeline["id"])["id"]


def last_attempt(tenant, session):
    tenant.ask(session)
    return tenant.get(f"/sessions/{session}/attempts?order=newest")["results"][0]


def test_a_workspace_uses_it_but_cannot_read_or_change_it(
    shared, control, tenant, stranger, model, settings
):
    def statements(workspace, session):
        workspace.ask(session)
        with recorded_statements() as sent:
            assert workspace.ask(session) == "Re: hi"
        return len(sent)

    assert stranger.all("/providers") == []
    own = statements(stranger, stranger.new_session(model))
    settings.ALLOWED_PRIVATE_NETWORKS = []  # The operator's URL needs no exemption.
    session, path = new_session(tenant), f"/providers/{tenant.house}"
    assert statements(tenant, session) == own

    row = tenant.get(path)
    assert (row["shared"], row["base_url"], row["prices"]) == (True, "", {"m": PRICE})
    assert [each["id"] for each in tenant.all(f"{path}/models")] == ["m", "small"]
    assert tenant.expect(200, "POST", f"{path}/test", {"base_url": "https://a.example"})["ok"]
    verdict = tenant.expect(200, "POST", f"{path}/test", {"model": "another"})
    assert verdict["error_code"] == "model_not_allowed"
    for change in ({"base_url": "https://a.example"}, {"kind": "anthropic"}, {"prices": {}}):
        tenant.expect(403, "PATCH", path, change)
    tenant.expect(409, "DELETE", path)
    twin = {"name": row["name"], "base_url": "https://a.example"}
    assert "shared provider has" in str(tenant.refusal(400, "POST", "/providers", twin))

    browser, url = tenant.browser("owner"), f"/admin/providers/provider/{tenant.house}/change/"
    assert browser.post(url, twin).status_code == 403
    model.script.append(model_error(401, f"Wrong key ...{model.key[-6:]}. It may use: unlisted"))
    failed = last_attempt(tenant, session)
    assert failed["error_code"] == "model_unauthorized"
    seen = browser.get(url).text + str([failed, row, tenant.all("/audit-log")])
    assert "m, small" in seen and "provider.granted" in seen
    assert not any(secret in seen for secret in (model.key[-6:], model.address, "unlisted"))

    model.key = "sk-new"
    assert "Incorrect API key" in control.expect(200, "POST", f"{shared}/test")["message"]
    control.change(shared, api_key=model.key, prices={"m": PRICE | {"input": 2}})
    assert (tenant.ask(session), tenant.get(path)["prices"]["m"]["input"]) == ("Re: hi", 2)
    for bad in (
        {"name": "Other"},
        {"base_url": "https://a.example"},
        {"allowed_models": []},
        {"prices": {"m": 1}},
        {"extra_body_keys": ["stream_options"]},
        {"workspaces": ["unknown"]},
    ):
        control.expect(400, "PATCH", shared, bad)


def test_only_allowed_models_and_keys_are_saved_and_sent(shared, control, tenant, model):
    house, agent = tenant.house, {"name": "A", **tenant.agent}
    for path, body in [
        ("/pipelines", agent | {"model": "another"}),
        ("/pipelines", agent | {"fallbacks": [{"provider": house, "model": "another"}]}),
        ("/pipelines", agent | {"transcription_provider": house, "transcription_model": "w"}),
        ("/pipelines", agent | {"extra_body": {"models": ["another"]}}),
        ("/knowledge-bases", {"name": "A", "embedding_provider": house, "embedding_model": "e"}),
    ]:
        assert "does not allow" in str(tenant.refusal(400, "POST", path, body))

    (row,) = tenant.rows(Provider)
    assert run_on_loop(embed(row, "small", ["a"])).result()
    for call in (embed(row, "e", ["a"]), transcribe(row, "w", b"", "ogg")):
        with pytest.raises(ModelError, match="does not allow"):
            run_on_loop(call).result()

    control.change(shared, extra_body_keys=["service_tier"])
    session = new_session(tenant, extra_body={"top_p": 0.5, "service_tier": "x"})
    tenant.ask(session)
    control.change(shared, extra_body_keys=[])
    assert [each["code"] for each in last_attempt(tenant, session)["warnings"]] == [
        "setting_dropped"
    ]
    sent = [(each.body["top_p"], each.body.get("service_tier")) for each in model.exchanges]
    assert sent == [(0.5, "x"), (0.5, None)]


def test_it_is_billed_as_a_fallback_on_each_protocol_and_for_transcription(
    shared, control, tenant, model
):
    def serve(server, name, price, **settings):
        settings |= {"allowed_models": [name], "prices": {name: price}, "base_url": server.url}
        control.change(f"{shared}?force=true", **settings)

    def billed():
        return sum(Decimal(row["shared_cost"]) for row in tenant.all("/usage"))

    own, expected = tenant.new_provider(model), Decimal(0)
    model.default = model_error(401)
    for vendor, kind in [("anthropic", "anthropic"), ("openai", "openai_responses")]:
        with VendorServer(vendor, sdk_types=False) as server:
            serve(server, server.model, PRICE, kind=kind, api_key=server.api_key)
            fallbacks = [{"provider": tenant.house, "model": server.model}]
            extra_body = {"service_tier": "priority"}
            session = new_session(tenant, provider=own, fallbacks=fallbacks, extra_body=extra_body)
            assert tenant.ask(session) == "Re: hi"
        (prompt,) = server.prompts
        expected += Decimal(prompt.input_tokens + 4 * prompt.output_tokens) / 10**6
        assert (billed(), "service_tier" in server.requests[0]) == (expected, False)

    with TranscriptionServer() as server:
        serve(server, server.model, {"audio_minute": 2}, kind="openai", api_key=server.key)
        server.script.append(lambda it: it.reply(200, {"text": "Hi", "usage": {"seconds": 30}}))
        (row,) = tenant.rows(Provider, id=tenant.house)
        assert run_on_loop(transcribe(row, server.model, recording("Hi"), "ogg")).result() == "Hi"
    assert billed() == expected + 1


def test_a_snapshot_has_its_own_price_although_it_is_not_listed(shared, control, tenant, model):
    control.change(shared, prices={"m": PRICE, "m-2": {"input": 10**6, "output": 0}})
    model.script.append(streams(b'data: {"model": "m-2", "choices": []}\n\n', "Hello"))
    assert last_attempt(tenant, new_session(tenant))["cost"] == "11"


def test_a_quoted_value_does_not_switch_off_the_token_counts(shared, tenant, model):
    def answer(exchange):
        value = exchange.body.get("logit_bias")
        refusal = model_error(400, f"Invalid value '{value}' for 'logit_bias'.")
        (refusal if value else streams("Hello"))(exchange)

    model.default = answer
    for value in ("stream_options", "Tool call id has a length of 9"):
        assert tenant.ask(new_session(tenant, extra_body={"logit_bias": value})) == "Hello"
        assert model.exchanges[-1].body["stream_options"] == {"include_usage": True}

    model.script.append(model_error(400, "Unknown parameter: 'stream_options'."))
    assert tenant.ask(new_session(tenant)) == "Hello"


def test_taking_it_away_names_the_dependants_and_deletes_nothing(shared, control, tenant, model):
    session, grant = new_session(tenant), f"{shared}/grants/{tenant.slug}"
    assert [use["model"] for use in control.all(f"{shared}/uses")] == ["m"]
    control.change(shared, allowed_models=["m"])
    for method, path, body, code in [
        ("PATCH", shared, {"allowed_models": ["small"]}, "model_not_allowed"),
        ("DELETE", grant, None, "provider_not_granted"),
        ("DELETE", shared, None, "provider_not_granted"),
    ]:
        control.change(shared, allowed_models=["m"])
        control.expect(200, "PUT", grant)
        assert tenant.ask(session) == "Re: hi"
        (use,) = control.refusal(409, method, path, body)["dependants"]
        assert (use["workspace"], use["type"]) == (tenant.slug, "pipeline")
        assert control.request(method, f"{path}?force=true", body).status_code < 300
        assert last_attempt(tenant, session)["error_code"] == code
    assert len(model.exchanges) == 3
    assert [each["allowed_models"] for each in tenant.all("/providers")] == [[]]


def test_an_archive_has_no_key_and_grants_nothing(shared, tenant, model, tmp_path):
    session, file = new_session(tenant), tmp_path / "archive"
    archives.workspace_command("export", tenant.slug, file)
    lines = archives.read_lines(file)
    stored = str(archives.stored_data_of(tenant.workspace.id))
    assert model.address not in json.dumps(lines) + stored
    (line,) = (each for each in lines if each.get("table") == "providers.provider")
    assert line["withheld"] == []
    line["row"]["base_url"] = "https://a.example"
    archives.write_lines(file, lines)
    delete_workspace(tenant.workspace, COMMAND_LINE)

    imported = archives.import_as_tenant(file, tenant.slug)
    assert "Grant the shared provider" in imported.to_do
    assert last_attempt(imported, session)["error_code"] == "provider_not_granted"
    command("provider", "grant", tenant.house_name, tenant.slug)
    assert (imported.ask(session), imported.all("/providers")[0]["base_url"]) == ("Re: hi", "")


def test_future_workspaces_get_it_and_a_taken_name_gets_a_suffix(
    shared, tenant, stranger, monkeypatch
):
    # The other tests' workspaces are left alone.
    ours = Workspace.objects.filter(slug__in=[tenant.slug, stranger.slug])
    monkeypatch.setattr("providers.sharing._granted", lambda row: list(ours) if row else [])
    name = tenant.house_name
    stranger.create("/providers", name=name, base_url="https://a.example")
    assert f"“{name} (shared)”" in command("provider", "change", name, "--all-workspaces")
    assert [each["shared"] for each in stranger.all("/providers")] == [False, True]
    assert [each["name"] for each in Tenant().all("/providers")] == [name]
    with pytest.raises(CommandError, match="granted to all"):
        command("provider", "revoke", name, tenant.slug)


def test_rotation_encrypts_the_key_again(shared, model, settings, monkeypatch):
    monkeypatch.setattr(
        "config.management.commands.rotate_encryption_key.reencrypt_workspace", lambda _: 0
    )
    new = Fernet.generate_key().decode()
    settings.ENCRYPTION_KEYS = [new, *current_keys()]
    call_command("rotate_encryption_key", stdout=io.StringIO())
    settings.ENCRYPTION_KEYS = [new]
    assert SharedProvider.objects.get(base_url=model.url).api_key == model.key


def test_the_operators_pages_create_change_and_delete_it(shared, tenant, operator, model):
    listing, name = "/admin/providers/sharedprovider/", f"Second of {tenant.slug}"
    values = {"name": name, "base_url": model.url, "api_key": model.key, "prices": ""}
    values |= {"allowed_models": "m\r\nsmall", "workspaces": [tenant.workspace.id]}
    added = operator.post(f"{listing}add/", filled_in(operator, f"{listing}add/", **values))
    assert added.status_code == 302
    row_id = SharedProvider.objects.get(name=name).id
    new_session(tenant, provider=tenant.all("/providers")[1]["id"])
    action = {"action": "test_connection", "_selected_action": row_id}
    assert "The server answers" in operator.post(listing, action, follow=True).text

    url = f"{listing}{row_id}/change/"
    change = filled_in(operator, url, allowed_models="small")
    refused = operator.post(url, change).text
    assert ("would stop the pipeline" in refused, model.key in refused) == (True, False)
    assert operator.post(url, change | {"force": "on"}).status_code == 302
    row = SharedProvider.objects.get(id=row_id)
    assert (row.allowed_models, row.api_key, row.prices) == (["small"], model.key, {})
    assert row.workspace_ids == [tenant.workspace.id]

    url = f"{listing}{row_id}/delete/"
    assert "the pipeline “Test”" in operator.post(url, {"_confirmed": "yes"}).text
    assert operator.post(url, {"force": "on"}).status_code == 302
    assert not SharedProvider.objects.filter(id=row_id).exists()
