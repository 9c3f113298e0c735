"""Three simulated nodes with one table of the mode under test."""

import asyncio
from collections.abc import Awaitable
from random import Random
from typing import Any

from kvstore.replication.registry import installed_modes, mode_traits
from kvstore.settings import Tuning
from kvstore_chaos.simulator.cluster import SimulatedCluster
from kvstore_chaos.simulator.invariants import difference_between
from kvstore_chaos.simulator.loop import VirtualLoop
from kvstore_chaos.workloads.base import NAMESPACE, TABLE, within
from kvstore_client import AsyncTable, Invalid

# Small, so that a few dozen writes trim the log and outrun what is kept for peers.
_TUNING = Tuning(segment_bytes=2048, checkpoint_bytes=4000, retention_bytes=1000, message_bytes=600)
_CONVERGE_SECONDS = 60


class Breach(AssertionError):
    """The mode broke the contract."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Breach(f"{what}: expected {wanted!r:.300}, but found {found!r:.300}")


async def refused(call: Awaitable[object]) -> bool:
    try:
        await call
    except Invalid:
        return True
    return False


class Rig:
    def __init__(self, loop: VirtualLoop, mode: str) -> None:
        if mode not in mode_traits():
            raise Breach(f"no entry point in the group kvstore.modes is named {mode!r}")
        self.mode, self.traits = mode, mode_traits()[mode]
        self.cluster = SimulatedCluster(loop, Random(0), 3, installed_modes(), _TUNING)
        self.admin = self.cluster.client()
        self.table = self.at("n1")

    async def set_up(self) -> None:
        await self.admin.create_namespace(NAMESPACE)
        await self.admin.create_table(TABLE, self.mode)
        await self.converge()

    def at(self, node: str, name: str = TABLE) -> AsyncTable[Any]:
        """Through a new client, which has no cache and no session, and reaches only this node."""
        return self.cluster.client(node=node).table(name)

    async def converge(self) -> None:
        async def equal() -> bool:
            return difference_between(self.cluster.running()) is None

        await asyncio.sleep(0.5)
        await within(_CONVERGE_SECONDS, equal)
        expect(difference_between(self.cluster.running()), None, "the replicas' difference")

    async def expect_everywhere(self, wanted: dict[str, Any], name: str = TABLE) -> None:
        await self.converge()
        for node in self.cluster.nodes:
            values = await asyncio.gather(*map(self.at(node, name).get, wanted))
            expect(dict(zip(wanted, values, strict=True)), wanted, f"the values on {node}")
