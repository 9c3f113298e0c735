"""Global transactions over this store and two resources in memory, whose applications often die.

Each writes its number in all three and adds one to a counter. Local writes race for the counter.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from kvstore_chaos.checkers import Limits, Verdict, Violation
from kvstore_chaos.history import History, Operation
from kvstore_chaos.workloads.base import NAMESPACE, TABLE, Process, Workload, within
from kvstore_chaos.workloads.memory_resource import Died, MemoryResource, directly
from kvstore_client import AsyncClient, Incr, OutcomeUnknown, Put, Unavailable

_COUNTERS = ("a", "b", "c", "d")
_LONGEST_DELAY_SECONDS = 1.0
_SETTLE_SECONDS = 20.0


class TwoPhase(Workload):
    name = "two-phase"

    async def set_up(self) -> None:
        await super().set_up()
        self._resources = [MemoryResource(name, directly) for name in ("left", "right")]

    async def step(self, process: Process) -> None:
        roll, number = self.random.random(), self.unique()
        if roll < 0.25:
            with contextlib.suppress(Unavailable, OutcomeUnknown):
                await self._recover(process.client)
        elif roll < 0.5:
            with self.attempt(process, "local", number):
                counter = self.random.choice(_COUNTERS)
                await process.client.atomic(Incr(TABLE, counter), Put(TABLE, f"n/{number}", number))
        else:
            with self.attempt(process, "global", number):
                try:
                    await self._transact(process.client, number)
                except Died:
                    raise OutcomeUnknown("the application died") from None

    async def finish(self, process: Process) -> None:
        kv, left = process.client, list[str]()

        async def settled() -> bool:
            await kv.recover(NAMESPACE, *self._resources)
            left[:] = [each.name async for each in kv.list_workflows(NAMESPACE, only="unfinished")]
            left.extend(xid for resource in self._resources for xid in resource.prepared)
            return not left

        await asyncio.sleep(_LONGEST_DELAY_SECONDS)
        await within(_SETTLE_SECONDS, settled)
        with self.attempt(process, "read", must=True) as read:
            table = kv.table(TABLE)
            read.value = {
                "left behind": left,
                "count": sum((await table.get_many(_COUNTERS)).values()),
                "store": [entry.value async for entry in table.scan("n/")],
                "resources": [list(resource.committed) for resource in self._resources],
            }

    def check(self, history: History, limits: Limits) -> Verdict:
        *writes, read = [each for each in history.operations if isinstance(each.process, int)]
        summary = f"Each of {len(writes)} transactions committed everywhere or nowhere."
        return Verdict.of(_violations(writes, read), summary)

    async def _recover(self, kv: AsyncClient) -> None:
        await kv.recover(NAMESPACE, *self._resources)
        resource = self.random.choice(self._resources)
        for xid in list(resource.prepared)[:1]:  # as a participant that has timed out
            decision = await kv.decision(xid, timed_out=True)
            if decision in ("commit", "abort"):
                resource.end(xid, decision == "commit")

    async def _transact(self, kv: AsyncClient, number: int) -> None:
        random, dead = self.random, False

        async def carry(resource: str, step: str, effect: Callable[[], None]) -> None:
            nonlocal dead
            mishap = random.random()
            if dead or mishap < 0.03:
                dead = True
                raise Died
            if mishap < 0.06:
                raise ConnectionError("the request was lost")
            if mishap < 0.1:
                delay = random.uniform(0, _LONGEST_DELAY_SECONDS)
                asyncio.get_running_loop().call_later(delay, effect)
                raise TimeoutError("the request is still on its way")
            await asyncio.sleep(random.uniform(0, 0.4 if mishap < 0.2 else 0.005))
            effect()

        begin = random.choice((kv.two_phase, kv.three_phase))
        async with begin(NAMESPACE, lifetime=random.choice((0.15, 1.0))) as tx:
            table, counter = (await tx.store()).table(TABLE), random.choice(_COUNTERS)
            if random.random() < 0.5:
                await table.incr(counter)
            else:
                await table.put(counter, (await table.get(counter) or 0) + 1)
            await table.put(f"n/{number}", number)
            for resource in self._resources:
                (await tx.enlist(resource.through(carry))).append(number)


def _violations(writes: list[Operation], read: Operation) -> Iterator[Violation]:
    final: dict[str, Any] = read.result
    places = [set(final["store"]), *map(set, final["resources"])]
    for write in writes:
        found = [write.value in place for place in (places if write.f == "global" else places[:1])]
        if any(found) and not all(found):
            yield Violation.among("partial-commit", f"{write.value} committed only in part.", write)
        elif write.outcome == "ok" and not any(found):
            yield Violation.among("lost-commit", f"{write.value} committed, but is gone.", write)
        elif write.outcome == "fail" and any(found):
            yield Violation.among("aborted-commit", f"{write.value} failed, but is there.", write)
    if final["left behind"]:
        yield Violation.among("stranded", f"Recovery left {final['left behind'][0]}.", read)
    if final["count"] != len(final["store"]):
        message = f"The counters add up to {final['count']} after {len(final['store'])} commits."
        yield Violation.among("wrong-total", message, read)
