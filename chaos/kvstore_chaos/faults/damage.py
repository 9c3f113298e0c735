"""A node comes back to a file that is not as it left it."""

from collections.abc import AsyncIterator
from random import Random

from kvstore_chaos.faults.base import Fault, Harm, Target


def spoil(content: bytearray, used: int, harm: Harm, random: Random) -> None:
    """Harms some of the first `used` bytes."""
    if harm == "truncate" or not content:
        del content[random.randrange(used) :]
    elif harm == "flip":
        content[random.randrange(used)] ^= 1 << random.randrange(8)
    else:
        start = max(used - random.randint(1, 100), 0)
        content[start:used] = random.randbytes(used - start)


def _damaging(name: str, harm: Harm) -> Fault:
    async def inject(target: Target, random: Random) -> AsyncIterator[str]:
        nodes = random.sample(target.minority, min(1, len(target.minority)))
        yield ", ".join([await target.kill_and_damage(node, harm, random) for node in nodes])
        await target.restart(nodes)

    return Fault.of(name, "process", inject)


FAULTS = [
    _damaging("torn-file", "tear"),
    _damaging("truncated-file", "truncate"),
    _damaging("bit-flip", "flip"),
]
