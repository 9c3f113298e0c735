"""Each table's recent changes, for watchers.

Every node keeps them, in memory, so a watch resumes on a new leader. When they outgrow their
budget the busiest table loses its oldest, so one table's traffic never costs another's watchers.
"""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from kvstore.protocol import encode
from kvstore.state import keys
from kvstore.state.core import Change

_OVERHEAD_BYTES = 200  # Python's own cost for one entry

# Watchers that keep up all ask for the same few entries.
_decode = functools.lru_cache(maxsize=4)(msgspec.msgpack.Decoder(list[Change]).decode)


@dataclass(slots=True)
class _TableHistory:
    floor: int
    """Every change after this revision is here."""
    entries: deque[tuple[int, bytes]] = field(default_factory=deque)
    """Each log entry's last revision and its changes, which cost writers less kept encoded."""
    size_bytes: int = 0


class History:
    def __init__(self, max_bytes: int, revision: int) -> None:
        self._max_bytes = max_bytes
        self._first_revision = revision
        self._tables: dict[bytes, _TableHistory] = {}
        self._size_bytes = 0

    def record(self, changes: list[Change]) -> dict[bytes, list[Change]]:
        """Returns the changes by their table's prefix."""
        by_table = _by_table(changes)
        for prefix, own in by_table.items():
            table = self._tables.get(prefix)
            if table is None:
                table = self._tables[prefix] = _TableHistory(self._first_revision)
            encoded = encode(own)
            size_bytes = len(encoded) + _OVERHEAD_BYTES
            table.entries.append((own[-1][2], encoded))
            table.size_bytes += size_bytes
            self._size_bytes += size_bytes
        if self._size_bytes > self._max_bytes:
            self._trim()
        return by_table

    def floor(self, prefix: bytes) -> int:
        table = self._tables.get(prefix)
        return self._first_revision if table is None else table.floor

    def after(self, prefix: bytes, revision: int) -> Iterator[Change]:
        table = self._tables.get(prefix)
        if table is not None:
            first = bisect.bisect_right(table.entries, revision, key=lambda entry: entry[0])
            for index in range(first, len(table.entries)):
                changes = _decode(table.entries[index][1])
                yield from (change for change in changes if change[2] > revision)

    def _trim(self) -> None:
        # A little further than needed, so that the search for the largest is seldom made.
        target_bytes = self._max_bytes * 15 // 16
        while self._size_bytes > target_bytes:
            table = max(self._tables.values(), key=lambda table: table.size_bytes)
            half_bytes = table.size_bytes // 2
            while table.size_bytes > half_bytes and self._size_bytes > target_bytes:
                table.floor, encoded = table.entries.popleft()
                size_bytes = len(encoded) + _OVERHEAD_BYTES
                table.size_bytes -= size_bytes
                self._size_bytes -= size_bytes


def _by_table(changes: list[Change]) -> dict[bytes, list[Change]]:
    changed = [change[0] for change in changes]
    prefix = min(changed, default=b"")[: keys.DATA_PREFIX_BYTES]
    if changed and max(changed).startswith(prefix):
        return {prefix: changes}  # the usual case, found without a Python call for each change
    by_table: dict[bytes, list[Change]] = {}
    for prefix, group in itertools.groupby(changes, _prefix_of):
        by_table.setdefault(prefix, []).extend(group)
    return by_table


def _prefix_of(change: Change) -> bytes:
    return change[0][: keys.DATA_PREFIX_BYTES]
