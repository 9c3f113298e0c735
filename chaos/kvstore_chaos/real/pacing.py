"""A workload that a fault can hold still for a moment."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from kvstore_chaos.checkers import Limits, Verdict
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import Process, Workload


class Gate:
    def __init__(self) -> None:
        self.inside = 0
        self._open = asyncio.Event()
        self._open.set()

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        while not self._open.is_set():
            await self._open.wait()
        self.inside += 1
        try:
            yield
        finally:
            self.inside -= 1

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """Lets nobody in. Those inside carry on."""
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()


class Gated(Workload):
    """Takes each step through the gate, and calls `on_healed` before the last reads."""

    def __init__(self, inner: Workload, gate: Gate, on_healed: Callable[[], None]) -> None:
        super().__init__(inner.stage)
        self._inner = inner
        self._gate = gate
        self._on_healed = on_healed

    async def set_up(self) -> None:
        await self._inner.set_up()

    def process(self, number: int, node: str | None) -> Process:
        return self._inner.process(number, node)

    async def step(self, process: Process) -> None:
        async with self._gate.passing():
            await self._inner.step(process)

    async def finish(self, process: Process) -> None:
        self._on_healed()
        await self._inner.finish(process)

    def check(self, history: History, limits: Limits) -> Verdict:
        return self._inner.check(history, limits)
