"""Finding the installed modes. Strong is not among them: it is the kernel that they stand on."""

import functools
from importlib.metadata import entry_points

from kvstore.replication.plugin import ModeClass


@functools.cache
def installed_modes() -> dict[str, ModeClass]:
    return {point.name: point.load() for point in entry_points(group="kvstore.modes")}
