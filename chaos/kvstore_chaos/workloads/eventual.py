"""Eventual tables must converge, lose nothing, keep each session's order, and not lag for long."""

from dataclasses import replace

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload, within

_KEYS_AT_ONCE = 4
_WRITES_PER_KEY = 12
_CACHE_TTL_SECONDS = 0.25
_LAG_SECONDS = 1.0
_SETTLE_SECONDS = 8.0
_CONVERGE_SECONDS = 30.0


class Eventual(Workload):
    name = "eventual"
    modes = ("eventual",)
    table_settings = {"cache_ttl": _CACHE_TTL_SECONDS}

    async def step(self, process: Process) -> None:
        # Keys fall out of use, so that a lost write is not always hidden by a later one.
        key = f"k{self._last_unique // _WRITES_PER_KEY + self.random.randrange(_KEYS_AT_ONCE)}"
        table, choice = process.client.table(TABLE), self.random.random()
        if choice < 0.5:
            await self._read(process, "read", key)
        elif choice < 0.85:
            with self.attempt(process, "write", self.unique(), key=key) as write:
                write.revision = await table.put(key, write.value)
        else:
            with self.attempt(process, "delete", key=key) as delete:
                delete.revision = await table.delete(key)

    async def finish(self, process: Process) -> None:
        nodes = self.stage.nodes
        observers = [self.stage.connect(self.token, node) for node in nodes]

        async def replicated() -> bool:
            statuses = [(await client.status())["modes"]["eventual"] for client in observers]
            return all(
                each["complete"] and each["vector"] == statuses[0]["vector"] for each in statuses
            )

        await within(_CONVERGE_SECONDS, replicated)
        for offset, (node, client) in enumerate(zip(nodes, observers, strict=True)):
            observer = replace(process, number=process.number + offset, node=node, client=client)
            for number in range(self._last_unique // _WRITES_PER_KEY + _KEYS_AT_ONCE):
                await self._read(observer, "final-read", f"k{number}")

    def check(self, history: History, limits: Limits) -> Verdict:
        staleness = _CACHE_TTL_SECONDS + _LAG_SECONDS
        return check(
            history, "eventual", limits=limits, staleness=staleness, settle=_SETTLE_SECONDS
        )

    async def _read(self, process: Process, f: str, key: str) -> None:
        with self.attempt(process, f, key=key, must=f == "final-read") as read:
            if entry := await process.client.table(TABLE).entry(key):
                read.value, read.revision = entry.value, entry.revision
