"""The rows that share the large cluster, which the first of them to run starts and loads."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import uvloop

from kvstore_bench.growth.checks import check_backup, check_scan
from kvstore_bench.growth.large import PATIENCE_SECONDS, TABLE, Large
from kvstore_bench.load import ClosedLoop, Dataset
from kvstore_bench.method import Method
from kvstore_bench.results import Result, Sample, Unit
from kvstore_bench.systems import NODES, Operation

_KEYS = 10_000_000
_LOAD = ClosedLoop("put", 64)
_WINDOW_RUNS = 5
"""How many runs' time is watched of a scan, which is the same throughout, and after a drop."""

Runs = dict[str, list[Sample]]
"""Ours first, and then what it is held against, if anything."""
Check = Callable[[], None]
Disturbance = Callable[[Large, Method], Awaitable[Check | None]]
"""It may leave a check of its work for when the timing is over."""


@dataclass(frozen=True)
class Growth:
    name: str
    title: str
    unit: Unit
    target: float
    run: Callable[[Large, Method], Coroutine[Any, Any, Runs]]

    def missing(self) -> list[str]:
        return [] if sys.platform == "linux" else ["Linux, whose /proc gives resident memory"]

    def measure(self, method: Method) -> Result:
        runs = uvloop.run(self.run(method.shared(Large), method))
        result = Result.of_runs(self.name, self.title, self.unit, self.target, runs)
        return replace(result, same_work=False)


async def _loaded(large: Large, method: Method) -> None:
    if large.size < method.scaled(_KEYS):
        await large.grow(method.scaled(_KEYS))


async def _rates(operation: Operation, large: Large, method: Method) -> Runs:
    """The table only grows, so both operations are measured at each size as it passes."""
    sizes = method.scaled(_KEYS // 10), method.scaled(_KEYS)
    for size in sizes if not large.rates else ():
        await large.grow(size)
        operations: list[Operation] = ["get", "put"]
        for each in operations * method.runs:
            large.rates.setdefault((size, each), []).append(await large.rate(each, method.seconds))
    return {f"{size:,} keys": large.rates[size, operation] for size in reversed(sizes)}


async def _restart(everyone: bool, large: Large, method: Method) -> Runs:
    """From starting the process until it gives the last write, with a log to replay."""
    await _loaded(large, method)
    samples = []
    for _ in range(method.runs):
        writes = await large.rate("put", method.seconds / 2)
        mark, leader = await large.leave_mark(), large.leader().node
        nodes = range(NODES) if everyone else [(leader + 1) % NODES]
        for node in nodes:
            large.kill(node)
        began = time.perf_counter()
        await large.launch()
        reader = large.leader().node if everyone else nodes[0]
        await large.catch_up(reader, mark, "linearizable" if everyone else "local")
        taken = time.perf_counter() - began
        samples.append(Sample(taken, errors=writes.errors, first_error=writes.first_error))
    return {large.name: samples}


async def _under_load(
    disturb: Disturbance, large: Large, method: Method, *, wiped: bool = False
) -> Runs:
    """The p99 of puts to the small table for as long as it lasts, and before it."""
    await _loaded(large, method)
    data, leader = Dataset(method.keys), large.leader()
    normal = [await _LOAD.run(large, data, method.seconds) for _ in range(method.runs)]
    if wiped:
        large.wipe((leader.node + 1) % NODES)
    async with large.connect(leader.node) as connection:
        await connection.put("warm", b"up")
        began = time.perf_counter()
        disturbance = asyncio.ensure_future(disturb(large, method))
        during = await _LOAD.drive([connection], data, PATIENCE_SECONDS, until=disturbance)
        check = await disturbance
    during = replace(during, seconds=time.perf_counter() - began)
    during = during.with_elections(large.leader().term - leader.term)
    if check is not None:
        await asyncio.to_thread(check)
    return {"during": [_p99(during)], "normal": list(map(_p99, normal))}


def _p99(sample: Sample) -> Sample:
    return replace(sample, figure=(sample.p99_ms or 0) / 1000)


async def _refill(large: Large, method: Method) -> None:
    mark = await large.leave_mark()
    await large.launch()
    for node in range(NODES):
        await large.catch_up(node, mark)


async def _back_up(large: Large, method: Method) -> Check:
    file = large.cluster.directory / "backup"
    async with large.command("backup", str(file)) as process:
        await process.wait()
    return partial(check_backup, large, file)


async def _scan(large: Large, method: Method) -> Check:
    # In memory, so that it takes no turns at the disk from the puts.
    output = os.fdopen(os.memfd_create("scan"), "w+b")
    async with large.command("scan", TABLE, output=output) as process:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _WINDOW_RUNS * method.seconds)
    return partial(check_scan, large, output, finished=process.returncode == 0)


async def _drop(large: Large, method: Method) -> None:
    await asyncio.to_thread(large.drop)
    await asyncio.sleep(_WINDOW_RUNS * method.seconds)


async def _memory(large: Large, method: Method) -> Runs:
    await _loaded(large, method)
    return {large.name: [Sample(large.peak_mb())]}


def _disturbed(name: str, what: str, disturb: Disturbance, wiped: bool = False) -> Growth:
    run = partial(_under_load, disturb, wiped=wiped)
    return Growth(f"growth-{name}", f"p99 of puts {what}, against normal", "s", 1 / 3, run)


GROWTH = (
    Growth("growth-put", "Strong put at ten times the keys", "/s", 0.5, partial(_rates, "put")),
    Growth("growth-get", "Strong get at ten times the keys", "/s", 0.5, partial(_rates, "get")),
    Growth("growth-restart", "A node serves after kill -9", "s", 3, partial(_restart, False)),
    Growth("growth-restart-all", "All serve after kill -9", "s", 3, partial(_restart, True)),
    _disturbed("scan", "during a scan", _scan),
    _disturbed("backup", "during a backup", _back_up),
    _disturbed("snapshot", "while an emptied node is refilled", _refill, wiped=True),
    Growth("growth-memory", "The most that a node has had resident", "MB", 500, _memory),
    _disturbed("drop", "after the table is dropped", _drop),
)
