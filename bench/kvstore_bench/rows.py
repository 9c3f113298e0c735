"""The rows and their targets. A new row is a line in ROWS; a new peer is a module in systems/."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import uvloop

from kvstore_bench import checker
from kvstore_bench.growth import idle
from kvstore_bench.growth.rows import GROWTH, Growth
from kvstore_bench.histories import Case
from kvstore_bench.lag import Lag
from kvstore_bench.load import ClosedLoop, Dataset, Failover, WarmReads, Workload
from kvstore_bench.messages import Messages
from kvstore_bench.method import Method
from kvstore_bench.results import Result, Sample, Unit
from kvstore_bench.systems import BenchError, System
from kvstore_bench.systems.etcd import Etcd
from kvstore_bench.systems.ours import Cached, Eventual, KVStore, OwnPut
from kvstore_bench.systems.sagas import SAGAS_IN_FLIGHT, Dbos, DbosOnce, Sagas, SagasOnce
from kvstore_bench.systems.valkey import Valkey
from kvstore_bench.transfer import Transfers
from kvstore_bench.wrk import Wrk


@dataclass(frozen=True)
class Comparison:
    """One workload on kvstore and on a peer in turn, each a new cluster filled with the keys."""

    name: str
    title: str
    workload: Workload
    target: float
    unit: Unit = "/s"
    peer: type[System] | None = Etcd
    """With none, the target is the most seconds."""
    ours: type[System] = KVStore
    peer_workload: Workload | None = None
    """If it is not the same."""
    filled: bool = True

    def missing(self) -> list[str]:
        return (self.peer.missing() if self.peer else []) + self.workload.missing()

    def measure(self, method: Method) -> Result:
        with ExitStack() as stack:
            kinds = filter(None, (self.ours, self.peer))
            systems = [stack.enter_context(method.started(kind)) for kind in kinds]
            runs = uvloop.run(self._alternate(systems, method))
        result = Result.of_runs(self.name, self.title, self.unit, self.target, runs)
        return replace(result, same_work=self.peer_workload is None)

    async def _alternate(self, systems: list[System], method: Method) -> dict[str, list[Sample]]:
        sides = [(system, Dataset(method.keys)) for system in systems]
        for system, data in sides if self.filled else ():
            async with system.connect(system.leader().node) as connection:
                await data.fill(connection)
        runs: dict[str, list[Sample]] = {system.name: [] for system in systems}
        for system, data in sides * method.runs:
            term = system.leader().term
            workload = (
                self.workload if system is systems[0] else self.peer_workload or self.workload
            )
            sample = await workload.run(system, data, method.seconds)
            if not isinstance(self.workload, Failover):
                sample = sample.with_elections(system.leader().term - term)
            runs[system.name].append(sample)
        return runs


@dataclass(frozen=True)
class Check:
    """The whole `kvstore check` process on one generated history."""

    name: str
    case: Case
    target: float | None

    @property
    def title(self) -> str:
        return self.case.name

    def missing(self) -> list[str]:
        return []

    def measure(self, method: Method) -> Result:
        cost = checker.measure(self.case, method.runs)
        return Result(self.name, self.title, "s", self.target, Sample(cost.seconds))


Row = Comparison | Check | Growth

_VALKEY: dict[str, Any] = {"peer": Valkey, "ours": Eventual}
_OWN_PUT: dict[str, Any] = {"peer": OwnPut, "peer_workload": ClosedLoop("put", 256)}
_IDLE: dict[str, Any] = {"target": 0.9, "peer": OwnPut, "peer_workload": idle.PUTS}
_SAGAS: dict[str, Any] = {
    "workload": ClosedLoop("put", SAGAS_IN_FLIGHT),
    "target": 10,
    "filled": False,
}

ROWS: tuple[Row, ...] = (
    # First, since the checker's harness forks, which is unsafe once gRPC has started its threads.
    Check("check-unique", checker.CASES[0], 3),
    Check("check-stale", checker.CASES[1], 3),
    Check("check-repeats", checker.CASES[2], 3),
    Check("check-cas", checker.CASES[3], 0.6),
    Check("check-keys", checker.CASES[4], 1.2),
    Check("check-lists", checker.CASES[5], None),
    Comparison("put-1", "Strong put, 1 in flight", ClosedLoop("put", 1), 1.5),
    Comparison("put-64", "Strong put, 64 in flight", ClosedLoop("put", 64), 5),
    Comparison("put-256", "Strong put, 256 in flight", ClosedLoop("put", 256), 6),
    Comparison("get-1", "Strong get, 1 in flight", ClosedLoop("get", 1), 3),
    Comparison("get-64", "Strong get, 64 in flight", ClosedLoop("get", 64), 10),
    Comparison("get-256", "Strong get, 256 in flight", ClosedLoop("get", 256), 10),
    Comparison("connections-put", "Strong put, 64 connections", ClosedLoop("put", 64, 64), 2),
    Comparison("connections-get", "Strong get, 64 connections", ClosedLoop("get", 64, 64), 2),
    Comparison("http-put", "HTTP put under wrk -c64", Wrk("put", 64), 2),
    Comparison("http-get", "HTTP get under wrk -c64", Wrk("get", 64), 2),
    Comparison("transfer", "Two-key transfer transaction, 64 in flight", Transfers(64), 4),
    Comparison(
        "messages", "Publish to acknowledge, 256 in flight", Messages(256), 1 / 3, **_OWN_PUT
    ),
    Comparison(
        "messages-backlog",
        "Publish to acknowledge, behind 100 messages for each of --keys",
        Messages(256, backlog_per_key=100),
        1 / 3,
        **_OWN_PUT,
    ),
    Comparison("sagas", "Two-step sagas, plain steps", peer=Dbos, ours=Sagas, **_SAGAS),
    Comparison(
        "sagas-once", "Two-step sagas, exactly once", peer=DbosOnce, ours=SagasOnce, **_SAGAS
    ),
    Comparison("eventual-put", "Eventual put, 64 in flight", ClosedLoop("put", 64), 2, **_VALKEY),
    Comparison("eventual-get", "Uncached get, 64 in flight", ClosedLoop("get", 64), 5, **_VALKEY),
    Comparison(
        "eventual-cached",
        "Cached get, against uncached",
        WarmReads(),
        50,
        peer=Eventual,
        ours=Cached,
    ),
    Comparison(
        "eventual-lag",
        "p99 replication lag at half the peak write rate",
        Lag(),
        0.05,
        "s",
        None,
        Eventual,
    ),
    Comparison("failover", "Writes resume after kill -9 of the leader", Failover(), 4, "s"),
    Comparison("idle-watchers", "Put beside 1,000 watchers", idle.Beside(idle.watchers), **_IDLE),
    Comparison("idle-tables", "Put beside 1,000 tables", idle.Beside(idle.tables), **_IDLE),
    Comparison("idle-timers", "Put beside 100,000 timers", idle.Beside(idle.timers), **_IDLE),
    # Last, since their cluster stays up to the end.
    *GROWTH,
)


def select(patterns: Sequence[str]) -> list[Row]:
    """Each pattern is a row's name, its first word, or a glob. None at all means every row."""

    def matches(row: Row, pattern: str) -> bool:
        return fnmatchcase(row.name, pattern) or row.name.startswith(f"{pattern}-")

    for pattern in patterns:
        if not any(matches(row, pattern) for row in ROWS):
            names = ", ".join(row.name for row in ROWS)
            raise BenchError(f"no row matches {pattern!r}; the rows are {names}")
    return [row for row in ROWS if any(matches(row, pattern) for pattern in patterns or ["*"])]


def require_installed(rows: Sequence[Row]) -> None:
    if missing := dict.fromkeys(need for row in rows for need in row.missing()):
        raise BenchError(f"these rows need {' and '.join(missing)}")
