"""Shared by the tests of single networks."""

import threading
from contextlib import contextmanager

from bots.adapters.network import Sending
from bots.messages import OutboundFile
from bots.models import Bot
from chat.gateway import intake
from tenants.errors import Refusal
from tenants.loop import run_on_loop
from tests.support.waiting import eventually


def adapter_of(rig):
    with rig.api.unit():
        return Bot.objects.get(id=rig.bot["id"]).connect()


def post_file(rig, chat, name, content, is_image=False):
    async def read():
        return content

    file = OutboundFile(name, is_image, read)
    run_on_loop(adapter_of(rig).post_file(chat, file, Sending("key"))).result(30)


def downloads(api):
    """By name, each attachment's content or else its error, once none is pending."""
    eventually(lambda: all(each["status"] != "pending" for each in api.all("/attachments")))
    return {
        each["name"]: each["error"]
        or api.request("GET", f"/attachments/{each['id']}/content").content
        for each in api.all("/attachments")
    }


def stored_from(rig):
    return rig.api.all(f"/bots/{rig.bot['id']}/messages?role=user")


@contextmanager
def next_commit_held(monkeypatch):
    """The next message waits until the block ends, and is then refused. Yields an event for it."""
    take_in, has_arrived, may_go = intake.take_in, threading.Event(), threading.Event()

    def held(*_):
        monkeypatch.setattr(intake, "take_in", take_in)
        has_arrived.set()
        may_go.wait(60)
        raise Refusal("There is no room.")

    monkeypatch.setattr(intake, "take_in", held)
    try:
        yield has_arrived
    finally:
        may_go.set()
