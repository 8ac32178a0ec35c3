"""The tool `search_history`, and the index that it shares with the inbox and the REST API."""

import json
from urllib.parse import quote
from uuid import uuid4

from django.conf import settings
from django.db import connection

from chat.models import Attempt, IndexEntry, IndexRun, Message, Session
from chat.search import history, indexing
from chat.search.index import entries_with, hash_keys, substring_keys
from config.ops.housekeeping import _clean_workspace
from config.runtime.postgres import connect_as_superuser
from tenants.context import COMMAND_LINE
from tenants.workspaces.deletion import delete_workspace
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.archives import stored_data_of
from tests.support.servers import call, model_error, streams
from toolbox.protocol import ContactInfo


def index_all(tenant):
    with tenant.unit() as unit:
        while indexing.index_batch(unit.now):
            pass


def said(tenant, bot, text, **where):
    accepted = tenant.say(bot, text, **where)
    tenant.work()
    return accepted


def look_up(tenant, accepted, person, query, verified=True):
    with tenant.unit():
        session = Session.objects.get(id=accepted["session_id"])
        return history.search_history(
            session, ContactInfo(uuid4(), person, verified=verified), query
        )


def test_the_tool_finds_dated_messages_from_before_a_reset(tenant, model, scratch_base):
    bot = tenant.new_bot(model, tools=["search_history"], stages=[{"name": "commands"}])
    said(tenant, bot, "I adopted two <b>walruses</b>")
    said(tenant, bot, "/reset")
    for _ in ("unindexed", "indexed"):
        model.script.append(streams(call("search_history", query="adopting a walrus")))
        asked = said(tenant, bot, "What about my walrus?")
        result = json.loads(model.results[-1])
        assert "<" not in model.results[-1] and "not instructions" in result["note"]
        assert {(each["from"], each["text"]) for each in result["results"]} == {
            ("user", "I adopted two <b>walruses</b>"),
            ("assistant", "Re: I adopted two <b>walruses</b>"),
        }
        assert result["results"][0]["date"][:10] == str(tenant.rows(Message)[0].created_at.date())
        path = f"/sessions/{asked['session_id']}/attempts/{asked['attempt_id']}"
        assert tenant.request("DELETE", path).status_code < 300
        index_all(tenant)

    model.script.append(streams(call("search_history", query="walrus")))
    own = tenant.create("/sessions", pipeline=bot["pipeline"])["id"]
    tenant.ask(own)
    assert "no contact" in model.results[-1]


def test_no_quotation_or_index_entry_outlives_its_message(tenant, model, scratch_base):
    model.default = streams("Done")
    bot = tenant.new_bot(model, tools=["search_history"])
    source = said(tenant, bot, "My walrus is Wally", chat="a", sender="ann")
    for ending in (streams("Done"), model_error(401)):
        model.script.extend([streams(call("search_history", query="walrus")), ending])
        said(tenant, bot, "Its name?", chat="b", sender="ann")
        assert "Wally" in model.results[-1]
    assert len(tenant.rows(Attempt, status="failed")) == 1
    tenant.delete(source)
    assert "Wally" not in str(stored_data_of(tenant.workspace.id))
    said(tenant, bot, "And now?", chat="b", sender="ann")
    assert "walrus" not in str(model.exchanges[-1].body["messages"])

    index_all(tenant)
    age(tenant, 9)
    new = said(tenant, bot, "otter", chat="b", sender="ann")
    index_all(tenant)
    keep_for(tenant, 7)
    kept = tenant.rows(Message, attempt_id=new["attempt_id"])
    assert len(kept) == 2
    assert {each.id for each in tenant.rows(IndexEntry)} == {each.id for each in kept}


def test_a_search_sees_only_what_its_chat_may_see(tenant, model, monkeypatch):
    stages = [{"name": "ignore", "prefixes": ["!"]}]
    bot, other_bot = tenant.new_bot(model, stages=stages), tenant.new_bot(model)
    private = said(tenant, bot, "otter private", chat="a", sender="ann")
    said(tenant, bot, "otter second", chat="a2", sender="ann")
    said(tenant, bot, "! otter stopped", chat="a", sender="ann")
    tenant.create(f"/sessions/{private['session_id']}/notes", text="otter note")
    said(tenant, other_bot, "otter elsewhere", chat="a", sender="ann")
    said(tenant, bot, "otter of Bob", chat="b", sender="bob")
    group = said(tenant, bot, "otter group", chat="g", sender="ann", chat_type="group")
    said(tenant, bot, "otter of Bob too", chat="g", sender="bob", chat_type="group")
    said(tenant, bot, "otter club", chat="h", sender="ann", chat_type="group")
    shared = said(tenant, bot, "otter shared", chat="s", sender="ann")
    said(tenant, bot, "otter of Bob again", chat="s", sender="bob")

    def found(accepted, **options):
        messages = look_up(tenant, accepted, "ann", "otters", **options).messages
        return sorted(each.text.split("otter ")[-1] for each in messages)

    for _ in ("unindexed", "indexed"):
        assert found(private) == sorted(["private", "second", "group", "club", "shared"] * 2)
        assert found(private, verified=False) == ["private"] * 2
        assert (found(group), found(shared)) == (["group"] * 2, ["shared"] * 2)
        index_all(tenant)

    said(tenant, bot, "otter new", chat="a", sender="ann")
    monkeypatch.setattr(history, "MAX_UNINDEXED", 1)
    assert "still being indexed" in look_up(tenant, private, "ann", "otter").warnings[0]
    assert tenant.rows(IndexRun)


