"""The dashboard's figures, message traces, transcript exports and the admin inbox."""

import csv
import io
import json
import re
from datetime import timedelta

from django.db.models import F

from chat.models import Activity, Attempt, Message
from tests.support.servers import call, model_error, status, streams


def trace_of(tenant, accepted, message_id=None):
    path = f"/sessions/{accepted['session_id']}/messages/{message_id or accepted['message_id']}"
    return tenant.get(f"{path}/trace")["results"]


def titles(spans):
    return [span["title"] for span in spans]


def test_a_trace_follows_a_burst_through_a_rule_and_a_tool_to_a_failing_delivery(
    tenant, model, callback, scratch_base
):
    bot = tenant.new_bot(callback=callback)
    chosen = tenant.new_pipeline(
        model, name="Chosen", tools=["list_files"], aggregation={"enabled": True}
    )
    tenant.change(f"/bots/{bot['id']}", rules=[{"text": "one|two", "pipeline": chosen["id"]}])
    model.script.extend([streams(call("list_files")), streams("Done.")])
    callback.script.append(status(500))
    first, second = tenant.say(bot, "one"), tenant.say(bot, "two")
    assert [(each["title"], each["state"]) for each in trace_of(tenant, first)][1:] == [
        ("Routed", "done"),
        ("Buffered", "waiting"),
    ]

    tenant.work_after(3)
    spans = trace_of(tenant, first)
    assert titles(spans) == [
        *("Accepted", "Routed", "Buffered", "Flushed", "Attempt queued", "Attempt started"),
        *("The model asked for tools", "Tool called", "Tool answered", "Attempt completed"),
        *("Reply", "Delivery is failing"),
    ]
    assert spans[1]["detail"] == "To the pipeline Chosen, by rule 1"
    assert (times := [each["at"] for each in spans]) == sorted(times)
    assert (times := [each["at"] for each in trace_of(tenant, second)]) == sorted(times)
    assert "The callback answered 500" in spans[-1]["detail"]
    reply = tenant.messages(first["session_id"])[-1]
    assert titles(trace_of(tenant, first, reply["id"])) == titles(spans)

    viewer, page = tenant.browser("viewer"), f"/admin/trace/{first['message_id']}/"
    again = {"delivery": spans[-1]["delivery_id"]}
    assert "Send again" not in viewer.get(page).text and viewer.post(page, again).status_code == 403
    assert tenant.browser("operator").post(page, again).status_code == 302
    tenant.work()
    assert (callback.texts, trace_of(tenant, first)[-1]["title"]) == (["Done."], "Delivered")


def test_a_trace_names_what_stopped_a_message_and_a_failure_is_retried_from_it(
    tenant, model, operator
):
    bot = tenant.new_bot(
        model, stages=[{"name": "ignore", "prefixes": ["#"]}, {"name": "commands"}]
    )
    ignored = trace_of(tenant, tenant.say(bot, "# aside"))[-1]
    assert (ignored["title"], ignored["detail"]) == (
        "Stopped by ignore",
        "The message begins with “#”.",
    )
    assert titles(trace_of(tenant, tenant.say(bot, "/reset")))[2:4] == [
        "Stopped by commands",
        "Notice",
    ]

    model.script.append(model_error(401, "Bad key"))
    failed, behind = tenant.say(bot, "one"), tenant.say(bot, "two")
    assert titles(trace_of(tenant, failed))[-1] == "Waiting for a worker"
    assert titles(trace_of(tenant, behind)) == ["Accepted", "Routed", "Queued"]
    tenant.work()
    (ending,) = [each for each in trace_of(tenant, failed) if each["state"] == "failed"]
    assert "Bad key (model_unauthorized)" in ending["detail"]

    page = operator.get(f"/admin/trace/{failed['message_id']}/").text
    assert f"/admin/pipelines/pipeline/{bot['pipeline']}/change/" in page
    retried = operator.post(f"/admin/trace/{failed['message_id']}/", {"retry": "1"})
    tenant.work()
    assert "Re: one" in operator.get(retried.url).text


def test_a_trace_shows_what_blocks_a_message_and_stops_reloading(
    tenant, model, callback, operator, scratch_base
):
    def page(accepted):
        return operator.get(f"/admin/trace/{accepted['message_id']}/").text

    tools = {"tools": ["list_files"], "tools_needing_approval": ["list_files"]}
    bot, reloads = tenant.new_bot(model, callback, **tools), 'http-equiv="refresh"'
    model.script.append(streams(call("list_files")))
    callback.default = status(503)
    first, second = tenant.say(bot, "one"), tenant.say(bot, "two")
    assert reloads in page(second)

    tenant.work()
    assert titles(trace_of(tenant, first))[-1] == "Waiting for approval"
    assert "earlier message is waiting for approval" in trace_of(tenant, second)[-1]["detail"]
    for text in (page(first), page(second)):
        assert "Go to the approvals" in text and reloads not in text

    operator.post("/admin/approvals/", {"step": tenant.all("/approvals")[0]["id"]})
    tenant.work()
    assert "its delivery is failing. The callback answered 503." in (text := page(second))
    assert "Find it in the session" in text and reloads not in text
    listing = operator.get("/admin/chat/delivery/").context["cl"]
    assert [listing.model_admin.state(row)[1] for row in listing.result_list] == [
        "Pending",
        "Failing",
    ]


