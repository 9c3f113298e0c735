"""Each increment must count exactly once, however often the client had to send it."""

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload
from kvstore_client import OutcomeUnknown, Unavailable

_KEYS = 64


class Counter(Workload):
    name = "counter"

    async def step(self, process: Process) -> None:
        # Many counters, so that most have no timed-out add that would excuse a double one.
        key, choice = f"c{self.random.randrange(_KEYS)}", self.random.random()
        if choice < 0.2:
            await self._read(process, key)
            return
        with self.attempt(process, "add", self.random.randint(1, 5), key=key) as add:
            if choice < 0.8:
                await process.client.table(TABLE).incr(key, add.value)
            else:
                await self._add_from_two_clients(process, key, add.value)

    async def finish(self, process: Process) -> None:
        for number in range(_KEYS):
            await self._read(process, f"c{number}", must=True)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "counter", limits=limits)

    async def _add_from_two_clients(self, process: Process, key: str, amount: int) -> None:
        """As a service that restarts and repeats its request would."""
        if "successor" not in process.memory:
            process.memory["successor"] = self.stage.connect(self.token, None)
        request = f"add-{self.unique()}"
        errors = []
        for client in (process.client, process.memory["successor"]):
            try:
                await client.table(TABLE).incr(key, amount, idempotency_key=request)
            except (OutcomeUnknown, Unavailable) as error:
                errors.append(error)
        if len(errors) == 2:
            raise max(errors, key=lambda error: isinstance(error, OutcomeUnknown))

    async def _read(self, process: Process, key: str, must: bool = False) -> None:
        with self.attempt(process, "read", key=key, must=must) as read:
            read.value = await process.client.table(TABLE).get(key, 0)
