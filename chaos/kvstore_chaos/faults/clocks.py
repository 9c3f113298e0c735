"""Wall clocks that are wrong, and that jump when they are set and when they are put right."""

from collections.abc import AsyncIterator
from random import Random

from kvstore_chaos.faults.base import Fault, Target


def _shifting(name: str, least_seconds: float, most_seconds: float) -> Fault:
    async def inject(target: Target, random: Random) -> AsyncIterator[str]:
        shifts = {
            node: random.choice((-1, 1)) * random.uniform(least_seconds, most_seconds)
            for node in target.minority
        }
        for node, seconds in shifts.items():
            await target.shift_clock(node, seconds)
        yield ", ".join(f"{node} {seconds:+.2f} s" for node, seconds in shifts.items())
        for node in shifts:
            await target.shift_clock(node, 0)

    return Fault.of(name, "clock", inject)


FAULTS = [_shifting("clock-skew", 0.01, 2), _shifting("clock-jump", 60, 3600)]
