"""The desk's queues, their summary, unread marks, and the inbox's columns for them."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from chat.models import ReadMark
from tests.support.servers import call, streams


def post(browser, path, **body):
    return browser.post(f"/api/v1{path}", body, "application/json")


def summary(browser):
    return browser.get("/api/v1/desk").json()


def listed(browser, queue, field="id"):
    page = browser.get(f"/api/v1/desk/sessions?queue={queue}").json()
    return [each[field] for each in page["results"]]


def test_the_queues_follow_a_handoff_and_each_user_has_their_own_marks(tenant, operator):
    first, second, viewer = (tenant.browser(role) for role in ("operator", "operator", "viewer"))
    bot = tenant.new_bot()
    a, b, c = (tenant.say(bot, "hi", chat=chat)["session_id"] for chat in "abc")
    tenant.work()
    with CaptureQueriesContext(connection) as queries:
        idle = summary(first)["queues"]
    cost = len(queries)
    for session in (b, a):
        tenant.expect(200, "POST", f"/sessions/{session}/handoff", {"reason": "A refund"})
    assert listed(viewer, "waiting") == [b, a]
    page = tenant.get("/desk/sessions?queue=waiting&limit=1")
    assert page["results"][0]["unread_position"] is None
    assert [each["id"] for each in tenant.all("/desk/sessions?queue=waiting&limit=1")] == [b, a]
    waiting = summary(first)
    assert [each["id"] for each in waiting["arrivals"]] == [a, b]
    assert waiting["queues"]["waiting"]["version"] != idle["waiting"]["version"]
    assert summary(first)["queues"] == waiting["queues"]

    post(first, f"/sessions/{a}/takeover")
    with CaptureQueriesContext(connection) as queries:
        taken = summary(first)
    assert len(queries) == cost > 0
    counts = {name: queue["count"] for name, queue in taken["queues"].items()}
    assert counts == {"waiting": 1, "mine": 1, "all": 3, "approvals": 0}
    assert (listed(first, "mine", "assignee_name"), listed(second, "mine")) == (
        [first.user.username],
        [],
    )
    assert [each["id"] for each in taken["unread"]] == [a]

    def is_unread(browser, session=a):
        return bool(browser.get(f"/api/v1/desk/sessions/{session}").json()["unread_position"])

    for position in (10**30, 0):  # A mark stops at the session's end, and never moves back.
        assert post(first, f"/desk/sessions/{a}/read", position=position).status_code == 204
    assert (is_unread(first), is_unread(second), is_unread(first, c)) == (False, True, False)
    post(first, f"/sessions/{a}/replies", text="Hello")
    assert not is_unread(first)
    tenant.say(bot, "again", chat="a")
    assert is_unread(first)
    assert post(viewer, f"/desk/sessions/{a}/read", position=1000).status_code == 204
    assert not is_unread(viewer)
    tenant.refusal(400, "POST", f"/desk/sessions/{a}/read", {"position": 1})
    tenant.refusal(400, "GET", "/desk/sessions?queue=other")

    def inbox(query):
        rows = operator.get(f"/admin/chat/session/?{query}").context["cl"].result_list
        return {row.chat_id: row.assignee_name for row in rows}

    assert inbox(f"assignee={first.user.id}") == {"a": first.user.username}
    assert inbox("handling__exact=waiting") == {"b": None}
    assert (set(inbox("assignee=none")), inbox("assignee=me")) == ({"b", "c"}, {})

    tenant.expect(204, "DELETE", f"/sessions/{a}")
    assert not tenant.rows(ReadMark)
    tenant.expect(204, "DELETE", f"/members/{first.member_id}")
    assert first.get("/api/v1/desk").status_code in (401, 403, 404)


def test_a_pending_approval_is_counted_and_marked(tenant, model):
    model.script.append(streams(call("list_files")))
    bot = tenant.new_bot(model, tools=["list_files"], tools_needing_approval=["list_files"])
    session = tenant.say(bot, "hello")["session_id"]
    tenant.work()
    viewer = tenant.browser("viewer")
    assert summary(viewer)["queues"]["approvals"]["count"] == 1
    assert (listed(viewer, "approvals"), listed(viewer, "all", "awaits_approval")) == (
        [session],
        [True],
    )
