"""Harming one file of a stopped machine."""

from random import Random

from kvstore.storage.manifest import COPIES
from kvstore_chaos.faults.base import Harm
from kvstore_chaos.faults.damage import spoil
from kvstore_chaos.simulator.disk import SimulatedVolume


def damage(volume: SimulatedVolume, harm: Harm, random: Random, latent: bool) -> str:
    """Returns the file's name. Latent damage to an engine is found by some later read."""
    names = [name for name in volume.names() if name not in COPIES]
    # One copy of the manifest may go, unless a crash has already torn the other.
    copies = [volume.files[name] for name in COPIES]
    if all(file.cached == file.durable == copies[0].cached for file in copies):
        names += COPIES
    # A segment that is still all zeros is seldom worth a fault.
    blank = [name in volume.files and not any(volume.files[name].cached) for name in names]
    (name,) = random.choices(names, [1 if each else 5 for each in blank])
    if name in volume.engines:
        engine = volume.engines[name]
        if harm == "truncate":
            engine.forget_everything()
        else:
            engine.reads_until_damage = random.choice((0, random.randint(1, 200))) * latent
        return name

    file = volume.files[name]
    content, used = file.cached, max(len(file.cached.rstrip(b"\0")), 1)
    spoil(content, used, harm, random)
    file.durable, file.unsynced = bytearray(content), []
    return name
