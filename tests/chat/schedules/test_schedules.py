"""Schedules, through the API, the tools and the admin site."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F

from chat.attempts import streaming
from chat.desk.handoff import _answer_last_message
from chat.endpoints.widget.frames import to_widget_frame
from chat.models import Attempt, Handoff, Schedule, ScheduleRun, Step
from chat.schedules import firing
from chat.sessions.locking import lock_session
from pipelines.runners.agent import UNKNOWN_OUTCOME
from tenants.context import COMMAND_LINE
from tenants.jobs.executor import AtCapacity
from tenants.permissions import Role
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.placement import resume_workspace, suspend_workspace
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.archives import import_as_tenant, workspace_command
from tests.support.servers import call, model_error, status, streams

TOOLS = ["schedule", "list_schedules", "cancel_schedule"]
YEARLY = "0 9 1 7 *"


def new(tenant, bot, chat="7", chat_type="person", **fields):
    body = {"bot": bot["id"], "chat": {"type": chat_type, "id": chat}, "prompt": "Digest"}
    made = tenant.create("/schedules", **body | {"cron": YEARLY} | fields)
    return f"/schedules/{made['id']}", made["session_id"]


def make_due(tenant, **lookup):
    """Make the active schedules three years overdue."""
    with tenant.unit() as unit:
        past = unit.now - timedelta(days=1100)
        Schedule.objects.filter(status="active", **lookup).update(due_at=past, next_run_at=past)


def run_due(tenant):
    make_due(tenant)
    tenant.sweep()
    tenant.work(times=2)


def fire_only(tenant, path):
    with tenant.unit():
        firing.fire(Schedule.objects.get(id=path.split("/")[-1]).id)


def outcomes(tenant, path):
    return [run["outcome"] for run in tenant.get(path)["runs"]]


def last_result(tenant):
    return tenant.rows(Step, kind="tool_result")[-1].text


def test_an_overdue_schedule_runs_once_with_a_short_context(tenant, model, callback, monkeypatch):
    bot = tenant.new_bot(model, callback, stages=[{"name": "commands"}])
    for number in range(4):
        tenant.say(bot, f"m{number}")
        tenant.work()
    path, session = new(tenant, bot, prompt="/reset", time_zone="Asia/Tokyo")
    published = []
    monkeypatch.setattr(streaming, "publish", lambda *_, delta: published.append(delta))
    model.script.extend([streams("Here it is"), streams("Nothing new. **NO_", "REPLY**")])
    run_due(tenant)
    system, *history, prompt = model.exchanges[-1].body["messages"]
    assert (len(history), prompt["content"]) == (
        6,
        "<scheduled_prompt>\n/reset\n</scheduled_prompt>",
    )
    assert "NO_REPLY" in system["content"]
    read = tenant.get(path)
    assert datetime.fromisoformat(read["next_run_at"]) > datetime.now(UTC)
    assert read["next_run_at"].endswith("-07-01T00:00:00Z")
    assert "From a schedule" in json.dumps(tenant.get(read["runs"][0]["trace"][len("/api/v1") :]))

    tenant.change(path, context="full")
    tenant.expect(202, "POST", f"{path}/run")
    tenant.work()
    assert len(model.exchanges[-1].body["messages"]) == 12
    assert tenant.get(path)["next_run_at"] == read["next_run_at"]
    assert (outcomes(tenant, path), callback.texts[4:]) == (["silent", "replied"], ["Here it is"])
    events = tenant.events(session)
    assert not published and "NO_REPLY" not in json.dumps(events)
    assert "/reset" not in json.dumps([to_widget_frame(each, "7") for each in events])


def test_a_run_waits_for_the_chat_and_leaves_messages_alone(tenant, callback):
    bot = tenant.new_bot(callback=callback, when_busy="interrupt")
    path, session = new(tenant, bot)
    tenant.say(bot, "first")
    make_due(tenant)
    fire_only(tenant, path)
    assert "busy" in tenant.get(path)["waiting_reason"]
    tenant.work()
    make_due(tenant)
    fire_only(tenant, path)
    tenant.say(bot, "second")
    tenant.work()
    assert callback.texts == ["first", "Digest", "second"]

    make_due(tenant)
    fire_only(tenant, path)
    tenant.expect(200, "POST", f"/sessions/{session}/takeover", {})
    for _ in range(2):
        run_due(tenant)
    assert "taken the session over" in tenant.get(path)["waiting_reason"]
    tenant.expect(204, "DELETE", f"/sessions/{session}/takeover")
    with tenant.unit(), lock_session(id=session) as locked:  # As if the takeover had timed out.
        _answer_last_message(locked, Handoff.objects.get())
    tenant.work_after(20)
    assert outcomes(tenant, path) == ["replied", "cancelled", "replied"]
    assert callback.texts[3:] == ["Digest"]


def test_runs_leave_half_of_the_concurrency_quota_to_live_messages(tenant):
    change_workspace(tenant.workspace.id, COMMAND_LINE, concurrent_attempts=2)
    bot = tenant.new_bot()
    (first, _), (second, _) = new(tenant, bot, "a"), new(tenant, bot, "b")
    make_due(tenant)
    fire_only(tenant, first)
    with pytest.raises(AtCapacity):
        fire_only(tenant, second)
    tenant.say(bot, "live")
    tenant.work()
    fire_only(tenant, second)
    assert len(tenant.rows(Attempt, is_scheduled=True)) == 2


def test_a_late_run_takes_turns_with_a_chat_that_is_never_idle(tenant, callback):
    change_workspace(tenant.workspace.id, COMMAND_LINE, messages_per_minute=100)
    bot = tenant.new_bot(callback=callback, stages=[{"name": "commands"}])
    paths = [new(tenant, bot)[0] for _ in range(2)]
    for text in "abc":
        tenant.say(bot, text)
    make_due(tenant)
    for path in paths:
        fire_only(tenant, path)
    tenant.work()
    assert callback.texts == ["a", "Digest", "b", "Digest", "c"]
    tenant.expect(202, "POST", f"{paths[0]}/run")
    tenant.work()
    tenant.say(bot, "/retry")
    tenant.work()
    assert callback.texts[5:] == ["Digest", "c"]


def test_runs_leave_half_of_the_rate_limit_to_live_messages(tenant):
    change_workspace(tenant.workspace.id, COMMAND_LINE, messages_per_minute=2)
    bot = tenant.new_bot()
    paths = [new(tenant, bot, chat)[0] for chat in "ab"]
    make_due(tenant)
    for path in paths:
        fire_only(tenant, path)
    assert [outcomes(tenant, path) for path in paths] == [["running"], []]
    assert "live messages" in tenant.get(paths[1])["waiting_reason"]
    assert tenant.say(bot, "live")["attempt_id"]


def test_blocking_a_person_pauses_their_schedules(tenant, callback):
    stages = [{"name": "access", "block_senders": ["ann"]}]
    bot = tenant.new_bot(callback=callback, stages=stages)
    tenant.change(f"/bots/{bot['id']}", rules=[{"sender_id": "bob", "discard": True}])
    paths = [new(tenant, bot, name, prompt=name)[0] for name in ("ann", "bob", "cy")]
    with tenant.unit():
        Schedule.objects.update(sender_id=F("prompt"))
    run_due(tenant)
    assert ["is blocked" in str(tenant.get(path)["error"]) for path in paths] == [True, True, False]
    assert callback.texts == ["cy"]


def test_one_run_follows_a_suspension_or_an_import_and_retention_trims_it(tenant, tmp_path):
    bot = tenant.new_bot()
    path, session = new(tenant, bot)
    once, _ = new(tenant, bot, "other", cron=None, run_at="2100-01-01T09:00Z")
    make_due(tenant)
    workspace_command("export", tenant.slug, archive := tmp_path / "archive")
    suspend_workspace(tenant.workspace)
    tenant.sweep()
    tenant.work()
    resume_workspace(tenant.workspace)
    for is_imported in (False, True):
        if is_imported:
            workspace_command("delete", tenant.slug, "--yes")
            tenant = import_as_tenant(archive, tenant.slug)
        assert outcomes(tenant, path) == []
        for _ in range(2):
            tenant.work_after(60)
        assert outcomes(tenant, path) == outcomes(tenant, once) == ["replied"]

    age(tenant, 9)
    with tenant.unit() as unit:
        ScheduleRun.objects.update(created_at=unit.now - timedelta(9))
        Schedule.objects.filter(cron="").update(run_at=unit.now - timedelta(9))
    keep_for(tenant, 7)
    assert [each["id"] for each in tenant.all("/sessions")] == [session]
    assert (len(tenant.rows(Schedule)), tenant.rows(ScheduleRun)) == (1, [])


def test_failures_of_the_attempt_the_delivery_and_a_quota_pause_it(tenant, model, callback):
    path, _ = new(tenant, tenant.new_bot(model, callback))
    model.script.append(model_error(400))
    callback.script.append(status(410, {}))
    for _ in range(2):
        run_due(tenant)
    assert tenant.get(path)["status"] == "active"
    change_workspace(tenant.workspace.id, COMMAND_LINE, monthly_tokens=1)
    run_due(tenant)
    read = tenant.get(path)
    assert (read["status"], read["next_run_at"], callback.texts) == ("paused", None, [])
    assert outcomes(tenant, path) == ["failed"] * 3 and "3 runs in a row" in read["error"]
    assert "not delivered" in read["runs"][1]["error"] and len(callback.tries) == 1
    browser = tenant.browser(Role.VIEWER)
    assert b"1 schedule was paused" in browser.get("/admin/").content
    assert b"Paused by Manyroom" in browser.get("/admin/chat/schedule/").content
    assert tenant.expect(200, "POST", f"{path}/resume")["error"] is None
    run_due(tenant)
    assert tenant.get(path)["status"] == "active"


def test_the_api_and_the_admin_site_manage_a_schedule(tenant, callback, settings):
    settings.SCHEDULES_PER_CHAT = 1
    bot, browser = tenant.new_bot(callback=callback), tenant.browser(Role.ADMIN)
    form = {"bot": bot["id"], "chat_type": "person", "chat_id": "7", "prompt": "Once"}
    form |= {"time_zone": "UTC", "context": "short"}
    refused = browser.post("/admin/chat/schedule/add/", form | {"cron": "* * * * *"})
    assert b"at least 5 minutes apart" in refused.content
    assert browser.post("/admin/chat/schedule/add/", form | {"cron": YEARLY}).status_code == 302
    (made,) = tenant.all("/schedules")
    path, body = f"/schedules/{made['id']}", {k: made[k] for k in ("bot", "chat", "prompt", "cron")}
    assert tenant.expect(409, "POST", "/schedules", body)["error"]["code"] == "too_many_schedules"
    for bad in (
        {"time_zone": "Mars"},
        {"run_at": "2100-01-01T09:00"},
        {"run_at": "2100-01-01T09:00Z", "cron": YEARLY},
        {"cron": None},
        {"prompt": " "},
    ):
        tenant.expect(400, "PATCH", path, bad)
    once = tenant.change(path, run_at="2100-01-01T09:00", time_zone="Europe/Berlin")
    assert (once["cron"], once["next_run_at"]) == (None, "2100-01-01T08:00:00Z")
    assert tenant.expect(200, "POST", f"{path}/pause")["next_run_at"] is None
    browser.post("/admin/chat/schedule/", {"action": "resume", "_selected_action": made["id"]})
    run_due(tenant)
    assert (tenant.get(path)["status"], callback.texts) == ("finished", ["Once"])
    tenant.expect(409, "POST", f"{path}/resume")
    assert tenant.change(path, cron=YEARLY)["status"] == "active"
    tenant.expect(204, "DELETE", f"/bots/{bot['id']}")
    assert tenant.all("/schedules") == []


def test_people_manage_only_their_own_schedules(tenant, model, scratch_base):
    bot = tenant.new_bot(model, tools=TOOLS, open_to_sessions=True, time_zone="Asia/Tokyo")

    def use(name, sender="ann", chat="g", **arguments):
        model.script.append(streams(call(name, **arguments)))
        tenant.say(bot, "please", chat, sender, "group")
        tenant.work()
        return last_result(tenant)

    asked = {"prompt": "Remind Ann", "run_at": "2100-01-01T09:00"}
    assert "Friday 2100-01-01 09:00 (Asia/Tokyo)" in use("schedule", **asked)
    system = model.exchanges[0].body["messages"][0]["content"]
    assert re.search(r"\(Asia/Tokyo\)\. The time is \d\d:\d\d\.", system)
    assert "exists already" in use("schedule", **asked)
    (own,) = json.loads(use("list_schedules"))
    assert use("list_schedules", sender="bob") == "[]"
    assert "no such schedule" in use("cancel_schedule", sender="bob", id=own["id"])
    assert "no such schedule" in use("cancel_schedule", chat="other", id=own["id"])

    create = call("schedule", prompt="More", cron=YEARLY)
    model.script.append(streams(create))
    tenant.expect(202, "POST", f"/schedules/{own['id']}/run")
    tenant.work()
    assert "cannot use schedules" in last_result(tenant)
    model.script.append(streams(create))
    to = tenant.handle(tenant.get(f"/schedules/{own['id']}")["session_id"])
    peer_message = {"to": to, "text": "Schedule it"}
    tenant.expect(202, "POST", f"/sessions/{tenant.new_session()}/peer-messages", peer_message)
    tenant.work()
    assert "cannot use schedules" in last_result(tenant)

    def as_if_crashed(exchange):
        with tenant.unit():
            last = Step.objects.filter(kind="tool_result").order_by("created_at").last()
            Step.objects.filter(id=last.id).update(text=UNKNOWN_OUTCOME)

    reworded = call("schedule", prompt="More, please", cron=YEARLY)
    model.script.extend([streams(create), streams(as_if_crashed, reworded)])
    tenant.say(bot, "please", "g", "bob", "group")
    tenant.work()
    assert [each.sender_id for each in tenant.rows(Schedule)] == ["ann", "bob"]

    tenant.request("POST", "/erasures", {"sender_id": "ann"})
    (left,) = tenant.rows(Schedule)
    assert (left.sender_id, tenant.rows(Attempt, is_scheduled=True)) == ("bob", [])
    assert "cancelled" in use("cancel_schedule", sender="bob", id=str(left.id))
    assert tenant.rows(Schedule) == []
