"""Rows, revisions and expiry.

Every row starts with its revision and its deadline in cluster time, or its lease. A key is present
until an entry whose time has passed its deadline is applied: expiry is a write like any other.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from kvstore.protocol import Record, encode
from kvstore.state import keys
from kvstore.state.attachments import Attachments
from kvstore.state.catalog import Caller, Catalog, Table
from kvstore.state.effort import LEASED_KEY_BYTES, SHARE_BYTES
from kvstore.state.locks import Locks
from kvstore.state.records import Records
from kvstore.storage.store import Store
from kvstore_client import limits
from kvstore_client.errors import Throttled
from kvstore_client.wire import LEASED, ROW_HEADER

Change = tuple[bytes, bytes, int]
"""A key in the store, its new row or nothing if it was deleted, and the revision."""
GroupId = tuple[int, int]
"""A topic's id, and that of one of its groups."""
OnTimer = Callable[["State", bytes, int], int]
"""Given a timer's key and time. Returns how many rows' worth of further work it did."""

MOST_REWRITTEN_BYTES = 32 * limits.MIB

_DATA = keys.DATA[0]
_MOST_EXPIRIES_PER_ENTRY = 1000
_EXPIRY_END = keys.of_kind(keys.EXPIRY)[1]


class Answer(NamedTuple):
    """What became of a command that the coordinator sent."""

    subject: bytes
    topic_id: int
    message_id: int
    kind: Literal["done", "refused", "dead"]
    held_before: bool
    """Whether a service had the command before the delivery that this answers."""
    value: bytes = b""
    error: str = ""


class Position(Record):
    """The last entry applied, and the counter that it left."""

    index: int = 0
    term: int = 0
    time_ms: int = 1
    revision: int = 0


