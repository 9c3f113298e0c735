"""Counters, sets and kept versions must lose no update, whichever nodes took them."""

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload
from kvstore_chaos.workloads.eventual import observers
from kvstore_client import Unavailable

_UPDATES_PER_KEY = 12  # fewer than a key may have versions
_MEMBERS = 3


class Merging(Workload):
    name = "merging"
    modes = ("eventual",)
    table_settings = {"cache_ttl": 0, "conflicts": "keep"}

    async def step(self, process: Process) -> None:
        unique, choice = self.unique(), self.random.random()
        table, number = process.client.table(TABLE), unique // _UPDATES_PER_KEY
        if choice < 0.3:
            with self.attempt(
                process, "incr", self.random.randint(-2, 5), key=f"c{number}"
            ) as incr:
                await table.incr(f"c{number}", incr.value)
        elif choice < 0.75:
            f, change = self.random.choice((("add", table.add), ("discard", table.discard)))
            with self.attempt(process, f, self.random.randrange(_MEMBERS), key=f"s{number}") as op:
                await change(f"s{number}", op.value)
        else:
            try:
                read = await table.versions(f"v{number}")
            except Unavailable:
                return
            value = [unique, [version.value for version in read]]
            with self.attempt(process, "resolve", value, key=f"v{number}"):
                await table.resolve(f"v{number}", unique, read)

    async def finish(self, process: Process) -> None:
        for observer in await observers(self, process):
            table = observer.client.table(TABLE)
            for number in range(self._last_unique // _UPDATES_PER_KEY + 1):
                for key in (f"c{number}", f"s{number}", f"v{number}"):
                    with self.attempt(observer, "final-read", key=key, must=True) as read:
                        if key.startswith("v"):
                            read.value = [each.value for each in await table.versions(key)]
                        else:
                            read.value = await table.get(key)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "mergeable", limits=limits)
