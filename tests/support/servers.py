"""Strict fake servers on loopback: a model's server and a bot's callback."""

import itertools
import json
import re
import select
import selectors
import socket
import threading
from collections import deque
from contextlib import suppress
from copy import copy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

_call_numbers = itertools.count()


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(copy(self))  # Copy it, because one handler serves a whole connection.

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        if not isinstance(body, bytes):
            body, headers = (
                json.dumps(body).encode(),
                {"Content_Type": "application/json", **headers},
            )
        self.begin(status, Content_Length=len(body), **headers)
        self.wfile.write(body)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def write_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class Gate:
    """A barrier in a server's script. It also records when the client disconnects."""

    def __init__(self):
        self.arrivals = []
        self.hang_ups = []
        self._opened = threading.Event()

    def open(self):
        self._opened.set()

    def __call__(self, exchange):
        self.arrivals.append(exchange)
        poll = select.poll()
        poll.register(exchange.connection, select.POLLIN)
        while not self._opened.wait(0.02):
            if poll.poll(0):
                self.hang_ups.append(exchange)
                raise ConnectionResetError


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    timeout = 0  # `handle_request` must not wait.

    def __init__(self, answer=None, host="127.0.0.1"):
        super().__init__((host, 0), Exchange)
        self.answer = answer or self.answer
        self.address = f"http://{host}:{self.server_port}"
        self.script = deque()
        """The behaviours for the next requests. Each is a function that takes the exchange."""

    def __enter__(self):
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._accepting = threading.Thread(target=self._accept_until_stopped, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._stop_writer.close()
        self._accepting.join()
        self.server_close()

    def _accept_until_stopped(self):
        """Wait on both sockets. `serve_forever` would poll, which costs CPU and delays the exit."""
        with self._stop_reader, selectors.PollSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select()):
                self.handle_request()

    def play(self, exchange):
        try:
            behaviour = self.script.popleft()
        except IndexError:
            behaviour = self.default
        behaviour(exchange)


def status(code, body=b"", **headers):
    return lambda exchange: exchange.reply(code, body, **headers)


def model_error(code, message="It went wrong", **headers):
    return status(code, {"error": {"message": message}}, **headers)


def hang_up(exchange):
    raise ConnectionResetError


def chunk(text=None, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return b"data: %s\n\n" % json.dumps({"choices": [choice]}).encode()


def delta(**fields):
    return b"data: %s\n\n" % json.dumps({"choices": [{"index": 0, "delta": fields}]}).encode()


def call(name, /, **arguments):
    """Return the chunks of one tool call, with its arguments split into fragments."""
    text, index = json.dumps(arguments), next(_call_numbers)
    first = {"index": index, "id": f"call-{index}", "function": {"name": name, "arguments": ""}}
    rest = [{"index": index, "function": {"arguments": part}} for part in (text[:3], text[3:])]
    return b"".join(delta(tool_calls=[each]) for each in (first, *rest))


def streams(*parts, finish=True):
    """Return a behaviour that streams the parts: text, raw bytes, or callables such as gates."""

    def behaviour(exchange):
        exchange.begin(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for part in parts:
            if piece := part(exchange) if callable(part) else part:
                exchange.write_chunk(piece if isinstance(piece, bytes) else chunk(piece))
        if finish:
            usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}
            tail = b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(usage).encode()
            exchange.write_chunk(chunk(finish_reason="stop") + tail)
        exchange.write_chunk(b"")

    return behaviour


def embeds(vector_of):
    def behaviour(exchange):
        rows = enumerate(map(vector_of, exchange.body["input"]))
        exchange.reply(200, {"data": [{"index": i, "embedding": v} for i, v in rows][::-1]})

    return behaviour


def question(exchange):
    content = exchange.body["messages"][-1]["content"]
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def _without_date(messages):
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "system":
            text = re.sub(r"(\n\n)?Today is \w+, [\d-]+ \(\S+\)\.", "", text).removeprefix("\n\n")
        if text or role != "system":
            yield role, text


class ModelServer(Server):
    """A fake of OpenAI's API. Unless it is scripted, it answers `Re: ` and the question."""

    key = "sk-test-0123456789"
    kind, route = "openai", "/v1/chat/completions"

    def __init__(self):
        super().__init__()
        self.url = f"{self.address}/v1"
        self.default = streams("Re: ", question)
        self.exchanges = []
        self.embed, self.embedded = embeds(lambda text: [1, len(text)]), []

    @property
    def questions(self):
        return [question(exchange) for exchange in self.exchanges]

    @property
    def prompts(self):
        """Each request's roles and texts, without the line that gives today's date."""
        return [list(_without_date(exchange.body["messages"])) for exchange in self.exchanges]

    @property
    def results(self):
        """The tool results in the last prompt."""
        return [text for role, text in self.prompts[-1] if role == "tool"]

    def answer(self, exchange):
        if exchange.command == "POST":
            exchange.body = json.loads(exchange.raw)
            (self.embedded if exchange.path == "/v1/embeddings" else self.exchanges).append(
                exchange
            )
        offered = self.key_in(exchange)
        if offered != self.key:
            model_error(401, f"Incorrect API key provided: {offered}")(exchange)
        elif (exchange.command, exchange.path.partition("?")[0]) == ("GET", "/v1/models"):
            exchange.reply(200, {"data": [{"id": "m"}, {"id": "another"}]})
        elif exchange.path == "/v1/embeddings" and all(exchange.body["input"]):
            self.embed(exchange)
        elif exchange.path != self.route:
            model_error(404, "Unknown route")(exchange)
        elif not (exchange.body["stream"] and exchange.body["model"] and self.is_valid(exchange)):
            model_error(400, "Malformed request")(exchange)
        else:
            self.play(exchange)

    def key_in(self, exchange):
        return exchange.headers.get("Authorization", "").removeprefix("Bearer ")

    def is_valid(self, exchange):
        """Check that each tool call is followed by its result before any other message."""
        awaited = []
        for message in exchange.body["messages"]:
            if message["role"] == "tool":
                if not awaited or awaited.pop(0) != message["tool_call_id"]:
                    return False
            elif awaited or not _is_well_formed(message):
                return False
            for each in message.get("tool_calls", ()):
                json.loads(each["function"]["arguments"])
                awaited.append(each["id"])
            if awaited and "tools" not in exchange.body:
                return False
        return not awaited


def _is_well_formed(message):
    return (
        message["role"] in ("system", "user", "assistant")
        and (message["content"] or message.get("tool_calls"))
        and re.fullmatch(r"[\w-]{1,64}", message.get("name", "none"), re.ASCII)
    )


class CallbackServer(Server):
    """A fake callback that accepts only requests that are signed with one of `secrets`."""

    def __init__(self):
        super().__init__()
        self.url = f"{self.address}/hook"
        self.default = self.take
        self.secrets = []
        self.tries = []
        """The `webhook-id` of every request."""
        self.taken = []
        """The `data` of every request that was answered 204."""

    @property
    def texts(self):
        return [data["text"] for data in self.taken]

    def answer(self, exchange):
        for secret in self.secrets:
            with suppress(Exception):
                exchange.body = Webhook(secret).verify(exchange.raw, dict(exchange.headers))
                break
        else:
            exchange.reply(401)
            return
        self.tries.append(exchange.headers["webhook-id"])
        self.play(exchange)

    def take(self, exchange):
        self.taken.append({**exchange.body["data"], "webhook_id": exchange.headers["webhook-id"]})
        exchange.reply(204)