class State:
    def __init__(self, store: Store) -> None:
        self.catalog = Catalog()
        self.changes: list[Change] = []
        """What the current entry has done to tables so far."""
        self.readied: dict[GroupId, None] = {}
        """The groups to whose queues it has added."""
        self.rewritten_bytes = 0
        """How much the current entry has stored that it did not itself carry."""
        self.examined_bytes = 0
        """How much of the stored rows it has read for the current namespace: see effort.py."""
        self.answers: list[Answer] = []
        """For the coordinator, which takes them after each command."""
        self.settled_workflows: list[bytes] = []
        """Those that the current entry has finished, or left in need of attention."""
        self.before_change: Callable[[bytes, int], None] | None = None
        """Told each key and revision while the old row can still be read. It only looks."""
        self.load(store)

    def load(self, store: Store) -> None:
        self.store = store
        self.records = Records(store)
        self.locks = Locks(store)
        self.attachments = Attachments(store)
        self.position = read_position(store)
        self.catalog.load(store)
        self.next_deadline_ms: float = 0
        """No row expires before this."""

    def commit(self) -> None:
        """Only between entries."""
        self.store.commit(encode(self.position))

    def examine(self, key: bytes) -> bytes | None:
        row = self.store.get(key)
        if row is not None:
            self.examined_bytes += len(row)
        return row

    def new_revision(self) -> int:
        self.position.revision += 1
        return self.position.revision

    def deadline(self, ttl_ms: int) -> int:
        # The entry's time is rounded down, and a deadline must not come early.
        return self.position.time_ms + ttl_ms + 1 if ttl_ms else 0

    def allow_rewriting(self, size_bytes: int) -> None:
        if self.rewritten_bytes + size_bytes > MOST_REWRITTEN_BYTES:
            limit = limits.size_text(MOST_REWRITTEN_BYTES)
            raise Throttled(f"at most {limit} of stored values can be rewritten at once; try again")
        self.rewritten_bytes += size_bytes

    def write(self, key: bytes, value: bytes | None, revision: int, deadline_ms: int = 0) -> None:
        """Every change to a row goes through here. None deletes."""
        if deadline_ms or value is None:
            self._reindex(key, deadline_ms)
        elif key[: keys.DATA_PREFIX_BYTES] in self.attachments.tables:
            self.attachments.move(key, 0)
        row = b"" if value is None else ROW_HEADER.pack(revision, deadline_ms) + value
        if key[0] == _DATA:
            self.changes.append((key, row, revision))
            if self.before_change is not None:
                self.before_change(key, revision)
            if value is None:
                self.store.put(_deletion_key(key), keys.number(revision))
        self.store.put(key, row)

    def changed_since(self, key: bytes, revision: int) -> bool:
        """For an absent key, a deletion of another with the same hash makes this true too."""
        row = self.store.get(key) or self.store.get(_deletion_key(key))
        return row is not None and int.from_bytes(row[:8]) > revision

    def end_lease(self, lease_id: int) -> None:
        """Its keys go with it, under one revision."""
        revision = self.new_revision()
        for key in self.attachments.keys_of(lease_id):
            self.examined_bytes += LEASED_KEY_BYTES
            if self._was_dropped(key):
                self.attachments.move(key, 0)
            else:
                self._delete_unless_locked(key, LEASED | lease_id, revision)
        self.write(keys.LEASE + keys.number(lease_id), None, revision)

    def set_timer(self, key: bytes, time_ms: int) -> None:
        """It cannot be cancelled: whoever handles its kind of key ignores one that is stale."""
        self.store.put(_expiry_key(time_ms, key), b"\0")
        self.next_deadline_ms = min(self.next_deadline_ms, time_ms)

    def expire(self, timers: Mapping[bytes, OnTimer]) -> None:
        now_ms = self.position.time_ms
        if now_ms < self.next_deadline_ms:
            return
        # Starting from the known bound skips the engine's tombstones of earlier expiries.
        index = self.store.scan(_expiry_key(int(self.next_deadline_ms), b""), _EXPIRY_END)
        self.next_deadline_ms, budget = math.inf, _MOST_EXPIRIES_PER_ENTRY
        for index_key, _ in index:
            deadline_ms = keys.number_in(index_key)
            if deadline_ms > now_ms or budget <= 0 or self.examined_bytes > SHARE_BYTES:
                self.next_deadline_ms = min(self.next_deadline_ms, deadline_ms)
                return
            self.store.delete(index_key)
            key = index_key[9:]
            if key[:1] == keys.LEASE:
                budget -= 1 + self.attachments.count(keys.number_in(key))
                self.end_lease(keys.number_in(key))
            elif key[:1] in timers:
                budget -= 1 + timers[key[:1]](self, key, deadline_ms)
                if self.rewritten_bytes > MOST_REWRITTEN_BYTES:
                    budget = 0
            else:
                self._delete_if_due(key, deadline_ms, self.new_revision())
                budget -= 1

    def expire_overdue(self) -> None:
        """Deletes the rows whose expiry was put off by locks that have since been freed."""
        for index_key, row in list(self.store.scan(*keys.of_kind(keys.OVERDUE))):
            key, deadline_ms = index_key[1:], int.from_bytes(row)
            if not self.locks.covers(key):
                self.store.delete(index_key)
                self._delete_if_due(key, deadline_ms, self.new_revision())

    def _delete_if_due(self, key: bytes, deadline_ms: int, revision: int) -> None:
        # A plain put reads nothing, so it leaves its key's old expiry in the index.
        if not self._was_dropped(key) and self._deadline_now(key) == deadline_ms:
            self._delete_unless_locked(key, deadline_ms, revision)

    def _delete_unless_locked(self, key: bytes, deadline_ms: int, revision: int) -> None:
        if self.locks.held and self.locks.covers(key):
            self.store.put(keys.OVERDUE + key, keys.number(deadline_ms))
        else:
            self.write(key, None, revision)

    def _was_dropped(self, key: bytes) -> bool:
        return key[0] == _DATA and self.catalog.was_dropped(keys.number_in(key))

    def _deadline_now(self, key: bytes) -> int:
        """Reads the row only if it is on no lease."""
        lease_id = self.attachments.lease_of(key)
        return LEASED | lease_id if lease_id else deadline_of(self.examine(key))

    def _reindex(self, key: bytes, deadline_ms: int) -> None:
        previous_ms = self._deadline_now(key)
        if previous_ms == deadline_ms:
            return
        if (previous_ms | deadline_ms) & LEASED:
            self.attachments.move(key, deadline_ms ^ LEASED if deadline_ms & LEASED else 0)
        if 0 < previous_ms < LEASED:
            self.store.delete(_expiry_key(previous_ms, key))
        if 0 < deadline_ms < LEASED:
            self.set_timer(key, deadline_ms)


@dataclass(slots=True)
class Call:
    """What a verb's handler is given beside its operation."""

    state: State
    caller: Caller
    table: Table | None
    prefix: bytes
    """What the table's keys start with in the store."""
    found: dict[str, Any] = field(default_factory=dict)
    """What the batch's earlier operations looked up by name, for a verb that cannot change it."""


def read_position(store: Store) -> Position:
    stored = store.position()
    return msgspec.msgpack.decode(stored, type=Position) if stored else Position()


def deadline_of(row: bytes | None) -> int:
    return 0 if row is None else int(ROW_HEADER.unpack_from(row)[1])


def _expiry_key(deadline_ms: int, key: bytes) -> bytes:
    return keys.EXPIRY + keys.number(deadline_ms) + key


def _deletion_key(key: bytes) -> bytes:
    return keys.DELETION + (zlib.crc32(key) & 0xFFFF).to_bytes(2)
