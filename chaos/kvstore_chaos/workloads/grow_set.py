"""Every acknowledged key must be there at the end, and no refused one."""

import asyncio
from dataclasses import replace

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, ModesWith, Process, Workload

_MOST_AT_ONCE = 4


class GrowSet(Workload):
    name = "set"
    modes = ModesWith("linearizable", "put", "scan")

    async def step(self, process: Process) -> None:
        # Several adds at once through one client, so that they share a batch.
        lanes = range(self.random.randint(1, _MOST_AT_ONCE))
        numbers = [process.number * _MOST_AT_ONCE + lane for lane in lanes]
        await asyncio.gather(*(self._add(replace(process, number=number)) for number in numbers))

    async def finish(self, process: Process) -> None:
        with self.attempt(process, "read", must=True) as read:
            read.value = [int(entry.key) async for entry in process.client.table(TABLE).scan()]

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "set", limits=limits)

    async def _add(self, process: Process) -> None:
        with self.attempt(process, "add", self.unique()) as add:
            padding = bytes(self.random.choice((0, 0, 50, 700)))
            await process.client.table(TABLE).put(str(add.value), padding)
