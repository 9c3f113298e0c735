"""Puts beside watchers, tables or timers that they do not concern."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from kvstore_bench.load import ClosedLoop, Dataset, Workload
from kvstore_bench.results import Sample
from kvstore_bench.systems import BenchError, System
from kvstore_bench.systems.ours import DATA_TABLE
from kvstore_client import AsyncClient, AsyncWatch

PUTS = ClosedLoop("put", 64)

_WATCHERS, _WATCHERS_A_CLIENT = 1000, 50
_TABLES = 1000
_TIMERS, _TIMERS_AT_ONCE = 100_000, 1000
_HOUR = 3600

Clients = Callable[[], AbstractAsyncContextManager[AsyncClient]]


@dataclass(frozen=True)
class Beside(Workload):
    idlers: Callable[[Clients], AbstractAsyncContextManager[None]]

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        leader = system.leader().node

        @asynccontextmanager
        async def client() -> AsyncIterator[AsyncClient]:
            async with system.connect(leader) as connection:
                assert connection.client is not None
                yield connection.client

        async with self.idlers(client):
            return await PUTS.run(system, data, seconds)


@asynccontextmanager
async def watchers(clients: Clients) -> AsyncIterator[None]:
    """Each on its own prefix of the table that is written."""

    async def wait(watch: AsyncWatch[bytes]) -> None:
        raise BenchError(f"an idle watcher was given {await anext(watch)}")

    async with AsyncExitStack() as stack:
        watches = []
        for first in range(0, _WATCHERS, _WATCHERS_A_CLIENT):
            table = (await stack.enter_async_context(clients())).table(DATA_TABLE)
            for number in range(first, first + _WATCHERS_A_CLIENT):
                watches.append(await table.watch(f"idle{number}/"))
        async with asyncio.TaskGroup() as tasks:
            waiting = [tasks.create_task(wait(watch)) for watch in watches]
            await asyncio.sleep(0.2)  # for their polls to arrive
            yield
            for task in waiting:
                task.cancel()


@asynccontextmanager
async def tables(clients: Clients) -> AsyncIterator[None]:
    """Half strong and half eventual, each with a key."""

    async def create(number: int) -> None:
        name = f"bench.idle{number}"
        await client.create_table(name, mode="eventual" if number % 2 else "strong")
        await client.table(name).put("key", number)

    async with clients() as client:
        for first in range(len(await client.list_tables()), _TABLES, 50):
            await asyncio.gather(*map(create, range(first, min(first + 50, _TABLES))))
    yield


@asynccontextmanager
async def timers(clients: Clients) -> AsyncIterator[None]:
    """Half keys with a TTL and half delayed messages, all due in an hour."""
    async with clients() as client:
        await client.ensure_topic("bench.later")
        topic, table = client.topic("bench.later"), client.table(DATA_TABLE)
        for first in range((await topic.info()).messages, _TIMERS // 2, _TIMERS_AT_ONCE):
            numbers = range(first, first + _TIMERS_AT_ONCE)
            await table.put_many({f"expiring{number}": number for number in numbers}, ttl=_HOUR)
            await asyncio.gather(*(topic.publish(number, delay=_HOUR) for number in numbers))
    yield
