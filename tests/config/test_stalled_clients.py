"""Clients that stall in a request or a download are disconnected, and hold bounded memory."""

import asyncio
import socket
from types import SimpleNamespace
from uuid import uuid4

import pytest
from starlette.requests import Request

from chat.endpoints.routing import send_response
from config.middleware.buffering import BufferingMiddleware
from tenants.jobs.event_loop import run_on_loop
from tenants.lib.web import asgi
from tenants.lib.web.transfers import DISK, FREE_BYTES, MEMORY, Budget, Transfer
from tests.support.api import Api
from tests.support.waiting import eventually

BOT = uuid4()


def connect(site, data):
    client = socket.create_connection(("127.0.0.1", int(site.rpartition(":")[2])), 30)
    client.sendall(data)
    return client


def half_sent(path, size=1):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2 * size}\r\n\r\n"
    return head.encode() + b" " * size


def until_closed(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


def test_a_connection_that_stalls_anywhere_in_a_request_is_closed(site, settings):
    settings.SLOW_SENDER_SECONDS = 0.2
    healthy = b"GET /healthz HTTP/1.1\r\n\r\n"
    expected = {
        b"": b"",
        b"GET / HTTP/1.1\r\nHost: loc": b"",
        half_sent("/api/v1/sessions"): b"body_timeout",
        half_sent("/api/v1/attachments"): b"body_timeout",
        half_sent(f"/hooks/{BOT}"): b"body_timeout",
        half_sent(f"/bots/{BOT}"): b"40801",
        half_sent("/v1/responses"): b"invalid_api_key",  # This is answered before its body.
    }
    clients = {connect(site, data): answer for data, answer in expected.items()}
    reused = connect(site, healthy)
    assert reused.recv(1)
    reused.sendall(healthy[:9])
    for client, answer in (clients | {reused: b'"ok"'}).items():
        received = until_closed(client)
        assert answer in received if answer else not received


def test_endless_headers_are_refused(site):
    start = b"GET / HTTP/1.1\r\nX: "
    client = connect(site, start.ljust(2**16 + 1, b"x"))
    assert b"headers are larger" in until_closed(client)


@pytest.mark.parametrize(("size", "is_read"), [(10_240, True), (10, False)])
def test_a_slow_body_may_take_long_but_a_trickle_may_not(monkeypatch, size, is_read):
    clock, chunks = SimpleNamespace(now=0), [True] * 99 + [False]
    monkeypatch.setattr(asgi, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def receive():
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        clock.now += 9
        return {"type": "http.request", "body": b"x" * size, "more_body": chunks.pop(0)}

    body = run_on_loop(asgi.limit_body(Request({"type": "http", "headers": []}, receive)).body())
    if is_read:
        assert len(body.result(30)) == 100 * size
    else:
        assert isinstance(body.exception(30), asgi.BodyTimeout)


def test_the_longest_silent_body_gives_up_its_room(site, tenant, settings):
    size, api = 4 * FREE_BYTES, Api(tenant.key, site)
    session, settings.BODY_MEMORY_BYTES = api.new_session(), 2 * size
    eventually(lambda: not MEMORY.used)
    oldest = connect(site, half_sent(f"/hooks/{BOT}", size))
    eventually(lambda: MEMORY.used == size)
    newer = connect(site, half_sent("/api/v1/sessions", size))
    eventually(lambda: MEMORY.used == 2 * size)
    api.send(session, "A short message needs no room.")
    assert len(MEMORY.unfinished) == 2
    api.send(session, "x" * (FREE_BYTES + 1))
    with oldest, newer:
        assert oldest.recv(12) == b"HTTP/1.1 503"
        newer.sendall(b" " * size)
        assert newer.recv(12) == b"HTTP/1.1 401"
    eventually(lambda: not MEMORY.used)


def test_no_transfer_is_aborted_for_a_body_that_would_still_not_fit(settings):
    unit = 2 * FREE_BYTES
    settings.BODY_MEMORY_BYTES, budget = 4 * unit, Budget("BODY_MEMORY_BYTES")

    async def check():
        received, slow, large = (Transfer(budget) for _ in range(3))
        assert received.hold(3 * unit) and slow.hold(unit)
        received.finish()
        assert not large.hold(2 * unit) and list(budget.unfinished) == [slow]
        received.release()
        assert large.hold(5 * unit) and list(budget.unfinished) == [large]

    run_on_loop(check()).result(30)


@pytest.mark.parametrize("limit", ["time", "room"])
def test_an_unread_download_is_dropped(settings, limit):
    settings.SLOW_READER_SECONDS, settings.BODY_DISK_BYTES = 0.01 if limit == "time" else 60, 2**21

    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"x" * 2**21})

    def download(is_read):
        async def receive():
            return {"type": "http.request"}

        async def send(message):
            if "body" in message and not is_read:
                await asyncio.Future()

        scope = {"type": "http", "path": "/", "headers": []}
        return run_on_loop(BufferingMiddleware(application)(scope, receive, send))

    unread = download(is_read=False)
    if limit == "room":
        eventually(lambda: DISK.used)
        download(is_read=True).result(30)
    unread.result(30)
    eventually(lambda: not DISK.used)


@pytest.mark.parametrize(("headers", "seconds"), [({"content-length": "1"}, 30), ({}, 10)])
def test_an_async_views_download_may_pause_as_long_as_any_other(
    settings, monkeypatch, headers, seconds
):
    settings.SLOW_READER_SECONDS, allowed = 10, set()

    def timeout(delay):
        allowed.add(delay)
        return asyncio.timeout(delay)

    async def chunks():
        yield b"x"

    async def send(message):
        pass

    monkeypatch.setattr(asgi, "asyncio", SimpleNamespace(**vars(asyncio) | {"timeout": timeout}))
    request = Request({"type": "http", "headers": []}, asyncio.Event().wait)
    response = asgi.ClosingStreamingResponse(chunks(), headers)
    run_on_loop(send_response(request, response, send)).result(30)
    assert allowed == {seconds}
