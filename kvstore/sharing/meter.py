"""How many bytes an engine holds under chosen prefixes, and giving deleted bytes back to the disk.

A meter stands between a mode and its engine. A prefix is counted once, a little each tick, from a
scan that sees one moment. Every write from that moment on reads the row that it replaces, so the
sum is exact. Rows under other prefixes cost nothing.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kvstore.ports import Callback, Engine, KeyRange, Volume
from kvstore.state import keys
from kvstore.state.keys import DATA_PREFIX_BYTES
from kvstore_client.limits import KIB, MIB

_COUNTED_BYTES_PER_TICK = 2 * MIB
_ROW_COST_BYTES = 1 * KIB  # a row takes as long to count as so many bytes
_MOST_REPLACED_BYTES = 64 * MIB
_LARGE_ROW_BYTES = 16 * KIB
_OWNED_KINDS = (keys.DATA, keys.TOPIC, keys.WORKFLOW, keys.IDEMPOTENCY)


class MeteredEngine:
    def __init__(self, engine: Engine, meter: "Meter", volume: str) -> None:
        self._engine, self._meter, self.volume = engine, meter, volume
        self.get, self.scan = engine.get, engine.scan
        self.sizes: dict[bytes, int] = {}
        """Of the prefixes whose counting has begun."""
        self._uncounted: dict[bytes, None] = {}
        self._counting: tuple[bytes, Iterator[tuple[bytes, bytes]]] | None = None
        self._freed: dict[bytes, KeyRange] = {}
        self._compacting = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def write(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange] = ()) -> None:
        if self._meter.prefixes:
            self._measure(rows, dropped)
        if self._meter.short_of_space:
            self._note_freed(rows)
        for low, high in dropped:
            self._widen_freed(low, high)
        self._engine.write(rows, dropped)

    def close(self, done: Callback) -> None:
        self._counting, self._freed = None, {}
        self._meter.engines.remove(self)
        self._engine.close(done)

    def follow(self, prefixes: Collection[bytes]) -> None:
        self.sizes = {prefix: size for prefix, size in self.sizes.items() if prefix in prefixes}
        self._uncounted = {prefix: None for prefix in prefixes if prefix not in self.sizes}
        if self._counting is not None and self._counting[0] not in prefixes:
            self._counting = None

    def is_counting(self, prefix: bytes) -> bool:
        return prefix in self._uncounted or (self._counting or [None])[0] == prefix

    def count_some(self) -> None:
        budget_bytes = _COUNTED_BYTES_PER_TICK
        while budget_bytes > 0 and (self._counting or self._uncounted):
            if self._counting is None:
                prefix = self._uncounted.popitem()[0]
                self.sizes[prefix] = 0
                rows = self.scan(*keys.of_owner(prefix[:1], keys.number_in(prefix)))
                self._counting = (prefix, rows)
                budget_bytes -= 16 * _ROW_COST_BYTES
            prefix, rows = self._counting
            for key, row in rows:
                self.sizes[prefix] += len(key) + len(row)
                budget_bytes -= len(row) + _ROW_COST_BYTES
                if budget_bytes <= 0:
                    return
            self._counting = None

    def reclaim(self) -> None:
        """An engine frees deleted rows as new ones push them down, and now none are coming."""
        if self._freed and not self._compacting:
            ranges, self._freed, self._compacting = list(self._freed.values()), {}, True

            def compacted() -> None:
                self._compacting = False

            self._engine.compact(ranges, compacted)

    def _measure(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange]) -> None:
        sizes, get, read_bytes = self.sizes, self.get, 0
        for key, row in rows.items():
            prefix = key[:DATA_PREFIX_BYTES]
            if prefix in sizes:
                old = get(key) or b""
                sizes[prefix] += (len(key) + len(row) if row else 0) - (
                    len(key) + len(old) if old else 0
                )
                read_bytes += len(old)
                # Tiny writes can replace gigabytes, which must not all be read in one turn.
                if read_bytes > _MOST_REPLACED_BYTES and len(old) > _LARGE_ROW_BYTES:
                    self._count_again(prefix)
            elif prefix[:1] == keys.TOPIC_NAME:
                self._meter.topics_changed = True
        for low, _ in dropped:  # none spans two prefixes
            self._count_again(low[:DATA_PREFIX_BYTES])

    def _count_again(self, prefix: bytes) -> None:
        if self.sizes.pop(prefix, None) is not None:
            self._uncounted[prefix] = None
            if self._counting is not None and self._counting[0] == prefix:
                self._counting = None

    def _note_freed(self, rows: Mapping[bytes, bytes]) -> None:
        """Any row may be a deletion, since some modes store one as a tombstone."""
        for key in rows:
            if key[:1] in _OWNED_KINDS:
                self._widen_freed(key, key + b"\0")

    def _widen_freed(self, low: bytes, high: bytes) -> None:
        # While there is room, one range for each kind of row keeps this small.
        name = low[: DATA_PREFIX_BYTES if self._meter.short_of_space else 1]
        lowest, highest = self._freed.get(name, (low, high))
        self._freed[name] = (min(lowest, low), max(highest, high))


class Meter:
    def __init__(self) -> None:
        self.engines: list[MeteredEngine] = []
        self.prefixes: Collection[bytes] = ()
        self.topics_changed = False
        self.short_of_space = False

    def watching(self, name: str, volume: Volume) -> Volume:
        return _MeteredVolume(self, name, volume)

    def follow(self, prefixes: Collection[bytes]) -> None:
        self.prefixes, self.topics_changed = prefixes, False
        for engine in self.engines:
            engine.follow(prefixes)

    def size_bytes(self, prefixes: list[bytes]) -> int:
        """While a volume takes a snapshot in, it has two engines that hold the same data."""
        by_volume: dict[str, int] = {}
        for engine in self.engines:
            size_bytes = sum([engine.sizes.get(prefix, 0) for prefix in prefixes])
            by_volume[engine.volume] = max(by_volume.get(engine.volume, 0), size_bytes)
        return sum(by_volume.values())

    def is_counting(self, prefixes: list[bytes]) -> bool:
        return any(engine.is_counting(prefix) for engine in self.engines for prefix in prefixes)


class _MeteredVolume:
    def __init__(self, meter: Meter, name: str, volume: Volume) -> None:
        self._meter, self._name, self._volume = meter, name, volume
        self.run, self.write = volume.run, volume.write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._volume, name)

    def open_engine(self, name: str) -> Engine:
        engine = MeteredEngine(self._volume.open_engine(name), self._meter, self._name)
        engine.follow(self._meter.prefixes)
        self._meter.engines.append(engine)
        return engine
