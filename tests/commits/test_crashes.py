"""Killing the application, a database or the leader at each step of a two-phase commit.

The suite kills the application at every step, and each server between the last vote and the
decision. scripts/commit-matrix kills everything at every step.
"""

import itertools
import os
import signal

import pytest

from kvstore.launcher import LocalCluster
from kvstore.launcher.processes import holds_within
from kvstore_client import Aborted, Client, Contention
from kvstore_client.commits.databases import MariaDB, PostgreSQL
from tests.commits.sql import query

UNDECIDED = [
    "after the work",
    "before prepare in postgresql",
    "after prepare in postgresql",
    "before prepare in mariadb",  # this store's branch has been prepared in between
    "after prepare in mariadb",
]
DECIDED = ["before finish in postgresql", "after finish in postgresql", "after finish in mariadb"]
EVERY_STEP = os.environ.get("KVSTORE_EVERY_STEP") == "1"
SERVER_STEPS = UNDECIDED + DECIDED if EVERY_STEP else [UNDECIDED[-1]]

_numbers = itertools.count(1)


class Watched:
    """A resource whose branches say what step they have reached."""

    def __init__(self, resource, reached):
        self.name, self._resource, self._reached = resource.name, resource, reached

    def branch(self, xid):
        branch = self._resource.branch(xid)
        for step in ("prepare", "finish"):
            setattr(branch, step, self._watching(step, getattr(branch, step)))
        return branch

    def _watching(self, step, method):
        def watched(*arguments):
            self._reached(f"before {step} in {self.name}")
            method(*arguments)
            self._reached(f"after {step} in {self.name}")

        return watched


class Shop:
    def __init__(self, cluster, kv, postgresql, mariadb):
        self.cluster, self.kv, self.postgresql, self.mariadb = cluster, kv, postgresql, mariadb
        self.resources = [
            PostgreSQL("postgresql", postgresql.connect),
            MariaDB("mariadb", mariadb.connect),
        ]
        kv.create_namespace("shop")
        kv.create_table("shop.orders")
        for server in (postgresql, mariadb):
            query(server, "CREATE TABLE crash_orders (id INT PRIMARY KEY)")

    def order(self, number, step, kill, lifetime=120):
        steps = [step]

        def reached(now):
            if now in steps:
                steps.clear()
                kill()

        first, second = (Watched(resource, reached) for resource in self.resources)
        insert = f"INSERT INTO crash_orders VALUES ({number})"
        try:
            with self.kv.two_phase(f"shop.{number}", lifetime=lifetime) as tx:
                tx.enlist(first).execute(insert)
                tx.store().table("shop.orders").put(str(number), True)
                tx.enlist(second).cursor().execute(insert)
                reached("after the work")
        finally:
            assert not steps, "it never reached the step"

    def recover(self):
        def settled():
            self.kv.recover("shop", *self.resources)
            return not any(self.kv.list_workflows("shop", only="unfinished"))

        assert holds_within(60, settled)
        assert query(self.postgresql, "SELECT gid FROM pg_prepared_xacts") == []
        assert query(self.mariadb, "XA RECOVER") == []

    def placed(self, number):
        select = f"SELECT id FROM crash_orders WHERE id = {number}"
        found = [bool(query(server, select)) for server in (self.postgresql, self.mariadb)]
        orders = self.kv.table("shop.orders")
        found.append(orders.get(str(number), False))
        orders.delete(str(number))  # it is not locked
        assert all(found) or not any(found), found
        return all(found)


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgresql, mariadb):
    with (
        LocalCluster.create(tmp_path_factory.mktemp("crashes")) as cluster,
        Client(cluster.url, timeout=60) as kv,
    ):
        yield Shop(cluster, kv, postgresql, mariadb)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_application_is_killed_at_each_step(shop):
    numbers = {step: next(_numbers) for step in UNDECIDED + DECIDED}
    for step, number in numbers.items():
        if (pid := os.fork()) == 0:
            try:
                lifetime = 5 if step in UNDECIDED else 120
                shop.order(number, step, lambda: signal.raise_signal(signal.SIGKILL), lifetime)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    assert len(query(shop.postgresql, "SELECT gid FROM pg_prepared_xacts")) == 4
    assert len(query(shop.mariadb, "XA RECOVER")) == 3
    shop.recover()
    assert [step for step, number in numbers.items() if shop.placed(number)] == DECIDED


@pytest.mark.parametrize("step", SERVER_STEPS)
@pytest.mark.parametrize("victim", ["postgresql", "mariadb"])
def test_a_database_is_killed(shop, victim, step):
    server, number, committed = getattr(shop, victim), next(_numbers), True
    try:
        shop.order(number, step, server.crash)
    except Aborted:
        committed = False
    finally:
        server.crash()
        server.start()
    shop.recover()
    voted = (UNDECIDED + DECIDED).index(step) >= UNDECIDED.index(f"after prepare in {victim}")
    assert shop.placed(number) == committed == voted


@pytest.mark.parametrize("step", SERVER_STEPS)
def test_the_leader_is_killed(shop, step):
    leader, number, committed = shop.cluster.leader(), next(_numbers), True
    try:
        shop.order(number, step, lambda: shop.cluster.kill(leader))
    except Contention:  # an unprepared transaction goes with its leader
        committed = False
    shop.recover()
    assert shop.placed(number) == committed == (step not in UNDECIDED[:3])
    shop.cluster.start(leader)
