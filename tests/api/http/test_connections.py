"""What an HTTP connection may hold and when it is served, on a simulated node."""

import asyncio
import gc
import re
import tracemalloc
import weakref
from contextlib import closing

import pytest

from kvstore.api import crowd
from kvstore.api.http import conversion
from kvstore.api.http.callers import MOST_PAGES
from kvstore.api.http.routes import node as node_routes
from kvstore.protocol import encode
from kvstore.turns import TURN_SECONDS
from kvstore_chaos.fuzzing.requests import Requests, head
from kvstore_chaos.fuzzing.stage import Socket
from kvstore_client import AsyncTable, Entry, Unavailable
from kvstore_client.limits import KIB, MAX_REQUEST_BYTES

KEY = "/v1/kv/app.strong/k"


@pytest.fixture
def served():
    with closing(Requests()) as requests:
        yield requests


class Client(Socket):
    def __init__(self, served, data=b"", reads=True):
        super().__init__()
        self.reads = reads

        async def connect():
            self.connection = served.api.accept()
            self.connection.connection_made(self)
            self.connection.data_received(data)

        served.stage.run(connect())

    def write(self, data):
        super().write(data)
        if not self.reads:
            self.connection.pause_writing()


def test_bodies_wait_for_room_and_a_small_request_does_not(served):
    put = head(f"PUT {KEY}", b"Expect: 100-continue\r\nContent-Length: %d\r\n" % MAX_REQUEST_BYTES)
    room = crowd.LARGE_POOL_BYTES // MAX_REQUEST_BYTES
    senders = [Client(served, put) for _ in range(room + 1)]
    small = Client(served, head(f"GET {KEY}"))
    served.stage.wait(0.1)
    waiting = [sender for sender in senders if b"100 Continue" not in sender.received]
    assert len(waiting) == 1 and b"200 OK" in small.received
    next(each for each in senders if each not in waiting).connection.connection_lost(None)
    served.stage.wait(0.1)
    assert b"100 Continue" in waiting[0].received


def test_unfinished_heads_and_unread_answers_count_and_the_worst_are_closed(served, monkeypatch):
    served.stage.ask("put", [b"k", encode(bytes(600 * KIB))], "app.strong")
    monkeypatch.setattr(crowd, "MOST_BUFFERED_BYTES", 2000 * KIB)
    unfinished = Client(served, b"GET /" + b"k" * 50 * KIB)
    stalled = [Client(served, head(f"GET {KEY}"), reads=False) for _ in range(6)]
    served.stage.wait(0.1)
    assert unfinished.closed and 1 <= sum(not each.closed for each in stalled) <= 3
    assert max(len(each.received) for each in stalled) < crowd.SLICE_BYTES + KIB
    reader = Client(served, head(f"GET {KEY}"))
    served.stage.wait(0.1)
    assert reader.received.endswith(b"\r\n\r\n" + bytes(600 * KIB))


def test_finished_requests_are_not_held_against_a_connection(served):
    chunked = head(f"PUT {KEY}", b"Transfer-Encoding: chunked\r\n") + b"1\r\n1\r\n0\r\n\r\n"
    long = head(f"PUT {KEY}", b"Content-Length: 30001\r\n") + b" " * 30_000 + b"1"
    client = Client(
        served, (chunked + long + head(f"GET {KEY}", b"X: " + b"x" * 7000 + b"\r\n")) * 3
    )
    served.stage.wait(1)
    assert client.received.count(b"200 OK") == 9
    assert client.connection.seat.unread_bytes == 0
    assert served.stage.node.crowd.status()["request_bytes"] == 0


def test_slow_handlers_run_one_a_turn(served, monkeypatch):
    stage, events, respond = served.stage, [], node_routes.json_response
    machine = stage.cluster.machines["n1"]

    def slowly(*arguments):
        events.append(stage.loop.now)
        machine._monotonic_offset += 1.1 * TURN_SECONDS
        return respond(*arguments)

    monkeypatch.setattr(node_routes, "json_response", slowly)
    clients = [Client(served, head("GET /healthz") * 3) for _ in range(10)]
    stage.wait(0.1)
    assert [each.received.count(b"200 OK") for each in clients] == [3] * 10
    assert len(set(events)) == 30


def test_a_token_is_refused_a_second_conversion_while_too_many_wait(served, monkeypatch):
    monkeypatch.setattr(conversion, "_MOST_WAITING_BYTES", 15)

    async def convert():
        loud, quiet = conversion.Converter(), conversion.Converter()
        runs = [each.run(len, b"", 10) for each in (loud, loud, loud, quiet)]
        return await asyncio.gather(*runs, return_exceptions=True)

    assert [type(each) for each in served.stage.run(convert())] == [int, int, Unavailable, int]


