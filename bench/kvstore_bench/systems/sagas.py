"""Systems whose `put` is a saga of two steps, each of which writes the value to its own table.

`put` returns when the saga has completed. Each side comes in two forms: with plain steps, which run
at least once, and with steps whose write commits together with their record, so exactly once.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any, ClassVar

from kvstore_bench.systems import CALL_SECONDS, BenchError, Connection, HttpPlan, Leader, Operation
from kvstore_bench.systems.ours import KVStore
from kvstore_chaos.real.databases import PostgreSQL
from kvstore_client import AsyncTransaction
from kvstore_client.workflows import Command, NoBarrier

SAGAS_IN_FLIGHT = 256

_STEPS = ("reserve", "charge")
_DBOS_THREADS = 8
_UPSERT = "INSERT INTO {} VALUES ({}) ON CONFLICT (key) DO UPDATE SET value = excluded.value"


class Sagas(KVStore):
    barrier: ClassVar[NoBarrier | None] = NoBarrier()

    @asynccontextmanager
    async def connect(self, node: int) -> AsyncIterator[Connection]:
        names = [f"bench.{step}" for step in _STEPS]

        async def write(command: Command, tx: AsyncTransaction | None = None) -> None:
            table = tables[command.step] if tx is None else tx.table(command.step)
            await table.put(*command.input)

        async def put(key: str, value: bytes) -> None:
            saga = await client.saga(f"bench.{secrets.token_hex(16)}", names, [key, value])
            if (status := (await saga.wait(CALL_SECONDS)).status) != "completed":
                raise BenchError(f"a saga is {status}")

        async def get(key: str) -> bytes | None:
            return _agreed([await table.get(key) for table in tables.values()])

        async with super().connect(node) as plain, AsyncExitStack() as workers:
            assert plain.client is not None
            client = plain.client
            tables = {name: client.table(name) for name in names}
            for name in names:
                await client.ensure_table(name)
                worker = client.step(name, barrier=self.barrier, concurrency=SAGAS_IN_FLIGHT)
                worker.action(write)
                await workers.enter_async_context(worker)
            yield Connection(put, get, client=client)


class SagasOnce(Sagas):
    barrier = None


class Dbos:
    """DBOS in this process, on one PostgreSQL server with no replica.

    Workflows are called directly from threads, so no queue or result is polled for.
    """

    name: ClassVar[str] = "dbos"

    def __init__(self, directory: Path) -> None:
        self._running = ExitStack()

    @staticmethod
    def missing() -> list[str]:
        return PostgreSQL.missing() + ([] if find_spec("dbos") else ["dbos (pip install dbos)"])

    def start(self) -> None:
        from dbos import DBOS

        server = self._running.enter_context(PostgreSQL())
        self._database = self._running.enter_context(server.connect(autocommit=True))
        DBOS(config={"name": "bench", "system_database_url": server.url, "log_level": "ERROR"})
        self._running.callback(DBOS.destroy, destroy_registry=True)
        for table in _STEPS:
            self._database.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value BYTEA)")
        steps = self._steps(server)

        @DBOS.workflow()
        def saga(key: str, value: bytes) -> None:
            for write in steps:
                write(key, value)

        self._saga: Callable[..., None] = saga
        DBOS.launch()

    def stop(self) -> None:
        self._running.close()

    def leader(self) -> Leader:
        return Leader(0, 0)

    def kill(self, node: int) -> None:
        raise BenchError("DBOS has only one database server here")

    @asynccontextmanager
    async def connect(self, node: int) -> AsyncIterator[Connection]:
        async def get(key: str) -> bytes | None:
            queries = (f"SELECT (SELECT value FROM {table} WHERE key = %s)" for table in _STEPS)
            return _agreed([self._database.execute(each, [key]).fetchone()[0] for each in queries])

        with ThreadPoolExecutor(_DBOS_THREADS) as threads:
            put = partial(asyncio.get_running_loop().run_in_executor, threads, self._saga)
            yield Connection(put, get)

    def http_plan(self, node: int, operation: Operation, values: Mapping[str, bytes]) -> HttpPlan:
        raise BenchError("DBOS serves no HTTP here")

    def _steps(self, server: PostgreSQL) -> list[Callable[[str, bytes], None]]:
        """Straight through psycopg, which is its quickest way to write."""
        from dbos import DBOS

        pool: SimpleQueue[Any] = SimpleQueue()
        for _ in range(_DBOS_THREADS):
            pool.put(self._running.enter_context(server.connect(autocommit=True)))

        @DBOS.step()
        def write(table: str, key: str, value: bytes) -> None:
            connection = pool.get()
            try:
                connection.execute(_UPSERT.format(table, "%s, %s"), (key, value))
            finally:
                pool.put(connection)

        return [partial(write, table) for table in _STEPS]


class DbosOnce(Dbos):
    def _steps(self, server: PostgreSQL) -> list[Callable[[str, bytes], None]]:
        from dbos import SQLAlchemyDatasource
        from sqlalchemy import text

        source = SQLAlchemyDatasource.create(server.url, {"pool_size": _DBOS_THREADS})
        self._running.callback(source.engine.dispose)
        upserts = {table: text(_UPSERT.format(table, ":key, :value")) for table in _STEPS}

        @source.transaction(isolation_level="READ COMMITTED")
        def write(table: str, key: str, value: bytes) -> None:
            source.sql_session().execute(upserts[table], {"key": key, "value": value})

        return [partial(write, table) for table in _STEPS]


def _agreed(values: list[Any]) -> bytes | None:
    return values[0] if len(set(values)) == 1 else None
