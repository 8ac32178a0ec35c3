"""How an attempt ends: warnings, finish reasons, estimated usage, and turns with no reply."""

import csv
import io
import json

import pytest

from chat.attempts import steps
from chat.attempts.finish import FAILURE_NOTICE
from chat.attempts.warnings import MAX_MESSAGE_LENGTH, MAX_WARNINGS
from chat.models import Session
from pipelines.runners import RUNNERS
from pipelines.runners.protocol import Restart, RunFailed, Runner, Step, warning_step
from providers.protocol import Text, Usage
from tests.chat.endpoints.test_widget import Visitor, new_widget
from tests.config.observability.test_monitoring import read_metrics
from tests.support import archives
from tests.support.networks.rigs.langbot import LangBotRig, plain
from tests.support.servers import CallbackServer, status
from tests.support.waiting import eventually

WARNING = {"code": "less", "message": "The file plans-7f3a.txt was left out."}
WARNS = warning_step(**WARNING)


@pytest.fixture
def script(monkeypatch):
    """The events that the echo runner yields instead of its own. An exception is raised."""
    events = []

    async def run(prompt):
        for event in events:
            if isinstance(event, Exception):
                raise event
            yield event(prompt) if callable(event) else event

    monkeypatch.setitem(RUNNERS, "echo", Runner("Scripted", run, supports_response_format=True))
    return events


def answer(tenant, callback=None):
    """Send a message to a new bot, and return the 202 response and the ended attempt."""
    accepted = tenant.say(tenant.new_bot(callback=callback), "hi")
    tenant.work()
    return accepted, tenant.attempts(accepted["session_id"])[-1]


def trace_of(tenant, accepted):
    path = f"/sessions/{accepted['session_id']}/messages/{accepted['message_id']}/trace"
    return tenant.get(path)["results"]


def codes(attempt):
    return [warning["code"] for warning in attempt["warnings"]]


@pytest.mark.parametrize("reason", ["", "stop", "tool_calls"])
def test_a_plain_reply_has_no_warning(tenant, script, reason):
    script += [Usage(finish_reason="length"), Restart("Again"), Text("Hi"), Usage(1, 2, "", reason)]
    accepted, attempt = answer(tenant)
    assert (attempt["finish_reason"], attempt["warnings"]) == ("stop", [])
    assert attempt["usage_estimated"] is False
    assert not tenant.messages(accepted["session_id"])[1]["partial"]


@pytest.mark.parametrize(
    ("reason", "code"), [("length", "reply_truncated"), ("content_filter", "reply_filtered")]
)
def test_a_cut_off_reply_is_partial_and_is_delivered(tenant, script, callback, reason, code):
    script += [Text("The steps are: first,"), Usage(1, 2, finish_reason=reason)]
    accepted, attempt = answer(tenant, callback)
    session = accepted["session_id"]
    assert (attempt["status"], attempt["finish_reason"]) == ("completed", reason)
    assert codes(attempt) == [code]
    assert tenant.messages(session)[1]["partial"] is True
    assert [(e["text"], e["partial"]) for e in callback.taken] == [("The steps are: first,", True)]
    events = {each["type"]: each["data"] for each in tenant.events(session)}
    assert events["attempt.started"]["finish_reason"] is None
    assert events["attempt.completed"]["finish_reason"] == reason
    for kind in ("attempt.step", "attempt.completed"):
        assert events[kind]["warnings"] == attempt["warnings"]
    assert [(span["title"], span["warning"]) for span in trace_of(tenant, accepted)[-4:]] == [
        ("Warning", code),
        ("Attempt completed with 1 warning", None),
        ("Partial reply", None),
        ("Delivered", None),
    ]
    assert b"[partial reply]" in tenant.request("GET", f"/sessions/{session}/transcript").getvalue()


def test_a_reply_that_is_cut_off_before_any_text_fails(tenant, script):
    script.append(Usage(finish_reason="content_filter"))
    accepted, attempt = answer(tenant)
    assert (attempt["status"], attempt["error_code"]) == ("failed", "reply_filtered")
    assert tenant.transcript(accepted["session_id"]) == ["hi", FAILURE_NOTICE]


