"""A bounded write-back cache over an engine.

Changes reach the engine only in `commit`, in one batch with the log position that they bring the
data to. So whatever a crash leaves behind, the position says exactly where replay must start.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Protocol
from weakref import WeakKeyDictionary

from kvstore.ports import Engine, KeyRange
from kvstore.settings import Tuning

Rows = Iterator[tuple[bytes, bytes]]

POSITION_KEY = b"@"
EVERYTHING: KeyRange = (b"", b"\xff")

_ABSENT = b""
_OVERHEAD_BYTES = 150  # Python's own cost for one cached row
_WRITE_BACK_BYTES = 1024 * 1024
_LEAST_AHEAD, _MOST_AHEAD = 16, 64
_LARGE_BYTES = 16 * 1024


class Observer(Protocol):
    def on_commit(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange]) -> None: ...


class Store:
    def __init__(self, engine: Engine, tuning: Tuning) -> None:
        self.engine = engine
        self.observers: WeakKeyDictionary[Observer, None] = WeakKeyDictionary()
        self._generation_bytes = tuning.cache_bytes // 2
        self._write_back_rows = tuning.write_back_rows
        self._dirty: dict[bytes, bytes] = {}
        self._dirty_bytes = 0
        self._inserted: set[bytes] = set()
        self._dropped: list[KeyRange] = []
        # Two generations approximate least-recently-used at the price of one dict lookup.
        self._young: dict[bytes, bytes] = {}
        self._old: dict[bytes, bytes] = {}
        self._young_bytes = 0

    def get(self, key: bytes) -> bytes | None:
        row = self._young.get(key)
        if row is None:
            row = self._dirty.get(key)
            if row is None:
                row = self._old.get(key)
            if row is None:
                row = self.engine.get(key) or _ABSENT
            self._young[key] = row
            self._count(len(key) + len(row) + _OVERHEAD_BYTES)
        return row or None

    def reading_ahead(self, prefix: bytes, keys: Sequence[bytes]) -> Iterable[bytes]:
        """The same keys. As they are taken, the rows of those that come next are cached."""
        if len(keys) < _LEAST_AHEAD:
            return keys
        waves = (keys[at : at + _MOST_AHEAD] for at in range(0, len(keys), _MOST_AHEAD))
        return chain.from_iterable(self._cache_rows(prefix, wave) for wave in waves)

    def _cache_rows(self, prefix: bytes, keys: Sequence[bytes]) -> Sequence[bytes]:
        young, old, dirty = self._young, self._old, self._dirty
        missing = [
            whole
            for key in keys
            if (whole := prefix + key) not in young and whole not in old and whole not in dirty
        ]
        # An answer holds few large rows, so if the first is one the rest may not be wanted.
        if len(missing) >= _LEAST_AHEAD and len(self.get(missing.pop(0)) or b"") < _LARGE_BYTES:
            for key, row in zip(missing, self.engine.get_many(missing), strict=True):
                self._young[key] = row = row or _ABSENT
                self._count(len(key) + len(row) + _OVERHEAD_BYTES)
        return keys

    def put(self, key: bytes, row: bytes) -> None:
        self._dirty[key] = self._young[key] = row
        self._dirty_bytes += len(key) + len(row)

    def insert(self, key: bytes, row: bytes) -> None:
        """For a key that is absent. If it goes again before the next commit, it costs nothing."""
        if key not in self._dirty:  # or else the engine has yet to hear of its deletion
            self._inserted.add(key)
        self.put(key, row)

    def delete(self, key: bytes) -> None:
        if key in self._inserted:
            self._inserted.remove(key)
            self._dirty_bytes -= len(key) + len(self._dirty.pop(key))
            self._young.pop(key, None)
            self._old.pop(key, None)
        else:
            self.put(key, _ABSENT)

    def drop_range(self, keys: KeyRange) -> None:
        """Reclaims keys that will never be read again. Until then they may still be seen."""
        self._dropped.append(keys)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Rows:
        """The rows with `low <= key < high`, as they are at this call."""
        stored = self.engine.scan(low, high, reverse)
        changes = [pair for pair in self._dirty.items() if low <= pair[0] < high]
        return overlay(stored, sorted(changes, reverse=reverse), reverse) if changes else stored

    @property
    def changed(self) -> bool:
        return bool(self._dirty or self._dropped)

    @property
    def full(self) -> bool:
        return len(self._dirty) >= self._write_back_rows or self._dirty_bytes >= _WRITE_BACK_BYTES

    def commit(self, position: bytes) -> None:
        self._dirty[POSITION_KEY] = position
        self.engine.write(self._dirty, self._dropped)
        for observer in self.observers:
            observer.on_commit(self._dirty, self._dropped)
        self._count(self._dirty_bytes + len(self._dirty) * _OVERHEAD_BYTES)
        self._dirty, self._dirty_bytes, self._dropped = {}, 0, []
        self._inserted.clear()

    def position(self) -> bytes | None:
        return self.engine.get(POSITION_KEY)

    def _count(self, size_bytes: int) -> None:
        self._young_bytes += size_bytes
        if self._young_bytes > self._generation_bytes:
            self._old, self._young, self._young_bytes = self._young, {}, 0


def overlay(rows: Rows, changes: Iterable[tuple[bytes, bytes | None]], reverse: bool) -> Rows:
    """The rows with the changes made to them. Both are in order, and an empty change deletes."""
    previous = None
    for key, row in heapq.merge(changes, rows, key=itemgetter(0), reverse=reverse):
        if row and key != previous:  # of equal keys, the change comes first
            yield key, row
        previous = key
