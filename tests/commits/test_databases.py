"""PostgreSQL and MariaDB as resource managers."""

import asyncio
import itertools
from contextlib import closing, suppress

import pytest

from kvstore.launcher.processes import holds_within
from kvstore_client import Aborted, AsyncClient, Contention
from kvstore_client.commits.databases import MariaDB, PostgreSQL
from tests.commits.sql import query

_numbers = itertools.count()


class Database:
    def __init__(self, kind, server):
        self.kind, self.server, self.table = kind, server, f"branches_{next(_numbers)}"
        self.resource = kind("database", server.connect)
        query(server, f"CREATE TABLE {self.table} (id INT PRIMARY KEY)")

    def insert(self, connection, number):
        connection.cursor().execute(f"INSERT INTO {self.table} VALUES ({number})")

    def rows(self):
        return [number for (number,) in query(self.server, f"SELECT id FROM {self.table}")]


@pytest.fixture(params=[PostgreSQL, MariaDB])
def database(request):
    return Database(request.param, request.getfixturevalue(request.param.__name__.lower()))


def test_a_pooled_connection_comes_back_fit_for_the_next(admin, namespace, database):
    with closing(database.server.connect()) as connection:
        pool = [connection]
        resource = database.kind("database", pool.pop, pool.append)
        for number, begin in enumerate([admin.two_phase, admin.three_phase] * 2):
            with suppress(ZeroDivisionError), begin(namespace.name) as tx:
                database.insert(tx.enlist(resource), number)
                assert 1 / (number // 2)
            assert admin.recover(namespace.name, resource).clean
    assert database.rows() == [2, 3]


def test_the_application_cannot_commit_a_branch_by_itself(admin, namespace, database):
    with pytest.raises(Exception, match=r"two-phase|XAER_RMFAIL"):  # noqa: SIM117
        with admin.two_phase(namespace.name) as tx:
            database.insert(connection := tx.enlist(database.resource), 1)
            connection.commit()
    assert database.rows() == []


@pytest.mark.parametrize("writes", [True, False])
@pytest.mark.parametrize("commit", [True, False])
def test_another_session_finishes_a_branch_and_may_repeat_it(database, writes, commit):
    resource, xid = database.resource, f"test-{database.table}"
    branch = resource.branch(xid)
    if writes:
        database.insert(branch.work, 1)
    branch.prepare()
    assert resource.in_doubt("test-") == [xid] and resource.in_doubt("test_") == []
    if database.kind is MariaDB:  # it says "unknown xid", which must not be taken as done
        with pytest.raises(Contention):
            resource.finish(xid, commit)
    branch.close()

    def finished():
        with suppress(Contention):
            resource.finish(xid, commit)
            return True

    assert holds_within(30, finished) and finished()
    assert (resource.in_doubt("test-"), database.rows()) == ([], [1] * (writes and commit))


def test_mariadb_is_sent_no_decision_while_innodb_has_the_session(mariadb):
    """Or one might arrive as the session closes, when MariaDB would acknowledge and lose it."""
    database, count = Database(MariaDB, mariadb), "SHOW GLOBAL STATUS LIKE 'Com_xa_commit'"
    branch = database.resource.branch("test-closing")
    query(mariadb, "SELECT * FROM information_schema.INNODB_TRX")  # its cache is now out of date
    database.insert(branch.work, 1)
    branch.prepare()
    before = query(mariadb, count)
    with pytest.raises(Contention):
        database.resource.finish("test-closing", True)
    assert query(mariadb, count) == before
    branch.finish(True)
    assert database.rows() == [1]


def test_a_swallowed_error_in_postgresql_is_a_vote_against(admin, namespace, postgresql, mariadb):
    first, second = Database(MariaDB, mariadb), Database(PostgreSQL, postgresql)
    first.resource.name = "first"
    with pytest.raises(Aborted, match="has failed"), admin.two_phase(namespace.name) as tx:
        first.insert(tx.enlist(first.resource), 1)
        connection = tx.enlist(second.resource)
        with suppress(Exception):
            second.insert(connection, "NULL")
    assert first.rows() == [] and first.resource.in_doubt("kv-") == []
    assert admin.workflow(tx.name).info().status == "compensated"


async def test_a_blocked_prepare_does_not_stall_the_event_loop(namespace, postgresql):
    query(postgresql, "CREATE TABLE deferred (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    insert = "INSERT INTO deferred VALUES (1)"
    async with AsyncClient(namespace.url, timeout=30) as kv:
        with closing(postgresql.connect()) as rival:
            rival.execute(insert)
            tx = await kv.two_phase(namespace.name, lifetime=120)
            connection = await tx.enlist(PostgreSQL("database", postgresql.connect))
            await asyncio.to_thread(connection.execute, insert)
            committing = asyncio.create_task(tx.commit())
            while not query(postgresql, "SELECT 1 FROM pg_locks WHERE NOT granted"):
                assert not committing.done()
                await asyncio.sleep(0.01)
            rival.commit()
        with pytest.raises(Aborted, match="UniqueViolation"):
            await committing
        assert (await kv.workflow(tx.name).info()).status == "compensated"
