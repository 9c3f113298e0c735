"""Times every sync of every log, whichever mode owns it."""

from typing import Any

from kvstore.monitoring.timings import Timings
from kvstore.ports import Clock, Volume

_MEMORY_SECONDS = 60.0


class TimedVolume:
    """A volume in all else. `sync` runs on the disk's thread, so it only assigns and adds."""

    def __init__(self, volume: Volume, clock: Clock) -> None:
        self._volume = volume
        self.run, self.write = volume.run, volume.write  # quicker than through __getattr__
        self._monotonic = clock.monotonic
        self.timings = Timings()
        self._began: float | None = None
        self._slowest = (0.0, 0.0)  # how long it took, and when it is forgotten

    def __getattr__(self, name: str) -> Any:
        return getattr(self._volume, name)

    def sync(self, name: str) -> None:
        self._began = began = self._monotonic()
        self._volume.sync(name)
        now, self._began = self._monotonic(), None
        self.timings.add(now - began)
        if now - began >= self._slowest[0] or now > self._slowest[1]:
            self._slowest = (now - began, now + _MEMORY_SECONDS)

    def slowest_seconds(self) -> float:
        """Lately, and counting a sync that has not returned."""
        began, (seconds, until), now = self._began, self._slowest, self._monotonic()
        return max(seconds if now <= until else 0.0, 0.0 if began is None else now - began)
