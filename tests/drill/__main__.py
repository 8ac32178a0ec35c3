"""Send messages through a real cluster while its parts fail, and check what the clients saw.

It exits with status 1 if a guarantee is broken. docs/internals/guarantees.md describes the method.
"""

import argparse
import asyncio
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp

from config.runtime.startup import raise_open_file_limit
from tests.bench.fakes import serving
from tests.drill.checker import check
from tests.drill.client import Client
from tests.drill.cluster import running_cluster
from tests.drill.fakes import Callback, Model, Subscriber
from tests.drill.faults import Faults
from tests.drill.observations import Observations
from tests.drill.remove_safeguard import REMOVALS
from tests.drill.report import render, tally
from tests.drill.schedule import KINDS, fault_batches
from tests.drill.traffic import Traffic
from tests.drill.waiting import Stalled, until

MESSAGES_BETWEEN_BATCHES = 10
MUST_HAPPEN = (
    *("handoffs by command", "handoffs by tool", "messages stored for the staff"),
    *("replies of the staff", "events received by the subscriber"),
)


@dataclass(frozen=True)
class Size:
    messages: int
    """Rounds of faults continue until this many messages are acknowledged."""
    workspaces: int
    chats_per_bot: int
    per_second: int


FULL, SHORT = Size(10_000, 6, 6, 40), Size(0, 4, 2, 8)


def main():
    parser = argparse.ArgumentParser("python -m tests.drill", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="seeds the faults and the traffic (default: 1)")
    add("--short", action="store_true", help="each kind of fault once, under light traffic")
    add("--without", choices=REMOVALS, help="a short drill without this safeguard, which must fail")
    options = parser.parse_args()
    size = SHORT if options.short or options.without else FULL
    raise_open_file_limit()
    with running_cluster(options.without) as cluster:
        if not asyncio.run(_drill(cluster, size, options.seed)):
            sys.exit("The drill failed.")


async def _drill(cluster, size, seed):
    seen, stalls = Observations(), []
    model, callback, subscriber = Model(seen), Callback(seen), Subscriber(seen)
    async with (
        _in_background(cluster.keep_running()),
        serving("/chat/completions", model.answer) as model.url,
        serving("/{bot}", callback.take) as callback.url,
        serving("/{slug}", subscriber.take) as subscriber.url,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        client = Client(http, cluster.addresses, seen)
        operator_key = await cluster.new_operator_key()
        traffic = Traffic(client, operator_key, model, callback, subscriber, seen)
        faults = Faults(cluster, traffic, model, callback, subscriber)
        await cluster.until_up(*cluster.roles["worker"], *cluster.roles["scheduler"])
        for number in range(size.workspaces):
            await traffic.create_workspace(number, size.chats_per_bot, seed)
        client.counts.clear()

        async with _in_background(traffic.listen()):
            with _record_stalls(stalls):
                await traffic.overload(cluster.addresses[0])
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(traffic.talk(seed, size.per_second))
                    tasks.create_task(traffic.attend_handoffs())
                    await _inject_faults(faults, traffic, size, seed)
                    traffic.is_ending = True
            with _record_stalls(stalls):
                await until(lambda: not cluster.scratch_directories(), "scratch directories to go")
            seen.scratch_left = cluster.scratch_directories()
            with _record_stalls(stalls):
                await traffic.read_back()
                await traffic.until_events_received()

    counts = {**tally(seen), **client.counts, "scratch directories": len(cluster.scratch_seen)}
    counts["seconds that the slowest request took, over all its tries"] = round(client.longest_wait)
    missing = [f"Never happened: {kind}" for kind in KINDS if not faults.counts[kind]]
    missing += [] if cluster.scratch_seen else ["No scratch directory was made"]
    missing += [] if counts["overload: messages refused"] else ["The overload was never refused"]
    missing += [f"There were no {what}" for what in MUST_HAPPEN if not counts.get(what)]
    verdicts = check(seen) | {"The drill runs to completion": stalls + missing}
    print(render(faults.counts, counts, verdicts), flush=True)
    return not any(verdicts.values())


async def _inject_faults(faults, traffic, size, seed):
    for batch in fault_batches(seed, lambda: traffic.acknowledged < size.messages):
        mark = traffic.acknowledged + MESSAGES_BETWEEN_BATCHES * size.chats_per_bot
        await until(lambda mark=mark: traffic.acknowledged >= mark, "messages to be accepted again")
        kinds = ", ".join(fault.kind for fault in batch)
        print(f"After {traffic.acknowledged:,} messages: {kinds}", file=sys.stderr)
        async with asyncio.TaskGroup() as tasks:
            for fault in batch:
                tasks.create_task(faults.inject(fault))


@asynccontextmanager
async def _in_background(coroutine):
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(coroutine)
        yield
        task.cancel()


@contextmanager
def _record_stalls(stalls):
    """Record a timeout instead of raising it, so that the checker still reports what is missing."""
    try:
        yield
    except* Stalled as group:
        stalls.append(str(_first_error(group)))


def _first_error(error):
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


if __name__ == "__main__":
    main()
