"""Transactions, watches, leases and locks through the blocking client, on real nodes."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from kvstore.launcher.processes import holds_within
from kvstore_client import Client, Invalid, Unavailable


@dataclass
class Order:
    sku: str


@pytest.fixture
def kv(namespace):
    with Client(namespace.url, timeout=60) as client:
        yield client


@pytest.fixture
def table(kv, namespace):
    return kv.table(kv.create_table(f"{namespace.name}.items").name)


def test_a_typed_transaction_guards_only_its_own_thread(kv, table):
    with kv.transaction() as tx, ThreadPoolExecutor(1) as other:
        orders = tx.table(table.name, Order)
        orders.put_many({"o/1": Order("tea"), "o/2": Order("milk")})
        assert orders.get_many(["o/1", "o/3"]) == {"o/1": Order("tea")}
        with pytest.raises(Invalid, match="survive its rollback"):
            table.put("k", 1)
        other.submit(table.put, "k", 1).result()
    assert table.entry("o/2").revision == tx.revision


def test_threads_lose_no_update_under_transact_or_a_lock(kv, table, namespace):
    def add_one(tx):
        tx.table(table.name).put(
            "by transaction", tx.table(table.name).get("by transaction", 0) + 1
        )

    def work(_):
        kv.transact(add_one)
        with kv.lock(f"{namespace.name}.counter") as lock:
            table.put("by lock", table.get("by lock", 0) + 1, fence=lock.fence)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(20)))
    assert [entry.value for entry in table.scan()] == [20, 20]


def test_a_watch_starts_when_it_is_made_and_ends_when_its_client_closes(kv, table):
    events = table.watch(prefix="o/")
    table.put("o/1", 1)
    assert next(events).key == "o/1"
    threading.Timer(0.05, kv.close).start()
    with pytest.raises(Unavailable, match="closed"):
        next(events)


def test_a_thread_renews_a_lease_and_ends_with_it(kv, table):
    with kv.lease(3) as lease:
        table.put("k", 1, lease=lease)
        granted_until = time.monotonic() + lease.remaining
        assert holds_within(30, lambda: time.monotonic() + lease.remaining > granted_until + 0.5)
    assert table.get("k") is None
    assert holds_within(30, lambda: all(each.name != "kvstore" for each in threading.enumerate()))


def test_a_mirror_stays_current_in_a_forked_worker(table):
    with table.mirror("flags/") as flags:
        table.put("flags/dark", 1)
        assert holds_within(30, lambda: flags.get("flags/dark") == 1)
        if not (child := os.fork()):
            followed = False
            try:
                table.put("flags/dark", 2)
                followed = holds_within(30, lambda: flags["flags/dark"] == 2)
            finally:
                os._exit(not followed)
        assert os.waitpid(child, 0)[1] == 0
