"""What prepared transactions have locked. Each has one stored row, which this indexes.

Nobody waits for a lock: a writer that meets one is refused, so there can be no deadlock. Readers
pass, and see the rows as they were before the prepared transaction.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

import msgspec

from kvstore.protocol import Record, encode
from kvstore.state import keys
from kvstore.storage.store import Store
from kvstore_client.errors import Contention, Throttled

MOST_KEYS_PER_NAMESPACE = 100_000
MOST_RANGES_PER_TABLE = 256


class Locked(Record):
    namespace_id: int
    written: list[bytes]
    read: list[bytes]
    ranges: list[tuple[bytes, bytes]]
    topics: list[int]

    @property
    def count(self) -> int:
        return len(self.written) + len(self.read) + len(self.ranges)


_decode = msgspec.msgpack.Decoder(Locked).decode


class Locks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.held: dict[bytes, Locked] = {}
        """By branch id. While it is empty there is nothing to ask."""
        self._written: set[bytes] = set()
        self._readers: Counter[bytes] = Counter()
        self._ranges: dict[int, list[tuple[bytes, bytes]]] = {}
        self._counts: Counter[int] = Counter()
        for key, row in store.scan(*keys.of_kind(keys.LOCKED)):
            self._index(key[1:], _decode(row))

    def covers(self, key: bytes) -> bool:
        if key in self._written or key in self._readers:
            return True
        ranges = self._ranges.get(keys.number_in(key), ()) if key[:1] == keys.DATA else ()
        return any(low <= key < high for low, high in ranges)

    def require_free(self, written: Iterable[bytes]) -> None:
        if any(map(self.covers, written)):
            raise Contention("a prepared transaction has locked the key until its decision")

    def require_table_unused(self, table_id: int) -> None:
        prefix = keys.DATA + keys.number(table_id)
        used = (key.startswith(prefix) for each in (self._written, self._readers) for key in each)
        if table_id in self._ranges or any(used):
            raise Contention("a prepared transaction is using the table until its decision")

    def require_topic_unused(self, topic_id: int) -> None:
        if any(topic_id in locked.topics for locked in self.held.values()):
            raise Contention("a prepared transaction is using the topic until its decision")

    def require_grantable(self, wanted: Locked) -> None:
        """Its writes have met `require_free` already, like anyone's."""
        written = sorted(self._written) if wanted.ranges else []
        if not self._written.isdisjoint(wanted.read) or any(
            bisect_left(written, low) < bisect_left(written, high) for low, high in wanted.ranges
        ):
            raise Contention("a prepared transaction will write what this one has read")
        if self._counts[wanted.namespace_id] + wanted.count > MOST_KEYS_PER_NAMESPACE:
            raise Throttled(f"a namespace can keep at most {MOST_KEYS_PER_NAMESPACE} keys locked")
        for table_id, count in Counter(keys.number_in(low) for low, _ in wanted.ranges).items():
            if len(self._ranges.get(table_id, ())) + count > MOST_RANGES_PER_TABLE:
                raise Throttled(f"at most {MOST_RANGES_PER_TABLE} scans of a table can be locked")

    def take(self, xid: bytes, locked: Locked) -> None:
        self._store.put(keys.LOCKED + xid, encode(locked))
        self._index(xid, locked)

    def free(self, xid: bytes) -> None:
        locked = self.held.pop(xid)
        self._store.delete(keys.LOCKED + xid)
        self._counts[locked.namespace_id] -= locked.count
        self._written.difference_update(locked.written)
        for key in locked.read:
            self._readers[key] -= 1
            if not self._readers[key]:
                del self._readers[key]
        for low, high in locked.ranges:
            ranges = self._ranges[keys.number_in(low)]
            ranges.remove((low, high))
            if not ranges:
                del self._ranges[keys.number_in(low)]

    def _index(self, xid: bytes, locked: Locked) -> None:
        self.held[xid] = locked
        self._counts[locked.namespace_id] += locked.count
        self._written.update(locked.written)
        self._readers.update(locked.read)
        for low, high in locked.ranges:
            self._ranges.setdefault(keys.number_in(low), []).append((low, high))
