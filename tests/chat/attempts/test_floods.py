"""Endless and unpaced streams end at their limits, and let other workspaces be answered."""

import asyncio
import base64
import sys
import threading
from contextlib import aclosing
from dataclasses import replace
from uuid import UUID

import pytest

from chat.attempts import streaming
from chat.attempts.files import loading as files
from chat.realtime.feed import Feed
from pipelines.runners import RUNNERS
from providers import client
from providers.protocol import Image, ModelError, Text, Turn, Usage
from providers.transport import event_stream, http_client
from providers.transport.request_body import PIECE_BYTES
from research.runner.citations import MAX_BUFFER_LENGTH, CitationFilter
from tenants.auth.access import Access
from tenants.jobs import fair_shares
from tenants.jobs.event_loop import in_bulk_thread, run_on_loop
from tests.support.model_client import ask, provider_for
from tests.support.servers import Gate, Server, chunk, delta, streams
from tests.support.services.anthropic import event
from tests.support.tenant import finish_running_work
from tests.support.toolbox import wait
from tests.support.waiting import eventually

WORDS = "word " * 20
BLOCK = event("content_block_start", index=0, content_block={"type": "tool_use"})


def block_delta(**fields):
    return event("content_block_delta", index=0, delta=fields)


@pytest.mark.parametrize(
    ("kind", "piece", "reason"),
    [
        ("openai", chunk(WORDS), "text and reasoning"),
        ("openai", chunk(" " * 100), "text and reasoning"),
        ("openai", delta(reasoning_content=WORDS), "text and reasoning"),
        ("openai", delta(tool_calls=[{"function": {"arguments": WORDS}}]), "tool calls"),
        ("openai", delta(reasoning_details=[{"type": "other", "data": WORDS}]), "blocks"),
        ("openai", b": keep-alive\n", "lines"),
        ("openai", b"x" * 100, "an event"),
        ("anthropic", block_delta(type="thinking_delta", thinking=WORDS), "text and reasoning"),
        ("anthropic", block_delta(type="input_json_delta", partial_json=WORDS), "tool calls"),
        ("anthropic", event("ping"), "lines"),
        ("openai_responses", event("response.output_text.delta", delta=WORDS), "text and"),
        ("openai_responses", event("response.function_call_arguments.delta", delta=WORDS), "tool"),
        ("openai_responses", event("response.output_item.done", item={"text": WORDS}), "blocks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_endless_stream_takes_turns_and_ends_at_a_limit(
    servers, monkeypatch, kind, piece, reason
):
    monkeypatch.setattr(client, "MAX_ANSWER_BYTES", 50_000)
    monkeypatch.setattr(http_client, "MAX_KEPT_SIZE", 50_000)
    monkeypatch.setattr(event_stream, "MAX_LINES", 5000)
    monkeypatch.setattr(event_stream, "MAX_EVENT_BYTES", 500_000)
    monkeypatch.setattr(fair_shares, "PACED_SECONDS", 3600)
    turns, take_turn = [], fair_shares._turns.wait
    monkeypatch.setattr(fair_shares._turns, "wait", lambda w: turns.append(w) or take_turn(w))

    def endless(exchange):
        exchange.begin(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        exchange.write_chunk(BLOCK if kind == "anthropic" else b"\n")
        while True:
            exchange.write_chunk(piece * 100)

    with Server(endless) as server, pytest.raises(ModelError, match=reason) as caught:
        server.kind, server.key, server.url = kind, "key", server.address
        ask(provider_for(server))
    assert (caught.value.code, bool(turns)) == ("model_protocol_error", True)


def test_a_runner_that_never_awaits_lets_others_be_answered(tenant, stranger, monkeypatch):
    started, answered = threading.Event(), threading.Event()
    quiet, loud = stranger.new_session(), tenant.new_session()
    echo = RUNNERS["echo"]

    async def spin(prompt):
        started.set()
        for _ in range(5_000_000):
            if prompt.question.text != "spin" or answered.is_set():
                yield Text("Stopped in time")
                return
            yield Text("")

    monkeypatch.setitem(RUNNERS, "echo", replace(echo, run=spin))
    tenant.send(loud, "spin")
    tenant.start_work()
    assert started.wait(30)
    stranger.send(quiet, "hi")
    stranger.start_work()
    try:
        stranger.wait_for_replies(quiet, 1)
    finally:
        answered.set()
    finish_running_work()
    assert tenant.replies(loud) == ["Stopped in time"]


def test_checkpoints_of_a_long_reply_cost_linear_time_and_lose_nothing(tenant, monkeypatch):
    written, shown = [], [""]
    run = tenant.claim(tenant.send(tenant.new_session(), "hi"))

    async def checkpoint(_, text, ledger):
        written.append(len(text))
        await asyncio.sleep(0)  # The text grows during a write.
        return True

    def publish(*_, delta):
        assert delta["offset"] in (0, *written)
        shown[0] = shown[0][: delta["offset"]] + delta["text"]

    for name, value in {"checkpoint": checkpoint, "publish": publish}.items():
        monkeypatch.setattr(streaming, name, value)
    monkeypatch.setattr(streaming, "CHECKPOINT_SECONDS", 0)
    pieces = [f"{number:<500}" for number in range(2000)]

    async def write():
        draft = streaming.Draft(run)
        saving = asyncio.create_task(draft.run_checkpoints())
        for piece in pieces:
            draft.append(piece)
            await asyncio.sleep(0)
        saving.cancel()
        draft.close()
        return draft.text

    assert wait(write()) == shown[0] == "".join(pieces)
    assert written[-1] > 0.94 * len(shown[0]) and sum(written) < 25 * len(shown[0])


def test_an_endless_line_of_a_report_is_not_kept_and_is_still_checked():
    citations, output = CitationFilter([]), []
    for _ in range(1000):
        output.append(citations.feed(f"{WORDS}https://unread.test "))
        assert len(citations._line) < 3 * MAX_BUFFER_LENGTH
    assert "".join(output) + citations.end() == f"{WORDS}`https://unread.test` " * 1000


def test_each_listener_waits_for_a_turn_before_a_huge_frame(tenant, monkeypatch):
    turns, take_turn = [], fair_shares._turns.wait
    session = tenant.new_session()
    tenant.finish(tenant.claim(tenant.send(session, "hi")), "x" * 500_000, Usage())
    monkeypatch.setattr(fair_shares._turns, "wait", lambda w: turns.append(w) or take_turn(w))

    async def turns_before_the_reply():
        async with aclosing(Feed(Access(tenant.workspace.id), UUID(session), 0).frames()) as frames:
            async for frame in frames:
                if len(frame["data"].get("text") or "") == 500_000:
                    break
        return list(turns)

    assert wait(turns_before_the_reply()) == [tenant.workspace.id]


def test_bulk_work_leaves_a_thread_and_restores_the_switch_interval():
    usual, release = sys.getswitchinterval(), threading.Event()
    loud = [run_on_loop(in_bulk_thread("loud", release.wait, 30)) for _ in range(3)]
    try:
        assert wait(in_bulk_thread("quiet", sys.getswitchinterval)) < usual
    finally:
        release.set()
    assert all(each.result(30) for each in loud) and sys.getswitchinterval() == usual


def test_images_arrive_whole_although_they_are_encoded_in_pieces(servers, model):
    contents = [bytes(range(251)) * 1000, b"\xff" * PIECE_BYTES, b"a"]
    images = tuple(Image("image/png", each) for each in contents)
    ask(provider_for(model), [Turn("user", 'A "text"', images=images)])
    _, *parts = model.exchanges[0].body["messages"][0]["content"]
    assert [part["image_url"]["url"] for part in parts] == [
        f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in contents
    ]


def test_a_workspaces_images_wait_for_its_share_of_memory(tenant, stranger, model, monkeypatch):
    budget, gate = fair_shares.MemoryBudget(4 * files.MAX_IMAGE_BYTES), Gate()
    monkeypatch.setattr(files, "_image_budget", budget)

    async def load(_):
        return Image("image/png", bytes(files.MAX_IMAGE_BYTES))

    monkeypatch.setattr(files, "image_for_model", load)
    model.default = streams(gate, "Seen")
    photo = [{"type": "image", "base64": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}]
    for workspace, chats in ((tenant, "1234"), (stranger, "1")):
        bot = workspace.new_bot(model)
        for chat in chats:
            workspace.say(bot, None, chat, segments=photo)
        workspace.start_work()
    eventually(lambda: len(gate.arrivals) >= 2 and stranger.workspace.id in budget.held)
    assert budget.held[tenant.workspace.id] <= 2 * files.MAX_IMAGE_BYTES
    gate.open()
    finish_running_work()
    assert (len(model.exchanges), budget.held) == (5, {})
