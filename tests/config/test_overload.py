"""Overload is refused on every way in, before the acknowledgement and without database work."""

import asyncio
import math
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from django.db import connection
from django.test import Client

from chat.inbound import admission, backlog
from chat.models import Message
from config.observability import health
from config.runtime.postgres import connect_as_superuser
from tenants.auth import callers
from tenants.jobs.event_loop import run_on_loop
from tenants.lib import ratelimit
from tenants.lib.web import request_queue
from tenants.lib.web.request_queue import Caller
from tenants.queries import cross_workspace
from tests.chat.endpoints.test_langbot import message_body
from tests.chat.endpoints.test_widget import SHOP, Visitor
from tests.config.observability.test_monitoring import read_metrics
from tests.support.api import Api, attempt_path
from tests.support.networks.rigs.langbot import LangBotRig
from tests.support.networks.rigs.telegram import TelegramPollingRig, TelegramWebhookRig
from tests.support.servers import Gate, streams
from tests.support.waiting import eventually


@contextmanager
def threads_taken(api, settings, waiting=0):
    """Hold all of a workspace's slots in both queues, with more requests waiting behind them."""
    from config.asgi import rest

    caller, done = Caller(api.workspace.id), asyncio.Event()

    async def hold(queue):
        await queue.acquire(caller)
        await done.wait()
        queue.release(caller)

    async def end():
        done.set()

    queues = [rest.queue, admission._database_queue] * (settings.DATABASE_THREADS + waiting)
    holders = [run_on_loop(hold(queue)) for queue in queues]
    run_on_loop(asyncio.sleep(0)).result(30)
    try:
        yield rest.queue
    finally:
        run_on_loop(end())
        for holder in holders:
            holder.result(30)


def refusal(response):
    assert (response.status_code, int(response.headers["Retry-After"]) > 0) == (503, True)
    return response.json()


@pytest.mark.parametrize("limit", ["requests", "backlog"])
def test_every_way_in_refuses_in_its_own_format(live, stranger, settings, monkeypatch, limit):
    monkeypatch.setattr(request_queue, "SHED_AFTER_SECONDS", math.inf)
    monkeypatch.setattr(backlog, "COUNT_LASTS_SECONDS", 3600)
    settings.METRICS_TOKEN = "token"
    with ExitStack() as stack:
        langbot, telegram = (
            stack.enter_context(each()).connect(live) for each in (LangBotRig, TelegramWebhookRig)
        )
        hook = partial(telegram.post, telegram.event("hi"), telegram.server.webhook["secret_token"])
        bot, session = live.new_bot(), live.new_session()
        widget = {"adapter": "widget", "config": {"allowed_origins": [SHOP]}}
        visitor = Visitor(live, live.create("/bots", name="w", pipeline=bot["pipeline"], **widget))
        reader = stack.enter_context(live.socket(session))
        # These requests make the bots known, and start the one count of the backlog.
        monkeypatch.setattr(backlog, "COUNT_EVERY_MESSAGES", 0)
        assert (hook(), langbot.post(message_body("hi")).status_code) == (200, 202)
        accepted = live.send(session, "hi")
        eventually(lambda: not backlog._backlog_of(live.workspace.id).counting)
        before = read_metrics()["refusals_total", limit]
        quiet = Api(stranger.key, live.address)
        quiet_bot = quiet.new_bot()

        if limit == "requests":
            stack.enter_context(threads_taken(live, settings, waiting=1))
            settings.REQUEST_BURST = 0
        else:
            backlog._backlog_of(live.workspace.id).counted = settings.MAX_BACKLOG
        with monkeypatch.context() as patch:
            for lookup in ("find_key", "find_workspace_of_bot"):
                patch.delattr(cross_workspace, lookup)
            for path in (f"/bots/{bot['id']}/messages", f"/sessions/{session}/messages"):
                error = refusal(live.request("POST", path, {"text": "hi"}))["error"]
                assert (error["code"], error["limit"]) == ("overloaded", limit)
            error = reader.ask({"type": "message.send", "text": "hi"})["error"]
            assert (error["code"], error["retry_after"] > 0) == ("overloaded", True)
            for path in ("chat/completions", "responses"):
                response = live.request("POST", f"{live.address}/v1/{path}", {})
                assert refusal(response)["error"]["type"] == "server_error"
                assert "x-should-retry" not in response.headers
            assert refusal(langbot.post(message_body("hi")))["code"] == 50301
            assert refusal(response := visitor.say())["error"]["code"] == "unavailable"
            assert response.headers["Access-Control-Allow-Origin"] == SHOP
            assert hook() == 503

        quiet.say(quiet_bot, "hi")
        live.expect(200, "POST", f"{attempt_path(accepted)}/cancel")
        cancel = {"type": "attempt.cancel", "attempt_id": accepted["attempt_id"]}
        assert reader.ask(cancel)["type"] == "ack"
        assert live.request("GET", f"{live.address}/admin/login/").status_code == 200
        assert "missing" in live.request("GET", f"{live.address}/readyz").json()
    assert read_metrics()["refusals_total", limit] == before + 8
    assert len(live.rows(Message, role="user")) == 3


