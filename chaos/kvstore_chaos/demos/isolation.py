"""Five anomalies, each happening at a level that allows it and stopped at the next."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvstore.launcher import LocalCluster
from kvstore_chaos.demos.narration import Narrator
from kvstore_client import Client, Contention
from kvstore_client.transactions import ISOLATION_LEVELS, Isolation

_TABLE = "shop.data"


class _Actor:
    """One transaction that says what it does."""

    def __init__(self, name: str, client: Client, level: Isolation, narrator: Narrator) -> None:
        self._name, self._narrator = name, narrator
        self._transaction = client.transaction(level).begin()
        self._table = self._transaction.table(_TABLE)

    def get(self, key: str) -> Any:
        return self._tell(f"get {key}", self._table.get(key))

    def count(self, prefix: str) -> int:
        return int(self._tell(f"count {prefix}*", len(list(self._table.scan(prefix)))))

    def put(self, key: str, value: Any) -> None:
        self._table.put(key, value)
        self._tell(f"put {key} = {value}", "buffered")

    def commit(self) -> bool:
        try:
            self._transaction.commit()
        except Contention:
            self._narrator.call(self._name, "commit", "Contention", refused=True)
            return False
        self._tell("commit", "committed")
        return True

    def rollback(self) -> None:
        self._transaction.rollback()
        self._tell("roll back", "rolled back")

    def _tell(self, what: str, result: Any) -> Any:
        self._narrator.call(self._name, what, str(result))
        return result


def _dirty_read(first: _Actor, second: _Actor) -> bool:
    first.put("price", 1)
    seen = second.get("price")
    first.rollback()
    second.commit()
    return bool(seen == 1)


def _non_repeatable_read(first: _Actor, second: _Actor) -> bool:
    before = first.get("price")
    second.put("price", 12)
    second.commit()
    return bool(first.get("price") != before) and first.commit()


def _phantom(first: _Actor, second: _Actor) -> bool:
    before = first.count("orders/")
    second.put("orders/2", "coffee")
    second.commit()
    return first.count("orders/") != before and first.commit()


def _lost_update(first: _Actor, second: _Actor) -> bool:
    stock = first.get("stock"), second.get("stock")
    first.put("stock", stock[0] - 1)
    second.put("stock", stock[1] - 1)
    return first.commit() and second.commit()


def _write_skew(first: _Actor, second: _Actor) -> bool:
    if first.get("till-2") == "open" and second.get("till-1") == "open":
        first.put("till-1", "closed")
        second.put("till-2", "closed")
    return first.commit() and second.commit()


@dataclass(frozen=True)
class _Anomaly:
    name: str
    story: str
    start: dict[str, Any]
    play: Callable[[_Actor, _Actor], bool]
    last_allowed_at: Isolation


_ANOMALIES = [
    _Anomaly(
        "Dirty read",
        "One transaction reads a price that another then rolls back.",
        *({"price": 10}, _dirty_read, "read_uncommitted"),
    ),
    _Anomaly(
        "Non-repeatable read",
        "A transaction reads the same key twice and gets two answers.",
        *({"price": 10}, _non_repeatable_read, "read_committed"),
    ),
    _Anomaly(
        "Phantom",
        "A transaction scans the same range twice, and a new row has appeared.",
        *({"orders/1": "tea"}, _phantom, "read_committed"),
    ),
    _Anomaly(
        "Lost update",
        "Two sales each read the stock and write it back, and only one is counted.",
        *({"stock": 5}, _lost_update, "read_committed"),
    ),
    _Anomaly(
        "Write skew",
        "One till must stay open. Each closes after seeing that the other is open.",
        *({"till-1": "open", "till-2": "open"}, _write_skew, "repeatable_read"),
    ),
]


def run(cluster: LocalCluster, narrator: Narrator, out: Path) -> None:
    with Client(cluster.url) as client:
        client.create_namespace("shop")
        for anomaly in _ANOMALIES:
            narrator.chapter(anomaly.name, anomaly.story)
            weaker = anomaly.last_allowed_at
            stronger = ISOLATION_LEVELS[ISOLATION_LEVELS.index(weaker) + 1]
            narrator.claim(_happens(anomaly, weaker, client, narrator), f"It happens at {weaker}.")
            stopped = not _happens(anomaly, stronger, client, narrator)
            narrator.claim(stopped, f"{stronger} stops it.")


def _happens(anomaly: _Anomaly, level: Isolation, client: Client, narrator: Narrator) -> bool:
    client.create_table(_TABLE)
    with client.outside_transaction():
        client.table(_TABLE).put_many(anomaly.start)
        narrator.say(f"At {level}:")
        happened = anomaly.play(*(_Actor(name, client, level, narrator) for name in ("T1", "T2")))
    client.drop_table(_TABLE)
    return happened
