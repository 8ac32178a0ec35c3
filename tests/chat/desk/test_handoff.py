"""Handing a session over to people: the wait, its timers, the assignee and private notes."""

from datetime import UTC, datetime, timedelta
from functools import partial

from bots.adapters.protocol import Adapter
from bots.notices import NOTICES
from chat.attempts import run, steps
from chat.models import Event, Handoff, Note, Session
from chat.privacy.retention import start_new_retentions
from tenants.errors import Fenced
from tenants.permissions import Role
from tenants.workspaces.placement import move_workspace
from tests.chat.endpoints.test_langbot import message_body, sync_reply
from tests.support.networks.rigs.langbot import LangBotRig, plain
from tests.support.races import run_concurrently
from tests.support.servers import Gate, call, model_error, streams
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually

ANNOUNCED = NOTICES["handoff"].text
COMMANDS = [{"name": "commands"}]
ASKS = call("request_human", reason="A refund")


def events_of(tenant, session, kind):
    return [each["data"] for each in tenant.events(session) if each["type"] == kind]


def post(browser, path, **body):
    return browser.post(f"/api/v1{path}", body, "application/json")


def test_the_tool_hands_over_once_through_a_burst_a_crash_and_a_move(
    tenant, model, callback, monkeypatch
):
    deaths = ["before the result", "before the end"]

    def dying(original, moment, applies):
        def wrapper(claimed, *arguments):
            if moment in deaths and applies(*arguments):
                deaths.remove(moment)
                raise Fenced("The worker is gone.")
            return original(claimed, *arguments)

        return wrapper

    add_step = dying(steps.add_step, deaths[0], lambda step: step.kind == "tool_result")
    monkeypatch.setattr(steps, "add_step", add_step)
    monkeypatch.setattr(
        run, "finish_attempt", dying(run.finish_attempt, deaths[1], lambda *_: True)
    )
    model.script.append(streams(ASKS))
    bot = tenant.new_bot(model, callback, tools=["request_human"], stages=COMMANDS)
    session = tenant.say(bot, "A person, please")["session_id"]
    tenant.say(bot, "Hello?")
    tenant.work()
    assert tenant.get(f"/sessions/{session}")["handling"] == "bot"
    move_workspace(tenant.workspace, tenant.slug)
    tenant.work_after(60)
    tenant.work_after(60)
    assert tenant.say(bot, "/human")["unanswered"]["stage"] == "takeover"
    tenant.work()

    assert (callback.texts, len(model.prompts), deaths) == ([ANNOUNCED], 1, [])
    (waiting,) = tenant.all("/sessions?handling=waiting&sort=waiting")
    assert (waiting["handoff_reason"], waiting["taken_over_by"]) == ("A refund", None)
    (event,) = events_of(tenant, session, "handoff.requested")
    assert (event["reason"], event["source"]) == ("A refund", "tool")
    texts = [each["text"] for each in tenant.messages(session)]
    assert texts == ["A person, please", "Hello?", ANNOUNCED, "/human"]
    replayed = {k: v for e in events_of(tenant, session, "session.updated") for k, v in e.items()}
    assert all(replayed[name] == waiting[name] for name in ("waiting_since", "handoff_reason"))
    assert tenant.all(f"/sessions?waiting_since={waiting['waiting_since']}") == [waiting]
    assert tenant.all("/sessions?waiting_since=2020-01-01T00:00Z") == []

    tenant.expect(
        204, "DELETE", f"/sessions/{session}/attempts/{tenant.attempts(session)[0]['id']}"
    )
    assert "refund" not in str([tenant.events(session), tenant.get(f"/sessions/{session}")])
    assert tenant.change(f"/sessions/{session}", status="archived")["handling"] == "bot"
    assert [(each.outcome, each.reason) for each in tenant.rows(Handoff)] == [("archived", "")]