def test_the_bound_on_conversions_holds_between_one_and_the_next(served, monkeypatch):
    monkeypatch.setattr(conversion, "_MOST_WAITING_BYTES", 15)

    async def convert():
        converter = conversion.Converter()
        second = asyncio.ensure_future(converter.run(len, b"", 20))
        await converter.run(len, b"", 10)
        with pytest.raises(Unavailable):
            await converter.run(len, b"", 10)
        await second

    served.stage.run(convert())


def test_a_token_makes_few_pages_at_once_and_the_rest_wait(served, monkeypatch):
    begun, release = [], asyncio.Event()

    async def scan(*_, **__):
        begun.append(None)
        await release.wait()
        yield Entry("k", encode(1), 1)

    monkeypatch.setattr(AsyncTable, "scan", scan)
    clients = [Client(served, head("GET /v1/kv/app.strong")) for _ in range(MOST_PAGES + 4)]
    served.stage.wait(0.1)
    assert len(begun) == MOST_PAGES
    release.set()
    served.stage.wait(0.1)
    assert all(b"200 OK" in client.received for client in clients)


def test_draining_answers_what_is_in_flight_and_ends_keep_alive(served):
    stage = served.stage
    slow = Client(served, head(f"PUT {KEY}", b"Content-Length: 2\r\n") + b"1")
    watcher, idle = Client(served, head("GET /v1/watch/app.strong")), Client(served)
    stage.wait(0.1)
    draining = stage.loop.create_task(served.api.drain())
    stage.loop.call_later(0.1, idle.connection.data_received, head(f"GET {KEY}"))
    stage.wait(3)
    assert not draining.done()
    stage.loop.call_soon(slow.connection.data_received, b"2")
    stage.run(draining)
    for client in (slow, idle):
        assert b"200 OK" in client.received and b"Connection: close" in client.received
    assert slow.closed and idle.closed and watcher.closed


def test_http_1_0_keeps_its_connection_only_if_it_asks(served):
    old = head(f"GET {KEY}").replace(b"HTTP/1.1", b"HTTP/1.0")
    asking = old.replace(b"Host: kv", b"Connection: keep-alive")
    plain, kept = Client(served, old * 2), Client(served, asking * 2)
    served.stage.wait(11)
    assert plain.closed and plain.received.count(b"200 OK") == 1
    assert not kept.closed and kept.received.count(b"Connection: keep-alive") == 2


def test_requests_before_a_malformed_one_are_answered_and_none_after_it(served):
    client = Client(served, head(f"GET {KEY}") + b"GET \0\r\n\r\n" + head(f"GET {KEY}"))
    served.stage.wait(0.1)
    assert re.findall(rb"HTTP/1.1 (\d+)", client.received) == [b"200", b"400"] and client.ended


def test_an_unread_body_is_never_taken_for_a_request(served):
    inner = head(f"DELETE {KEY}")
    client = Client(served, head("PUT /nowhere", b"Content-Length: %d\r\n" % len(inner)))
    served.stage.wait(0.1)
    served.stage.loop.call_soon(client.connection.data_received, inner)
    served.stage.wait(11)
    assert re.findall(rb"HTTP/1.1 (\d+)", client.received) == [b"404"] and client.closed


def test_a_small_chunked_body_gives_its_room_back_before_its_long_poll(served):
    line = "POST /v1/topics/app.idle/groups/g/receive"
    admin = served.stage.cluster.client()
    served.stage.run(admin.create_topic("app.idle"))
    served.stage.run(admin.topic("app.idle").subscribe("app.g"))
    client = Client(served, head(line, b"Transfer-Encoding: chunked\r\n"))
    served.stage.wait(0.1)
    assert served.stage.node.crowd.status()["request_bytes"] == MAX_REQUEST_BYTES
    body = b'a\r\n{"wait":8}\r\n0\r\n\r\n'
    served.stage.loop.call_soon(client.connection.data_received, body)
    served.stage.wait(0.1)
    assert not client.received and served.stage.node.crowd.status()["request_bytes"] == 0


@pytest.mark.parametrize(
    "sent",
    [
        head(f"PUT {KEY}", b"Content-Length: 800000\r\n") + bytes(500 * KIB),
        b"GET /" + b"k" * 60 * KIB,
    ],
    ids=["body", "head"],
)
def test_what_a_client_left_unfinished_is_freed_without_the_collector(served, sent):
    gc.disable()
    try:
        client = Client(served, sent)
        served.stage.wait(0.1)
        reader = weakref.ref(client.connection._reader)
        served.stage.loop.call_soon(client.connection.connection_lost, None)
        served.stage.wait(0.1)
        del client.connection
        assert reader() is None
    finally:
        gc.enable()


def test_a_watch_does_not_keep_its_head(served):
    padding = b"".join(b"X-%d: %b\r\n" % (number, b"x" * 7000) for number in range(15))
    sent = head("GET /v1/watch/app.strong", padding)
    tracemalloc.start()
    try:
        watchers = [Client(served, sent) for _ in range(10)]
        served.stage.wait(0.1)
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all(b"id: " in each.received for each in watchers) and held_bytes < 5 * len(sent)
