"""Reads, writes and compare-and-set on a few keys must be linearizable.

In a mode without conditions, deletes take the place of compare-and-set.
"""

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, ModesWith, Process, Workload

_KEYS_AT_ONCE = 2
_WRITES_PER_KEY = 100


class Register(Workload):
    name = "register"
    modes = ModesWith("linearizable", "get", "put", "delete")

    async def step(self, process: Process) -> None:
        key, choice = self.random.choice(self._keys()), self.random.random()
        table = process.client.table(TABLE)
        # Some processes only read, so that a write stuck on a deposed leader hides no stale read.
        if choice < 0.4 or process.number % 3 == 0:
            await self._read(process, key)
        elif choice < 0.7 or key not in process.memory:
            with self.attempt(process, "write", self.unique(), key=key) as write:
                process.memory[key] = (write.value, await table.put(key, write.value))
        elif self.stage.refuses("conditions"):
            # Seldom, since each gives a stale read of nothing an excuse.
            if choice < 0.75:
                with self.attempt(process, "delete", key=key):
                    await table.delete(key)
        else:
            (expected, revision), new = process.memory.pop(key), self.unique()
            with self.attempt(process, "cas", [expected, new], key=key):
                if revision is None:
                    await table.put(key, new, if_absent=True)
                else:
                    await table.put(key, new, if_revision=revision)

    async def finish(self, process: Process) -> None:
        for number in range(self._last_unique // _WRITES_PER_KEY + _KEYS_AT_ONCE):
            await self._read(process, f"k{number}", must=True)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "cas-register", limits=limits)

    def _keys(self) -> list[str]:
        first = self._last_unique // _WRITES_PER_KEY
        return [f"k{first + offset}" for offset in range(_KEYS_AT_ONCE)]

    async def _read(self, process: Process, key: str, must: bool = False) -> None:
        with self.attempt(process, "read", key=key, must=must) as read:
            entry = await process.client.table(TABLE).entry(key)
            read.value = entry and entry.value
            process.memory[key] = (read.value, entry and entry.revision)
