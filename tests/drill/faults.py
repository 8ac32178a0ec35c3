"""Inject each kind of fault. A fault is counted only after it has really happened."""

import asyncio
import signal
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import psutil

from tests.drill.observations import (
    ASKS_FOR_PERSON,
    MODEL_FLOODS,
    RUNNER_RAISES,
    STAGE_RAISES,
    workspaces_named_in,
)
from tests.drill.waiting import until
from tests.support.deployment import paused


class Faults:
    def __init__(self, cluster, traffic, model, callback, subscriber):
        self._cluster, self._traffic = cluster, traffic
        self._fakes = {"model": model, "callback": callback, "subscriber": subscriber}
        self._locks = defaultdict(asyncio.Lock)
        self.counts = Counter()

    async def inject(self, fault):
        target, how = fault.kind.split(" ", 1)
        async with self._locks[target]:
            await getattr(self, f"_disrupt_{target.lower()}")(how, fault)
        self.counts[fault.kind] += 1

    async def _disrupt_web(self, how, fault):
        await self._disrupt_role(self._cluster.roles["web"][fault.which], how, fault)

    async def _disrupt_scheduler(self, how, fault):
        await self._disrupt_role(self._cluster.roles["scheduler"][fault.which], how, fault)

    async def _disrupt_role(self, child, how, fault):
        await self._cluster.until_up(child)
        if how == "killed":
            await self._cluster.end(child, signal.SIGKILL)
        else:
            with paused(psutil.Process(child.process.pid)):
                await asyncio.sleep(fault.pause_seconds)

    async def _disrupt_worker(self, how, fault):
        """Kill or pause a worker in the middle of a reply. Another worker must finish it."""
        worker = None
        while worker is None:  # Another fault may already have closed the worker's connection.
            async with self._reply_held(how) as trap:
                worker = self._cluster.worker_at(trap.port)
                if worker and how.startswith("killed"):
                    await self._cluster.end(worker, signal.SIGKILL)
                    await self._until_answered(trap)
                elif worker:
                    with paused(psutil.Process(worker.process.pid)):
                        # The worker resumes to a complete response, but has lost its lease.
                        trap.released.set()
                        await asyncio.sleep(fault.pause_seconds)
                        await self._until_answered(trap)

    async def _disrupt_workspace(self, how, fault):
        async with self._reply_held(how) as trap:
            await self._traffic.move(min(workspaces_named_in(trap.question)))

    async def _disrupt_postgresql(self, how, fault):
        signals = {"restarted": signal.SIGINT, "halted": signal.SIGQUIT, "killed": signal.SIGKILL}
        server, is_killed = self._cluster.servers["postgres"], how == "killed"
        await self._cluster.end(server, signals[how], fault.down_seconds, with_children=is_killed)
        await self._cluster.until_up()

    async def _disrupt_valkey(self, how, fault):
        server = self._cluster.servers["valkey"]
        if how == "killed":
            await self._cluster.end(server, signal.SIGKILL, fault.down_seconds)
            await until(self._cluster.broker_answers, "the start of Valkey")
        else:
            with self._cluster.deployment.broker() as broker:
                broker.flushall()

    async def _disrupt_plugin(self, how, fault):
        ending = RUNNER_RAISES if how == "runner raises" else STAGE_RAISES
        await self._traffic.converse(f"space-{fault.which}", "plugin", ending, "")

    async def _disrupt_model(self, how, fault):
        if how == "floods":
            await self._traffic.converse(f"space-{fault.which}", "flood", MODEL_FLOODS, "")
            return
        await self._fakes["model"].trap(how)
        if how != "hang":  # Three timeouts in a row would only slow the drill down.
            await self._fakes["model"].trap(how, every_try=True)

    async def _disrupt_callback(self, how, fault):
        await self._fakes["callback"].trap(how)

    async def _disrupt_subscriber(self, how, fault):
        if how == "dead":
            await self._fakes["subscriber"].play_dead(fault.pause_seconds)
        else:
            await self._fakes["subscriber"].trap(how)

    @asynccontextmanager
    async def _reply_held(self, how):
        ending = ASKS_FOR_PERSON if how.endswith("in a handoff") else ""
        trap = await self._fakes["model"].trap("hold", ending=ending)
        try:
            yield trap
        finally:
            trap.released.set()

    async def _until_answered(self, trap):
        text = trap.question.split("\n")[-1]
        await until(lambda: self._traffic.is_answered(text), f"another worker to answer {text}")
