"""A global transaction held between its last vote and its decision."""

import asyncio
from dataclasses import dataclass

from kvstore_chaos.workloads.memory_resource import MemoryResource
from kvstore_client import Aborted


@dataclass
class Paused:
    name: str
    resource: MemoryResource
    vote: asyncio.Future
    task: asyncio.Task

    @property
    def xid(self):
        (xid,) = self.resource.prepared
        return xid

    async def end(self, commit):
        self.vote.set_result(commit)
        try:
            await self.task
        except Aborted:
            if commit:
                raise


async def pause(kv, work=None, kind="two_phase", **options):
    loop = asyncio.get_running_loop()
    reached, vote = loop.create_future(), loop.create_future()

    async def carry(_, step, effect):
        effect()
        if step == "prepare":
            reached.set_result(None)
            if not await vote:
                raise Aborted("no")

    async def run():
        async with tx:
            if work is not None:
                await work(await tx.store())
            (await tx.enlist(resource)).append("work")

    resource, tx = MemoryResource("memory", carry), getattr(kv, kind)("app", **options)
    task = asyncio.create_task(run())
    await asyncio.wait([reached, task], return_when=asyncio.FIRST_COMPLETED)
    if task.done():
        task.result()
    return Paused(tx.name, resource, vote, task)