def test_only_waiting_messages_count_and_a_shed_workspace_may_add_few(
    site, tenant, model, settings, monkeypatch
):
    settings.MAX_BACKLOG, model.default = 3, streams(gate := Gate(), "Done")
    monkeypatch.setattr(backlog, "COUNT_LASTS_SECONDS", 0)
    api = Api(tenant.key, site)
    path = f"/bots/{api.new_bot(model)['id']}/messages"

    def post(*chats):
        bodies = [{"chat": {"type": "person", "id": chat}, "text": "hi"} for chat in chats]
        return [api.request("POST", path, body).status_code for body in bodies]

    assert post(*"abcd") == [202, 202, 202, 503]
    tenant.start_work()
    eventually(lambda: len(model.questions) == 3)
    # The running attempts leave room, and a message behind one of them takes room.
    assert post(*"ade") + post("f") == [202, 202, 202, 503]

    settings.MAX_BACKLOG = 100
    monkeypatch.setattr(backlog, "FROZEN_HEADROOM", 2)
    monkeypatch.setattr(backlog, "FREEZE_SECONDS", 3600)
    monkeypatch.setattr(request_queue, "SHED_AFTER_SECONDS", math.inf)
    with threads_taken(tenant, settings, waiting=1):
        settings.REQUEST_BURST = 0
        assert post("f") == [503]
    statuses = post(*"fghij")
    assert (statuses[0], statuses[-1]) == (202, 503)
    backlog._backlog_of(tenant.workspace.id).frozen_until = 0
    assert post("k") == [202]
    gate.open()
    tenant.work()


def test_a_full_backlog_does_not_refuse_a_logged_in_user(site, tenant, operator, settings):
    api, settings.MAX_BACKLOG = Api(tenant.key, site), 0
    cookie = operator.cookies[settings.SESSION_COOKIE_NAME].value
    headers = {"Cookie": f"{settings.SESSION_COOKIE_NAME}={cookie}", "Origin": site}
    session, frame = api.new_session(), {"type": "message.send", "text": "hi"}
    with api.socket(session) as reader:
        assert reader.ask(frame)["error"]["limit"] == "backlog"
    with api.socket(
        session, query=f"workspace={tenant.slug}", additional_headers=headers
    ) as reader:
        assert reader.ask(frame)["type"] == "ack"


def test_a_polled_message_stays_with_its_network_until_there_is_room(live, settings, monkeypatch):
    counts, count = [], backlog.count_waiting
    monkeypatch.setattr(backlog, "count_waiting", lambda: counts.append(1) or count())
    monkeypatch.setattr(backlog, "COUNT_LASTS_SECONDS", 0.01)
    settings.MAX_BACKLOG = 0
    with TelegramPollingRig() as rig:
        update = rig.connect(live).say("one")
        eventually(lambda: len(counts) > 2)
        assert (rig.heard(), update in rig.server.queue) == ([], True)
        settings.MAX_BACKLOG = 1
        eventually(lambda: rig.sent == ["one"])
        assert rig.connection()["status"] == "connected"


def test_a_waiting_request_is_dropped_if_its_client_has_left(site, tenant, settings, monkeypatch):
    monkeypatch.setattr("config.middleware.concurrency_limit.SHED_AFTER_SECONDS", 0)
    api = Api(tenant.key, site)
    session, body = api.new_session(), '{"text": "hi"}'
    request = (
        f"POST /api/v1/sessions/{session}/messages HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {api.key}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    )
    with (
        threads_taken(tenant, settings) as queue,
        socket.create_connection(("127.0.0.1", int(site.rpartition(":")[2])), 30) as client,
    ):
        client.sendall(request.encode())
        eventually(lambda: queue.waiting)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    eventually(lambda: not queue._running)
    assert api.transcript(session) == []


def test_the_table_of_callers_is_bounded_and_unknown_keys_share_a_few_queues(monkeypatch):
    monkeypatch.setattr(ratelimit, "MAX_ENTRIES", 2)
    monkeypatch.setattr(callers, "_workspaces", ratelimit.ExpiringCache(bounded=True))
    for key in "abc":
        callers.remember_workspace(key, key.upper())
    assert [callers.known_workspace(key) for key in "abc"] == [None, "B", "C"]
    assert len({callers.queue_name_of(str(n)) for n in range(1000)}) == callers.QUEUES_FOR_UNKNOWN


def test_readiness_fails_while_postgresql_cannot_write_a_file(servers, settings):
    assert "disk" not in Client().get("/readyz").json()["missing"]
    with connect_as_superuser(settings.DATA_DIR) as database:
        database.execute("GRANT SET ON PARAMETER temp_file_limit TO manyroom")

    def without_room(execute, sql, *arguments):
        limit = "SET LOCAL temp_file_limit = 0;" if sql == health._WRITE_TEMPORARY_FILE else ""
        return execute(limit + sql, *arguments)

    with connection.execute_wrapper(without_room):
        response = Client().get("/readyz")
    assert (response.status_code, "disk" in response.json()["missing"]) == (503, True)
