"""Measure live chats while many schedules, each in its own chat, fall due at the same moment."""

import asyncio
import statistics
import time
from collections import Counter

from aiohttp import web

from tests.bench.driver import Fault, driving
from tests.bench.fakes import Model, serving

WARM_UP_TURNS, USUAL_TURNS = 30, 60
PAUSE_SECONDS = 0.1
"""The live chats pause between turns, so that they sample the load and are not most of it."""

# This script runs in `manyroom shell`, because 10,000 REST calls would take minutes.
_MAKE_SCHEDULES = """
from bots.models import Bot
from chat.models import Schedule, Session
from tenants.unit_of_work import unit_of_work
from uuid import UUID

with unit_of_work(UUID("{workspace}")) as unit:
    bot = Bot.objects.get(id="{bot}")
    same = dict(bot=bot, pipeline_id=bot.pipeline_id, chat_type="person")
    sessions = [Session(chat_id=f"s{{n}}", handle_name=f"s{{n}}", **same) for n in range({count})]
    Session.objects.bulk_create(sessions, 1000)
    plan = dict(prompt="Write the digest.", cron="0 9 1 1 *", time_zone="Europe/Berlin")
    Schedule.objects.bulk_create([Schedule(session=each, **plan) for each in sessions], 1000)
"""
_MAKE_DUE = "UPDATE chat_schedule SET due_at = now(), next_run_at = now() WHERE workspace_id = %s"
_COUNT_RUNS = """
    SELECT count(*), count(DISTINCT schedule_id) FROM chat_schedulerun WHERE workspace_id = %s
"""


def add_arguments(parser):
    add = parser.add_argument
    add("--schedules", type=int, default=10_000, help="that fall due at once (default: 10000)")
    add(
        "--schedule-seconds",
        type=float,
        default=1200,
        help="stop `schedules` after this long, and report how many have run (default: 1200)",
    )


def measure_schedules(deployment, options):
    return asyncio.run(_measure(deployment, options.schedules, options.schedule_seconds))


class _Receiver:
    """The callback of the scheduled chats. It counts each chat's replies."""

    def __init__(self):
        self.url, self.secrets, self.replies, self.last_at = None, [], Counter(), None

    async def take(self, request):
        self.replies[(await request.json())["data"]["chat"]["id"]] += 1
        self.last_at = time.monotonic()
        return web.Response(status=204)


async def _measure(deployment, count, seconds):
    api, model, receiver = deployment.new_workspace(), Model(), _Receiver()
    async with (
        driving(api) as same,
        driving(deployment.new_workspace()) as other,
        serving("/chat/completions", model.answer) as model.url,
        serving("/", receiver.take) as receiver.url,
    ):
        bot = api.new_bot(model, receiver)
        script = _MAKE_SCHEDULES.format(workspace=api.workspace_id, bot=bot["id"], count=count)
        if (made := deployment.run("shell", "-c", script)).returncode:
            raise Fault(made.stderr)
        drivers = {"the same workspace": same, "another workspace": other}
        for driver in drivers.values():  # This also fills the history, which then stops growing.
            await driver.converse(["live"], WARM_UP_TURNS)
        usual = await _sample(drivers, lambda turns: turns >= USUAL_TURNS)
        _execute(deployment, api, _MAKE_DUE)
        began = time.monotonic()
        loaded = await _sample(
            drivers, lambda _: len(receiver.replies) == count or time.monotonic() > began + seconds
        )
        answered, took = len(receiver.replies), (receiver.last_at or began) - began
        runs, fired = _execute(deployment, api, _COUNT_RUNS)
        if runs != fired or set(receiver.replies.values()) != {1}:
            raise Fault(
                f"{fired} schedules had {runs} runs and {receiver.replies.total()} replies."
            )
        if faults := same.callback.faults + other.callback.faults:
            raise Fault(faults[0])
        api.change(f"/bots/{bot['id']}", enabled=False)
    return [
        {
            "live chat in": name,
            "usual_p95_ms": _p95_ms(usual[name]),
            "loaded_p95_ms": _p95_ms(loaded[name]),
            "times_usual": _p95_ms(loaded[name]) / _p95_ms(usual[name]),
            "loaded_turns": len(loaded[name]),
            "schedules": count,
            "fired_and_answered_once": answered,
            "seconds": took,
        }
        for name in drivers
    ]


async def _sample(drivers, is_done):
    """Let the live chats take turns until `is_done(turns)`. A refused message is a fault."""
    latencies, turns = {name: [] for name in drivers}, 0
    while turns < 2 or not is_done(turns):
        for name, driver in drivers.items():
            latencies[name].append(await driver.exchange("live"))
            await asyncio.sleep(PAUSE_SECONDS)
        turns += 1
    return latencies


def _execute(deployment, api, statement):
    with deployment.database() as database:
        database.execute("SELECT set_config('manyroom.workspace', %s, false)", [api.workspace_id])
        cursor = database.execute(statement, [api.workspace_id])
        return cursor.fetchone() if cursor.description else None


def _p95_ms(latencies):
    return 1000 * statistics.quantiles(latencies, n=20, method="inclusive")[-1]
