"""A service that takes part over HTTP, with its data in SQLite or PostgreSQL."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest

from kvstore.launcher.processes import holds_within
from kvstore_client import Aborted, Client, Conflict, Invalid
from kvstore_client.commits.participant import HttpParticipant, SqlLedger
from kvstore_client.commits.rest import HttpResource
from tests.api.http.web import Web


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


class Seats:
    def __init__(self, connect, **options):
        self.connect, self.down = connect, False
        with closing(connect()) as connection:
            connection.execute("DROP TABLE IF EXISTS seats")
            connection.execute("DROP TABLE IF EXISTS kvstore_branches")
            connection.execute("CREATE TABLE seats AS SELECT 10 AS free, 0 AS sold")
            connection.commit()
        functions = {"prepare": self.hold, "commit": self.sell, "rollback": self.free}
        self.participant = HttpParticipant(
            SqlLedger(connect, **options), can_commit=self.check, **functions
        )

    def check(self, work, local):
        if local.execute("SELECT free FROM seats").fetchone()[0] < work["n"]:
            raise Aborted("sold out")

    def hold(self, work, local):
        self.check(work, local)
        local.execute(f"UPDATE seats SET free = free - {work['n']:d}")

    def sell(self, work, local):
        if self.down:
            raise Conflict("not now")
        local.execute(f"UPDATE seats SET sold = sold + {work['n']:d}")

    def free(self, work, local):
        local.execute(f"UPDATE seats SET free = free + {work['n']:d}")

    def counts(self):
        with closing(self.connect()) as connection:
            return connection.execute("SELECT free, sold FROM seats").fetchone()


@pytest.fixture
def seats(tmp_path):
    return Seats(partial(sqlite3.connect, tmp_path / "seats.db", timeout=60))


@pytest.fixture
def resource(seats):
    with make_server("127.0.0.1", 0, seats.participant, handler_class=Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield HttpResource("seats", f"http://127.0.0.1:{server.server_port}", timeout=60)
        server.shutdown()


@pytest.mark.parametrize("kind", ["two_phase", "three_phase"])
def test_it_commits_or_votes_against(admin, namespace, seats, resource, kind):
    with getattr(admin, kind)(namespace.name) as tx:
        tx.enlist(resource)["n"] = 6
    with pytest.raises(Aborted, match="sold out"), getattr(admin, kind)(namespace.name) as tx:
        tx.enlist(resource)["n"] = 6
    assert seats.counts() == (4, 6)
    assert list(admin.list_workflows(namespace.name, only="unfinished")) == []


@pytest.mark.parametrize("worker", ["recovery", "termination"])
def test_one_that_missed_the_decision_gets_it(cluster, namespace, seats, resource, worker):
    with Client(namespace.url, timeout=30) as kv:
        seats.down = True
        with kv.two_phase(namespace.name) as tx:
            tx.enlist(resource)["n"] = 1
        assert tx.unfinished == ["seats"]
        (xid,) = resource.in_doubt("kv-")
        assert "not now" in kv.recover(namespace.name, resource).errors[xid]
        web = Web(cluster.nodes[0], namespace.token)
        assert web("GET", f"/v1/branches/{xid}").json == {"decision": "commit"}
        assert web("POST", f"/v1/branches/{xid}/timeout").json == {"decision": "commit"}
        assert web("GET", "/v1/branches/nonsense").json == {"decision": "unknown"}
        seats.down = False
        whose = (namespace.name, resource) if worker == "recovery" else (seats.participant,)
        with getattr(kv, worker)(*whose, every=0.02):
            assert holds_within(30, lambda: seats.counts() == (9, 1))


def test_the_rollback_of_an_unseen_id_refuses_its_late_prepare(seats, resource):
    resource.finish("late", commit=False)
    branch = resource.branch("late")
    branch.work["n"] = 1
    with pytest.raises(Aborted, match="rolled back"):
        branch.prepare()
    for xid in ("late", "unseen"):
        with pytest.raises(Aborted, match="409"):
            resource.finish(xid, commit=True)
    assert seats.counts() == (10, 0)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_racing_and_repeated_calls_hold_nothing(request, seats, engine):
    if engine == "postgresql":
        seats = Seats(request.getfixturevalue(engine).connect, placeholder="%s")

    def call(number):
        xid = str(number // 4)
        with suppress(Conflict):
            if (number + number // 4) % 2:
                seats.participant.prepare(xid, {"n": 1})
            else:
                seats.participant.finish(xid, False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(16)))
    assert (seats.counts(), seats.participant.in_doubt("")) == ((10, 0), [])


def test_bad_input_is_refused(seats):
    for body in (b"", b"\xff", b"[]", b'{"txstatus": []}', b"[" * 100_000):
        assert seats.participant.respond("PUT", "x", body)[0] == 400
    assert seats.participant.respond("PUT", "x", b" " * 2**21)[0] == 413
    assert seats.participant.respond("DELETE", "x", b"")[0] == 405
    for url in ("127.0.0.1/seats", "http://", "http://user:secret@127.0.0.1/"):
        with pytest.raises(Invalid):
            HttpResource("seats", url)
