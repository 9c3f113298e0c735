"""A scripted node on a real socket, and AsyncClient behind a blocking front."""

import asyncio
import contextlib
import inspect
import socket
import threading
import time
from dataclasses import dataclass

import msgpack

from kvstore_client import AsyncTable, wire
from kvstore_client.values import encode_value


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


def url_of(*nodes):
    return "kvstore://secret@" + ",".join(node.address for node in nodes)


def row(value, expires_ms=0):
    return wire.ROW_HEADER.pack(1, expires_ms) + encode_value(value)


@dataclass
class Request:
    stream: socket.socket
    id: int
    token: str
    verb: str
    table: str = ""
    table_id: int = 0
    operations: list = ()
    once: list | None = None
    seen: dict | None = None
    idempotency_key: bytes | None = None
    read: str | None = None
    description: dict | None = None

    def answer(self, *results, refusal=None, failures=(), seen=None, now_ms=0, hint=None):
        outcome = [refusal, results, failures, self.description, seen, now_ms]
        self.send(wire.frame(msgpack.packb([self.id, hint, outcome])))

    def refuse(self, code):
        self.answer(refusal=[code, f"scripted {code}"])

    def echo(self):
        """Answers a get with each key as its own value."""
        self.answer(*(row(key.decode()) for key in self.operations))

    def send(self, data):
        with contextlib.suppress(OSError):
            self.stream.sendall(data)

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)


class FakeNode:
    """Handles pings, sessions and table ids itself. Other requests go to `script` and `requests`.

    Its tables are strong, or eventual if `cache_ttl` is given. A `silent` node answers nothing.
    """

    def __init__(self, script=lambda request: None, *, cache_ttl=None, silent=False):
        self.script, self.cache_ttl, self.silent = script, cache_ttl, silent
        self.requests = []
        self.sessions = 0
        self.table_id = 1
        self._streams = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = url_of(self)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for stream in [self._listener, *self._streams]:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
            stream.close()

    async def request(self, number):
        await until(lambda: len(self.requests) > number)
        return self.requests[number]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                stream, _ = self._listener.accept()
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._streams.append(stream)
                threading.Thread(target=self._serve, args=(stream,), daemon=True).start()

    def _serve(self, stream):
        reader = wire.FrameReader(1 << 24)
        with contextlib.suppress(OSError):
            while data := stream.recv(65536):
                for body in reader.feed(data):
                    if not self.silent:
                        self._handle(Request(stream, *msgpack.unpackb(body, strict_map_key=False)))

    def _handle(self, request):
        if request.table and request.table_id != self.table_id:
            strong = self.cache_ttl is None
            request.description = {
                "name": request.table,
                "id": self.table_id,
                "mode": "strong" if strong else "eventual",
                "settings": {} if strong else {"cache_ttl": self.cache_ttl},
                "uses_leader": strong,
            }
        if request.verb == "ping":
            request.answer()
        elif request.verb == "open_session":
            self.sessions += 1
            request.answer(self.sessions)
        elif request.description and request.verb in ("put", "incr", "delete"):
            request.refuse(wire.WRONG_TABLE_ID)
        elif request.operations == [[]] and request.verb == "get_many":
            request.answer([])
        else:
            script = self.script  # a test may change it as soon as it sees the request
            self.requests.append(request)
            script(request)


class Awaited:
    """Awaits each call on one loop, so that a test written for Client covers AsyncClient too."""

    def __init__(self, inner, runner: asyncio.Runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if not callable(member):
            return member
        return lambda *args, **kwargs: self._finish(member(*args, **kwargs))

    def _finish(self, result):
        if isinstance(result, AsyncTable):
            return Awaited(result, self._runner)
        return self._runner.run(_collect(result) if inspect.isasyncgen(result) else result)


async def _collect(items):
    return [item async for item in items]