def test_a_warning_is_kept_once_across_runs_and_after_a_failure(tenant, script):
    script += [WARNS, WARNS, RunFailed("broken", "It broke.")]
    accepted = tenant.say(tenant.new_bot(), "hi")
    abandoned = tenant.claim(accepted)
    with tenant.unit():
        steps.add_step(abandoned, WARNS)
    tenant.work_after(600)
    (attempt,) = tenant.attempts(accepted["session_id"])
    assert (attempt["status"], attempt["finish_reason"]) == ("failed", None)
    assert attempt["warnings"] == [WARNING]
    assert tenant.steps(accepted["session_id"]) == ["warning", "restart"]


def test_a_cancelled_attempt_keeps_its_warnings(tenant):
    accepted = tenant.say(tenant.new_bot(), "hi")
    run = tenant.claim(accepted)
    with tenant.unit():
        steps.add_step(run, WARNS)
    tenant.cancel(accepted)
    tenant.finish(run, "So far", Usage(finish_reason="length"))
    (attempt,) = tenant.attempts(accepted["session_id"])
    assert (attempt["status"], attempt["finish_reason"]) == ("cancelled", None)
    assert attempt["warnings"] == [WARNING]


def test_malformed_and_excess_warnings_are_bounded(tenant, script):
    script += [
        Step("warning", "x\x00" * 5000, {"code": "c" * 51, "tokens": "many"}),
        Step("warning", None, None),
        Step("warning", 7, {"code": ["a"], "other": object()}),
        *(warning_step("many", f"Number {number}") for number in range(30)),
        *(Text("Hi"), Usage(finish_reason="length")),
    ]
    _, attempt = answer(tenant)
    assert codes(attempt) == [
        *["runner_warning"] * 3,
        *["many"] * (MAX_WARNINGS - 5),
        *["too_many_warnings", "reply_truncated"],
    ]
    assert len(attempt["warnings"][0]["message"]) == MAX_MESSAGE_LENGTH
    assert len(attempt["steps"]) == MAX_WARNINGS


def test_an_unavailable_tool_is_a_warning_and_keeps_its_step(tenant, script):
    script += [Step("tool_problem", "The server is down."), Text("Hi")]
    accepted, attempt = answer(tenant)
    assert attempt["warnings"] == [{"code": "tool_unavailable", "message": "The server is down."}]
    assert tenant.steps(accepted["session_id"]) == ["tool_problem"]


def test_warnings_and_estimates_are_counted(tenant, script, operator, settings):
    settings.METRICS_TOKEN, series = "token", ("attempts_with_warnings_total", "completed")
    before = read_metrics()[series]
    script += [Text("Hi"), Usage(1, 2)]
    _, plain_attempt = answer(tenant)
    script += [WARNS, Usage(10, 20, estimated=True)]
    accepted, attempt = answer(tenant)

    assert attempt["usage_estimated"] is True
    details = [each["detail"] for each in trace_of(tenant, accepted)]
    assert "11 tokens in, 22 out (estimated)\nCost: Unknown" in details
    total = tenant.get("/activity")["total"]
    assert (total["attempts_with_warnings"], total["estimated_attempts"]) == (1, 1)
    assert read_metrics()[series] == before + 1
    assert sorted(row["estimated_attempts"] for row in tenant.all("/usage")) == [0, 1]
    sheet = csv.DictReader(io.StringIO(tenant.request("GET", "/usage.csv").text))
    assert sorted(row["estimated_attempts"] for row in sheet) == ["0", "1"]
    assert "~22" in operator.get("/admin/usage/").text
    assert "Tokens, partly estimated" in operator.get("/admin/").text
    listed = operator.get("/admin/chat/attempt/?warned=yes").text
    assert (attempt["id"] in listed, plain_attempt["id"] in listed) == (True, False)