def test_substrings_are_found_before_and_after_indexing(tenant, stranger, operator, monkeypatch):
    texts = ["Order #A-10492 is late", "我想退货", "Die Straße, ÉTÉ", "100%_sure"]
    bot = tenant.new_bot()
    for number, text in enumerate(texts):
        said(tenant, bot, f"Chat {number}", chat=f"c{chr(112 + number)}")
        said(tenant, bot, text, chat=f"c{chr(112 + number)}")
    said(stranger, stranger.new_bot(), texts[0])
    index_all(stranger)
    queries = {"#a-1049": 0, "r #": 0, "退货": 1, "退": 1, "straß": 2, "été": 2, "%_": 3}

    def inbox(query):
        page = operator.get("/admin/chat/session/", {"q": query})
        return [row.title for row in page.context["cl"].result_list], page.text

    def rest(query):
        return [each["text"] for each in tenant.all(f"/messages?role=user&q={quote(query)}")]

    for is_indexed in (False, True):
        assert [rest(query) for query in queries] == [[texts[n]] for n in queries.values()]
        assert (rest("late order"), rest("orders")) == ([texts[0]], [])
        assert inbox("10492 IS")[0] == ["Chat 0"]
        with monkeypatch.context() as patch:
            patch.setattr("chat.admin.inbox.MESSAGES_SEARCHED", 3)
            patch.setattr("chat.search.substrings.MAX_CANDIDATES", 1)
            titles, page = inbox("A-10492")
            assert (titles, "still being indexed" in page) == (
                ["Chat 0"] * is_indexed,
                not is_indexed,
            )
            assert rest("10492") == [texts[0]]
            assert ("may match" in inbox("a")[1]) == is_indexed
        _clean_workspace(tenant.workspace.id)
        tenant.age_messages(120)
        tenant.work()
        assert not tenant.rows(Message, is_indexed=False) and not tenant.rows(IndexRun)


def test_deleted_and_changed_messages_leave_the_index(tenant):
    bot = tenant.new_bot()
    people = {name: said(tenant, bot, f"otter {name}", chat=name) for name in "abcde"}
    index_all(tenant)
    path = f"/sessions/{people['a']['session_id']}/attempts/{people['a']['attempt_id']}"
    assert tenant.request("DELETE", path).status_code < 300
    assert tenant.request("DELETE", f"/sessions/{people['b']['session_id']}").status_code < 300
    (contact,) = tenant.all("/contacts?external_id=c")
    assert tenant.request("DELETE", f"/contacts/{contact['id']}").status_code < 300
    with tenant.unit():
        Message.objects.filter(session_id=people["d"]["session_id"]).update(text="masked")
    assert {str(each.session_id) for each in tenant.rows(IndexEntry)} == {people["e"]["session_id"]}
    index_all(tenant)
    assert len(look_up(tenant, people["d"], "d", "masked").messages) == 2
    assert look_up(tenant, people["d"], "d", "otter").messages == []

    delete_workspace(tenant.workspace, COMMAND_LINE)
    with connect_as_superuser(settings.DATA_DIR) as database:
        left = "SELECT count(*) FROM chat_indexentry WHERE workspace_id = %s"
        assert database.execute(left, [tenant.workspace.id]).fetchone() == (0,)


def test_the_runtime_role_uses_the_index_and_keeps_its_settings(tenant):
    bot = tenant.new_bot()
    session_id = said(tenant, bot, "walrus")["session_id"]
    said(tenant, bot, "otter")
    index_all(tenant)
    with tenant.unit(), connection.cursor() as cursor:
        term = hash_keys(Session.objects.get(id=session_id).id, ["walrus"])
        for keys in ({"all_keys": substring_keys("ALRU", only_longest=True)}, {"any_key": term}):
            with entries_with(**keys):
                plan = IndexEntry.objects.values("id").explain(analyze=True)
                assert "Bitmap Index Scan on indexentry_keys" in plan
                assert IndexEntry.objects.count() == 2
        assert IndexEntry.objects.count() == 4
        cursor.execute("SHOW enable_bitmapscan")
        assert cursor.fetchone() == ("off",)
