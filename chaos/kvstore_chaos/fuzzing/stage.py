"""A furnished node in the simulator.

It has no sockets and no webhook sender, so no input can reach anything outside the process.
"""

import asyncio
from collections.abc import Awaitable
from random import Random
from typing import TypeVar

from kvstore.node import Node
from kvstore.protocol import Outcome
from kvstore.replication.registry import installed_modes
from kvstore.settings import Tuning
from kvstore_chaos.fuzzing.furnishing import Furnished, outcome_in
from kvstore_chaos.simulator.cluster import ADMIN_TOKEN, SimulatedCluster
from kvstore_chaos.simulator.loop import VirtualLoop
from kvstore_chaos.simulator.run import raise_unheeded
from kvstore_client import wire

T = TypeVar("T")


class Socket(asyncio.Transport):
    """A client that reads all that it is sent, at once."""

    def __init__(self) -> None:
        super().__init__()
        self.received = bytearray()
        self.closed = self.aborted = self.ended = self.paused = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.received += data

    def close(self) -> None:
        self.closed = True

    def abort(self) -> None:
        self.closed = self.aborted = True

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self.ended = True

    def is_closing(self) -> bool:
        return self.closed

    def pause_reading(self) -> None:
        self.paused = True

    def resume_reading(self) -> None:
        self.paused = False

    def is_reading(self) -> bool:
        return not self.paused

    def get_write_buffer_size(self) -> int:
        return 0

    def outcomes(self) -> list[Outcome]:
        bodies = wire.FrameReader(len(self.received)).feed(bytes(self.received))
        return [outcome_in(body) for body in bodies]


class Stage(Furnished):
    def __init__(self) -> None:
        self.loop = VirtualLoop()
        tuning = Tuning(segment_bytes=16_384)
        self.cluster = SimulatedCluster(self.loop, Random(0), 1, installed_modes(), tuning)
        self._machine = self.cluster.machines["n1"]
        self._await_leader()
        super().__init__(ADMIN_TOKEN)

    @property
    def node(self) -> Node:
        assert self._machine.node is not None, "the node has stopped"
        return self._machine.node

    def run(self, work: Awaitable[T]) -> T:
        async def main() -> T:
            return await work

        return self.loop.run(main(), 10_000)

    def wait(self, seconds: float) -> None:
        self.run(asyncio.sleep(seconds))

    def send(self, *chunks: bytes, seconds: float = 0.1) -> Socket:
        """On a new connection, which closes at the first answer or when the time is up."""
        socket = Socket()
        connection = self.node.connect(socket)
        for chunk in chunks:
            if not socket.closed:
                self._machine.run(self._machine.life, connection.received, chunk)
        self.await_answer(socket, seconds)
        connection.closed()
        return socket

    def exchange(self, frame: bytes) -> Outcome | None:
        return next(iter(self.send(frame, seconds=5).outcomes()), None)

    def await_answer(self, socket: Socket, seconds: float) -> None:
        deadline, pause = self.loop.now + seconds, 0.004
        while not (socket.received or socket.closed) and self.loop.now < deadline:
            self.wait(pause)
            pause *= 2

    def close(self) -> None:
        """First lets timers fire, and has the node recover from all that it was made to log."""
        try:
            self.wait(2.5)
            self._machine.stop(power_lost=False)
            self._machine.start()
            self._await_leader()
            raise_unheeded(self.loop)
        finally:
            self.loop.close()

    def _await_leader(self) -> None:
        self.run(self.cluster.client().list_namespaces())


class OnStage:
    """A node takes long to furnish, so each serves many inputs."""

    INPUTS_PER_NODE = 200

    def __init__(self) -> None:
        self._set_stage()

    def _set_stage(self) -> None:
        self.history: list[bytes] = []
        self.stage = Stage()

    def feed(self, data: bytes) -> None:
        if len(self.history) == self.INPUTS_PER_NODE:
            self.close()
            self._set_stage()
        self.history.append(data)
        self.deliver(data)
        assert self.stage.node.strong.raft.leadership is not None, "the node no longer leads"

    def deliver(self, data: bytes) -> object:
        raise NotImplementedError

    def close(self) -> None:
        self.stage.close()
