"""A key with a TTL must never go early, through any failover or clock jump, and must go."""

import asyncio

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload, within

_LONGEST_TTL_SECONDS = 4.0
# Time spent switched off may not count, and a successor resumes from the last logged time.
_MOST_LATE_SECONDS = 10.0


class Expiry(Workload):
    name = "expiry"

    async def step(self, process: Process) -> None:
        table = process.client.table(TABLE)
        if not self._last_unique or self.random.random() < 0.3:
            key, ttl = (
                f"k{self.unique()}",
                round(self.random.uniform(0.05, _LONGEST_TTL_SECONDS), 3),
            )
            with self.attempt(process, "write", ttl, key=key):
                await table.put(key, ttl, ttl=ttl)
        else:
            key = f"k{max(self._last_unique - self.random.randrange(40), 1)}"
            with self.attempt(process, "read", key=key) as read:
                read.value = await table.get(key)

    async def finish(self, process: Process) -> None:
        table = process.client.table(TABLE)

        async def all_gone() -> bool:
            return not [entry async for entry in table.scan(limit=1)]

        await asyncio.sleep(_LONGEST_TTL_SECONDS)
        await within(_MOST_LATE_SECONDS, all_gone)
        for entry in [entry async for entry in table.scan(limit=10)]:
            with self.attempt(process, "final-read", key=entry.key, must=True) as read:
                read.value = await table.get(entry.key)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "expiry", limits=limits)
