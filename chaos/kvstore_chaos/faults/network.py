"""Links that work, but badly."""

import asyncio
from collections.abc import AsyncIterator
from random import Random

from kvstore_chaos.faults.base import Fault, SimulatedTarget, Target, repeating

_ROUND_TRIPS_MS = {
    "in a data centre": (1, 2),
    "across a city": (15, 15),
    "between regions": (30, 50),
    "between countries": (100, 200),
}


async def _delay(target: Target, random: Random) -> AsyncIterator[str]:
    distance, bounds = random.choice(list(_ROUND_TRIPS_MS.items()))
    round_trip_ms = random.randint(*bounds)
    await target.delay(round_trip_ms)
    yield f"{round_trip_ms} ms, as {distance}"
    await target.delay(0)


async def _reset(target: Target, random: Random) -> AsyncIterator[str]:
    async def reset_one() -> None:
        await target.reset_connections(random.choice(target.nodes))
        await asyncio.sleep(random.uniform(0.02, 0.4))

    async with repeating(reset_one):
        yield "connections keep being reset"


async def _lossy(target: SimulatedTarget, random: Random) -> AsyncIterator[str]:
    loss, repetition, reordering = (random.choice((0, 0.02, 0.1, 0.3)) for _ in range(3))
    target.mistreat_messages(loss, repetition, reordering)
    yield f"{loss:.0%} lost, {repetition:.0%} repeated, {reordering:.0%} held back"
    target.mistreat_messages(0, 0, 0)


FAULTS = [
    Fault.of("delay", "network", _delay),
    Fault.of("reset", "network", _reset),
    Fault.of("lossy", "network", _lossy, simulated_only=True),
]
