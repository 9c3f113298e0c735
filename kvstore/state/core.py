"""Rows, revisions and expiry.

Every row starts with its revision and its deadline in cluster time. A key is present until an
entry whose time has passed its deadline is applied: expiry is a write like any other.
"""

import math
from dataclasses import dataclass

import msgspec

from kvstore.protocol import Record, encode
from kvstore.state import keys
from kvstore.state.catalog import Caller, Catalog, Table
from kvstore.storage.store import Store
from kvstore_client.wire import ROW_HEADER

_MOST_EXPIRIES_PER_ENTRY = 1000
_EXPIRY_END = keys.of_kind(keys.EXPIRY)[1]


class Position(Record):
    """The last entry applied, and the counter that it left."""

    index: int = 0
    term: int = 0
    time_ms: int = 1
    revision: int = 0


class State:
    def __init__(self, store: Store) -> None:
        self.catalog = Catalog()
        self.load(store)

    def load(self, store: Store) -> None:
        self.store = store
        self.position = read_position(store)
        self.catalog.load(store)
        self.next_deadline_ms: float = 0
        """No row expires before this."""

    def commit(self) -> None:
        """Only between entries."""
        self.store.commit(encode(self.position))

    def new_revision(self) -> int:
        self.position.revision += 1
        return self.position.revision

    def deadline(self, ttl_ms: int) -> int:
        # The entry's time is rounded down, and a deadline must not come early.
        return self.position.time_ms + ttl_ms + 1 if ttl_ms else 0

    def write(self, key: bytes, value: bytes | None, revision: int, deadline_ms: int = 0) -> None:
        """Every change to a row goes through here. None deletes."""
        if deadline_ms:
            self._index_deadline(key, deadline_ms)
        if value is None:
            self.store.delete(key)
        else:
            self.store.put(key, ROW_HEADER.pack(revision, deadline_ms) + value)

    def expire(self) -> None:
        now_ms = self.position.time_ms
        if now_ms < self.next_deadline_ms:
            return
        # Starting from the known bound skips the engine's tombstones of earlier expiries.
        index = self.store.scan(_expiry_key(int(self.next_deadline_ms), b""), _EXPIRY_END)
        self.next_deadline_ms = math.inf
        for count, (index_key, _) in enumerate(index):
            deadline_ms = keys.number_in(index_key)
            if deadline_ms > now_ms or count == _MOST_EXPIRIES_PER_ENTRY:
                self.next_deadline_ms = deadline_ms
                return
            self.store.delete(index_key)
            key = index_key[9:]
            dropped = key[:1] == keys.DATA and self.catalog.was_dropped(keys.number_in(key))
            # A plain put or delete reads nothing, so it leaves its key's old index row behind.
            if not dropped and deadline_of(self.store.get(key)) == deadline_ms:
                self.write(key, None, self.new_revision())

    def _index_deadline(self, key: bytes, deadline_ms: int) -> None:
        previous_ms = deadline_of(self.store.get(key))
        if previous_ms != deadline_ms:
            if previous_ms:
                self.store.delete(_expiry_key(previous_ms, key))
            self.store.put(_expiry_key(deadline_ms, key), b"\0")
            self.next_deadline_ms = min(self.next_deadline_ms, deadline_ms)


@dataclass(slots=True)
class Call:
    """What a verb's handler is given beside its operation."""

    state: State
    caller: Caller
    table: Table | None
    prefix: bytes
    """What the table's keys start with in the store."""


def read_position(store: Store) -> Position:
    stored = store.position()
    return msgspec.msgpack.decode(stored, type=Position) if stored else Position()


def deadline_of(row: bytes | None) -> int:
    return 0 if row is None else int(ROW_HEADER.unpack_from(row)[1])


def _expiry_key(deadline_ms: int, key: bytes) -> bytes:
    return keys.EXPIRY + keys.number(deadline_ms) + key
