"""Replication lag: from a write's acknowledgement until both other nodes return it."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack

from kvstore_bench.load import ClosedLoop, Dataset, Workload
from kvstore_bench.results import Sample
from kvstore_bench.systems import CALL_SECONDS, NODES, BenchError, Connection, System

_PEAK_IN_FLIGHT = 64
_PACE_SECONDS = 0.002
_PROBE_SECONDS = 0.005
_PROBE_VALUE = b"x"


class Lag(Workload):
    """Finds the peak write rate, then probes under half of it. The figure is the p99, in seconds.

    A probe's lag includes the read that finds it, so it is an upper bound.
    """

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        peak = await ClosedLoop("put", _PEAK_IN_FLIGHT).run(system, data, seconds)
        home = system.leader().node
        async with AsyncExitStack() as stack:
            writer, *readers = [
                await stack.enter_async_context(system.connect((home + offset) % NODES))
                for offset in range(NODES)
            ]
            load = asyncio.create_task(_write_steadily(writer, data, peak.figure / 2, seconds))
            probes = []
            while not load.done():
                key = f"probe{time.perf_counter_ns()}"
                probes.append(asyncio.create_task(_probe(writer, readers, key)))
                await asyncio.sleep(_PROBE_SECONDS)
            lags = await asyncio.gather(*probes)
            await load
        calls = Sample.of_calls(lags, seconds, [])
        assert calls.p99_ms is not None
        return Sample(
            calls.p99_ms / 1000, calls.p50_ms, calls.p99_ms, peak.errors, peak.first_error
        )


async def _write_steadily(writer: Connection, data: Dataset, rate: float, seconds: float) -> None:
    """Writes leave on schedule whether or not earlier ones have been answered."""
    pairs, began, sent = itertools.cycle(data.values.items()), time.perf_counter(), 0

    async def write(count: int) -> None:
        await asyncio.gather(*(writer.put(*pair) for pair in itertools.islice(pairs, count)))

    async with asyncio.TaskGroup() as writes:
        while (elapsed := time.perf_counter() - began) < seconds:
            due = int(elapsed * rate) - sent
            writes.create_task(write(due))
            sent += due
            await asyncio.sleep(_PACE_SECONDS)


async def _probe(writer: Connection, readers: list[Connection], key: str) -> float:
    await writer.put(key, _PROBE_VALUE)
    acknowledged_at = time.perf_counter()

    async def find(reader: Connection) -> None:
        while (found := await reader.get(key)) is None:
            if time.perf_counter() - acknowledged_at > CALL_SECONDS:
                raise BenchError(f"a write was not replicated within {CALL_SECONDS} seconds")
        if found != _PROBE_VALUE:
            raise BenchError("a write was replicated with the wrong value")

    await asyncio.gather(*map(find, readers))
    return time.perf_counter() - acknowledged_at
