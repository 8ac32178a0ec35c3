"""What all async views share: error responses, body limits, slow readers and disconnects."""

import asyncio
import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from chat.endpoints.routing import endpoint, require_method, response_headers
from tenants.errors import Unavailable
from tenants.jobs.event_loop import run_on_loop
from tenants.lib.web.asgi import (
    ClosingStreamingResponse,
    JsonResponse,
    cancel_on_disconnect,
    limit_body,
)


class Client:
    """An ASGI client that sends a body in chunks, and stays connected until it hangs up."""

    def __init__(self, *chunks, method="POST", arguments=None, **headers):
        self.scope = {
            "type": "http",
            "method": method,
            "query_string": b"page=2",
            "headers": [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()],
            "url_route": {"kwargs": arguments or {}},
        }
        self.incoming, self.sent = asyncio.Queue(), []
        for chunk in chunks:
            self.incoming.put_nowait({"type": "http.request", "body": chunk, "more_body": True})
        self.incoming.put_nowait({"type": "http.request"})

    def hang_up(self):
        self.incoming.put_nowait({"type": "http.disconnect"})

    async def send(self, message):
        self.sent.append(message)

    def call(self, application):
        run_on_loop(application(self.scope, self.incoming.get, self.send)).result(30)
        return self

    @property
    def response(self):
        start, *rest = self.sent
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        body = b"".join(each["body"] for each in rest)
        return SimpleNamespace(status=start["status"], headers=headers, body=body)


async def echo(request):
    response_headers(request)["vary"] = "Origin"
    require_method(request, "POST", "PUT")
    match body := await limit_body(request, 8).body():
        case b"busy":
            raise Unavailable("Try later.", retry_after=7)
        case b"crash":
            raise ZeroDivisionError
    return JsonResponse(body.decode())


def code_only(refusal):
    return refusal.status, refusal.code


@pytest.mark.parametrize(
    ("chunks", "options", "status", "body", "headers"),
    [
        ([b"1234", b"5678"], {}, 200, "12345678", {"content-length": "10"}),
        ([b"1234", b"56789"], {}, 413, "body_too_large", {}),
        ([], {"content_length": "9"}, 413, "body_too_large", {}),
        ([], {"method": "GET"}, 405, "method_not_allowed", {"allow": "POST, PUT"}),
        ([b"busy"], {}, 503, "unavailable", {"retry-after": "7"}),
    ],
)
def test_a_response_has_the_views_headers_and_error_format(chunks, options, status, body, headers):
    response = Client(*chunks, **options).call(endpoint(echo, code_only)).response
    assert (response.status, json.loads(response.body)) == (status, body)
    assert response.headers.items() >= {"vary": "Origin", **headers}.items()


def test_a_crash_is_answered_and_then_raised_for_the_log():
    client = Client(b"crash")
    with pytest.raises(ZeroDivisionError):
        client.call(endpoint(echo, code_only))
    assert (client.response.status, client.response.body) == (500, b'"internal_error"')
    assert client.response.headers["vary"] == "Origin"


def test_a_wait_is_cancelled_when_the_client_hangs_up():
    client, cancelled = Client(), asyncio.Event()

    async def wait():
        try:
            client.hang_up()
            await asyncio.Future()
        finally:
            cancelled.set()

    client.call(endpoint(lambda request: cancel_on_disconnect(request, wait())))
    assert run_on_loop(cancelled.wait()).result(30) and client.sent == []


@pytest.mark.parametrize("trouble", ["hangs up", "stops reading"])
def test_a_stream_is_cleaned_up_when_its_client_is_lost(settings, trouble):
    settings.SLOW_READER_SECONDS = 0.01
    client, cleaned_up, released = Client(), asyncio.Event(), []

    async def send(message):
        if message["type"] == "http.response.body":
            await asyncio.Future()

    async def chunks():
        try:
            if trouble == "hangs up":
                client.hang_up()
                await asyncio.Future()
            yield b"unread"
        finally:
            await asyncio.sleep(0)  # A feed also awaits here, to unsubscribe.
            cleaned_up.set()

    async def view(request):
        (resources := ExitStack()).callback(released.append, True)
        return ClosingStreamingResponse(chunks(), {}, resources)

    client.send = send
    client.call(endpoint(view))
    assert run_on_loop(cleaned_up.wait()).result(30) and released == [True]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_view_written_for_the_released_exchange_still_works():
    from chat.doors.exchange import door

    async def view(exchange, name):
        exchange.reply_headers |= {"vary": "Origin"}
        exchange.require("POST")
        if (body := await exchange.body(8)) != b"stream":
            return await exchange.reply(201, [name, body.decode(), exchange.query["page"]])
        await exchange.begin_events()
        await exchange.while_connected(exchange.write(exchange.headers["x-a"].encode(), more=False))
        raise Unavailable("It is too late to report this.")

    def ask(*chunks, **options):
        client = Client(*chunks, arguments={"name": "n"}, x_a="data", **options)
        response = client.call(door(view, code_only)).response
        assert response.headers["vary"] == "Origin"
        return response.status, response.headers["content-type"], response.body

    assert ask(b"hi") == (201, "application/json", b'["n", "hi", "2"]')
    assert ask(b"stream") == (200, "text/event-stream; charset=utf-8", b"data")
    assert ask(b"far too long") == (413, "application/json", b'"body_too_large"')
    assert ask(method="GET") == (405, "application/json", b'"method_not_allowed"')


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_released_views_still_send_their_own_responses(tenant):
    from chat.doors.exchange import door
    from chat.doors.openai.views import show_model
    from chat.doors.widget.admission import widget_door
    from chat.doors.widget.requests import describe

    origin, pipeline = "https://example.com", tenant.new_pipeline()["id"]
    config = {"allowed_origins": [origin], "title": "Help"}
    bot = tenant.create("/bots", name="w", adapter="widget", pipeline=pipeline, config=config)

    async def show(exchange):
        await show_model(exchange=exchange, name="w")

    client = Client(method="GET", authorization=f"Bearer {tenant.key}").call(door(show))
    assert json.loads(client.response.body)["id"] == "w"

    async def describe_own(call):
        call.exchange.reply_headers["x-own"] = "1"
        await describe(call)

    def ask(method):
        client = Client(method=method, arguments={"bot_id": bot["id"]}, origin=origin)
        response = client.call(widget_door("GET", describe_own)).response
        assert (response.status, response.headers["access-control-allow-origin"]) == (200, origin)
        return response

    assert ask("OPTIONS").headers["access-control-allow-methods"] == "GET"
    assert (json.loads(ask("GET").body)["title"], ask("GET").headers["x-own"]) == ("Help", "1")