def test_activity_counts_outcomes_and_survives_deleting_the_messages(
    tenant, model, callback, operator
):
    bot = tenant.new_bot(model, callback, stages=[{"name": "ignore", "prefixes": ["#"]}])
    for number, seconds in enumerate([1, 1, 1, 60]):
        session = tenant.say(bot, "hi", chat=str(number))["session_id"]
        with tenant.unit():
            earlier = F("created_at") - timedelta(seconds=100 * seconds)
            Attempt.objects.filter(session_id=session).update(created_at=earlier)
    tenant.work()
    with tenant.unit():
        Activity.objects.update(hour=F("hour") - timedelta(days=3))
    model.script.append(model_error(400))
    callback.default = status(500)
    tenant.say(bot, "# aside")
    tenant.say(bot, "fails")
    tenant.work()
    tenant.expect(204, "DELETE", f"/sessions/{session}")

    day, week = (tenant.get(f"/activity?period={period}") for period in ("day", "week"))
    assert [len(each["results"]) for each in (day, week)] == [24, 28]
    counts = ("messages", "unanswered_messages", "replies", "failed_attempts", "failed_deliveries")
    assert [day["total"][name] for name in counts] == [2, 2, 0, 1, 1]
    assert [week["total"][name] for name in (*counts, "input_tokens")] == [6, 2, 4, 1, 1, 44]
    assert sum(span["messages"] for span in week["results"][-2:]) == 2
    assert 100 <= week["total"]["median_ms"] / 1000 < 141
    assert 6000 <= week["total"]["p95_ms"] / 1000 < 6100

    (health,) = operator.get("/admin/").context["bots"]
    assert (health.verdict[0], health.error) == ("Not delivering", "The callback answered 500.")
    assert (health.attempts_today, health.failed_attempts) == (5, 1)


def test_a_transcript_is_exported_whole_and_its_text_stays_text(tenant):
    text = '=HYPERLINK("x")\n2020-01-01 00:00:00 UTC assistant\nżółć'
    session = tenant.say(tenant.new_bot(), text)["session_id"]
    tenant.work()
    with tenant.unit():
        more = (Message(session_id=session, position=n, text="x") for n in range(100, 1200))
        Message.objects.bulk_create(more)
    files = {
        ending: tenant.request("GET", f"/sessions/{session}/transcript?format={ending}").getvalue()
        for ending in ("txt", "json", "csv")
    }
    assert [each["text"] for each in json.loads(files["json"])] == [text, text, *"x" * 1100]
    rows = list(csv.DictReader(io.StringIO(files["csv"].decode("utf-8-sig"), newline="")))
    assert (len(rows), rows[1]["role"], rows[1]["text"]) == (1102, "assistant", f"'{text}")
    assert sum(line[:1].isdigit() for line in files["txt"].decode().splitlines()) == 1102


def test_the_inbox_searches_filters_and_runs_actions(
    tenant, model, operator, scratch_base, monkeypatch
):
    def listed(query):
        rows = operator.get(f"/admin/chat/session/?{query}").context["cl"].result_list
        return [row.chat_id for row in rows]

    tools = {"tools": ["list_files"], "tools_needing_approval": ["list_files"]}
    bot = tenant.new_bot(model, **tools)
    first = tenant.say(bot, "hello", chat="a")["session_id"]
    tenant.say(bot, "about a WALRUS", chat="a")
    tenant.work()
    model.script.append(streams(call("list_files")))
    second = tenant.say(bot, "hello", chat="b")["session_id"]
    tenant.work()
    assert [listed(query) for query in ("", "q=walrus", "needs=approval")] == [
        ["b", "a"],
        ["a"],
        ["b"],
    ]

    (step,) = operator.get("/admin/approvals/").context["approvals"]
    operator.post("/admin/approvals/", {"step": step.id, "reason": "Not today."})
    tenant.work()
    assert "denied it. Not today." in model.results[0] and tenant.statuses(second) == ["completed"]

    chosen = {"action": "take_over", "_selected_action": first, "_from_row": first}
    assert operator.post("/admin/chat/session/", chosen).url.endswith(f"{first}/change/")
    assert listed("needs=person") == ["a"]

    # Only so many unindexed messages are read.
    monkeypatch.setattr("chat.admin.inbox.MESSAGES_SEARCHED", 2)
    assert [listed("q=walrus"), listed("q=denied")] == [[], ["b"]]


def test_an_action_on_all_rows_stays_in_the_workspace_of_its_list(tenant, stranger, operator):
    sessions = {each: each.new_session() for each in (tenant, stranger)}
    listing = operator.get("/admin/chat/session/").text
    hidden = dict(re.findall(r'name="(_workspace)" value="(.*?)"', listing))
    # The user switches workspace in another tab.
    operator.get(f"/admin/tenants/workspace/{stranger.workspace.id}/enter/")
    everything = {"select_across": 1, "_selected_action": sessions[tenant], "index": 0}
    operator.post("/admin/chat/session/", {"action": "archive", **everything, **hidden})
    statuses = [each.get(f"/sessions/{session}")["status"] for each, session in sessions.items()]
    assert statuses == ["archived", "active"]
