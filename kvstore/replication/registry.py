"""Finding the installed modes. Strong is not among them: it is the kernel that they stand on."""

import functools
from importlib.metadata import entry_points

from kvstore.replication.plugin import ModeClass, Traits
from kvstore.replication.strong.mode import StrongMode


@functools.cache
def installed_modes() -> dict[str, ModeClass]:
    return {point.name: point.load() for point in entry_points(group="kvstore.modes")}


@functools.cache
def mode_traits() -> dict[str, Traits]:
    """Of every mode that a table can have, strong first."""
    plugins = {name: mode.traits for name, mode in sorted(installed_modes().items())}
    return {"strong": StrongMode.traits, **plugins}
