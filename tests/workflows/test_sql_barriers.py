import asyncio
import functools
import sqlite3
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from random import Random

import pytest

from kvstore_client import AsyncClient, Client, Invalid
from kvstore_client.workflows import Command, PostgreSQLBarrier, SQLiteBarrier, StepFailed


class Database:
    def __init__(self, kind, connect):
        self.connect, self.barrier = connect, kind(connect)
        self.query("CREATE TABLE effects (phase TEXT)")

    def query(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.description and cursor.fetchall()
            connection.commit()
            return rows

    def effects(self):
        return sorted(phase for (phase,) in self.query("SELECT phase FROM effects"))

    def run(self, phase, function=None, workflow="app.\0?%s"):
        command = Command(workflow, "pay", phase, None, None, {}, 1, False)
        return self.barrier.run(command, function or record)


def record(command, cursor):
    cursor.execute(f"INSERT INTO effects VALUES ('{command.phase}')")
    return {"receipt": uuid.uuid4(), "undoes": command.result}


@pytest.fixture(params=["sqlite", "postgresql"])
def make_database(request, tmp_path):
    def make(autocommit=False):
        if request.param == "sqlite":
            options = {"timeout": 60, "isolation_level": None if autocommit else ""}
            connect = functools.partial(sqlite3.connect, tmp_path / "db", **options)
            return Database(SQLiteBarrier, connect)
        schema, server = f"s{uuid.uuid4().hex}", request.getfixturevalue("postgresql")
        with server.connect() as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        options = {"options": f"-c search_path={schema}", "autocommit": autocommit}
        return Database(PostgreSQLBarrier, functools.partial(server.connect, **options))

    return make


@pytest.fixture
def database(make_database):
    return make_database()


def test_a_cancel_with_no_try_is_empty_and_refuses_the_try_that_comes_late(database):
    assert [database.run("compensate"), database.run("compensate")] == [None, None]
    with pytest.raises(StepFailed, match="after its own compensation"):
        database.run("action")
    assert database.effects() == []


@pytest.mark.parametrize("ending", ["confirm", "compensate"])
def test_concurrent_duplicates_take_effect_once_and_get_the_first_result(database, ending):
    with ThreadPoolExecutor(6) as pool:
        for phase in ("action", ending):
            first, *others = pool.map(database.run, [phase] * 6)
            assert first["receipt"] and others == [first] * 5
    assert database.effects() == ["action", ending]


def test_tries_that_race_cancels_leave_both_or_neither(database):
    def run(phase, workflow):
        with suppress(StepFailed):
            database.run(phase, workflow=workflow)

    with ThreadPoolExecutor(4) as pool:
        for seed in range(8):
            phases = Random(seed).sample(["action", "compensate"] * 2, 4)
            list(pool.map(run, phases, [f"app.{seed}"] * 4))
            assert database.effects() in ([], ["action", "compensate"])
            database.query("DELETE FROM effects")


def test_a_compensation_gets_the_result_of_an_action_whose_reply_was_lost(database):
    result = database.run("action")
    assert database.run("compensate")["undoes"] == result


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_barrier_covers_its_own_transaction_and_no_outside_effect(make_database, autocommit):
    database, outside = make_database(autocommit), []

    def leak(command, cursor):
        outside.append(record(command, cursor))
        raise OSError

    with pytest.raises(OSError):
        database.run("action", leak)
    database.run("compensate", lambda *_: outside.clear())
    assert (database.effects(), len(outside)) == ([], 1)


def test_a_result_that_cannot_be_sent_or_an_async_function_commits_nothing(database):
    async def unawaited(command, cursor):
        pass

    for function in (lambda *both: record(*both) and bytes(10**6), unawaited):
        with pytest.raises(Invalid):
            database.run("action", function)
    assert database.effects() == [] and database.run("action")


def test_purging_forgets_only_old_rows(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1000)
        database.run("action", workflow="app.old")
    kept = database.run("action")
    assert (database.barrier.purge(3600), database.run("action")) == (1, kept)


def test_a_blocking_worker_confirms_one_tcc_and_cancels_another(database, namespace):
    def vet(command, tx):
        if not command.input:
            raise StepFailed

    with Client(namespace.url, timeout=30) as kv:
        plan = [f"{namespace.name}.pay", f"{namespace.name}.vet"]
        pay, vetting = kv.step(plan[0], barrier=database.barrier), kv.step(plan[1])
        pay.action(pay.confirm(pay.compensate(record)))
        vetting.action(vet)
        with pay, vetting:
            ends = [kv.tcc(f"{namespace.name}.{n}", plan, n).wait(60).status for n in (1, 0)]
    assert ends == ["completed", "compensated"]
    assert database.effects() == ["action", "action", "compensate", "confirm"]


async def test_the_event_loop_runs_while_the_database_works(database, namespace):
    loop, turned = asyncio.get_running_loop(), threading.Event()

    def needs_the_loop(command, cursor):
        loop.call_soon_threadsafe(turned.set)
        return turned.wait(20)

    async with AsyncClient(namespace.url, timeout=30) as kv:
        name = f"{namespace.name}.pay"
        pay = kv.step(name, barrier=database.barrier)
        pay.action(needs_the_loop)
        async with pay:
            assert (await (await kv.saga(name, [name])).wait(60)).results == {name: True}
