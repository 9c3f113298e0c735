"""Valkey from the PATH, or else Redis: a primary that fsyncs every write, and two replicas."""

import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from kvstore.launcher.ports import HOST, reserve_ports
from kvstore_bench.systems import (
    CALL_SECONDS,
    NODES,
    BenchError,
    Connection,
    HttpPlan,
    Leader,
    Operation,
)

_SERVER = shutil.which("valkey-server") or shutil.which("redis-server")
_START_SECONDS = 30
_SETTINGS = {
    "bind": HOST,
    "appendonly": "yes",
    "appendfsync": "always",
    "repl-diskless-sync-delay": "0",  # only so that the replicas attach at once
}


class Valkey:
    name: ClassVar[str] = Path(_SERVER or "valkey-server").name.removesuffix("-server")

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._claim = reserve_ports(1)
        self._ports = [self._claim.getsockname()[1] + node for node in range(NODES)]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    @staticmethod
    def missing() -> list[str]:
        needs = {
            "Valkey or Redis (sudo apt-get install valkey-server, or redis-server)": _SERVER,
            "redis-py (pip install redis)": find_spec("redis"),
        }
        return [need for need, found in needs.items() if not found]

    def start(self) -> None:
        import redis

        for node in range(NODES):
            if node not in self._processes:
                self._spawn(node)
        deadline = time.monotonic() + _START_SECONDS
        with redis.Redis(HOST, self._ports[0]) as primary:
            while time.monotonic() < deadline:
                with suppress(redis.ConnectionError):
                    primary.set("started", 1)
                    if primary.wait(NODES - 1, 100) == NODES - 1:
                        return
                time.sleep(0.05)
        raise BenchError(f"{self.name} did not start within {_START_SECONDS} seconds")

    def stop(self) -> None:
        for node in list(self._processes):
            self.kill(node)
        self._claim.close()

    def leader(self) -> Leader:
        return Leader(0, 0)

    def kill(self, node: int) -> None:
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    @asynccontextmanager
    async def connect(self, node: int) -> AsyncIterator[Connection]:
        from redis.asyncio import Redis

        # A call in flight takes a connection of its own from the pool.
        port = self._ports[node]
        client: Any = Redis(host=HOST, port=port, socket_timeout=CALL_SECONDS, max_connections=1024)
        async with client:
            yield Connection(client.set, client.get)

    def http_plan(self, node: int, operation: Operation, values: Mapping[str, bytes]) -> HttpPlan:
        raise BenchError(f"{self.name} has no HTTP API")

    def _spawn(self, node: int) -> None:
        folder = self._directory / f"n{node + 1}"
        folder.mkdir(exist_ok=True)
        command = [str(_SERVER), "--port", str(self._ports[node]), "--logfile", "log"]
        for setting, value in _SETTINGS.items():
            command += [f"--{setting}", value]
        if node:
            command += ["--replicaof", HOST, str(self._ports[0])]
        self._processes[node] = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
