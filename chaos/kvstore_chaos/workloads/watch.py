"""Watchers must see every change once, in order, and each transaction whole."""

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload
from kvstore_client import Compacted

_KEYS = ("a/1", "a/2", "a/3", "b/1", "b/2")


class Watch(Workload):
    name = "watch"

    async def set_up(self) -> None:
        await super().set_up()
        self._watchers: dict[int, Process] = {}

    async def step(self, process: Process) -> None:
        table, choice = process.client.table(TABLE), self.random.random()
        if process.number % 2:
            self._watchers[process.number] = process
            await self._poll(process, wait=self.random.choice((0, 0.5)))
        elif choice < 0.75:
            keys = self.random.sample(_KEYS, self.random.randint(1, 3))
            with self.attempt(process, "write", dict.fromkeys(keys, self.unique())) as write:
                write.revision = await table.put_many(write.value)
        else:
            with self.attempt(process, "write", {self.random.choice(_KEYS): None}) as delete:
                delete.revision = await table.delete(*delete.value)

    async def finish(self, process: Process) -> None:
        for watcher in self._watchers.values():
            await self._poll(watcher, wait=0)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "watch", limits=limits)

    async def _poll(self, process: Process, wait: float) -> None:
        prefix = "a/" if process.number % 4 == 1 else ""
        watch = process.memory.setdefault("watch", process.client.table(TABLE).watch(prefix))
        with self.attempt(process, "poll") as poll:
            try:
                after = (await watch).position
                events = [[each.revision, each.key, each.value] for each in await watch.poll(wait)]
            except Compacted:
                del process.memory["watch"]
                raise
            poll.value = {
                "prefix": prefix,
                "after": after,
                "through": watch.position,
                "events": events,
            }
