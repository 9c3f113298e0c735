"""Holders of a lock, some of whom stall past their lease, write to a key under their fence."""

import asyncio
import contextlib

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import NAMESPACE, TABLE, Process, Workload, now
from kvstore_client import AsyncLock, Contention, LeaseNotFound

_LOCKS = ("a", "b")
_LONGEST_TTL_SECONDS = 1.0


class Lock(Workload):
    name = "lock"

    async def step(self, process: Process) -> None:
        name, ttl = self.random.choice(_LOCKS), self.random.uniform(0.2, _LONGEST_TTL_SECONDS)
        lock = process.client.lock(f"{NAMESPACE}.{name}", ttl=ttl, wait=2 * _LONGEST_TTL_SECONDS)
        if not await self._acquire(process, lock, name):
            return
        assert lock.lease is not None
        since = now()
        if self.random.random() < 0.2:
            lock.lease.stop_renewing()
            await asyncio.sleep(self.random.uniform(0, 2 * ttl))
        with self.attempt(process, "write", lock.token, key=name) as write:
            write.revision = await process.client.table(TABLE).put(name, 0, fence=lock.fence)
        until = min(now(), lock.lease.sure_until)
        release = self.attempt(process, "release", [lock.token, since, until], key=name)
        with release, contextlib.suppress(LeaseNotFound):
            await lock.release()

    async def finish(self, process: Process) -> None:
        """No lock is held for ever by a holder that has gone."""
        for name in _LOCKS:
            lock = process.client.lock(f"{NAMESPACE}.{name}", wait=30)
            await self._acquire(process, lock, name, must=True)
            await lock.release()

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "lock", limits=limits)

    async def _acquire(
        self, process: Process, lock: AsyncLock, name: str, must: bool = False
    ) -> bool:
        with self.attempt(process, "acquire", key=name, must=must) as acquire:
            try:
                acquire.value = await lock.acquire()
            except LeaseNotFound as error:
                raise Contention(str(error)) from None
        return acquire.value is not None