@pytest.mark.parametrize("removal", ["delete", "erase"])
def test_a_warning_is_deleted_with_its_question(tenant, script, removal):
    script += [WARNS, Text("Hi")]
    accepted = tenant.say(tenant.new_bot(), "hi", sender="ann", chat_type="group")
    tenant.work()
    assert "plans-7f3a" in str(archives.stored_data_of(tenant.workspace.id))
    if removal == "delete":
        tenant.delete(accepted)
    else:
        tenant.expect(200, "POST", "/erasures", {"sender_id": "ann"})
    assert "plans-7f3a" not in str(archives.stored_data_of(tenant.workspace.id))


def test_an_archive_keeps_warnings_and_drops_malformed_ones(tenant, script, tmp_path):
    script += [WARNS, Text("Hi"), Usage(1, 2, finish_reason="length", estimated=True)]
    accepted, attempt = answer(tenant)
    path = tmp_path / "archive"
    archives.workspace_command("export", tenant.slug, path)
    lines = archives.read_lines(path)
    (row,) = [line["row"] for line in lines if "finish_reason" in line.get("row", {})]
    row["warnings"].append("not an object")
    archives.write_lines(path, lines)
    archives.workspace_command("delete", tenant.slug, "--yes")
    imported = archives.import_as_tenant(path, f"{tenant.slug}-2")
    assert imported.attempts(accepted["session_id"]) == [attempt]


def test_the_sessions_response_format_reaches_the_runner(tenant, script):
    script.append(lambda prompt: Text(json.dumps(prompt.response_format)))
    session = tenant.new_session()
    assert tenant.ask(session) == "null"
    with tenant.unit():
        Session.objects.update(response_format={"type": "json_object"})
    assert tenant.ask(session) == '{"type": "json_object"}'


@pytest.mark.parametrize("silence", [status(204), status(201), status(202, {"queued": True})])
def test_a_webhook_can_end_the_turn_with_no_reply(tenant, callback, silence):
    with CallbackServer() as service:
        pipeline = tenant.new_pipeline(runner="webhook", webhook_url=service.url)
        service.secrets.append(pipeline["signing_secret"])
        bot = tenant.new_bot(callback=callback)
        tenant.change(f"/bots/{bot['id']}", pipeline=pipeline["id"])
        service.script += [
            silence,
            lambda e: e.reply(201, {"text": str(e.body["data"]["history"])}),
        ]
        accepted = tenant.say(bot, "Thanks")
        tenant.work()
        session = accepted["session_id"]
        assert (tenant.statuses(session), tenant.steps(session)) == (["completed"], ["no_reply"])
        (question,) = tenant.messages(session)
        unanswered = {"stage": "runner", "reason": "The runner chose not to reply."}
        assert question["unanswered"] == tenant.events(session)[-1]["data"]["unanswered"]
        assert question["unanswered"] == unanswered
        assert [each["text"] for each in tenant.all("/messages?unanswered=true")] == ["Thanks"]
        assert tenant.all("/deliveries") == []
        assert trace_of(tenant, accepted)[-2]["detail"] == "The runner chose not to reply."
        total = tenant.get("/activity")["total"]
        assert (total["replies"], total["unanswered_messages"], total["median_ms"]) == (0, 1, None)

        tenant.say(bot, "Are you there?")
        tenant.work()
    assert callback.texts == ["[{'role': 'user', 'text': 'Thanks'}]"]


def test_a_visitor_sees_no_warning_and_stops_waiting_without_a_reply(live, script):
    script += [WARNS, Text(" \n")]
    visitor = Visitor(live, new_widget(live))
    visitor.say()
    eventually(lambda: live.statuses(visitor.session) == ["completed"])
    stream = visitor.listen()
    visitor.say()
    stream.until("busy")
    stream.until("idle")
    stream.close()
    assert "plans-7f3a" not in str(stream.frames)
    assert live.replies(visitor.session) == []


def test_callers_that_wait_get_an_empty_answer(live, script):
    with LangBotRig() as rig:
        rig.connect(live)
        response = rig.post({"session_id": "s", "message": [plain("hi")]}, "/sync")
    assert (response.status_code, response.json()["data"]["message"]) == (200, [])
    body = {"model": live.new_bot()["name"], "messages": [{"role": "user", "content": "hi"}]}
    (choice,) = live.expect(200, "POST", f"{live.address}/v1/chat/completions", body)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")
