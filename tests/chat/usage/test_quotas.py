"""Enforcing a workspace's quotas, and reporting its usage."""

import csv
import io
from datetime import timedelta
from functools import partial

import pytest
from django.db.models import F

from chat.models import Attempt, DailyUsage
from tenants.context import COMMAND_LINE
from tenants.jobs.executor import AtCapacity
from tenants.models import Meter
from tenants.workspaces.actions import change_workspace
from tests.support.api import attempt_path
from tests.support.races import run_concurrently
from tests.support.servers import Gate, Server, status, streams
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually


def limit(tenant, **quotas):
    change_workspace(tenant.workspace.id, COMMAND_LINE, **quotas)


def post(tenant, bot, chat="7", **body):
    body = {"chat": {"type": "person", "id": chat}, "text": "hi", **body}
    return tenant.request("POST", f"/bots/{bot['id']}/messages", body)


def exceeded_quota(response):
    assert response.status_code == 429, response.content
    assert int(response["Retry-After"]) >= 1
    return response.json()["error"]["limit"]


def age_meter(tenant, seconds):
    earlier = timedelta(seconds=seconds)
    with tenant.unit():
        Meter.objects.update(**{n: F(n) - earlier for n in ("bucket_full_at", "measured_at")})


def test_the_rate_limit_refills_evenly_and_ignores_duplicates_and_other_workspaces(
    tenant, stranger
):
    limit(tenant, messages_per_minute=2)
    bot = tenant.new_bot()
    for number in "12":
        tenant.say(bot, "hi", id=number)
    refusal = post(tenant, bot, id="3")
    assert (exceeded_quota(refusal), int(refusal["Retry-After"]) <= 30) == (
        "messages_per_minute",
        True,
    )
    assert tenant.say(bot, "hi", id="2")["duplicate"]
    stranger.say(stranger.new_bot(), "hi")
    age_meter(tenant, 30)
    assert not tenant.say(bot, "hi", id="3")["duplicate"]
    assert exceeded_quota(post(tenant, bot))


def test_concurrent_messages_cannot_overfill_the_backlog_and_accepted_ones_are_answered(tenant):
    limit(tenant, backlog=3)
    bot = tenant.new_bot()
    responses = run_concurrently(*(partial(post, tenant, bot, chat) for chat in "11223344"))
    assert [exceeded_quota(each) for each in responses if each.status_code != 202] == [
        "backlog"
    ] * 5
    assert post(tenant, bot, respond=False).status_code == 202
    limit(tenant, backlog=1)
    tenant.work()
    assert len(tenant.all("/messages?role=assistant")) == 3
    assert post(tenant, bot).status_code == 202


def test_the_attempt_quota_rejects_an_idle_session_but_lets_a_busy_one_queue(tenant):
    limit(tenant, concurrent_attempts=1)
    bot = tenant.new_bot()
    tenant.say(bot, "a")
    session = tenant.say(bot, "b")["session_id"]
    assert exceeded_quota(post(tenant, bot, "other")) == "concurrent_attempts"
    tenant.work()
    assert tenant.replies(session) == ["a", "b"]


def test_bursts_that_were_acknowledged_wait_for_a_free_attempt(tenant, model):
    limit(tenant, concurrent_attempts=2)
    gate = Gate()
    model.default = streams(gate, "At last")
    bot = tenant.new_bot(model, aggregation={"enabled": True})
    for chat in "12345":
        tenant.say(bot, "hi", chat)
    tenant.pass_time(5)
    for _ in ("flushes", "attempts"):
        tenant.start_work()
    eventually(lambda: len(gate.arrivals) == 2)
    queued = tenant.rows(Attempt, status="queued")
    assert len(queued) == 3
    with pytest.raises(AtCapacity):
        tenant.claim({"attempt_id": str(queued[0].id)})
    gate.open()
    finish_running_work()
    assert len(tenant.all("/messages?role=assistant")) == 5


