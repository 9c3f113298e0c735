"""One simulated run. The seed, the requests and the faults are the same for every variant."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field
from random import Random
from typing import Any

from kvstore.replication.registry import installed_modes, mode_traits
from kvstore.settings import Tuning
from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History, Recorder
from kvstore_chaos.simulator.cluster import SimulatedCluster
from kvstore_chaos.simulator.loop import VirtualLoop
from kvstore_chaos.simulator.run import quiet_nodes
from kvstore_chaos.workloads.base import TABLE, Process, Stage, Workload, now
from kvstore_client import AsyncClient

SECONDS = 16
SLOT_SECONDS = 0.1
CLIENTS = 6
_SEED = 1
_KEYS = 8
_ROUND_TRIP_MS = 15
_TIMEOUT_SECONDS = 2.0
_CALM_SECONDS = 3.0
_FAULT_SECONDS = 3.5

METHOD = (
    f"This is simulated: the real node and client code run in virtual time, so latencies show "
    f"round trips and syncs, and no CPU. Three nodes are a {_ROUND_TRIP_MS} ms round trip "
    f"apart. {CLIENTS} "
    f"clients each read or write one of {_KEYS} keys every {SLOT_SECONDS * 1000:g} ms for "
    f"{SECONDS} s. Half reach only the node beside them, and half may move. The Raft leader is "
    f"cut off from its peers for {_FAULT_SECONDS:g} s, and later the next is killed for as long."
)


@dataclass(frozen=True)
class Variant:
    mode: str
    read: Any
    promise: str
    settings: dict[str, Any] = field(default_factory=dict)
    remark: str = ""

    @property
    def name(self) -> str:
        return f"{self.mode} {self.remark or self.read}"

    @property
    def file_name(self) -> str:
        return self.name.replace(" ", "-").replace("=", "")


def variants() -> list[Variant]:
    found = []
    for mode, traits in mode_traits().items():
        caches = "cache_ttl" in traits.table_settings.__struct_fields__
        uncached = {"cache_ttl": 0} if caches else {}
        found += [Variant(mode, level, level, uncached) for level in traits.read_levels]
        if caches:
            found.append(Variant(mode, None, "session", {"cache_ttl": 1}, "cache_ttl=1"))
        if mode == "quorum":
            found.append(Variant(mode, None, "nothing", {"r": 1, "w": 1}, "r=1 w=1"))
    return found


class _Mixed(Workload):
    name = "spectrum"
    read: Any = None

    async def step(self, process: Process) -> None:
        key, value = process.memory["request"]
        table = process.client.table(TABLE)
        if value is None:
            with self.attempt(process, "read", key=key) as read:
                if entry := await table.entry(key, read=self.read):
                    read.value, read.revision = entry.value, entry.revision
        else:
            with self.attempt(process, "write", value, key=key) as write:
                write.revision = await table.put(key, value)

    async def finish(self, process: Process) -> None:
        """Nothing: only requests on the schedule are measured."""

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "cas-register", limits=limits)

    async def keep_schedule(self, process: Process, began: float) -> None:
        """A request whose time passes while the last is still waiting is never served."""
        random = Random(f"client {process.number}")
        for slot in range(round(SECONDS / SLOT_SECONDS)):
            due = began + (slot + random.random() / 2) * SLOT_SECONDS
            key, writes = f"k{random.randrange(_KEYS)}", random.random() < 0.3
            if now() <= due:
                await asyncio.sleep(due - now())
                process.memory["request"] = (
                    key,
                    slot * CLIENTS + process.number if writes else None,
                )
                await self.step(process)


def record(variant: Variant) -> Recorder:
    with closing(VirtualLoop()) as loop, quiet_nodes():
        tuning = Tuning(segment_bytes=64 * 1024)
        cluster = SimulatedCluster(loop, Random(_SEED), 3, installed_modes(), tuning)
        return loop.run(_run(variant, cluster), 10 * SECONDS)


async def _run(variant: Variant, cluster: SimulatedCluster) -> Recorder:
    def connect(token: str, node: str | None) -> AsyncClient:
        return cluster.client(token, node, _TIMEOUT_SECONDS)

    stage = Stage(variant.mode, cluster.nodes, Random(_SEED), Recorder(), cluster.client(), connect)
    stage.table_settings = variant.settings
    workload = _Mixed(stage)
    workload.read = variant.read
    await workload.set_up()
    await cluster.delay(_ROUND_TRIP_MS)
    await asyncio.sleep(1)

    processes = [workload.process(number, node) for number, node in enumerate(cluster.nodes)]
    for node in cluster.nodes:
        client = cluster.client(workload.token, None, _TIMEOUT_SECONDS, first=node)
        processes.append(Process(len(processes), None, client))
    stage.recorder = Recorder(lambda: round(cluster.loop.now * 1e9))
    schedules = [workload.keep_schedule(process, now()) for process in processes]
    await asyncio.gather(_inflict(cluster, stage.recorder), *schedules)
    return stage.recorder


async def _inflict(cluster: SimulatedCluster, recorder: Recorder) -> None:
    for fault in ("partition", "kill"):
        await asyncio.sleep(_CALM_SECONDS)
        leader = await cluster.leader() or await cluster.next_leader()
        others = [node for node in cluster.nodes if node != leader]
        recorder.start_fault(fault, leader)
        if fault == "kill":
            await cluster.kill([leader])
        else:
            await cluster.block([link for n in others for link in ((leader, n), (n, leader))])
        await asyncio.sleep(_FAULT_SECONDS)
        await cluster.block([])
        await cluster.restart([leader])
        recorder.stop_fault(fault)
