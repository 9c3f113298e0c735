"""kvstore, with its default settings and one table."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, ClassVar

from kvstore.launcher import LocalCluster
from kvstore_bench.systems import (
    CALL_SECONDS,
    NODES,
    Change,
    Connection,
    HttpPlan,
    Leader,
    Operation,
    http_request,
)
from kvstore_client import AsyncClient, AsyncTransaction, Client

_NAMESPACE = "bench"
DATA_TABLE = f"{_NAMESPACE}.data"
_BYTES = "application/octet-stream"


class KVStore:
    name: ClassVar[str] = "kvstore"
    table_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, directory: Path) -> None:
        self.cluster = LocalCluster.create(directory, NODES)
        self._token = ""

    @staticmethod
    def missing() -> list[str]:
        return []

    def start(self) -> None:
        self.cluster.tether()
        self.cluster.start()
        if not self._token:
            with Client(self.cluster.url) as admin:
                self._token = admin.create_namespace(_NAMESPACE)
                admin.create_table(DATA_TABLE, **self.table_options)

    def stop(self) -> None:
        self.cluster.stop()

    def leader(self) -> Leader:
        name = self.cluster.leader()
        with Client(self.cluster.node_url(name)) as client:
            return Leader(self.cluster.ids.index(name), client.status()["term"])

    def kill(self, node: int) -> None:
        self.cluster.kill(self.cluster.ids[node])

    @asynccontextmanager
    async def connect(self, node: int) -> AsyncIterator[Connection]:
        url = self.cluster.node_url(self.cluster.ids[node], self._token)
        async with AsyncClient(url, timeout=CALL_SECONDS) as client:
            table = client.table(DATA_TABLE)

            def transfer(source: str, target: str, change: Change) -> Awaitable[None]:
                async def body(tx: AsyncTransaction) -> None:
                    accounts = tx.table(DATA_TABLE)
                    found = await accounts.get_many([source, target])
                    new = change(found[source], found[target])
                    await accounts.put_many({source: new[0], target: new[1]})

                return client.transact(body)

            yield Connection(table.put, table.get, transfer, client)

    def http_plan(self, node: int, operation: Operation, values: Mapping[str, bytes]) -> HttpPlan:
        address = self.cluster.nodes[node].http.removeprefix("http://")

        def request(key: str, body: bytes, header: str) -> bytes:
            line = f"{operation.upper()} /v1/kv/{DATA_TABLE}/{key}"
            token = f"Authorization: Bearer {self._token}"
            return http_request(line, address, body, token, f"{header}: {_BYTES}")

        if operation == "put":
            puts = [request(key, value, "Content-Type") for key, value in values.items()]
            return HttpPlan(address, puts, "revision", [b"revision"])
        gets = [request(key, b"", "Accept") for key in values]
        return HttpPlan(address, gets, ".*", list(values.values()))


class OwnPut(KVStore):
    name = "own put"


class Eventual(KVStore):
    name = "uncached"
    table_options = {"mode": "eventual", "cache_ttl": 0}


class Cached(KVStore):
    name = "cached"
    table_options = {"mode": "eventual", "cache_ttl": 3600}
