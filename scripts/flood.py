"""Floods a local cluster of its own in many ways, with no quota set, and watches the nodes.

Usage: flood.py [--seconds 5] [--most-mib 1024] [FLOOD...]

Each flood gets a fresh cluster. It fails if a term changes, a node stops or passes the memory
bound, or a call by a quiet namespace fails. All traffic stays on loopback.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from kvstore.launcher import LocalCluster
from kvstore.protocol import encode
from kvstore_client import AsyncClient, Client, KVStoreError, Put, wire
from kvstore_client.addresses import split_address
from kvstore_client.limits import KIB, MAX_KEYS_PER_LEASE, MAX_REQUEST_BYTES, MIB
from kvstore_client.messaging.calls import Calls

LARGE = [f"large{number}" for number in range(30)]
NOTHING = encode(None)


@dataclass
class Flooder:
    """What a flood has to work with, in a process of its own."""

    url: str
    admin_url: str
    token: str
    leader: str
    follower: str
    http: str
    started: Any

    def client(self) -> AsyncClient:
        return AsyncClient(self.url, timeout=60)

    def frame(self, verb: str, operation: Any, table: str = "loud.strong") -> bytes:
        return wire.frame(encode([1, self.token, verb, table, 0, [operation]]))

    def request(self, line: str, body: bytes = b"") -> bytes:
        head = f"{line} HTTP/1.1\r\nHost: kv\r\nAuthorization: Bearer {self.token}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    async def fill(self, table: str = "loud.strong", keys: list[str] = LARGE) -> None:
        async with self.client() as client:
            for key in keys:
                await client.table(table).put(key, os.urandom(MIB - 16))

    async def spray(
        self, address: str, count: int, data: bytes, reads: bool = True, repeats: bool = True
    ) -> None:
        """Each of `count` connections sends the data, as fast as the node takes it."""

        async def discard(reader: asyncio.StreamReader) -> None:
            with contextlib.suppress(OSError):
                while await reader.read(MIB):
                    pass

        async def send() -> None:
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_connection(*split_address(address))
                reading = asyncio.create_task(discard(reader) if reads else asyncio.Event().wait())
                while True:
                    for start in range(0, len(data), 64 * KIB):
                        writer.write(data[start : start + 64 * KIB])
                        await writer.drain()
                    await (asyncio.sleep(0.001) if repeats else reading)

        self.started.set()
        await asyncio.gather(*(send() for _ in range(count)))

    async def repeat(self, count: int, call: Callable[[int], Awaitable[Any]]) -> None:
        self.started.set()
        while True:
            await asyncio.gather(*map(call, range(count)), return_exceptions=True)


FLOODS: dict[str, Callable[[Flooder], Awaitable[None]]] = {}


def flood(function: Callable[[Flooder], Awaitable[None]]) -> None:
    FLOODS[function.__name__.replace("_", "-")] = function


def _large_get_many(flooder: Flooder, table: str = "loud.strong") -> bytes:
    return flooder.frame("get_many", [key.encode() for key in LARGE], table)


@flood
async def idle(f: Flooder) -> None:
    await asyncio.gather(*(f.spray(each, 2000, b"", repeats=False) for each in (f.leader, f.http)))


@flood
async def unfinished_requests(f: Flooder) -> None:
    frame = wire.frame(bytes(MAX_REQUEST_BYTES))[:-1]
    head = b"GET / HTTP/1.1\r\n" + b"".join(b"X%d: %s\r\n" % (n, b"x" * 8000) for n in range(120))
    await asyncio.gather(
        f.spray(f.leader, 500, frame, repeats=False), f.spray(f.http, 1000, head, repeats=False)
    )


@flood
async def unknown_tokens(f: Flooder) -> None:
    f.token = "unknown"
    await f.spray(f.follower, 300, f.frame("get", b"k") * 1000)


@flood
async def small_reads(f: Flooder) -> None:
    await f.spray(f.leader, 1000, f.frame("get", b"k") * 1000)


async def _strong_writes(f: Flooder, put_many: list[Any], count: int) -> bytes:
    async with f.client() as client:
        table = await client.table("loud.strong").info()
        session = await Calls(client._driver, 60.0).write("open_session")
    head = [1, f.token, "put_many", table.name, table.id, [put_many]]
    return b"".join(wire.frame(encode([*head, [session, n, n]])) for n in range(1, count + 1))


@flood
async def small_writes(f: Flooder) -> None:
    pairs = Raw(encode([(b"%d" % number, NOTHING) for number in range(10_000)]))
    await f.spray(f.leader, 1, await _strong_writes(f, [pairs, 600_000], 500))


async def _write_small(f: Flooder, name: str, verb: str, operations: list[Any]) -> None:
    async with f.client() as client:
        table = await client.table(name).info()
    frame = wire.frame(encode([1, f.token, verb, name, table.id, operations]))
    await f.spray(f.leader, 20, frame)


@flood
async def eventual_writes(f: Flooder) -> None:
    pairs = [(b"%d" % number, NOTHING) for number in range(10_000)]
    await _write_small(f, "loud.eventual", "put_many", [[pairs]])


@flood
async def quorum_writes(f: Flooder) -> None:
    await _write_small(f, "loud.quorum", "put", [(b"%d" % each, NOTHING) for each in range(1000)])


@flood
async def large_writes(f: Flooder) -> None:
    pairs = [(key.encode(), os.urandom(MIB)) for key in LARGE[:7]]
    frame = await _strong_writes(f, [pairs], 1)  # a repeat is logged in full, though not applied
    await asyncio.gather(f.spray(f.leader, 100, frame), f.spray(f.follower, 100, frame))


@flood
async def large_reads(f: Flooder) -> None:
    await f.fill()
    await f.spray(f.leader, 4, _large_get_many(f) * 100)


@flood
async def forwarded_reads(f: Flooder) -> None:
    await f.fill()
    await f.spray(f.follower, 4, _large_get_many(f) * 100)


@flood
async def stalled_readers(f: Flooder) -> None:
    await f.fill()
    await f.spray(f.leader, 200, _large_get_many(f) * 100, reads=False)


@flood
async def quorum_reads(f: Flooder) -> None:
    await f.fill("loud.quorum")
    await f.spray(f.leader, 4, _large_get_many(f, "loud.quorum") * 100)


@flood
async def conditions(f: Flooder) -> None:
    keys = [f"large{number}" for number in range(150)]  # more than the caches hold
    await f.fill(keys=keys)
    table = f.client().table("loud.strong")
    await f.repeat(10_000, lambda number: table.delete(keys[number % 150], if_revision=1))


@flood
async def leases(f: Flooder) -> None:
    client, value = f.client(), os.urandom(MIB - 16)
    large, *crowded = [await client.lease(600, keep_alive=False) for _ in range(31)]
    for number in range(600):
        await client.table("loud.strong").put(f"large{number}", value, lease=large)
    for lease in crowded:
        keys = (f"{lease.id}/{number}" for number in range(MAX_KEYS_PER_LEASE))
        await client.atomic(*(Put("loud.strong", key, 0, lease=lease) for key in keys))
    f.started.set()
    await asyncio.sleep(0.5)  # until the term has been noted
    await asyncio.gather(*(lease.revoke() for lease in (large, *crowded)))


@flood
async def sets(f: Flooder) -> None:
    table, keys = f.client().table("loud.eventual"), [f"set{number}" for number in range(1000)]
    for key in keys:
        await table.add(key, *range(1000))
    frame = f.frame("get_many", [key.encode() for key in keys], "loud.eventual")
    await f.spray(f.leader, 4, frame + f.frame("scan", [b"", b"z", 1000], "loud.eventual"))


@flood
async def watchers(f: Flooder) -> None:
    table, value = f.client().table("loud.strong"), os.urandom(MIB - 16)
    revision = await table.put("k", 0)
    polls = f.frame("watch", [b"", False, revision, 2000]) * 1000

    async def change() -> None:
        await asyncio.sleep(1)
        await table.put("k", value)

    await asyncio.gather(f.spray(f.leader, 20, polls), change())


async def _start_workflows(f: Flooder, count: int, steps: int, argument: bytes) -> Calls:
    calls = Calls(f.client()._driver, 60.0)
    await calls.write("expose_step", ("loud.step", ""), ())
    plan = [(f"s{number}", "loud.step", number, 10**7, argument) for number in range(steps)]
    at_once = max(1, 100_000 // len(encode(plan)))
    for first in range(0, count, at_once):
        names = [f"loud.w{number}" for number in range(first, min(first + at_once, count))]
        await asyncio.gather(
            *(calls.join("start_workflow", (name, "saga", NOTHING, plan)) for name in names)
        )
    return calls


@flood
async def workflow_replies(f: Flooder) -> None:
    calls = await _start_workflows(f, 600, 32, encode(os.urandom(16_000)))
    f.started.set()
    while True:
        receipts: list[Any] = []
        while (taken := await calls.write("take", "loud.step:steps", "loud.step", 1000))[4]:
            receipts += [(*taken[:3], message[0]) for message in taken[4]]
        await asyncio.gather(*(calls.join("reply", ("reply", each, NOTHING)) for each in receipts))


@flood
async def forced_drop(f: Flooder) -> None:
    await _start_workflows(f, 60_000, 1, NOTHING)
    f.started.set()
    await AsyncClient(f.admin_url, timeout=60).drop_namespace("loud", force=True)


@flood
async def http_pipelines(f: Flooder) -> None:
    await asyncio.gather(
        f.spray(f.http, 700, f.request("GET /v1/kv/loud.strong/k") * 100),
        f.spray(f.http, 300, (f.request("GET /openapi.json") + f.request("GET /metrics")) * 10),
    )


@flood
async def http_stalled_readers(f: Flooder) -> None:
    await f.fill()
    body = b'{"keys":["%s"]}' % '","'.join(LARGE).encode()
    await asyncio.gather(
        f.spray(f.http, 100, f.request("POST /v1/get_many/loud.strong", body), reads=False),
        f.spray(f.http, 900, f.request("GET /v1/kv/loud.strong/large0") * 20, reads=False),
    )


@flood
async def http_scans(f: Flooder) -> None:
    async with f.client() as client:
        rows = {f"row{number}": os.urandom(15 * KIB) for number in range(400)}
        await client.table("loud.strong").put_many(rows)
    await f.spray(f.http, 2000, f.request("GET /v1/kv/loud.strong?limit=1000"), reads=False)


@flood
async def http_bodies(f: Flooder) -> None:
    body = b'{"values":{"k":[' + b"[]," * (MAX_REQUEST_BYTES // 3 - 10) + b"0]}}"
    await f.spray(f.http, 200, f.request("POST /v1/put_many/loud.strong", body))


def _run_flood(name: str, flooder: Flooder) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    asyncio.run(FLOODS[name](flooder))  # type: ignore[arg-type]


class Bystander(threading.Thread):
    """A quiet service: one put and one get, ten times a second."""

    def __init__(self, url: str) -> None:
        super().__init__(daemon=True)
        self._url = url
        self.worst_seconds, self.failures, self.finished = 0.0, 0, threading.Event()

    def run(self) -> None:
        with Client(self._url, timeout=10) as client:
            table = client.table("quiet.strong")
            while not self.finished.wait(0.1):
                began = time.monotonic()
                try:
                    table.put("k", began)
                    self.failures += table.get("k") != began
                except KVStoreError:
                    self.failures += 1
                self.worst_seconds = max(self.worst_seconds, time.monotonic() - began)


def _resident_mib(pids: list[int]) -> list[int]:
    command = ["ps", "-o", "rss=", "-p", ",".join(map(str, pids))]
    listed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return [int(kib) // KIB for kib in listed.split() if int(kib)]


def _term(cluster: LocalCluster) -> int:
    return max((int(status["term"]) for status in cluster.statuses().values()), default=0)


def try_flood(name: str, seconds: float, most_mib: int) -> bool:
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory, LocalCluster.create(directory) as cluster:
        with Client(cluster.url, timeout=30) as admin:
            loud, quiet = admin.create_namespace("loud"), admin.create_namespace("quiet")
            admin.create_table("quiet.strong")
            for mode in ("strong", "eventual", "quorum"):
                admin.create_table(f"loud.{mode}", mode)
        leader_id, pids = cluster.leader(), [node.pid or 0 for node in cluster.nodes]
        leader, follower, _ = sorted(cluster.nodes, key=lambda node: node.id != leader_id)
        flooder = Flooder(
            *(cluster.url.replace(cluster.token, loud), cluster.url, loud),
            *(leader.address, follower.address, leader.http.partition("//")[2], processes.Event()),
        )
        process = processes.Process(target=_run_flood, args=(name, flooder), daemon=True)
        process.start()
        try:
            while not flooder.started.wait(0.1):
                if not process.is_alive():
                    raise SystemExit(f"{name} could not be set up")
            bystander = Bystander(cluster.url.replace(cluster.token, quiet))
            bystander.start()
            term, peak_mib, deadline = _term(cluster), 0, time.monotonic() + seconds
            while time.monotonic() < deadline and peak_mib <= most_mib:
                peak_mib = max([peak_mib, *_resident_mib(pids)])
                time.sleep(0.1)
            crashed = bool(process.exitcode)
        finally:
            process.kill()
            process.join()
        bystander.finished.set()
        if peak_mib > most_mib:
            print(f"{name:22} FAILED: over {most_mib} MiB", flush=True)
            cluster.kill(*cluster.running())
            return False
        bystander.join()
        elections, stopped = _term(cluster) - term, len(pids) - len(_resident_mib(pids))
        passed = not (elections or stopped or bystander.failures or crashed)
        print(
            f"{name:22} {'ok' if passed else 'FAILED':6} {peak_mib:5} MiB, {elections} elections, "
            f"{stopped} nodes stopped; the quiet service had {bystander.failures} failures and "
            f"waited at most {bystander.worst_seconds:.2f} s",
            flush=True,
        )
        return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("floods", nargs="*", metavar="FLOOD", help=", ".join(FLOODS))
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--most-mib", type=int, default=1024, help="resident, for each node")
    options = parser.parse_args()
    if unknown := [name for name in options.floods if name not in FLOODS]:
        parser.error(f"there is no flood {unknown[0]!r}; the floods are {', '.join(FLOODS)}")
    passed = [
        try_flood(name, options.seconds, options.most_mib) for name in options.floods or FLOODS
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
