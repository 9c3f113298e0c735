"""Disks that are slow, full, or fail to sync."""

from collections.abc import AsyncIterator
from random import Random
from typing import Literal

from kvstore_chaos.faults.base import Fault, SimulatedTarget, pick_node


def _ailing(state: Literal["slow", "full", "failing"]) -> Fault:
    async def inject(target: SimulatedTarget, random: Random) -> AsyncIterator[str]:
        node = await pick_node(target, random)
        target.set_disk(node, state)
        yield node
        target.set_disk(node, "sound")

    return Fault.of(f"{state}-disk", "disk", inject, simulated_only=True)


FAULTS = [_ailing("slow"), _ailing("full"), _ailing("failing")]
