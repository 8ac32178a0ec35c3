"""Stream a visitor's conversation as server-sent events: a snapshot, and then the changes.

Every connection begins with a snapshot, so a client resumes by connecting again.
"""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing

from django.core.serializers.json import DjangoJSONEncoder
from starlette.responses import Response

from chat.endpoints.widget import frames as widget_frames
from chat.endpoints.widget.auth import WidgetRequest, format_error, session_of
from chat.endpoints.widget.bot_versions import next_version
from chat.endpoints.widget.frames import to_widget_frame
from chat.endpoints.widget.limits import counted_stream
from chat.models import Session
from chat.realtime.feed import Feed, Frame
from tenants.api.errors import as_refusals
from tenants.auth.access import Access
from tenants.errors import Refusal
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import EVENT_STREAM_HEADERS, ClosingStreamingResponse

CHECK_SECONDS = 15
"""The interval of access checks and heartbeats. The widget reconnects after missing three."""

_Outbox = asyncio.Queue[Frame | None]


async def follow(call: WidgetRequest) -> Response:
    visitor = call.visitor()

    def load_snapshot() -> tuple[Session | None, Frame]:
        session = session_of(call.bot, visitor)
        return session, widget_frames.snapshot(session)

    with ExitStack() as stack:
        stack.enter_context(counted_stream(call, visitor))
        session, snapshot = await in_unit(call.workspace_id, load_snapshot)
        events = _events(call, session, snapshot)
        return ClosingStreamingResponse(events, EVENT_STREAM_HEADERS, stack.pop_all())


async def _events(
    call: WidgetRequest, session: Session | None, snapshot: Frame
) -> AsyncGenerator[bytes, None]:
    yield _encode(snapshot)
    if session is None:
        yield _encode({"type": "end", "code": "no_conversation"})
        return
    feed = Feed(Access(call.workspace_id, bot_id=call.bot.id), session.id, session.last_seq)
    outbox: _Outbox = asyncio.Queue()
    relay = asyncio.create_task(_relay(feed, session.chat_id, outbox))
    relay.add_done_callback(lambda _: outbox.put_nowait(None))
    checker = asyncio.create_task(_keep_checking(call, feed, outbox))
    try:
        while frame := await outbox.get():
            yield _encode(frame)
            outbox.task_done()
    finally:
        relay.cancel()
        checker.cancel()
    yield _encode({"type": "end", "code": relay.result()})


async def _relay(feed: Feed, visitor: str, outbox: _Outbox) -> str:
    """Pass on the visitor's frames as fast as they are sent. Return the code of the `end` frame."""
    try:
        async with aclosing(feed.frames()) as frames:
            async for frame in frames:
                if shown := to_widget_frame(frame, visitor):
                    outbox.put_nowait(shown)
                    await outbox.join()
    except Refusal as refusal:
        return str(format_error(refusal)[1]["error"]["code"])
    return "reset"


async def _keep_checking(call: WidgetRequest, feed: Feed, outbox: _Outbox) -> None:
    """Check access and send a heartbeat regularly, and end the feed if access is lost.

    The feed's own heartbeat is not enough, because events hidden from the visitor delay it.
    """
    reason = Refusal("The stream could not be kept open.")
    checked_version = None
    try:
        with as_refusals():
            while True:
                version = await next_version(call.bot.id, CHECK_SECONDS)
                if version and version == checked_version:
                    call.visitor()  # The token may have expired.
                else:
                    call, checked_version = await call.check_again(), version
                outbox.put_nowait({"type": "heartbeat"})
    except Refusal as refusal:
        reason = refusal
    finally:
        feed.end(reason)


def _encode(frame: Frame) -> bytes:
    return f"data: {json.dumps(frame, cls=DjangoJSONEncoder)}\n\n".encode()
