"""The blocking driver, for threads, greenlets and forked processes.

Each call borrows a dispatcher with sockets of its own and runs it until the answer comes. There
is no background reader, and nothing in use is shared. The coroutines here never suspend.
"""

import contextlib
import ipaddress
import math
import os
import queue
import random
import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from kvstore_client.dispatch.batch import Route
from kvstore_client.dispatch.dispatcher import Dispatcher
from kvstore_client.dispatch.link import Link
from kvstore_client.drivers.threads import Worker, pause, stop_if_cancelled
from kvstore_client.errors import Unavailable
from kvstore_client.url import Endpoint, split_address

_MAX_IDLE_RUNNERS = 128
_CONNECT_SECONDS = 1.5
_READ_BYTES = 64 * 1024


class SocketDriver:
    now = staticmethod(time.monotonic)
    random = staticmethod(random.SystemRandom().random)

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: list[_Runner] = []
        self._workers: dict[Worker, None] = {}
        self.closed = False

    async def submit(self, route: Route, operation: Any, size_bytes: int) -> Any:
        if self.closed:
            raise Unavailable("the client is closed")
        runner = self._borrow()
        answer = _Answer()
        try:
            runner.run(route, operation, size_bytes, answer)
        except BaseException:  # interrupted at an unknown point, so its state cannot be trusted
            runner.close_sockets()
            raise
        self._idle.append(runner)
        if self.closed or len(self._idle) > _MAX_IDLE_RUNNERS:
            self._close_idle(keep=0 if self.closed else _MAX_IDLE_RUNNERS)
        if answer.error is not None:
            raise answer.error
        return answer.result

    async def sleep(self, seconds: float) -> None:
        pause(seconds)

    def signal(self) -> "_Signal":
        return _Signal()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Worker:
        return Worker(work, self._workers)

    def close(self) -> None:
        self.closed = True
        for worker in list(self._workers):
            worker.cancel()
        self._close_idle(keep=0)

    def _borrow(self) -> "_Runner":
        with contextlib.suppress(IndexError):
            while (runner := self._idle.pop()).pid != os.getpid():
                runner.close_sockets()  # the parent's connections and session stay the parent's
            return runner
        return _Runner(self._endpoint, self)

    def _close_idle(self, keep: int) -> None:
        with contextlib.suppress(IndexError):
            while len(self._idle) > keep:
                self._idle.pop(0).close_sockets()


class _Signal:
    def __init__(self) -> None:
        self._event = threading.Event()
        self.set = self._event.set

    async def wait(self, seconds: float) -> None:
        self._event.wait(seconds)


class _Answer:
    finished = False
    result: Any = None
    error: BaseException | None = None

    def done(self) -> bool:
        return self.finished

    def set_result(self, result: Any, /) -> None:
        self.finished, self.result = True, result

    def set_exception(self, error: BaseException, /) -> None:
        self.finished, self.error = True, error


class _Runner:
    """A very small event loop around one dispatcher."""

    now = staticmethod(time.monotonic)

    def __init__(self, endpoint: Endpoint, driver: SocketDriver) -> None:
        self.pid = os.getpid()
        self.connections: dict[int, _Connection] = {}
        self._driver = driver
        self._dispatcher = Dispatcher(endpoint, self)
        self._ready: list[Callable[[], None]] = []
        self._alarm_at = self._deadline = math.inf
        self._alarm: Callable[[], None] | None = None

    def run(self, route: Route, operation: Any, size_bytes: int, answer: _Answer) -> None:
        self._deadline = self.now() + route.timeout
        # Notice a connection that closed while idle now, or a write sent on it would be in doubt.
        self._poll(0)
        self._dispatcher.submit(route, operation, size_bytes, answer)
        while not answer.finished:
            stop_if_cancelled()
            if self._driver.closed:
                self._dispatcher.close()
            elif self._ready:
                self._ready.pop(0)()
            else:
                self._poll(max(self._alarm_at - self.now(), 0))
                if self._alarm is not None and self.now() >= self._alarm_at:
                    alarm, self._alarm, self._alarm_at = self._alarm, None, math.inf
                    alarm()

    def close_sockets(self) -> None:
        for connection in list(self.connections.values()):
            connection.abort()

    def _poll(self, seconds: float) -> None:
        # poll keeps no state in the kernel for a fork to share, and gevent patches it.
        poller = select.poll()
        for descriptor, connection in self.connections.items():
            poller.register(
                descriptor, select.POLLIN | (select.POLLOUT if connection.unsent else 0)
            )
        for descriptor, events in poller.poll(math.ceil(seconds * 1000)):
            if descriptor in self.connections:
                self.connections[descriptor].serve(events)

    # The dispatcher's host

    def call_soon(self, callback: Callable[[], None], /) -> None:
        self._ready.append(callback)

    def set_alarm(self, when: float, callback: Callable[[], None]) -> None:
        self._alarm_at, self._alarm = when, callback

    def connect(self, link: Link) -> None:
        self._ready.append(lambda: self._connect(link))

    def _connect(self, link: Link) -> None:
        try:
            stream = _dial(*split_address(link.address), self._deadline)
        except (OSError, UnicodeError) as error:
            link.close(f"cannot connect ({error})")
        else:
            link.opened(_Connection(stream, link, self.connections))


def _dial(host: str, port: int, deadline: float) -> socket.socket:
    failure: OSError = TimeoutError("timed out")
    for address in _look_up(host, deadline):
        seconds = min(_CONNECT_SECONDS, deadline - time.monotonic())
        if seconds > 0:
            try:
                return socket.create_connection((address, port), seconds)
            except OSError as error:
                failure = error
    raise failure


def _look_up(host: str, deadline: float) -> list[str]:
    """The system's resolver takes no timeout, so it runs on a thread that can be left behind."""
    with contextlib.suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    answers: queue.Queue[list[str] | Exception] = queue.Queue()

    def ask() -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            answers.put([str(address[0]) for *_, address in found])
        except (OSError, UnicodeError) as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=max(deadline - time.monotonic(), 0))
    except queue.Empty:
        raise TimeoutError("the name did not resolve in time") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


class _Connection:
    def __init__(self, stream: socket.socket, link: Link, peers: dict[int, "_Connection"]) -> None:
        stream.setblocking(False)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream, self._link, self._peers = stream, link, peers
        self.unsent = bytearray()
        peers[stream.fileno()] = self

    def write(self, data: bytes, /) -> None:
        self.unsent += data
        # A broken socket shows up in the next poll.
        with contextlib.suppress(OSError):
            del self.unsent[: self._stream.send(self.unsent)]

    def abort(self) -> None:
        self._peers.pop(self._stream.fileno(), None)
        self._stream.close()

    def serve(self, events: int) -> None:
        if events & select.POLLOUT:
            self.write(b"")
        if events & ~select.POLLOUT:
            try:
                data = self._stream.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if data:
                self._link.received(data)
            else:
                self._link.close("the connection was lost")
