"""Refused messages are counted and shown, and the people who sent them are told."""

import pytest

from chat.gateway import connections
from chat.inbound import from_network
from chat.inbound.quota_notices import QUOTA_NOTICE
from chat.models import Activity
from chat.usage import refusals
from tenants.jobs.event_loop import run_on_loop
from tenants.lib.ratelimit import ExpiringCache
from tenants.workspaces.quotas import MONTHLY_QUOTAS
from tests.chat.usage.test_quotas import exceeded_quota, limit, post
from tests.support.networks.fixtures import quick_handovers, unpaced  # noqa: F401
from tests.support.networks.rigs.onebot import OneBotRig
from tests.support.networks.rigs.telegram import GROUP, TelegramPollingRig, TelegramWebhookRig
from tests.support.waiting import eventually


def refused(tenant):
    return tenant.get("/activity")["total"]["refused_messages"]


def test_a_flood_of_refusals_is_saved_in_one_write_and_shown_until_the_quota_is_raised(
    tenant, stranger, model, operator, monkeypatch
):
    monkeypatch.setattr(refusals, "SAVE_AFTER_SECONDS", 3600)
    limit(tenant, monthly_tokens=18)
    bot = tenant.new_bot(model)
    tenant.say(bot, "hi")
    assert "is used up" not in operator.get("/admin/").text
    tenant.work()
    assert {exceeded_quota(post(tenant, bot, chat)) for chat in "12345"} == {"monthly_tokens"}
    assert refused(tenant) == 0
    run_on_loop(refusals._save(tenant.workspace.id)).result(30)
    assert [row.count for row in tenant.rows(Activity, outcome="monthly_tokens")] == [5]
    assert (refused(tenant), refused(stranger)) == (5, 0)
    assert tenant.get("/activity")["total"]["messages"] == 1

    for page in ("/admin/", "/admin/usage/"):
        text = operator.get(page).text
        assert "“Monthly tokens” is used up" in text and "refused 5 messages" in text
    for page in ("/admin/", "/admin/bots/bot/", f"/admin/bots/bot/{bot['id']}/change/"):
        assert "Over quota" in operator.get(page).text
    limit(tenant, monthly_tokens=None)
    home = operator.get("/admin/")
    assert "is used up" not in home.text and "refused 5 messages" in home.text
    assert home.context["bots"][0].verdict[0] == "Refused messages"


def test_an_overload_is_counted_too(live, settings):
    bot = live.new_bot()
    live.say(bot, "hi")
    settings.MAX_BACKLOG = 0
    assert post(live, bot).status_code == 503
    eventually(lambda: refused(live) == 1)
    assert "overloaded, and refused 1 message " in live.browser("viewer").get("/admin/").text


@pytest.mark.parametrize("quota", MONTHLY_QUOTAS)
def test_over_a_monthly_quota_a_connection_stores_every_message_and_tells_each_chat_once(
    live, model, quota
):
    limit(live, **{quota: 18})
    with TelegramPollingRig() as rig:
        rig.connect(live, model, {"stream": False})
        (provider,) = live.all("/providers")
        live.change(f"/providers/{provider['id']}", prices={"m": {"input": 1e6, "output": 1e6}})
        rig.say("one")
        eventually(lambda: rig.sent == ["Re: one"])
        rig.say("two")
        rig.say("Not for the bot", GROUP)
        rig.say("three")
        rig.say("four", {"id": 43, "type": "private"})
        eventually(lambda: refused(live) == 3 and len(rig.sent) == 3)
        assert [each["text"] for each in live.all("/messages?stage=quota")] == [
            *("two", "three", "four")
        ]
        assert rig.connection()["status"] == "connected"
        limit(live, **{quota: None})
        rig.say("five")
        eventually(lambda: rig.sent == ["Re: one", QUOTA_NOTICE, QUOTA_NOTICE, "Re: five"])


def test_a_webhooks_message_stays_with_the_network_and_is_counted_and_explained_once(
    live, monkeypatch
):
    limit(live, stored_bytes=1)
    with TelegramWebhookRig() as rig:
        rig.connect(live)
        secret, event = rig.server.webhook["secret_token"], rig.event("Too much")
        assert rig.post(rig.event("Not for the bot", GROUP), secret) == 429
        for _ in range(3):
            assert rig.post(event, secret) == 429
            # Another process would not remember the notice.
            monkeypatch.setattr(from_network, "_notified_chats", ExpiringCache(bounded=True))
        eventually(lambda: refused(live) == 2)
        limit(live, stored_bytes=None)
        rig.offer(event)
        eventually(lambda: rig.sent == [QUOTA_NOTICE, "Too much"])
        assert len(live.all("/sessions")) == 1
        (notice,) = live.all("/messages?role=notice")
        assert live.browser("viewer").get(f"/admin/trace/{notice['id']}/").status_code == 200


def test_a_network_that_never_resends_is_told_of_a_brief_quota_too(live, monkeypatch):
    monkeypatch.setattr(connections, "QUOTA_WAIT_SECONDS", 0)
    limit(live, messages_per_minute=1)
    with OneBotRig() as rig:
        rig.connect(live).say("one")
        eventually(lambda: rig.sent == ["one"])
        rig.say("two")
        eventually(lambda: rig.sent == ["one", QUOTA_NOTICE])


def test_a_retry_command_without_tokens_holds_up_no_other_message(live, model):
    limit(live, monthly_tokens=18)
    with TelegramPollingRig() as rig:
        rig.connect(live, model, {"stream": False})
        (pipeline,) = live.all("/pipelines")
        live.change(f"/pipelines/{pipeline['id']}", stages=[{"name": "commands"}])
        rig.say("one")
        eventually(lambda: rig.sent == ["Re: one"])
        rig.say("/retry")
        rig.say("/stop")
        eventually(lambda: rig.sent == ["Re: one", QUOTA_NOTICE, "There is nothing to stop."])
        eventually(lambda: refused(live) == 1)
        assert len(live.all("/messages?role=assistant")) == 1
