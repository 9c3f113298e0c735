"""The DNS-like cache of eventual tables: rows and misses, each with an expiry, bounded in bytes.

A fetch takes a ticket before it is sent and may fill the cache only while that ticket stands.
A write voids the ticket, so a slow reply can never hide the client's own write.
"""

import os
import threading
import weakref
from collections import OrderedDict
from typing import NamedTuple

_OVERHEAD_BYTES = 300  # Python's own cost for one cached key

CacheKey = tuple[object, bytes]


class Cached(NamedTuple):
    expires_at: float
    fetched_at: float
    row: bytes | None


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._empty()
        _caches.add(self)

    def _empty(self) -> None:
        self._lock = threading.Lock()
        # Oldest first. A ticket is an entry that has already expired.
        self._entries: OrderedDict[CacheKey, Cached] = OrderedDict()
        self.size_bytes = 0

    def fresh(self, key: CacheKey, now: float) -> Cached | None:
        cached = self._entries.get(key)
        return cached if cached is not None and now < cached.expires_at else None

    def ticket(self, key: CacheKey, now: float) -> Cached:
        with self._lock:
            # An expired entry serves as the ticket: concurrent fetches then share it.
            return self._entries.get(key) or self._store(key, Cached(now, now, None))

    def fill(self, key: CacheKey, ticket: Cached, answer: Cached) -> None:
        with self._lock:
            current = self._entries.get(key)
            if current is ticket:
                self._remove(key)
                self._store(key, answer)
            elif current is not None and (_is_ticket(current) or current.row != answer.row):
                # The caller has now seen `answer`, and the other one may be older.
                self._remove(key)

    def forget(self, key: CacheKey) -> None:
        with self._lock:
            if key in self._entries:
                self._remove(key)

    def close(self) -> None:
        """Empties the cache for good."""
        with self._lock:
            self._entries.clear()
            self._max_bytes = self.size_bytes = 0

    def _store(self, key: CacheKey, cached: Cached) -> Cached:
        cost = _cost(key, cached)
        if cost > self._max_bytes:  # it would push out everything else, and then itself
            return cached
        self._entries[key] = cached
        self.size_bytes += cost
        while self.size_bytes > self._max_bytes:
            self.size_bytes -= _cost(*self._entries.popitem(last=False))
        return cached

    def _remove(self, key: CacheKey) -> None:
        self.size_bytes -= _cost(key, self._entries.pop(key))


def _is_ticket(cached: Cached) -> bool:
    return cached.expires_at == cached.fetched_at


def _cost(key: CacheKey, cached: Cached) -> int:
    return _OVERHEAD_BYTES + len(key[1]) + len(cached.row or b"")


def _empty_all() -> None:
    # Another thread may have been holding a lock, half way through a change, at the fork.
    for cache in _caches:
        cache._empty()


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
os.register_at_fork(after_in_child=_empty_all)
