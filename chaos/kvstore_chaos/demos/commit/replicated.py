"""The same two participants under this store's coordinator: real node and client code."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from kvstore_chaos.demos.commit.textbook import HOP_SECONDS, PARTICIPANTS, TIMEOUT_SECONDS
from kvstore_chaos.simulator.cluster import SimulatedCluster
from kvstore_chaos.workloads.memory_resource import Died, MemoryResource, directly
from kvstore_client import KVStoreError

MOMENTS = [
    f"{when} {step} {name}"
    for step in ("can-commit", "prepare", "finish")
    for name in PARTICIPANTS
    for when in ("before", "during")
]
"""During a call, its request has arrived and its answer has not."""

_HEALED_SECONDS = 10.0


@dataclass
class Replicated:
    cluster: SimulatedCluster
    moment: str
    fault: str
    """`leader` dies; `both` it and the application die; or B and the leader are `cut` off."""

    async def run(self, seconds: float) -> tuple[dict[str, str], dict[str, str]]:
        """Where each participant stands after this long, and again once all is healed."""
        cluster, self._struck = self.cluster, False
        kv = cluster.client(await cluster.client().create_namespace("shop"))
        self._leader = await cluster.leader() or await cluster.next_leader()
        resources = [MemoryResource(name, directly) for name in PARTICIPANTS]
        async with contextlib.AsyncExitStack() as workers:
            for resource in resources:
                beside = self._leader if (self.fault, resource.name) == ("cut", "B") else None
                own = cluster.client(node=beside, timeout=2)
                await workers.enter_async_context(own.termination(resource, every=TIMEOUT_SECONDS))
            with contextlib.suppress(KVStoreError, Died):
                async with (kv.two_phase if self.fault != "cut" else kv.three_phase)("shop") as tx:
                    for resource in resources:
                        (await tx.enlist(resource.through(self._carry))).append("order")
            assert self._struck
            await asyncio.sleep(seconds)
            during = _states(resources)
            await cluster.block([])
            await cluster.restart([self._leader])
            await asyncio.sleep(_HEALED_SECONDS)
        return during, _states(resources)

    async def _carry(self, name: str, step: str, effect: Callable[[], None]) -> None:
        await self._pass(f"before {step} {name}", name)
        effect()
        await self._pass(f"during {step} {name}", name)

    async def _pass(self, moment: str, name: str) -> None:
        if moment == self.moment and not self._struck:
            self._struck, leader = True, self._leader
            if self.fault == "cut":
                others = [node for node in self.cluster.nodes if node != leader]
                await self.cluster.block([k for n in others for k in ((leader, n), (n, leader))])
            else:
                await self.cluster.kill([leader])
        if self._struck and self.fault == "both":
            raise Died
        if self._struck and (self.fault, name) == ("cut", "B"):
            await asyncio.sleep(TIMEOUT_SECONDS)
            raise TimeoutError("B does not answer")
        await asyncio.sleep(HOP_SECONDS)


def _states(resources: list[MemoryResource]) -> dict[str, str]:
    return {
        each.name: "in doubt" if each.prepared else "committed" if each.committed else "aborted"
        for each in resources
    }
