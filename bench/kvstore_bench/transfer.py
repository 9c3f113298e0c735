"""Transactions that each read two accounts and write both, retrying on a conflict."""

import asyncio
import random
import time
from dataclasses import dataclass

from kvstore_bench.load import Dataset, Workload
from kvstore_bench.results import Sample
from kvstore_bench.systems import BenchError, Connection, System

_BALANCE_BYTES = 8
_READS_AT_ONCE = 128


def moved(source: bytes, target: bytes) -> tuple[bytes, bytes]:
    """A value's first bytes are its balance."""
    return _added(source, -1), _added(target, 1)


def _added(value: bytes, amount: int) -> bytes:
    balance: int = (int.from_bytes(value[:_BALANCE_BYTES]) + amount) % 256**_BALANCE_BYTES
    return balance.to_bytes(_BALANCE_BYTES) + value[_BALANCE_BYTES:]


@dataclass(frozen=True)
class Transfers(Workload):
    in_flight: int

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        if len(data.keys) < 2:
            raise BenchError("a transfer needs at least two keys")
        async with system.connect(system.leader().node) as connection:
            await connection.put("warm", b"up")
            sample = await self._drive(connection, data, seconds)
            for start in range(0, len(data.keys), _READS_AT_ONCE):
                some = data.keys[start : start + _READS_AT_ONCE]
                if not all(await data.read_back(connection, some)):
                    return sample.with_error("a balance does not match the acknowledged transfers")
        return sample

    async def _drive(self, connection: Connection, data: Dataset, seconds: float) -> Sample:
        transfer, values, clock = connection.transfer, data.values, time.perf_counter
        assert transfer is not None
        pairs = random.Random(0)
        latencies: list[float] = []
        errors: list[str] = []

        async def call() -> None:
            while (sent := clock()) < end:
                source, target = pairs.sample(data.keys, 2)
                try:
                    await transfer(source, target, moved)
                except Exception as error:  # each client library has its own
                    errors.append(f"{type(error).__name__}: {error}")
                else:
                    latencies.append(clock() - sent)
                    values[source], values[target] = moved(values[source], values[target])

        began = clock()
        end = began + seconds
        await asyncio.gather(*(call() for _ in range(self.in_flight)))
        return Sample.of_calls(latencies, clock() - began, errors)
