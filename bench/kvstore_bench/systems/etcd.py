"""etcd from the PATH, with its default settings, through aetcd and its JSON gateway."""

import json
import os
import shutil
import subprocess
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from kvstore.launcher import ports
from kvstore_bench.systems import (
    CALL_SECONDS,
    NODES,
    BenchError,
    Connection,
    HttpPlan,
    Leader,
    Operation,
    http_request,
)
from kvstore_client.url import split_address

_START_SECONDS = 60
_POLL_SECONDS = 0.05
# Left alone, gRPC puts all of a process's channels on one connection, and obeys http_proxy.
_CHANNEL_OPTIONS = {"grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0}


class Etcd:
    name: ClassVar[str] = "etcd"

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._claim = ports.reserve_ports(NODES)
        first = self._claim.getsockname()[1]
        self._addresses = [ports.address(first, node, ports.CLIENT) for node in range(NODES)]
        self._peers = [f"http://{ports.address(first, node, ports.PEER)}" for node in range(NODES)]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    @staticmethod
    def missing() -> list[str]:
        needs = {
            "etcd (sudo apt-get install etcd-server)": shutil.which("etcd"),
            "aetcd (pip install aetcd)": find_spec("aetcd"),
        }
        return [need for need, found in needs.items() if not found]

    def start(self) -> None:
        for node in range(NODES):
            if node not in self._processes:
                self._spawn(node)
        self.leader()

    def stop(self) -> None:
        for node in list(self._processes):
            self.kill(node)
        self._claim.close()

    def leader(self) -> Leader:
        deadline = time.monotonic() + _START_SECONDS
        while (leader := self._agreed_leader()) is None:
            if time.monotonic() > deadline:
                raise BenchError(f"etcd had no leader within {_START_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        return leader

    def kill(self, node: int) -> None:
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    @asynccontextmanager
    async def connect(self, node: int) -> AsyncIterator[Connection]:
        import aetcd  # type: ignore[import-untyped]

        host, port = split_address(self._addresses[node])
        client = aetcd.Client(host, port, timeout=CALL_SECONDS, options=_CHANNEL_OPTIONS)

        async def get(key: str) -> bytes | None:
            found = await client.get(key.encode())  # linearizable by default
            return None if found is None else found.value

        async with client:
            yield Connection(lambda key, value: client.put(key.encode(), value), get)

    def http_plan(self, node: int, operation: Operation, values: Mapping[str, bytes]) -> HttpPlan:
        address = self._addresses[node]

        def request(verb: str, **fields: bytes) -> bytes:
            body = json.dumps({name: b64encode(raw).decode() for name, raw in fields.items()})
            return http_request(f"POST /v3/kv/{verb}", address, body.encode())

        if operation == "put":
            puts = [request("put", key=key.encode(), value=value) for key, value in values.items()]
            return HttpPlan(address, puts, "revision", [b"revision"])
        gets = [request("range", key=key.encode()) for key in values]
        return HttpPlan(address, gets, '"value":"([^"]*)"', list(map(b64encode, values.values())))

    def _spawn(self, node: int) -> None:
        client_url = f"http://{self._addresses[node]}"
        options = {
            "name": f"e{node}",
            "data-dir": self._directory / f"e{node}",
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": self._peers[node],
            "initial-advertise-peer-urls": self._peers[node],
            "initial-cluster": ",".join(f"e{each}={url}" for each, url in enumerate(self._peers)),
        }
        command = ["etcd", *(f"--{name}={value}" for name, value in options.items())]
        # ETCD_* variables would change its settings, or point it at another cluster.
        environment = {name: value for name, value in os.environ.items() if name[:5] != "ETCD_"}
        with open(self._log(node), "ab") as log:
            self._processes[node] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )

    def _log(self, node: int) -> Path:
        return self._directory / f"e{node}.log"

    def _agreed_leader(self) -> Leader | None:
        """The leader that every running node names."""
        nodes, claims = {}, set()
        for node, process in self._processes.items():
            if process.poll() is not None:
                last_words = self._log(node).read_text(errors="replace").strip().rpartition("\n")
                raise BenchError(f"etcd stopped: {last_words[2]}")
            try:
                with closing(HTTPConnection(self._addresses[node], timeout=1)) as http:
                    http.request("POST", "/v3/maintenance/status", "{}")
                    status = json.load(http.getresponse())
                nodes[status["header"]["member_id"]] = node
                claims.add((status["leader"], int(status["raftTerm"])))
            except (OSError, HTTPException, ValueError, KeyError):
                return None
        name, term = claims.pop()
        return Leader(nodes[name], term) if name in nodes and not claims else None
