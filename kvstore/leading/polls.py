"""What the long polls share: how long one may wait, and noticing when that time is up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Generic, TypeVar

from msgspec import Meta

from kvstore.replication.plugin import Done
from kvstore.settings import TICK_SECONDS
from kvstore_client import limits

WaitMs = Annotated[int, Meta(ge=0, le=int(limits.WATCH_POLL_SECONDS * 1000))]


@dataclass(eq=False, slots=True)
class Poll:
    done: Done
    give_up_at_tick: int = field(init=False)


P = TypeVar("P", bound=Poll)


class OpenPolls(Generic[P]):
    """Its owner removes each poll as it answers it, those that `tick` returns too."""

    def __init__(self) -> None:
        self._by_tick: dict[int, dict[P, None]] = {}
        self._ticks = 0

    def add(self, poll: P, wait_ms: int) -> None:
        poll.give_up_at_tick = self._ticks + math.ceil(wait_ms / 1000 / TICK_SECONDS)
        self._by_tick.setdefault(poll.give_up_at_tick, {})[poll] = None

    def remove(self, poll: P) -> None:
        del self._by_tick[poll.give_up_at_tick][poll]

    def tick(self) -> Iterable[P]:
        """Those whose time is up."""
        self._by_tick.pop(self._ticks, None)
        self._ticks += 1
        return list(self._by_tick.get(self._ticks, ()))

    def all(self) -> Iterable[P]:
        return [poll for due in self._by_tick.values() for poll in due]
