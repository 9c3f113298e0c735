"""Sends a local node of its own ten times each limit, by the binary port and by HTTP.

Usage: oversize.py [--seconds 1] [--most-mib 768]

Each case is first sent within its limit, and must be taken. At ten times it must be refused in
time, while the kernel caps the node's memory. A limit that has no case fails the run. Linux only.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import resource
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from kvstore.launcher import LocalCluster
from kvstore.protocol import Outcome, encode
from kvstore_chaos.fuzzing.furnishing import TOKEN, VALUE, Furnished, outcome_in
from kvstore_client import limits, wire
from kvstore_client.addresses import split_address

STRONG, KEY = "app.strong", "/v1/kv/app.strong/k"
CLOSED = "the connection was closed"
NOT_ON_INPUT = {
    "MAX_KEYS_WHEN_JOINED": "only tells the client which calls may share a batch",
}

Sends = Callable[[int], Iterable[Any]]
"""Given a size, the requests that reach it. A limit that is reached bit by bit takes several."""


@dataclass
class Case:
    binary: Sends
    http: Sends | None
    """None if no HTTP request can carry it."""
    allowed: int = 1
    excessive: int | None = None


class Node(Furnished):
    def __init__(self, cluster: LocalCluster) -> None:
        self._node = cluster.nodes[0]
        super().__init__(cluster.token)

    def exchange(self, frame: bytes) -> Outcome | None:
        reader = wire.FrameReader(2 * limits.MAX_REPLY_BYTES)
        address = split_address(self._node.address)
        with socket.create_connection(address, 60) as stream, contextlib.suppress(ConnectionError):
            stream.sendall(frame)
            while data := stream.recv(limits.MIB):
                for body in reader.feed(data):
                    if (outcome := outcome_in(body)) != Outcome():  # or it only names the members
                        return outcome
        return None

    def by_binary(self, request: list[Any]) -> tuple[str | None, float]:
        """The refusal, if there is one, and how long the answer took."""
        frame = wire.frame(encode(request))
        began = time.monotonic()
        outcome = self.exchange(frame)
        seconds = time.monotonic() - began
        if outcome is None:
            return CLOSED, seconds
        refusal = outcome.refusal or next((failure[1:] for failure in outcome.failures), None)
        return refusal and ": ".join(refusal), seconds

    def by_http(self, request: tuple[Any, ...]) -> tuple[str | None, float]:
        method, path, body, headers = (*request, *(None, {})[len(request) - 2 :])
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        web = http.client.HTTPConnection(self._node.http.partition("//")[2], timeout=60)
        began = time.monotonic()
        with contextlib.closing(web):
            with contextlib.suppress(ConnectionError):  # it may answer before it has read all
                web.request(method, path, data, {"Authorization": f"Bearer {TOKEN}", **headers})
            response = web.getresponse()
            answer = response.read()
        assert response.status < 500, answer
        refusal = (
            "{code}: {detail}".format(**json.loads(answer)) if response.status >= 400 else None
        )
        return refusal, time.monotonic() - began


def cases(node: Node) -> dict[str, Case]:
    numbers = itertools.count()

    def call(verb: str, operation: Any, table: str = "") -> list[list[Any]]:
        return [node.request(verb, [operation], table)]

    def each(count: int, send: Callable[[int], list[Any]]) -> Iterable[Any]:
        return (send(next(numbers))[0] for _ in range(count))

    def names(count: int) -> list[str]:
        return [f"k{next(numbers)}" for _ in range(count)]

    def keys(count: int) -> list[bytes]:
        return [name.encode() for name in names(count)]

    def publish(headers: dict[str, str], delay_ms: int = 0) -> list[Any]:
        return call("publish", ["app.topic", ["publish", b"", VALUE, headers, delay_ms]])

    def post_message(**fields: Any) -> list[Any]:
        return [("POST", "/v1/topics/app.topic/messages", {"value": 1, **fields})]

    def subscribe(*settings: Any) -> list[Any]:
        return call("subscribe", ["app.topic", "app.group", *settings])

    def put_group(**settings: Any) -> list[Any]:
        return [("PUT", "/v1/topics/app.topic/groups/app.group", settings)]

    def start(steps: int, value: bytes = b"") -> list[Any]:
        plan = [[name, "app.step", 0, 60_000, VALUE] for name in names(steps)]
        return call("start_workflow", [f"app.w{next(numbers)}", "saga", value or VALUE, plan])

    def put_workflow(steps: int, value: str = "") -> list[Any]:
        plan = [{"handler": "app.step", "name": name} for name in names(steps)]
        return [("PUT", f"/v1/workflows/app.w{next(numbers)}", {"steps": plan, "input": value})]

    def begin() -> tuple[bytes, bytes]:
        handle, participant, _ = node.ask("tx_begin", ["serializable", 600_000])
        return handle, participant

    def joins(count: int) -> Iterable[Any]:
        handle, _ = begin()
        return each(count, lambda number: call("tx_join", [handle, number]))

    def reads(count: int) -> tuple[bytes, bytes]:
        """Too many may be read, but then the transaction cannot commit a write."""
        handle, participant = begin()
        node.ask("tx_write", [participant, 0, [["put", b"written", VALUE]]], STRONG)
        for first in range(0, count, 10_000):
            node.ask("tx_get_many", [participant, keys(min(count - first, 10_000))], STRONG)
        return handle, participant

    def leased(count: int, send: Callable[[int, int], list[Any]]) -> Iterable[Any]:
        lease = node.ask("grant_lease", [600_000])
        return each(-(-count // 1000), lambda _: send(lease, min(count, 1000)))

    def new_topic() -> str:
        node.ask("create_topic", [name := f"app.t{next(numbers)}", False, None, None])
        return name

    def groups(count: int, send: Callable[[str, int], list[Any]]) -> Iterable[Any]:
        topic = new_topic()
        return each(count, lambda number: send(topic, number))

    def topics(count: int, send: Callable[[str], list[Any]]) -> Iterable[Any]:
        """Dropped again once it is known how they fared, to leave room for the next case."""
        created: list[str] = []
        try:
            for name in names(count):
                created.append(f"app.{name}")
                yield from send(created[-1])
        finally:
            for name in created:
                node.by_binary(call("drop_topic", [name])[0])

    def versions(count: int, send: Callable[[str], list[Any]]) -> Iterable[Any]:
        (key,) = names(1)
        return each(count, lambda _: send(key))

    def large(size_bytes: int) -> list[str]:
        """The keys of so many bytes of values."""
        count = -(-size_bytes // limits.MIB)
        return [f"large{number % large_count}" for number in range(count)]

    def nested(depth: int) -> list[Any]:
        operations = Raw(b"\x91" * depth + encode(b"k"))
        return [node.request("get", operations, STRONG)]

    def out_of_window(ahead: int) -> list[Any]:
        (request,) = call("put", [b"k", VALUE], STRONG)
        request[6][1] += ahead - 1
        return [request]

    large_count = 10 * limits.MAX_REPLY_BYTES // limits.MIB
    for number in range(large_count):
        node.ask("put", [b"large%d" % number, encode(bytes(limits.MIB - 5))], STRONG)
    as_bytes = {"Content-Type": "application/octet-stream"}
    check = {"op": "check", "table": STRONG, "if_exists": True}
    put = {"op": "put", "table": STRONG, "value": 1}
    return {
        "MAX_KEY_BYTES": Case(
            lambda n: call("get", bytes(n), STRONG), lambda n: [("PUT", KEY + "k" * n, 1)]
        ),
        "MAX_VALUE_BYTES": Case(
            lambda n: call("put", [b"k", bytes(n)], STRONG),
            lambda n: [("PUT", KEY, bytes(n), as_bytes)],
        ),
        "MAX_REQUEST_BYTES": Case(
            lambda n: call("put_many", [[[b"k", bytes(1000)]] * -(-n // 1000)], STRONG),
            lambda n: [("PUT", KEY, b" " * n + b"1")],
        ),
        "MAX_REPLY_BYTES": Case(
            lambda n: call("get_many", [key.encode() for key in large(n)], STRONG),
            lambda n: [("POST", f"/v1/get_many/{STRONG}", {"keys": large(n)})],
        ),
        "MAX_EXAMINED_BYTES": Case(
            lambda n: call("put_many", [[[key.encode(), VALUE] for key in large(n)], 9**9], STRONG),
            lambda n: [("POST", "/v1/atomic", {"steps": [check | {"key": k} for k in large(n)]})],
        ),
        "MAX_NESTING": Case(nested, lambda n: [("PUT", KEY, b"[" * n + b"]" * n)]),
        "MAX_KEYS_PER_CALL": Case(
            lambda n: call("get_many", keys(n), STRONG),
            lambda n: [("POST", f"/v1/put_many/{STRONG}", {"values": dict.fromkeys(names(n), 1)})],
        ),
        "MAX_BATCH_OPERATIONS": Case(
            lambda n: [node.request("get", keys(n), STRONG)],
            lambda n: [("GET", f"/v1/kv/{STRONG}?limit={n}")],
        ),
        "MAX_JOINED_WAITS": Case(
            lambda n: [node.request("await_workflow", [["app.saga", 0]] * n)], None
        ),
        "MAX_UNFINISHED_BATCHES": Case(out_of_window, None),
        "MAX_IDEMPOTENCY_KEY_BYTES": Case(
            lambda n: [[*call("put", [b"k", VALUE], STRONG)[0], None, bytes(n)]],
            lambda n: [("PUT", KEY, 1, {"Idempotency-Key": "k" * n})],
        ),
        "MAX_KEYS_PER_LEASE": Case(
            lambda n: leased(
                n,
                lambda lease, count: call(
                    "atomic", [[[STRONG, ["put", key, VALUE, 0, 0, lease]] for key in keys(count)]]
                ),
            ),
            lambda n: leased(
                n,
                lambda lease, count: [
                    (
                        "POST",
                        "/v1/atomic",
                        {"steps": [put | {"key": key, "lease": lease} for key in names(count)]},
                    )
                ],
            ),
        ),
        "MAX_TRANSACTION_SECONDS": Case(
            lambda n: call("tx_begin", ["serializable", n * 1000]),
            lambda n: [("POST", "/v1/transactions", {"lifetime": n})],
        ),
        "MAX_TRANSACTION_READS": Case(
            lambda n: call("tx_commit", [reads(n)[1]]),
            lambda n: [("POST", f"/v1/transactions/{b''.join(reads(n)).hex()}/commit")],
        ),
        "MAX_PARTICIPANTS": Case(
            joins, lambda n: [("POST", "/v1/transactions/join", {"handle": begin()[0].hex()})] * n
        ),
        "WATCH_POLL_SECONDS": Case(
            lambda n: call("watch", [b"", False, None, n * 1000], STRONG), None
        ),
        "MAX_SET_MEMBERS": Case(
            lambda n: call("add", [b"set", [encode(key) for key in keys(n)]], "app.eventual"),
            lambda n: [("POST", "/v1/add/app.eventual/set", {"members": names(n)})],
        ),
        "MAX_VERSIONS": Case(
            lambda n: versions(
                n, lambda k: call("resolve", [k.encode(), VALUE, 0, []], "app.kept")
            ),
            lambda n: versions(
                n, lambda k: [("POST", f"/v1/resolve/app.kept/{k}", {"value": 1, "replaces": []})]
            ),
        ),
        "MAX_GROUPS": Case(
            lambda n: groups(n, lambda topic, g: call("subscribe", [topic, f"app.g{g}"])),
            lambda n: groups(n, lambda topic, g: [("PUT", f"/v1/topics/{topic}/groups/g{g}", {})]),
        ),
        "MAX_TOPICS": Case(
            lambda n: topics(n, lambda name: call("create_topic", [name, False, None, None])),
            lambda n: topics(n, lambda name: [("PUT", f"/v1/topics/{name}", {})]),
        ),
        "MAX_HEADERS": Case(
            lambda n: publish(dict.fromkeys(names(n), "v")),
            lambda n: post_message(headers=dict.fromkeys(names(n), "v")),
        ),
        "MAX_HEADER_LENGTH": Case(
            lambda n: publish({"h": "v" * n}), lambda n: post_message(headers={"h": "v" * n})
        ),
        # Over HTTP an error is cut short, as the client does, and not refused.
        "MAX_ERROR_LENGTH": Case(
            lambda n: call("fail", [node.receipt, "retry", "e" * n, None]), None
        ),
        "MAX_DELAY_SECONDS": Case(lambda n: publish({}, n * 1000), lambda n: post_message(delay=n)),
        "MAX_VISIBILITY_SECONDS": Case(
            lambda n: subscribe(n * 1000), lambda n: put_group(visibility=n)
        ),
        "MIN_RETRY_MS": Case(
            lambda n: subscribe(None, [n]),
            lambda n: put_group(retry=[n / 1000]),
            limits.MIN_RETRY_MS,
            limits.MIN_RETRY_MS // 10,
        ),
        "MAX_RETRY_MS": Case(
            lambda n: subscribe(None, [n]), lambda n: put_group(retry=[n / 1000]), 1000
        ),
        "MAX_RETRY_GAPS": Case(
            lambda n: subscribe(None, [1000] * n), lambda n: put_group(retry=[1] * n)
        ),
        "MAX_WORKFLOW_STEPS": Case(start, put_workflow),
        "MAX_WORKFLOW_VALUE_BYTES": Case(
            lambda n: start(1, bytes(n)), lambda n: put_workflow(1, "v" * n)
        ),
        "MAX_XID_BYTES": Case(
            lambda n: call("decisions_of", [[node.xid.ljust(n, "0")]]),
            lambda n: [("GET", f"/v1/branches/{node.xid.ljust(n, '0')}")],
        ),
        "MAX_SECONDS": Case(
            lambda n: call("put", [b"k", VALUE, n * 1000], STRONG),
            lambda n: [("PUT", f"{KEY}?ttl={n}", 1)],
        ),
        # msgpack has no such integers, so the binary port is sent the nearest floats.
        **{
            name: Case(
                lambda n: call("incr", [b"n", n if n == 1 else float(n)], STRONG),
                lambda n: [("POST", f"/v1/incr/{STRONG}/n?by={n}")],
            )
            for name in ("MAX_INTEGER", "MIN_INTEGER")
        },
    }


def first_refusal(requests: Iterable[Any], send: Callable[[Any], Any]) -> tuple[str | None, float]:
    refusal, seconds = None, 0.0
    for request in requests:
        refusal, seconds = send(request)
        if refusal:
            break
    return refusal, seconds


def try_limits(node: Node, most_seconds: float) -> bool:
    known = cases(node)
    stated = {name for name in vars(limits) if name.startswith(("MAX_", "MIN_"))}
    faults = [f"{name} has no case" for name in sorted(stated - {*known, *NOT_ON_INPUT})]
    for name, case in known.items():
        excessive = case.excessive or int(10 * getattr(limits, name))
        ports = (("binary", case.binary, node.by_binary), ("HTTP", case.http, node.by_http))
        for port, sends, send in ports:
            if sends is None:
                continue
            if refusal := first_refusal(sends(case.allowed), send)[0]:
                faults.append(f"{name} by {port} is refused within the limit: {refusal}")
            refusal, seconds = first_refusal(sends(excessive), send)
            print(f"{name:26} {port:6} {seconds:6.3f} s  {refusal!s:.100}", flush=True)
            if refusal is None or refusal.startswith((wire.RETRY, wire.IN_DOUBT)):
                faults.append(f"{name} by {port} is not refused")
            elif seconds > most_seconds:
                faults.append(f"{name} by {port} took {seconds:.1f} s to be refused")
    print(*faults or ["every limit holds"], sep="\n")
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=1, help="for each refusal")
    parser.add_argument("--most-mib", type=int, default=768, help="of the node's data segment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, LocalCluster.create(directory, 1) as cluster:
        pid, most_bytes = cluster.nodes[0].pid or 0, options.most_mib * limits.MIB
        assert pid, "the node is not running"
        resource.prlimit(pid, resource.RLIMIT_DATA, (most_bytes, most_bytes))
        passed = try_limits(Node(cluster), options.seconds)
        return 0 if passed and cluster.nodes[0].pid == pid else 1


if __name__ == "__main__":
    sys.exit(main())
