"""Cuts between nodes. Clients still reach every node."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import product
from random import Random

from kvstore_chaos.faults.base import Fault, Link, SimulatedTarget, Target, pick_node, repeating

Cut = tuple[str, list[Link]]


def _between(these: list[str], those: list[str]) -> Cut:
    links = [*product(these, those), *product(those, these)]
    return f"{','.join(sorted(these))} | {','.join(sorted(those))}", links


def _around(target: Target, node: str) -> Cut:
    return _between([node], [other for other in target.nodes if other != node])


async def _majority(target: Target, random: Random) -> Cut:
    nodes = random.sample(target.nodes, len(target.nodes))
    return _between(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :])


async def _leader(target: Target, random: Random) -> Cut:
    anyone = random.choice(target.nodes)
    return _around(target, await target.leader() or anyone)


async def _bridge(target: Target, random: Random) -> Cut:
    bridge, *others = random.sample(target.nodes, len(target.nodes))
    text, links = _between(others[: len(others) // 2], others[len(others) // 2 :])
    return f"{text}, bridged by {bridge}", links


async def _one_way(target: Target, random: Random) -> Cut:
    node, deaf = await pick_node(target, random), random.random() < 0.5
    links = [link for link in _around(target, node)[1] if link[deaf] == node]
    return f"{node} cannot {'hear' if deaf else 'be heard'}", links


def _partition(name: str, choose: Callable[[Target, Random], Awaitable[Cut]]) -> Fault:
    async def inject(target: Target, random: Random) -> AsyncIterator[str]:
        text, links = await choose(target, random)
        await target.block(links)
        yield text
        await target.block([])

    return Fault.of(name, "partition", inject)


async def _depose(target: SimulatedTarget, random: Random) -> AsyncIterator[str]:
    """Leaves entries of several terms on different minorities, where Raft is at its subtlest."""

    async def cut_off_the_next() -> None:
        leader = await target.next_leader()
        if random.random() < 0.3:
            await asyncio.sleep(random.uniform(0, 0.01))
        await target.block(_around(target, leader)[1])

    await target.block((await _leader(target, random))[1])
    async with repeating(cut_off_the_next):
        await asyncio.sleep(random.uniform(0, 2))
        yield "each new leader is cut off"
    await target.block([])


FAULTS = [
    _partition("majority", _majority),
    _partition("leader", _leader),
    _partition("bridge", _bridge),
    _partition("one-way", _one_way),
    Fault.of("depose", "partition", _depose, simulated_only=True),
]
