"""Workloads through a system's own client. Only an answer that is right counts as work done."""

import asyncio
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from kvstore_bench.results import Sample
from kvstore_bench.systems import NODES, BenchError, Connection, Operation, System

VALUE_BYTES = 256
_FILL_IN_FLIGHT = 128
_KEYS_READ_BACK = 500
_PROBE_SECONDS = 0.01
_SETTLE_SECONDS = 0.5
_FAILOVER_SECONDS = 30


class Dataset:
    """The keys in a random order, with the values to write next."""

    def __init__(self, keys: int) -> None:
        self._random = random.Random(0)
        self.keys = [f"key{number:08}" for number in self._random.sample(range(keys), keys)]
        self.renew()

    def renew(self) -> None:
        """New values, so that a write which was lost cannot pass for one that was not."""
        self.values = {key: self._random.randbytes(VALUE_BYTES) for key in self.keys}

    async def fill(self, connection: Connection) -> None:
        pairs = iter(self.values.items())

        async def write() -> None:
            for key, value in pairs:
                await connection.put(key, value)

        await asyncio.gather(*(write() for _ in range(_FILL_IN_FLIGHT)))

    async def read_back(self, connection: Connection, keys: Iterable[str]) -> list[bool]:
        """Whether each of the first few keys holds its value."""
        some = list(itertools.islice(keys, _KEYS_READ_BACK))
        found = await asyncio.gather(*map(connection.get, some))
        return [value == self.values[key] for key, value in zip(some, found, strict=True)]


class Workload(ABC):
    def missing(self) -> list[str]:
        """What it needs that is not installed, each with the command that installs it."""
        return []

    @abstractmethod
    async def run(self, system: System, data: Dataset, seconds: float) -> Sample: ...


@dataclass(frozen=True)
class ClosedLoop(Workload):
    """Callers that each make their next call as soon as the last is answered."""

    operation: Operation
    in_flight: int
    connections: int = 1

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        node = system.leader().node
        async with AsyncExitStack() as stack:
            connections = [
                await stack.enter_async_context(system.connect(node))
                for _ in range(self.connections)
            ]
            for connection in connections:  # connecting and opening a session are not measured
                await connection.put("warm", b"up")
            return await self.drive(connections, data, seconds)

    async def drive(
        self,
        connections: list[Connection],
        data: Dataset,
        seconds: float,
        until: asyncio.Future[Any] | None = None,
    ) -> Sample:
        writes = self.operation == "put"
        if writes:
            data.renew()
        pairs = itertools.cycle(data.values.items())
        latencies: list[float] = []
        errors: list[str] = []
        written: set[str] = set()
        clock = time.perf_counter

        async def call(connection: Connection) -> None:
            put, get = connection.put, connection.get
            while (sent := clock()) < end:
                key, value = next(pairs)
                try:
                    if writes:
                        await put(key, value)
                        written.add(key)
                    elif await get(key) != value:
                        raise BenchError(f"{key} was read with the wrong value")
                except Exception as error:  # each client library has its own
                    errors.append(f"{type(error).__name__}: {error}")
                else:
                    latencies.append(clock() - sent)

        began = clock()
        end = began + seconds

        def end_now(_: object) -> None:
            nonlocal end
            end = 0

        if until is not None:
            until.add_done_callback(end_now)
        callers = itertools.islice(itertools.cycle(connections), self.in_flight)
        await asyncio.gather(*map(call, callers))
        taken = clock() - began
        kept = await data.read_back(connections[0], written)
        errors += ["an acknowledged write was not read back"] * kept.count(False)
        return Sample.of_calls(latencies, taken, errors)


class WarmReads(Workload):
    """One caller's gets, after its client has read every key once."""

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        async with system.connect(system.leader().node) as connection:
            await asyncio.gather(*map(connection.get, data.keys))
            return await ClosedLoop("get", 1).drive([connection], data, seconds)


class Failover(Workload):
    """Seconds from killing the leader until a follower acknowledges a write sent after that.

    A new write leaves every 10 ms, so that neither client's timeout nor its backoff is measured.
    """

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        await asyncio.sleep(_SETTLE_SECONDS)
        leader = system.leader().node
        async with system.connect((leader + 1) % NODES) as connection:
            last_words = random.randbytes(VALUE_BYTES)
            await connection.put("before", last_words)
            killed_at = time.perf_counter()
            system.kill(leader)
            taken = await _first_write(connection) - killed_at
            lost = int(await connection.get("before") != last_words)
        system.start()
        return Sample(taken, errors=lost, first_error="a write was lost" if lost else None)


async def _first_write(connection: Connection) -> float:
    acknowledged: list[float] = []

    async def probe() -> None:
        await connection.put("probe", b"x")
        acknowledged.append(time.perf_counter())

    probes = []
    try:
        for _ in range(int(_FAILOVER_SECONDS / _PROBE_SECONDS)):
            probes.append(asyncio.create_task(probe()))
            await asyncio.sleep(_PROBE_SECONDS)
            if acknowledged:
                return acknowledged[0]
        raise BenchError(f"writes did not resume within {_FAILOVER_SECONDS} seconds")
    finally:
        for task in probes:
            task.cancel()
        await asyncio.gather(*probes, return_exceptions=True)  # refusals are expected meanwhile