def test_the_command_needs_its_setting_and_a_private_chat_and_help_says_so(tenant, callback):
    def replies_to(*texts, **where):
        for text in texts:
            tenant.say(bot, text, **where)
            tenant.work(times=2)
        return callback.texts[-len(texts) :]

    bot = tenant.new_bot(callback=callback, stages=COMMANDS, human_command=False)
    listed, echoed = replies_to("/help", "/human")
    assert ("/human" in listed, echoed) == (False, "/human")
    day = datetime.now(UTC).date() + timedelta(days=3)
    hours = {"office_hours": f"{day:%a} 09:00-17:00", "office_time_zone": "Asia/Tokyo"}
    tenant.change(f"/pipelines/{bot['pipeline']}", human_command=True, **hours)
    listed, refused = replies_to("/help", "/human", chat="g", chat_type="group")
    assert ("/human" in listed, refused) == (False, NOTICES["handoff_unavailable"].text)
    listed, told = replies_to("/help", "/human")
    assert "/human: ask for a person" in listed and f"until {day} 09:00 (Asia/Tokyo)" in told
    (handoff,) = tenant.rows(Handoff)
    assert handoff.due_at == datetime.fromisoformat(f"{day}T09:00+09:00") + timedelta(days=1)
    bad = {"office_hours": "always"}
    refusal = tenant.refusal(400, "PATCH", f"/pipelines/{bot['pipeline']}", bad)
    assert refusal["field"] == "office_hours"


def test_a_wait_and_an_idle_takeover_go_back_to_the_bot(tenant, model, callback):
    model.script.append(model_error(400))
    timers = {"handoff_wait_minutes": 10, "takeover_idle_minutes": 20}
    bot = tenant.new_bot(model, callback, handoff_on_failure=True, stages=COMMANDS, **timers)
    path = f"/sessions/{tenant.say(bot, 'first')['session_id']}"
    tenant.work()
    tenant.say(bot, "second")
    tenant.say(bot, "/help")  # It is in the history, but it is not the question.
    move_workspace(tenant.workspace, tenant.slug)
    tenant.work_after(9 * 60)
    assert callback.texts == [ANNOUNCED]
    tenant.work_after(2 * 60)
    tenant.work(times=2)
    assert callback.texts[1:] == [NOTICES["handoff_timed_out"].text, "Re: /help\n\nsecond"]

    tenant.expect(200, "POST", f"{path}/takeover", {})
    tenant.say(bot, "third")
    for route, status in (("notes", 201), ("replies", 202)):
        tenant.work_after(15 * 60)
        tenant.expect(status, "POST", f"{path}/{route}", {"text": "Mine"})
    tenant.work_after(15 * 60)
    assert tenant.get(path)["handling"] == "human"
    tenant.work_after(6 * 60)
    tenant.work()
    assert callback.texts[3:] == ["Mine", NOTICES["takeover_timed_out"].text]
    ends = [(h.source, h.outcome, bool(h.first_reply_at)) for h in tenant.rows(Handoff)]
    assert ends == [("failure", "timed_out", False), ("takeover", "timed_out", True)]


def test_a_timeout_answers_what_the_handoff_left_unanswered(tenant, model, callback):
    bot = tenant.new_bot(model, callback, handoff_wait_minutes=10, stages=COMMANDS)
    sessions = {}
    for chat in ("cancelled", "stopped", "notified"):
        sessions[chat] = tenant.say(bot, chat, chat=chat)["session_id"]
        if chat == "stopped":
            tenant.say(bot, "/stop", chat=chat)
        tenant.say(bot, "/human", chat=chat)
    tenant.say(bot, "Hello?", chat="notified")
    shipped = {"chat": {"type": "person", "id": "notified"}, "text": "Shipped"}
    tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", shipped)
    tenant.work_after(11 * 60)
    tenant.work(times=4)
    statuses = [tenant.statuses(each) for each in sessions.values()]
    assert statuses == [["completed"], ["cancelled"], ["cancelled", "completed"]]
    assert (callback.texts.count("Re: cancelled"), len(model.prompts)) == (1, 2)


def test_a_timeout_does_not_repeat_a_tool_call(tenant, model, callback, monkeypatch):
    def die(*_):
        raise Fenced("The worker is gone.")

    model.script.append(streams(ASKS))
    bot = tenant.new_bot(model, callback, tools=["request_human"], handoff_wait_minutes=10)
    session = tenant.say(bot, "A person, please")["session_id"]
    with monkeypatch.context() as patch:
        patch.setattr(run, "finish_attempt", die)
        tenant.work()
    tenant.expect(200, "POST", f"/sessions/{session}/handoff", {})
    for seconds in (60, 11 * 60):
        tenant.work_after(seconds)
    assert (tenant.get(f"/sessions/{session}")["handling"], tenant.statuses(session)) == (
        "bot",
        ["cancelled"],
    )


