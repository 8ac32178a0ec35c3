"""Contacts: how messages keep them, their API and admin pages, and their deletion."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.apps import apps

from bots.messages import Chat, Inbound, Sender
from chat.contacts import actions, backfill
from chat.inbound.accept import accept_from_chat, find_bot
from chat.inbound.from_network import accept_from_network
from chat.models import Contact, Session
from chat.privacy import retention
from tenants.context import COMMAND_LINE
from tenants.workspaces.actions import change_workspace
from tests.chat.contacts.test_system_prompt import ADA, say_as
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.archives import stored_data_of
from tests.support.races import run_concurrently, wait_until_blocked
from tests.support.servers import CallbackServer


def people(tenant, query=""):
    found = tenant.all(f"/contacts?{query}")
    return [(each["external_id"], each["name"], each["attributes"]) for each in found]


def test_messages_create_and_update_one_contact_for_each_person_and_bot(tenant):
    bot, other = tenant.new_bot(), tenant.new_bot()
    private = say_as(tenant, bot, ADA, id="1")["session_id"]
    group = say_as(tenant, bot, {"id": 42, "attributes": {"city": "Köln"}}, "room")["session_id"]
    say_as(tenant, other, {"id": "42", "name": "Someone else"})
    say_as(tenant, bot, {"id": "42", "name": "Ada L.", "attributes": {"plan": None}}, "room")
    assert say_as(tenant, bot, ADA, id="1")["duplicate"]
    tenant.send(tenant.new_session(), "No bot")
    tenant.send(private, "No sender")

    ada, namesake = ("42", "Ada L.", {"city": "Köln"}), ("42", "Someone else", {})
    assert people(tenant) == people(tenant, "external_id=42&verified=true") == [ada, namesake]
    for query in (f"bot={bot['id']}", "q=ada+l", "q=köln"):
        assert people(tenant, query) == [ada]
    assert people(tenant, "q=city") == people(tenant, "q=%25") == []
    contact = tenant.all("/contacts")[0]["id"]
    for path in (f"/contacts/{contact}/sessions", f"/sessions?contact={contact}"):
        assert [each["id"] for each in tenant.all(path)] == [private, group]


def test_attributes_past_the_limits_are_refused_and_nothing_is_stored(tenant):
    bot, full = tenant.new_bot(), {f"k{n}": "v" * 1000 for n in range(50)}
    session = say_as(tenant, bot, {"id": "42", "attributes": full})["session_id"]
    for wrong in (
        *(["a"], "a", {"k1": 1}, {"k1": {"a": "b"}}, {"k1": "v" * 1001}),
        *({"": "v"}, {"k" * 65: "v"}, full | {"one": "more"}, {"one": "more"}),
    ):
        body = {"chat": {"type": "person", "id": "42"}, "text": "x"}
        body["sender"] = {"id": "42", "attributes": wrong}
        error = tenant.refusal(400, "POST", f"/bots/{bot['id']}/messages", body)
        assert error["field"] == "sender.attributes"
    assert (people(tenant), len(tenant.messages(session))) == ([("42", "", full)], 1)

    # A network cannot correct a message, so the message is kept without the extra attribute.
    sender = Sender("42", attributes={"k1": "new", "one": "more"})
    with tenant.unit():
        accept_from_network(bot["id"], Chat("person", "42"), Inbound("hi", sender=sender))
    assert (people(tenant), len(tenant.messages(session))) == (
        [("42", "", full | {"k1": "new"})],
        2,
    )


@pytest.mark.parametrize("has_quotas", [False, True])
def test_one_person_writes_in_several_chats_at_once(tenant, has_quotas):
    bot = tenant.new_bot()
    if has_quotas:
        change_workspace(tenant.workspace.id, COMMAND_LINE, messages_per_minute=1000)

    def write(key):
        with tenant.unit():
            inbound = Inbound("hi", sender=Sender("42", attributes={key: "set"}))
            accept_from_chat(find_bot(bot["id"]), Chat("group", key[0]), inbound)

    run_concurrently(*(partial(write, key) for key in ("a1", "b1", "c1")))
    run_concurrently(*(partial(write, key) for key in ("a2", "b2", "c2")))
    expected = dict.fromkeys(("a1", "b1", "c1", "a2", "b2", "c2"), "set")
    assert people(tenant) == [("42", "", expected)]


def test_a_message_that_waits_for_an_erased_contact_creates_a_new_one(tenant):
    bot = tenant.new_bot()
    say_as(tenant, bot, ADA)
    with ThreadPoolExecutor(1) as thread, tenant.unit():
        Contact.objects.all().delete()
        sent = thread.submit(say_as, tenant, bot, {"id": "42", "name": "New"}, "room")
        wait_until_blocked()
    assert sent.result()["attempt_id"]
    assert people(tenant) == [("42", "New", {})]


def test_the_api_creates_changes_and_erases_a_contact(tenant):
    bot, other = tenant.new_bot(), tenant.new_bot()
    own_key = tenant.with_key(bot=bot["id"])
    body = {"bot": bot["id"], "external_id": "bygone", "attributes": {"a": "1", "b": "2"}}
    contact = own_key.create("/contacts", **body)
    path = f"/contacts/{contact['id']}"
    assert (contact["name"], contact["verified"]) == ("", False)
    assert own_key.refusal(409, "POST", "/contacts", body)["code"] == "contact_exists"
    assert own_key.refusal(400, "POST", "/contacts", body | {"bot": other["id"]})["field"] == "bot"
    own_key.expect(200, "PATCH", path, contact | {"name": "Ada"})
    own_key.change(path, attributes={"a": None, "c": "3"})
    for field, value in {"external_id": "x", "bot": other["id"], "verified": True}.items():
        assert own_key.refusal(400, "PATCH", path, {field: value})["field"] == field
    say_as(tenant, bot, {"id": "bygone"})
    say_as(tenant, bot, {"id": "bygone"}, "room")
    tenant.work()
    assert people(tenant) == [("bygone", "Ada", {"b": "2", "c": "3"})]

    own_key.refusal(403, "DELETE", path)
    say_as(tenant, other, {"id": "bygone"})
    tenant.expect(204, "DELETE", path)
    assert [each["bot"] for each in tenant.all("/contacts")] == [other["id"]]
    tenant.expect(200, "POST", "/erasures", {"sender_id": "bygone"})
    left = stored_data_of(tenant.workspace.id)
    assert [place for place in left if "bygone" in left[place]] == []

    say_as(tenant, other, ADA)
    tenant.expect(204, "DELETE", f"/bots/{other['id']}")
    assert people(tenant) == []


def test_the_webhook_runner_gets_the_contact(tenant):
    with CallbackServer() as service:
        pipeline = tenant.new_pipeline(runner="webhook", webhook_url=service.url)
        service.secrets.append(pipeline["signing_secret"])
        bot, received = tenant.new_bot(), []
        tenant.change(f"/bots/{bot['id']}", pipeline=pipeline["id"])
        service.script += [lambda e: (received.append(e.body["data"]), e.reply(204, b""))] * 2
        say_as(tenant, bot, ADA)
        tenant.work()
        tenant.ask(tenant.create("/sessions", pipeline=pipeline["id"])["id"])
    (contact,) = tenant.all("/contacts")
    shown = {
        name: contact[name] for name in ("id", "external_id", "name", "attributes", "verified")
    }
    assert [each["contact"] for each in received] == [shown, None]


def test_retention_deletes_old_contacts_that_have_no_messages(tenant, monkeypatch):
    monkeypatch.setattr(retention, "CONTACT_BATCH_SIZE", 1)
    bot = tenant.new_bot()
    for name in ("old", "edited", "returning"):
        say_as(tenant, bot, {"id": name})
    tenant.create("/contacts", bot=bot["id"], external_id="silent")
    tenant.work()
    say_as(tenant, bot, {"id": "unanswered"})
    tenant.wakeups()
    age(tenant, 31)
    tenant.change(f"/contacts/{tenant.all('/contacts?q=edited')[0]['id']}", name="E")
    say_as(tenant, bot, {"id": "returning"}, respond=False)
    keep_for(tenant, 30)
    assert [each[0] for each in people(tenant)] == ["edited", "returning", "unanswered"]


def test_the_backfill_gives_the_contacts_that_the_messages_gave(tenant, monkeypatch):
    monkeypatch.setattr(backfill, "BATCH_SIZE", 2)
    bot, other, deleted = (tenant.new_bot() for _ in range(3))
    widget = tenant.create("/bots", name="W", adapter="widget", pipeline=bot["pipeline"])
    for name in ("First", "Second", "First", ""):
        say_as(tenant, bot, {"id": "42", "name": name}, name)
    for target, sender in [(other, "42"), (bot, "a"), (deleted, "b"), (widget, "c")]:
        say_as(tenant, target, {"id": sender})
    say_as(tenant, bot, {"id": f"{actions.ONE_OFF_PREFIX}1"})
    visitor = Sender(f"visitor-{'0' * 32}", verified=False)
    with tenant.unit():
        accept_from_chat(find_bot(widget["id"]), Chat("person", "v"), Inbound("x", sender=visitor))
    tenant.work()
    tenant.expect(204, "DELETE", f"/bots/{deleted['id']}")

    def stored():
        return [(c.bot_id, c.external_id, c.name, c.verified) for c in tenant.rows(Contact)]

    before = stored()
    assert [each[2:] for each in before] == [("First", True), *[("", True)] * 3, ("", False)]
    with tenant.unit():
        Contact.objects.exclude(external_id="a").delete()
    backfill.backfill_contacts(apps, tenant.workspace.id, tenant.unit)
    assert stored() == before


def test_staff_find_change_and_erase_a_contact_in_the_admin_site(tenant):
    bot, browser = tenant.new_bot(), tenant.browser("admin")
    sessions = {say_as(tenant, bot, ADA, chat)["session_id"] for chat in (None, "room")}
    other = say_as(tenant, tenant.new_bot(), {"id": "42"})["session_id"]
    with tenant.unit():  # Handles are searched too, and a random one can contain "ada".
        Session.objects.filter(id=other).update(handle_name="kumo")
    contact = tenant.all("/contacts")[0]["id"]
    page = f"/admin/chat/contact/{contact}/change/"
    for query in ("q=ada", "q=pro", f"contact={contact}"):
        found = browser.get(f"/admin/chat/session/?{query}").context["cl"].result_list
        assert {str(each.id) for each in found} == sessions
    assert browser.get("/admin/chat/session/?contact=x").status_code == 302
    assert all(each in browser.get(page).text for each in sessions)
    assert page in browser.get(f"/admin/chat/session/{min(sessions)}/change/").text

    assert "must be a string" in browser.post(page, {"attributes": '{"a": 1}'}).text
    browser.post(page, {"name": "Ada L.", "attributes": '{"city": "Rome"}'})
    new = {"bot": bot["id"], "external_id": "43", "attributes": ""}
    assert browser.post("/admin/chat/contact/add/", new).status_code == 302
    of_bot = f"bot={bot['id']}"
    assert people(tenant, of_bot) == [("42", "Ada L.", {"city": "Rome"}), ("43", "", {})]

    erase = f"/admin/erase/?contact={contact}"
    assert erase in browser.get(page).text
    assert erase not in tenant.browser("operator").get(page).text
    browser.post(erase, {**browser.get(erase).context["form"].initial, "confirmed": "on"})
    assert [each[:2] for each in people(tenant)] == [("42", ""), ("43", "")]