def test_tokens_are_counted_by_the_month_and_a_rejected_retry_loses_nothing(tenant, model):
    limit(tenant, monthly_tokens=18)
    bot = tenant.new_bot(model)
    first, second = tenant.say(bot, "a"), tenant.say(bot, "b")
    tenant.work()
    second["attempt_id"] = tenant.attempts(second["session_id"])[1]["id"]
    tenant.delete(first)
    assert exceeded_quota(post(tenant, bot)) == "monthly_tokens"
    assert (
        exceeded_quota(tenant.request("POST", f"{attempt_path(second)}/retry")) == "monthly_tokens"
    )
    assert tenant.transcript(first["session_id"]) == ["b", "Re: b"]
    assert {"name": "monthly_tokens", "limit": 18, "used": 36} in tenant.all("/quotas")
    with tenant.unit():
        DailyUsage.objects.update(day=F("day") - timedelta(days=31))
    tenant.retry(second)


def test_stored_bytes_count_text_and_files_and_deleting_makes_room(tenant):
    limit(tenant, stored_bytes=10)
    bot = tenant.new_bot()
    session = tenant.say(bot, "ééé", respond=False)["session_id"]
    tenant.create("/attachments", base64="aGkh")
    assert exceeded_quota(post(tenant, bot)) == "stored_bytes"
    assert (
        exceeded_quota(tenant.request("POST", "/attachments", {"base64": "aGk="})) == "stored_bytes"
    )
    assert {"name": "stored_bytes", "limit": 10, "used": 9} in tenant.all("/quotas")
    tenant.expect(204, "DELETE", f"/sessions/{session}")
    age_meter(tenant, 3)
    assert post(tenant, bot).status_code == 202


def test_segments_and_downloads_count_and_a_duplicate_is_never_rejected(tenant):
    limit(tenant, stored_bytes=1000)
    bot, file = tenant.new_bot(), {"type": "file", "base64": "aGkh" * 200}
    sent = [tenant.say(bot, segments=[file], id="1", respond=False) for _ in range(2)]
    assert [each["duplicate"] for each in sent] == [False, True]
    for segments in ([file], [{"type": "mention", "id": "x" * 255, "name": "a"}] * 2):
        assert exceeded_quota(post(tenant, bot, text=None, segments=segments)) == "stored_bytes"

    limit(tenant, stored_bytes=2**21)
    with Server(status(200, bytes(2**21))) as files:
        remote = {"type": "file", "url": files.address}
        assert exceeded_quota(post(tenant, bot, text=None, segments=[remote] * 2)) == "stored_bytes"
        tenant.say(bot, segments=[remote])
        tenant.work()
    assert exceeded_quota(post(tenant, bot)) == "stored_bytes"


def test_usage_is_summed_by_day_bot_and_model_and_outlives_the_bot(tenant, model):
    bot = tenant.new_bot(model)
    tenant.change(f"/bots/{bot['id']}", name='=SUM(1,"é")')
    for chat in "123":
        tenant.say(bot, "hi", chat)
    tenant.send(tenant.new_session(), "hi")
    tenant.work()
    tenant.expect(204, "DELETE", f"/bots/{bot['id']}")

    day = tenant.rows(DailyUsage)[0].day.isoformat()
    period = f"since={day}&until={day}"
    assert [list(row.values())[:8] for row in tenant.all(f"/usage?{period}")] == [
        [day, None, "", "", 1, 0, 0, 0],
        [day, bot["id"], '=SUM(1,"é")', "m", 3, 33, 21, 0],
    ]
    sheet = tenant.request(
        "GET", f"/usage.csv?{period}&bot={bot['id']}", headers={"Accept": "text/csv"}
    )
    (row,) = csv.DictReader(io.StringIO(sheet.content.decode("utf-8-sig")))
    assert (row["day"], row["bot_name"], row["input_tokens"]) == (day, '\'=SUM(1,"é")', "33")
    assert tenant.all("/usage?since=2020-01-01&until=2020-01-31") == []
    assert tenant.refusal(400, "GET", "/usage?since=2020-01-01")["field"] == "since"