def test_a_thread_is_handed_over_without_its_channel(tenant, callback, monkeypatch):
    monkeypatch.setattr(Adapter, "parent_chat_id", lambda _, chat: chat.rpartition(":")[0])
    bot = tenant.new_bot(callback=callback, stages=COMMANDS)
    for text, chat in (("/human", "g:1"), ("in the thread", "g:1"), ("in the channel", "g")):
        tenant.say(bot, text, chat=chat, chat_type="group")
        tenant.work(times=2)
    assert callback.texts == [ANNOUNCED, "in the channel"]
    assert [each["chat"]["id"] for each in tenant.all("/sessions?handling=waiting")] == ["g:1"]


def test_a_lost_workers_request_does_not_reopen_a_resolved_handoff(
    tenant, model, callback, monkeypatch
):
    def die(*_):
        raise Fenced("The worker is gone.")

    model.script.append(streams(ASKS))
    bot = tenant.new_bot(model, callback, tools=["request_human"], stages=COMMANDS)
    session = tenant.say(bot, "A person, please")["session_id"]
    with monkeypatch.context() as patch:
        patch.setattr(run, "finish_attempt", die)
        tenant.work()
    tenant.say(bot, "/human")
    assert tenant.statuses(session) == ["cancelling"]
    tenant.expect(200, "POST", f"/sessions/{session}/resolve", {})
    tenant.work_after(60)
    assert (tenant.statuses(session), callback.texts) == (["cancelled"], [ANNOUNCED])
    assert tenant.get(f"/sessions/{session}")["handling"] == "resolved"


def test_a_session_has_one_assignee_and_goes_on_after_it_is_resolved(tenant, model, callback):
    model.script.append(streams(gate := Gate()))
    bot = tenant.new_bot(model, callback)
    session = tenant.say(bot, "hi")["session_id"]
    path, staff = f"/sessions/{session}", [tenant.browser(Role.OPERATOR) for _ in "ab"]
    tenant.start_work()
    eventually(lambda: gate.arrivals)
    run_concurrently(*[partial(tenant.expect, 200, "POST", f"{path}/handoff", {})] * 2)
    finish_running_work()
    assert tenant.statuses(session) == ["cancelled"]

    taken = run_concurrently(*(partial(post, each, f"{path}/takeover") for each in staff))
    assert sorted(each.status_code for each in taken) == [200, 409]
    first, second = staff if taken[0].status_code == 200 else staff[::-1]
    error = post(second, f"{path}/takeover").json()["error"]
    assert (error["code"], error["assignee"]) == ("assigned_to_colleague", first.user.id)
    take = partial(post, second, f"{path}/takeover")
    assert take(expected_assignee=first.user.id).status_code == 400
    assert take(force=True, expected_assignee=10**6).status_code == 409
    assert take(force=True, expected_assignee=first.user.id).json()["assignee"] == second.user.id
    refused = [post(first, f"{path}/{each}", text="x") for each in ("replies", "resolve")]
    refused += [
        first.delete(f"/api/v1{path}/takeover"),
        first.delete(f"/api/v1{path}/takeover?force=true&expected_assignee={first.user.id}"),
        post(first, f"{path}/assign", assignee=None),
    ]
    assert {each.json()["error"]["code"] for each in refused} == {"assigned_to_colleague"}
    mine = [len(b.get("/api/v1/sessions?assignee=me").json()["results"]) for b in (first, second)]
    assert mine == [0, 1]
    for who in ("me", "x", "9" * 30):
        tenant.refusal(400, "GET", f"/sessions?assignee={who}")
    tenant.expect(202, "POST", f"{path}/replies", {"text": "By a key"})

    tenant.refusal(400, "POST", f"{path}/assign", {"assignee": tenant.browser(Role.VIEWER).user.id})
    assert {each["id"] for each in tenant.all("/assignees")} == {each.user.id for each in staff}
    assert post(second, f"{path}/assign", assignee=first.user.id).status_code == 200
    tenant.request("DELETE", f"/members/{first.member_id}")
    assert [tenant.get(path)[name] for name in ("handling", "assignee")] == ["waiting", None]
    seen = post(second, f"{path}/takeover").json()["last_seq"]
    tenant.say(bot, "one more thing")
    late = [post(second, f"{path}/resolve", last_seq=seen)]
    late += [second.delete(f"/api/v1{path}/takeover?last_seq={seen}")]
    assert [each.json()["error"]["code"] for each in late] == ["unseen_message"] * 2
    seen = tenant.get(path)["last_seq"]
    assert post(second, f"{path}/resolve", last_seq=seen).status_code == 200
    assert [post(second, f"{path}/resolve").json()["handling"] for _ in "ab"] == ["resolved"] * 2
    tenant.say(bot, "again")
    tenant.work(times=3)
    assert callback.texts == [ANNOUNCED, "By a key", "Re: one more thing\n\nagain"]
    assert tenant.get(path)["handling"] == "bot"
    assert len(events_of(tenant, session, "session.resolved")) == len(tenant.rows(Handoff)) == 1
    audited = [e["action"] for e in tenant.all("/audit-log") if "assignee" in e["changes"]]
    verbs = ["taken_over", "taken_over", "assigned", "unassigned", "taken_over"]
    assert audited == [f"session.{verb}" for verb in verbs]


