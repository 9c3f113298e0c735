"""Services that use a cluster during a demo. Every read and write goes into a history."""

import itertools
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from kvstore.launcher import LocalCluster
from kvstore_chaos.history import Recorder
from kvstore_client import Client, OutcomeUnknown, Unavailable

TRAFFIC_KEYS = [f"k{number}" for number in range(8)]

_TRAFFIC_TIMEOUT_SECONDS = 0.5
_TRAFFIC_PAUSE_SECONDS = 0.02
_process_numbers = itertools.count()
_unique_values = itertools.count()


@dataclass(frozen=True)
class ServiceTable:
    name: str
    mode: str
    token: str = field(repr=False)
    recorder: Recorder

    @property
    def service(self) -> str:
        return self.name.partition(".")[0]


class Instance:
    """One instance of a service: a sequential client of one table, tied to one node."""

    def __init__(self, client: Client, table: ServiceTable, node: str) -> None:
        self._handle = client.table(table.name)
        self._table = table
        self._node = node
        self._process = next(_process_numbers)

    def put(self, key: str, value: Any) -> None:
        with self._recording("write", key, value) as recorder:
            recorder.ok(self._process, revision=self._handle.put(key, value))

    def get(self, key: str, *, final: bool = False) -> Any:
        with self._recording("final-read" if final else "read", key, None) as recorder:
            entry = self._handle.entry(key)
            recorder.ok(self._process, entry and entry.value, revision=entry and entry.revision)
        return entry and entry.value

    @contextmanager
    def _recording(self, f: str, key: str, value: Any) -> Iterator[Recorder]:
        recorder = self._table.recorder
        recorder.invoke(self._process, f, value, key=f"{self._table.name}/{key}", node=self._node)
        try:
            yield recorder
        except (Unavailable, OutcomeUnknown) as error:
            complete = recorder.fail if isinstance(error, Unavailable) else recorder.info
            complete(self._process, error=error.code)
            raise


@contextmanager
def instance(
    cluster: LocalCluster, table: ServiceTable, node: str, timeout: float
) -> Iterator[Instance]:
    with Client(cluster.node_url(node, table.token), timeout=timeout) as client:
        yield Instance(client, table, node)


@contextmanager
def traffic(cluster: LocalCluster, tables: Sequence[ServiceTable]) -> Iterator[None]:
    """During the block, an instance for each table and node reads and writes `TRAFFIC_KEYS`."""
    stop = threading.Event()

    def work(table: ServiceTable, node: str) -> None:
        with instance(cluster, table, node, _TRAFFIC_TIMEOUT_SECONDS) as worker:
            actions: list[Callable[[str], object]] = [
                worker.get,
                lambda key: worker.put(key, next(_unique_values)),
            ]
            while not stop.wait(_TRAFFIC_PAUSE_SECONDS):
                with suppress(Unavailable, OutcomeUnknown):  # the history has it
                    random.choice(actions)(random.choice(TRAFFIC_KEYS))

    with ThreadPoolExecutor(len(tables) * len(cluster.ids)) as pool:
        try:
            workers = [pool.submit(work, table, node) for table in tables for node in cluster.ids]
            yield
        finally:
            stop.set()
    for finished in workers:
        finished.result()
