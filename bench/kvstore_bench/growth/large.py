"""One cluster whose second table grows to ten million keys, and the ways to prod it."""

import asyncio
import random
import re
import shutil
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from kvstore_bench.load import VALUE_BYTES, ClosedLoop, Dataset
from kvstore_bench.results import Sample
from kvstore_bench.systems import NODES, BenchError, Connection, Operation
from kvstore_bench.systems.ours import DATA_TABLE, KVStore
from kvstore_client import AsyncClient, Client, Unavailable

TABLE = "bench.large"
PATIENCE_SECONDS = 300

_LOADED_AT_ONCE = 2000
_LOADERS = 4
_IN_FLIGHT = 64
# Their rows are twice what a node's cache holds, so going round them again is not a repeat.
_SAMPLED_KEYS = 300_000
_NOISE_BYTES = 1 << 24
_POLL_SECONDS = 0.05


class Mark(NamedTuple):
    """A write, and a place in the log that is no earlier."""

    value: int
    applied: int


class Large(KVStore):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.size = 0
        self.rates: dict[tuple[int, Operation], list[Sample]] = {}
        self._noise = random.Random(0).randbytes(_NOISE_BYTES + VALUE_BYTES)
        self._peak_mb = 0.0

    def pairs(self, numbers: Iterable[int]) -> dict[str, bytes]:
        """A key's first value follows from its number, so none has to be remembered."""
        noise = self._noise
        return {
            f"key{number:08}": noise[(at := number * 257 % _NOISE_BYTES) : at + VALUE_BYTES]
            for number in numbers
        }

    async def grow(self, size: int) -> None:
        starts = iter(range(self.size, size, _LOADED_AT_ONCE))
        async with AsyncClient(self.cluster.url, timeout=PATIENCE_SECONDS) as client:
            await client.ensure_table(TABLE)

            async def load() -> None:
                for start in starts:
                    numbers = range(start, min(size, start + _LOADED_AT_ONCE))
                    await client.table(TABLE).put_many(self.pairs(numbers))

            await asyncio.gather(*(load() for _ in range(_LOADERS)))
        self.size = size
        mark = await self.leave_mark()
        for node in range(NODES):
            await self.catch_up(node, mark)

    async def rate(self, operation: Operation, seconds: float) -> Sample:
        """On keys drawn afresh. Puts take the odd ones, so the even ones can be checked."""
        numbers = range(operation == "put", self.size, 2)
        data = Dataset(0)
        data.values = self.pairs(random.sample(numbers, min(len(numbers), _SAMPLED_KEYS)))
        data.keys = list(data.values)
        leader = self.leader()
        async with self.connect(leader.node) as plain:
            assert plain.client is not None
            await plain.put("warm", b"up")
            table = plain.client.table(TABLE)
            workload = ClosedLoop(operation, _IN_FLIGHT)
            sample = await workload.drive([Connection(table.put, table.get)], data, seconds)
        return sample.with_elections(self.leader().term - leader.term)

    async def leave_mark(self) -> Mark:
        value, leader = time.time_ns(), await asyncio.to_thread(self.cluster.leader)
        async with AsyncClient(self.cluster.node_url(leader), timeout=PATIENCE_SECONDS) as client:
            await client.table(DATA_TABLE).put("mark", value)
            return Mark(value, await _applied(client))

    async def catch_up(
        self, node: int, mark: Mark, read: Literal["local", "linearizable"] = "local"
    ) -> None:
        """Returns once this node has applied the mark, and answers with it."""
        url = self.cluster.node_url(self.cluster.ids[node])
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            # A new client each time, so that its backoff is not measured.
            async with AsyncClient(url, timeout=4 * _POLL_SECONDS) as client:
                with suppress(Unavailable):
                    # An empty node passes even a local read on to the leader.
                    if await _applied(client) >= mark.applied:
                        if await client.table(DATA_TABLE).get("mark", read=read) != mark.value:
                            raise BenchError("a node that had caught up lacked the last write")
                        return
            await asyncio.sleep(_POLL_SECONDS)
        raise BenchError(f"a node had not caught up after {PATIENCE_SECONDS} seconds")

    async def launch(self) -> None:
        """Starts the nodes that are not running, and returns once they listen."""
        await asyncio.to_thread(self.cluster.start, wait_for_leader=False)

    def kill(self, node: int) -> None:
        self.peak_mb()
        super().kill(node)

    def wipe(self, node: int) -> None:
        self.kill(node)
        shutil.rmtree(self.cluster.directory / self.cluster.nodes[node].data)

    def drop(self) -> None:
        with Client(self.cluster.url) as client:
            client.drop_table(TABLE)
        self.size = 0

    def peak_mb(self) -> float:
        """The most that any node has had resident."""
        for pid in filter(None, (node.pid for node in self.cluster.nodes)):
            (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            self._peak_mb = max(self._peak_mb, int(kib) * 1024 / 1e6)
        return self._peak_mb

    @asynccontextmanager
    async def command(
        self, *arguments: str, output: BinaryIO | None = None
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Runs `kvstore` for at most the block. Raises if it ended by itself, and badly."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "kvstore", *arguments, "--dir", str(self.cluster.directory)),
            stdout=output or asyncio.subprocess.DEVNULL,
        )
        try:
            yield process
            if process.returncode:
                raise BenchError(f"kvstore {arguments[0]} exited with {process.returncode}")
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()


async def _applied(client: AsyncClient) -> int:
    return int((await client.status())["modes"]["strong"]["applied"])
