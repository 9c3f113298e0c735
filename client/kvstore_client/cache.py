"""The DNS-like cache of eventual tables: rows and misses, each with an expiry, bounded in bytes.

A fetch is a flight that other readers of the key may join. It fills the cache only if it is still
the key's flight when it lands. A write cancels that, so a slow reply never hides the client's own
write.
"""

import math
import os
import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass, field

from kvstore_client.drivers import Driver, Signal

_OVERHEAD_BYTES = 300  # Python's own cost for one cached key

CacheKey = tuple[object, bytes]


@dataclass(slots=True)
class Cached:
    row: bytes | None
    asked_at: float
    """The lifetime counts from the question, since the answer may be that old."""
    expires_at: float
    in_session: bool = True
    """False for the answer to a local read, which a session read must not take."""
    key_expires_at: float = math.inf
    refreshing_until: float = 0.0


@dataclass(slots=True)
class Flight:
    asked_at: float
    in_session: bool
    passengers: list[Signal] = field(default_factory=list)
    answer: Cached | None = None
    error: Exception | None = None


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._empty()
        _caches.add(self)

    def _empty(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[CacheKey, Cached] = OrderedDict()  # oldest first
        self._flights: dict[CacheKey, Flight] = {}
        self._rivals: dict[CacheKey, set[bytes | None]] = {}
        self.get = self._entries.get
        """Expired answers stay until they are replaced, forgotten or pushed out."""
        self.size_bytes = 0

    def board(
        self, key: CacheKey, own: Flight, since: float, driver: Driver
    ) -> tuple[Flight, Signal | None]:
        """Joins a fitting flight that left after `since`, or else makes `own` the key's flight."""
        with self._lock:
            flight = self._flights.get(key)
            if (
                flight is None
                or flight.asked_at <= since
                or flight.in_session < own.in_session
                or key in self._rivals
            ):
                self._flights[key] = own
                self._rivals.pop(key, None)
                return own, None
            flight.passengers.append(signal := driver.signal())
            return flight, signal

    def land(self, key: CacheKey, flight: Flight, keep: bool = True) -> None:
        """Every flight must land, with or without an answer."""
        answer = flight.answer if keep else None
        with self._lock:
            if self._flights.get(key) is flight:
                del self._flights[key]
                rivals = self._rivals.pop(key, ())
                if answer is not None:
                    self._remove(key)
                    if not rivals or rivals == {answer.row}:
                        self._store(key, answer)
            elif answer is not None:
                # Its readers now see this row, and nothing says whether another one is older.
                if (cached := self.get(key)) is not None and cached.row != answer.row:
                    self._remove(key)
                if key in self._flights:
                    self._rivals.setdefault(key, set()).add(answer.row)
        for signal in flight.passengers:
            signal.set()

    def forget(self, key: CacheKey) -> None:
        with self._lock:
            if key in self._entries:
                self._remove(key)
            if key in self._flights:
                del self._flights[key]
                self._rivals.pop(key, None)

    def close(self) -> None:
        """Empties the cache for good."""
        with self._lock:
            self._entries.clear()
            self.max_bytes = self.size_bytes = 0

    def _store(self, key: CacheKey, cached: Cached) -> None:
        cost = _cost(key, cached)
        if cost > self.max_bytes:  # it would push out everything else, and then itself
            return
        self._entries[key] = cached
        self.size_bytes += cost
        while self.size_bytes > self.max_bytes:
            self.size_bytes -= _cost(*self._entries.popitem(last=False))

    def _remove(self, key: CacheKey) -> None:
        if (cached := self._entries.pop(key, None)) is not None:
            self.size_bytes -= _cost(key, cached)


def _cost(key: CacheKey, cached: Cached) -> int:
    return _OVERHEAD_BYTES + len(key[1]) + len(cached.row or b"")


def _empty_all() -> None:
    # Another thread may have been holding a lock, half way through a change, at the fork.
    for cache in _caches:
        cache._empty()


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
os.register_at_fork(after_in_child=_empty_all)
