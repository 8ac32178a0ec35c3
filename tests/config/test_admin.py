import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse

from bots.models import Bot
from providers.models import Provider
from tenants.models import TenantModel, Workspace
from tests.support.servers import status

MARKUP = "<script>alert(1)</script>"
TENANT_MODELS = [kind for kind in admin.site._registry if issubclass(kind, TenantModel)]


def url(kind, page, *arguments):
    return reverse(f"admin:{kind._meta.app_label}_{kind._meta.model_name}_{page}", args=arguments)


def secret_on(response):
    return re.search(r'id="secret"[^>]*>([^<]+)', response.text)[1]


def test_a_working_bot_can_be_made_from_the_forms(tenant, operator, model, callback):
    provider = {"name": "P", "kind": "openai", "base_url": model.url, "timeout_seconds": 60}
    operator.post("/admin/providers/provider/add/", provider | {"api_key": model.key})
    (stored,) = tenant.rows(Provider)
    assert model.key not in operator.get(url(Provider, "change", stored.id)).text
    assert operator.post(url(Provider, "change", stored.id), provider).status_code == 302

    pipeline = {"name": "P", "runner": "agent", "provider": stored.id, "model": "m"}
    defaults = {"aggregation_delay": 1.5, "when_busy": "queue"}
    operator.post("/admin/pipelines/pipeline/add/", pipeline | defaults)
    bot = {"name": "B", "adapter": "http", "pipeline": tenant.all("/pipelines")[0]["id"]}
    refused = operator.post(url(Bot, "add"), bot | {"callback_url": "http://127.0.0.2/"})
    assert "private address" in refused.text
    made = operator.post(url(Bot, "add"), bot | {"callback_url": callback.url})
    callback.secrets.append(secret_on(made))

    (bot,) = tenant.all("/bots")
    page = operator.get(url(Bot, "change", bot["id"])).text
    assert callback.url in page
    assert secret_on(made) not in page
    tenant.say(bot, "hi")
    tenant.work()
    assert callback.texts == ["Re: hi"]


@pytest.mark.parametrize("kind", TENANT_MODELS)
def test_pages_show_only_the_entered_workspace_and_keep_markup_as_text(
    tenant, stranger, operator, model, callback, kind
):
    for each in (tenant, stranger):
        file = {"type": "file", "name": MARKUP.replace("/", ""), "base64": "aGk="}
        segments = [{"type": "text", "text": MARKUP}, file]
        each.say(each.new_bot(model, callback, name=MARKUP), segments=segments, chat=MARKUP)
        each.work()
    ours, theirs = tenant.rows(kind)[0], stranger.rows(kind)[0]
    listing = operator.get(url(kind, "changelist")).text
    page = operator.get(url(kind, "change", ours.id))
    assert (str(ours.id) in listing, str(theirs.id) in listing) == (True, False)
    assert page.status_code == 200
    assert "<script>alert" not in listing + page.text
    assert operator.get(url(kind, "change", theirs.id)).status_code == 302


def test_a_form_goes_to_the_workspace_that_it_was_opened_in(tenant, stranger, operator):
    assert (
        f'name="_workspace" value="{tenant.slug}"'
        in operator.get("/admin/tenants/apikey/add/").text
    )
    operator.get(url(Workspace, "enter", stranger.workspace.id))
    made = operator.post("/admin/tenants/apikey/add/", {"name": "New", "_workspace": tenant.slug})
    tenant.key = secret_on(made)
    assert [len(each.all("/keys")) for each in (tenant, stranger)] == [2, 1]


def test_a_failed_delivery_can_be_sent_again(tenant, operator, callback):
    callback.script.append(status(410))
    tenant.say(tenant.new_bot(callback=callback), "hi")
    tenant.work()
    action = {"action": "send_selected_again", "_selected_action": callback.tries}
    operator.post("/admin/chat/delivery/", action)
    tenant.work()
    assert callback.texts == ["hi"]


def test_a_workspace_can_be_made_and_renamed_but_not_moved_to_a_dead_cell(tenant, operator):
    made = operator.post(url(Workspace, "add"), {"slug": f"{tenant.slug}-2", "cell": "default"})
    change = url(Workspace, "change", tenant.workspace.id)
    assert "No worker serves" in operator.post(change, {"cell": "nowhere"}, follow=True).text
    operator.post(change, {"cell": tenant.slug, "name": "Renamed"})
    tenant.workspace.refresh_from_db()
    assert (tenant.workspace.name, tenant.workspace.generation) == ("Renamed", 1)
    tenant.key = secret_on(made)
    assert tenant.all("/bots") == []


def test_only_operators_get_in(tenant):
    browser = Client()
    assert browser.get(url(Bot, "changelist")).url.startswith("/admin/login/")
    browser.force_login(User.objects.create_user(f"staff-{tenant.slug}", is_staff=True))
    assert browser.get(url(Bot, "changelist")).url == "/admin/"
    assert browser.get(url(Workspace, "enter", tenant.workspace.id)).status_code == 404
    assert browser.get("/api/v1/bots", headers={"X-Workspace": tenant.slug}).status_code == 404
