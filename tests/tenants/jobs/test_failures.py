"""Every kind of durable work ends visibly when it keeps failing, and only then."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from django.db import OperationalError, connection

from bots.models import Connection
from chat import models
from chat.attachments import downloads
from chat.attempts import claim, finish, run
from chat.attempts.finish import FAILURE_NOTICE
from chat.desk import handoff
from chat.evaluation import worker
from chat.gateway import connections
from chat.inbound import aggregation
from chat.models import (
    Attachment,
    Attempt,
    Buffer,
    Delivery,
    Handoff,
    OutboundMessage,
    PeerSend,
    Retention,
    Session,
    WebhookDelivery,
)
from chat.models.schedules import Schedule
from chat.outbound import deliveries, scheduled
from chat.peers import timeouts
from chat.privacy import retention
from chat.schedules import firing
from chat.search import indexing as message_indexing
from chat.webhooks import sending
from research.knowledge import indexing
from research.models import Document, SiteSource
from research.sites import crawl
from tenants.jobs.event_loop import run_on_loop
from tenants.jobs.executor import until_idle
from tenants.jobs.failures import GIVE_UP, MAX_FAILURES
from tenants.jobs.models import work_models
from tenants.models import AuditEntry, WorkFailure
from tenants.unit_of_work import StalePlacement
from tests.chat.evaluation import test_evaluation as evaluation
from tests.chat.privacy.test_retention import age

REASON = "An internal error (KeyError) occurred 5 times. See the server log for the cause."


@pytest.fixture
def breaks(monkeypatch):
    """Return a function that makes another raise. Its `calls` list grows with each error."""

    def install(owner, name, when=lambda *_: True, error=None):
        real = getattr(owner, name)

        def broken(*arguments, **options):
            if not when(*arguments):
                return real(*arguments, **options)
            install.calls.append(name)
            raise error or KeyError("secret")

        monkeypatch.setattr(owner, name, broken)

    install.calls = []
    return install


def work_for(tenant, rounds):
    for _ in range(rounds):
        tenant.work_after(40)
        run_on_loop(until_idle(even_endless=True)).result(30)


def audited(tenant, action):
    (entry,) = tenant.rows(AuditEntry, action=action)
    return entry.changes


# Each of these breaks one row, yields while it fails, and then checks how it ended.


def buffer(tenant, callback, breaks):
    bot = tenant.new_bot(callback=callback, aggregation={"enabled": True})
    breaks(aggregation, "flush", lambda buffer: buffer.sender_id == "bad")
    session = tenant.say(bot, "lost", sender="bad")["session_id"]
    yield
    assert tenant.messages(session)[0]["unanswered"] == {"stage": "aggregation", "reason": REASON}
    assert "messages.unanswered" in [each["type"] for each in tenant.events(session)]
    tenant.say(bot, "next")
    work_for(tenant, 1)
    assert callback.texts == [FAILURE_NOTICE, "next"]


def attempt(tenant, callback, breaks, owner=claim, name="read_history"):
    bot = tenant.new_bot(callback=callback)
    breaks(owner, name, lambda *_: len(breaks.calls) < MAX_FAILURES)
    session = tenant.say(bot, "lost")["session_id"]
    tenant.say(bot, "next")
    tenant.wakeups()  # With only the sweeper's wake-ups, each error is one try.
    yield
    failed, _ = tenant.attempts(session)
    assert (failed["error_code"], failed["error"]) == ("internal_error", REASON)
    assert callback.texts == [FAILURE_NOTICE, "next"]


def delivery(tenant, callback, breaks):
    bot = tenant.new_bot(callback=callback)
    breaks(deliveries._outbox, "_record", lambda _, row, failure: row.message.text == "bad")
    for text in ("bad", "next"):
        tenant.say(bot, text)
    yield
    ended = [(each.status, each.error) for each in tenant.rows(Delivery)]
    assert ended == [("failed", REASON), ("delivered", "")]


def webhook_delivery(tenant, callback, breaks):
    webhook = tenant.create("/webhooks", url=callback.url, events=["message.created"])
    callback.secrets.append(webhook["signing_secret"])
    breaks(sending, "payload_of", lambda row: row.position == 1)
    tenant.send(tenant.new_session(), "hi")
    yield
    ended = [(each.status, each.error) for each in tenant.rows(WebhookDelivery)]
    assert ended == [("failed", REASON), ("delivered", "")]


def attachment(tenant, callback, breaks):
    breaks(downloads, "_download")
    with tenant.unit() as unit:
        Attachment.objects.create(name="a.txt", source_url=callback.url, due_at=unit.now)
    yield
    assert [(each.status, each.error) for each in tenant.rows(Attachment)] == [("failed", REASON)]


def document(tenant, callback, breaks):
    breaks(indexing, "is_due", lambda row: row.due_at and row.due_at <= datetime.now(UTC))
    base = tenant.create("/knowledge-bases", name="Base")["id"]
    tenant.add_document(base, "Some text", title="Title")
    yield
    assert [(d["status"], d["error"]) for d in tenant.documents(base)] == [("failed", REASON)]


def site_source(tenant, callback, breaks):
    breaks(crawl, "_begin")
    path = f"/knowledge-bases/{tenant.create('/knowledge-bases', name='Base')['id']}/sources"
    tenant.create(path, url=callback.url, refresh_hours=0)
    yield
    assert [(each["status"], each["error"]) for each in tenant.all(path)] == [("failed", REASON)]


def bot_connection(tenant, callback, breaks):
    breaks(connections, "acquire_lease")
    bot = tenant.new_bot()
    with tenant.unit() as unit:
        Connection.objects.create(bot_id=bot["id"], due_at=unit.now)
    yield
    assert [(each.status, each.error) for each in tenant.rows(Connection)] == [("failed", REASON)]


def scheduled_message(tenant, callback, breaks):
    bot, soon = tenant.new_bot(callback=callback), datetime.now(UTC) + timedelta(seconds=30)
    tenant.say(bot, "hi", respond=False)
    for text in ("bad", "next"):
        body = {"chat": {"type": "person", "id": "7"}, "text": text, "send_at": soon.isoformat()}
        tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", body)
    breaks(scheduled, "send_as_bot", lambda _, text, *rest: text == "bad")
    yield
    ended = [(each.status, each.error) for each in tenant.rows(OutboundMessage)]
    assert (ended, callback.texts) == ([("failed", REASON), ("sent", "")], ["next"])


def schedule(tenant, callback, breaks):
    bot, soon = tenant.new_bot(callback=callback), datetime.now(UTC) + timedelta(seconds=30)
    for text in ("bad", "next"):
        chat = {"type": "person", "id": text}
        tenant.create("/schedules", bot=bot["id"], chat=chat, prompt=text, run_at=soon.isoformat())
    breaks(firing, "_start_run", lambda _, row: row.prompt == "bad")
    yield
    ended = [(each.status, each.error) for each in tenant.rows(Schedule)]
    assert (ended, callback.texts) == ([("paused", REASON), ("finished", "")], ["next"])


def evaluation_case(tenant, callback, breaks):
    breaks(worker, "prepare_prompt", lambda _, case, *rest: case.question == "bad")
    cases = [evaluation.case(text, contains=text) for text in ("bad", "next")]
    path = evaluation.start(tenant, evaluation.new_set(tenant, tenant.new_pipeline(), *cases))
    yield
    ended = [(each["status"], each["error"]) for each in tenant.all(f"{path}/results")]
    assert ended == [("error", REASON), ("passed", None)]
    assert tenant.get(path)["status"] == "completed"


def index_run(tenant, callback, breaks):
    tenant.say(tenant.new_bot(), "hi", respond=False)
    breaks(message_indexing, "index_batch")
    with tenant.unit():
        message_indexing.request_indexing()
    yield
    assert (len(breaks.calls), tenant.rows(models.IndexRun)) == (MAX_FAILURES, [])
    with tenant.unit():  # The message is still waiting, so the next request starts a new run.
        message_indexing.request_indexing()
        assert models.IndexRun.objects.all().delete()[0] == 1


def peer_wait(tenant, callback, breaks):
    source, target = tenant.new_session(), tenant.new_session()
    body = {"to": tenant.handle(target), "text": "hi", "expect_reply": True}
    path = f"/sessions/{source}/peer-messages"
    tenant.expect(202, "POST", path, body | {"reply_timeout_seconds": 30})
    breaks(timeouts, "accept_from_peer")
    yield
    assert audited(tenant, "peer_wait.failed") == {"session_id": source, "error": REASON}


def handoff_timeout(tenant, callback, breaks):
    session = tenant.say(tenant.new_bot(callback=callback), "hi", respond=False)["session_id"]
    tenant.expect(200, "POST", f"/sessions/{session}/handoff", {})
    breaks(handoff, "append_message")
    with tenant.unit() as unit:
        Handoff.objects.update(due_at=unit.now)
    yield
    assert audited(tenant, "handoff_timeout.failed") == {"session_id": session, "error": REASON}
    assert tenant.get(f"/sessions/{session}")["handling"] == "waiting"


def retention_round(tenant, callback, breaks):
    bad, _ = sorted(tenant.new_session() for _ in range(2))
    age(tenant, 10)
    breaks(retention, "_trim", lambda session_id, *_: str(session_id) == bad)
    tenant.change("/workspace", retention_days=1)
    retention.start_new_retentions()
    yield
    assert audited(tenant, "retention.failed") == {"session_id": bad, "error": REASON}
    assert [str(each.id) for each in tenant.rows(Session)] == [bad]


CASES = {
    Buffer: buffer,
    Attempt: attempt,
    Delivery: delivery,
    WebhookDelivery: webhook_delivery,
    Attachment: attachment,
    Document: document,
    SiteSource: site_source,
    Connection: bot_connection,
    OutboundMessage: scheduled_message,
    Schedule: schedule,
    models.TestResult: evaluation_case,
    models.IndexRun: index_run,
    PeerSend: peer_wait,
    Handoff: handoff_timeout,
    Retention: retention_round,
}


def fail_to_the_end(tenant, case):
    next(case)
    work_for(tenant, MAX_FAILURES + 1)
    assert next(case, "checked") == "checked"


@pytest.mark.parametrize("kind", work_models(), ids=lambda kind: kind.__name__)
def test_work_that_keeps_failing_ends_visibly(tenant, callback, breaks, caplog, kind):
    assert kind in GIVE_UP and kind in CASES, "Pass `give_up` to `task_for()`, and add a case."
    fail_to_the_end(tenant, CASES[kind](tenant, callback, breaks))
    assert any(each.exc_info and each.exc_info[0] is KeyError for each in caplog.records)
    assert tenant.rows(kind, due_at__lt=datetime.now(UTC) + timedelta(minutes=10)) == []


@pytest.mark.parametrize("where", [(run, "Draft"), (finish, "AgentState")], ids=["run", "finish"])
def test_failures_after_the_claim_are_counted_too(tenant, callback, breaks, where):
    fail_to_the_end(tenant, attempt(tenant, callback, breaks, *where))


def test_a_runner_that_raises_cancelled_error_is_not_requeued_for_ever(tenant, breaks):
    breaks(run, "check_event", error=asyncio.CancelledError())
    session = tenant.new_session()
    tenant.send(session, "hi")
    work_for(tenant, MAX_FAILURES)
    assert tenant.statuses(session) == ["failed"]


def test_an_attempt_whose_cancel_keeps_failing_still_ends_as_cancelled(tenant, breaks):
    accepted = tenant.send(tenant.new_session(), "hi")
    tenant.claim(accepted)
    tenant.cancel(accepted)
    breaks(finish, "AgentState")
    work_for(tenant, MAX_FAILURES)
    assert tenant.statuses(accepted["session_id"]) == ["cancelled"]


def test_a_file_that_cannot_be_deleted_is_audited_and_tried_again_a_day_later(
    tenant, breaks, monkeypatch
):
    breaks(downloads, "_remove")
    with tenant.unit() as unit:
        Attachment.objects.create(name="a.txt", status="discarded", due_at=unit.now)
    work_for(tenant, MAX_FAILURES + 1)
    assert audited(tenant, "attachment.delete_failed")["error"] == REASON
    assert len(breaks.calls) == MAX_FAILURES
    monkeypatch.undo()
    tenant.work_after(86_400)
    assert tenant.rows(Attachment) == []


def test_outages_and_moves_use_no_try_and_repeated_wakeups_use_one(tenant, monkeypatch):
    session = tenant.new_session()
    tenant.send(session, "hi")
    (wakeup,) = tenant.wakeups()

    def fail_with(cause):
        def fail(*_):
            if isinstance(cause, Exception):
                raise cause
            connection.cursor().execute(f"DO $$ BEGIN RAISE {cause}; END $$")

        with monkeypatch.context() as patch:
            patch.setattr(run, "claim_attempt", fail)
            for _ in range(3):
                wakeup.run()
        return [each.count for each in tenant.rows(WorkFailure)]

    outages = ["lock_not_available", "deadlock_detected", "disk_full", "read_only_sql_transaction"]
    for cause in (OperationalError("gone"), StalePlacement("moved"), *outages):
        assert fail_with(cause) == []
    assert fail_with("program_limit_exceeded") == [1]
    tenant.work_after(5)
    assert tenant.transcript(session) == ["hi", "hi"]