def test_a_note_is_only_in_its_own_route_and_is_erased_and_expires(tenant, model, callback):
    bot = tenant.new_bot(model, callback)
    say = partial(tenant.say, bot, chat="g", chat_type="group")
    session = say("hi", sender="a")["session_id"]
    path = f"/sessions/{session}/notes"
    note, repeat = run_concurrently(*[partial(tenant.create, path, text="secret", id="1")] * 2)
    assert repeat == note
    assert tenant.refusal(409, "POST", path, {"text": "other", "id": "1"})["code"] == "id_reused"
    say("more", sender="b")
    tenant.work(times=3)
    assert tenant.all(path) == [note]
    assert events_of(tenant, session, "note.created") == [{"note_id": note["id"]}]
    seen = [tenant.events(session), tenant.messages(session), model.prompts, callback.taken]
    assert len(model.prompts) == 2 and "secret" not in str(seen)
    tenant.with_key(bot=bot["id"]).refusal(403, "GET", path)
    for text in ("", "x" * 10_001):
        tenant.refusal(400, "POST", path, {"text": text})
    tenant.expect(204, "DELETE", f"{path}/{tenant.create(path, text='x')['id']}")

    tenant.expect(200, "POST", f"/sessions/{session}/handoff", {"reason": "secret"})
    tenant.request("POST", "/erasures", {"sender_id": "a"})
    assert "secret" not in str([tenant.events(session), tenant.all("/sessions"), tenant.all(path)])
    (row,) = tenant.rows(Session)
    assert row.text_bytes == sum(len(each["text"]) for each in tenant.messages(session))

    tenant.expect(200, "POST", f"/sessions/{session}/resolve", {})
    tenant.create(path, text="old")
    with tenant.unit() as unit:
        for kind in (Event, Note):
            kind.objects.update(created_at=unit.now - timedelta(days=3))
        Handoff.objects.update(ended_at=unit.now - timedelta(days=3))
    say("new", sender="b")
    tenant.change("/workspace", retention_days=1)
    start_new_retentions()
    tenant.work(times=5)
    assert (tenant.all(path), tenant.rows(Handoff)) == ([], [])


def test_a_caller_who_waits_for_a_reply_is_answered(live, model):
    model.script.extend([streams(ASKS), streams(ASKS)])
    with LangBotRig() as rig:
        rig.connect(live, model, tools=["request_human"])
        assert sync_reply(rig, "A person") == [plain(ANNOUNCED)]
        assert rig.post(message_body("Hello?"), "/sync").json()["data"]["message"] == []
    # No later reply could reach this client, so the model is told that nobody can come.
    bot = live.new_bot(model, tools=["request_human"])
    body = {"model": bot["name"], "messages": [{"role": "user", "content": "A person"}]}
    assert live.request("POST", f"{live.address}/v1/chat/completions", body).status_code == 200
    assert "No person can be called" in model.results[0]
    assert len(live.all("/sessions?handling=waiting")) == 1
