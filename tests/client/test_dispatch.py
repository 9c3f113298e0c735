"""Retries, deadlines and doubt, against scripted nodes."""

import contextlib
import socket
import threading

import msgpack
import pytest

from kvstore_client import Client, Denied, OutcomeUnknown, Unavailable, wire
from tests.client.fakes import Request, url_of, wait_for


def in_turn(*steps):
    remaining = iter(steps)
    return lambda request: next(remaining, steps[-1])(request)


def refusing(code):
    return lambda request: request.refuse(code)


def succeeding(request):
    request.answer(42)


@pytest.mark.parametrize("loss", [Request.hang_up, refusing(wire.IN_DOUBT)])
def test_a_strong_write_is_resent_only_under_its_first_number(connect, fake, loss):
    script = in_turn(loss, succeeding)
    first, second = fake(script), fake(script)
    assert connect(url_of(first, second)).table("a.b").incr("n") == 42
    assert first.requests[0].once == second.requests[0].once == [1, 1, 1]


def test_an_eventual_write_is_never_resent_after_a_doubtful_attempt(connect, fake):
    node = fake(Request.hang_up, cache_ttl=0)
    with pytest.raises(OutcomeUnknown):
        connect(node.url).table("a.b").put("k", 1)
    assert len(node.requests) == 1


def test_a_write_that_was_only_ever_refused_is_unavailable(connect, fake):
    kv = connect(fake(in_turn(*[refusing(wire.RETRY)] * 3, refusing("unavailable"))).url)
    with pytest.raises(Unavailable):
        kv.table("a.b").put("k", 1)


@pytest.mark.parametrize(
    "later", [wire.RETRY, wire.SESSION_EXPIRED, wire.WRONG_TABLE_ID, "forbidden", "unavailable"]
)
def test_no_refusal_after_a_doubtful_attempt_reads_as_not_applied(connect, fake, later):
    node = fake(in_turn(succeeding, Request.hang_up, refusing(later)))
    table = connect(node.url).table("a.b")
    table.put("k", 1)
    with pytest.raises(OutcomeUnknown):
        table.put("k", 1, timeout=0.5)
    assert node.sessions == 1


def test_an_expired_session_is_renewed_when_nothing_is_in_doubt(connect, fake):
    node = fake(in_turn(refusing(wire.SESSION_EXPIRED), succeeding))
    assert connect(node.url).table("a.b").incr("n") == 42
    assert [request.once[0] for request in node.requests] == [1, 2]


def test_a_read_moves_past_a_dead_node_and_follows_the_leader(connect, fake):
    dead, leader = fake(), fake(succeeding)
    dead.close()
    follower = fake(lambda request: request.answer([], hint=[leader.address, [leader.address]]))
    kv, pinned = (connect(url_of(dead, follower) + end) for end in ("", "?discover=false"))
    assert [kv.list_namespaces(), kv.list_namespaces()] == [[], 42]
    assert [pinned.list_namespaces(), pinned.list_namespaces()] == [[], []]


@pytest.mark.parametrize("port", ["dead", "silent"])
def test_every_call_ends_at_its_own_deadline(connect, fake, port):
    node = fake(silent=True)
    if port == "dead":
        node.close()
    kv = connect(node.url, timeout=3600)
    table = kv.table("a.b")
    for call, *arguments in [
        *[(method,) for method in (kv.status, kv.list_namespaces, kv.list_tables, table.info)],
        *[(method, "a") for method in (kv.create_namespace, kv.rotate_token, kv.drop_namespace)],
        *[(method, "a.b") for method in (kv.create_table, kv.ensure_table, kv.drop_table)],
        *[(method, "k") for method in (table.get, table.entry, table.delete, table.incr)],
        *[(method, "k", 1) for method in (table.put, table.touch)],
        *[(method, {"k": 1}) for method in (table.put_many, table.get_many)],
        (table.update, "k", str),
        (lambda timeout: list(table.scan(timeout=timeout)),),
    ]:
        with pytest.raises(Unavailable, match="gave up") as raised:
            call(*arguments, timeout=0.01)
        assert "secret" not in str(raised.value)


def test_calls_with_short_deadlines_still_leave_a_silent_node(connect, fake):
    table = connect(url_of(fake(silent=True), fake(Request.echo)), timeout=0.1).table("a.b")

    def answered():
        with contextlib.suppress(Unavailable):
            return table.get("k") == "k"

    wait_for(answered)


def test_a_name_that_never_resolves_does_not_outlast_the_deadline(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: released.wait(60) and [])
    with Client("kvstore://t@localhost:1") as kv, pytest.raises(Unavailable, match="resolve"):
        kv.status(timeout=0.05)
    released.set()


def test_a_node_is_found_by_name(connect, fake):
    assert connect(fake(succeeding).url.replace("127.0.0.1", "localhost")).status() == 42


@pytest.mark.parametrize(
    "noise",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        wire.frame(b"\xc1"),
        wire.frame(msgpack.packb([1, None, [None, None, None, None, None, 0]])),
    ],
)
def test_a_port_that_speaks_something_else_is_named_as_such(connect, fake, noise):
    node = fake(lambda request: request.send(noise))
    with pytest.raises(Unavailable, match=f"{node.address}: it is not a kvstore node"):
        connect(node.url).status(timeout=0.4)


def test_a_reply_after_the_deadline_is_not_given_to_the_next_call(connect, fake):
    node = fake(Request.echo)
    table = connect(node.url).table("a.b")
    table.get("connect")
    node.script = lambda request: None
    with pytest.raises(Unavailable):
        table.get("late", timeout=0.05)
    node.script = lambda _: [request.echo() for request in node.requests[1:]]
    assert table.get("next") == "next"


def test_an_error_keeps_its_type_and_the_client_carries_on(connect, fake):
    table = connect(fake(in_turn(refusing("unauthenticated"), Request.echo)).url).table("a.b")
    with pytest.raises(Denied):
        table.get("k")
    assert table.get("k") == "k"
