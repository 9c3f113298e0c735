"""put_many, get_many, a scan's page and delete must each happen at one instant."""

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload

_REGISTERS = ("a", "b", "c")
# A fresh group now and then keeps timed-out writes from piling up in the checker's search.
_WRITES_PER_GROUP = 20


class MultiRegister(Workload):
    name = "multi-register"

    async def step(self, process: Process) -> None:
        group, choice = self._last_unique // _WRITES_PER_GROUP, self.random.random()
        table = process.client.table(TABLE)
        keys = [f"{group}/{name}" for name in self.random.sample(_REGISTERS, 2)]
        if choice < 0.4:
            values = dict.fromkeys(keys, self.unique())
            with self.attempt(process, "txn", [["write", *pair] for pair in values.items()]):
                await table.put_many(values)
        elif choice < 0.5:
            self.unique()
            with self.attempt(process, "txn", [["write", keys[0], None]]):
                await table.delete(keys[0])
        elif choice < 0.8:
            with self.attempt(process, "txn", [["read", key, None] for key in keys]) as read:
                found = await table.get_many(keys)
                read.value = [["read", key, found.get(key)] for key in keys]
        else:
            await self._scan(process, group)

    async def finish(self, process: Process) -> None:
        for group in range(self._last_unique // _WRITES_PER_GROUP + 1):
            await self._scan(process, group, must=True)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "multi-register", limits=limits)

    async def _scan(self, process: Process, group: int, must: bool = False) -> None:
        keys = [f"{group}/{name}" for name in _REGISTERS]
        entries = process.client.table(TABLE).scan(f"{group}/")
        with self.attempt(process, "txn", [["read", key, None] for key in keys], must=must) as read:
            found = {entry.key: entry.value async for entry in entries}
            read.value = [["read", key, found.get(key)] for key in keys]
