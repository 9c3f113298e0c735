"""This node's copy of the eventual tables.

Everything is logged and synced before it is applied, so nothing is ever read, shipped or counted
in the vector that a crash could take back. An origin never reuses a sequence number: a node that
may have lost records becomes a new origin.
"""

import logging
from collections.abc import Iterator

import msgspec

from kvstore.ports import Callback, Volume
from kvstore.protocol import Record, encode
from kvstore.replication.durable import DurableStore, fill_store
from kvstore.replication.eventual import cells, rows
from kvstore.replication.eventual.backlog import Backlog
from kvstore.replication.eventual.rows import HEADER, Copied, Standing, Vector, Writes
from kvstore.replication.plugin import Context
from kvstore.replication.transfer import Rows
from kvstore.state import keys
from kvstore.state.catalog import Catalog
from kvstore.storage.segments import Health
from kvstore_client.sessions import advance
from kvstore_client.wire import ERA_SHIFT, SEEN_STAMP

logger = logging.getLogger(__name__)


class _Identity(Record):
    origin: int = 0
    standing: Standing = Standing.NEW


class _Summary(Record):
    stamp: int = 0
    """No applied row has a higher one."""
    vector: Vector = {}
    purged: Vector = {}
    """The positions of a session that had read every tombstone that is now gone."""
    with_cells: dict[bytes, None] = {}
    """The prefixes of the tables in which a key may have more than its plain row."""
    conflicts: int = 0


def restore(volume: Volume, stored: Iterator[tuple[bytes, bytes]], _: int, done: Callback) -> None:
    """Stamps follow the wall clock, so they need no floor."""
    summary = _Summary(vector={rows.RESTORED_ORIGIN: 1})
    source = HEADER.pack(rows.RESTORED_ORIGIN, 1, 0, 0)[: rows.CLIENT_ROW_OFFSET]

    def living() -> Iterator[tuple[bytes, bytes]]:
        for key, row in stored:
            summary.stamp = max(summary.stamp, rows.stamp_of(row))
            if len(row) > HEADER.size:
                if cells.base_of(key) != key:
                    summary.with_cells[key[: keys.DATA_PREFIX_BYTES]] = None
                yield key, source + row[rows.CLIENT_ROW_OFFSET :]

    fill_store(volume, living(), summary, done)


class Replica:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._clock = context.clock
        self._catalog = catalog
        self.backlog = Backlog()
        self.disk = disk = DurableStore(context, Writes | Copied, _Summary, self._apply)
        self.store, self.summary, self.slice = disk.store, disk.summary, disk.slice
        self.vector, self.purged = disk.summary.vector, disk.summary.purged
        self._identity = identity = msgspec.msgpack.decode(disk.note or b"\x90", type=_Identity)
        self._unbroken_through = disk.applied
        health = disk.replay()
        self._unbroken_through = disk.applied
        self.era = rows.era_of(context.settings.cluster_id)
        if health or not disk.note:
            identity.origin = self.era << ERA_SHIFT | context.random.getrandbits(ERA_SHIFT)
        if health is Health.DAMAGED:
            identity.standing = Standing.LOST
        disk.start(encode(identity))
        self.origin = identity.origin
        self.logged = dict(self.vector)
        """Like `vector`, with what is still waiting for the disk."""
        self.last_stamp = self.summary.stamp
        """Of all that is logged. So a write that a row beats is applied here before that row."""
        self.losses = 0
        self.reclaim_dropped_tables()

    @property
    def standing(self) -> Standing:
        return self._identity.standing

    @property
    def complete(self) -> bool:
        return self._identity.standing is Standing.COMPLETE

    def set_standing(self, standing: Standing) -> None:
        logger.info("the eventual tables are now %s", standing.name.lower())
        self.losses += standing is Standing.LOST
        self._identity.standing = standing
        self.disk.save_note(encode(self._identity), lambda: None)

    def now_ms(self) -> int:
        return int(self._clock.wall() * 1000)

    def reclaim_dropped_tables(self) -> None:
        self.disk.reclaim_dropped_tables(self._catalog)
        for prefix in list(self.summary.with_cells):
            if self._catalog.was_dropped(keys.number_in(prefix)):
                del self.summary.with_cells[prefix]

    def group(self, base: bytes) -> cells.Group:
        return {key[len(base) :]: row for key, row in self.store.scan(*cells.range_of(base))}

    def is_news(self, key: bytes, row: bytes) -> bool:
        """Whether a row from a peer's state should replace what is here, which may be nothing."""
        if (stored := self.store.get(key)) is not None:
            return rows.rank(row) > rows.rank(stored)
        return not was_deleted(row, self.vector, self.purged)

    def purge(self, key: bytes, row: bytes) -> None:
        """It is not logged: a crash that undoes it leaves a tombstone, which is harmless."""
        origin, sequence, stamp, _ = HEADER.unpack_from(row)
        advance(self.purged, ((origin, sequence), (SEEN_STAMP, stamp)))
        self.store.delete(key)

    def log(self, item: Writes | Copied, applied: Callback) -> None:
        if isinstance(item, Writes):
            self.logged[item.origin] = item.sequence
            stamps = [rows.stamp_of(item.rows[-1][1])]
        else:
            advance(self.logged, item.vector.items())
            stamps = [item.purged.get(SEEN_STAMP, 0), *(rows.stamp_of(r) for _, r in item.rows)]
        self.last_stamp = max(self.last_stamp, *stamps)
        self.disk.log(item, rows.size_of(item.rows), applied)

    def _apply(self, item: Writes | Copied) -> None:
        if self.disk.applied == self._unbroken_through + 1:
            self._unbroken_through += 1
        elif isinstance(item, Copied) or self.vector.get(item.origin, 0) + 1 != item.sequence:
            return  # it builds on a part of the log that has been lost
        if isinstance(item, Copied):
            self._take_copy(item)
            return
        own = self._identity.origin
        if item.origin != own and item.knew.get(own, 0) < self.vector.get(own, 0):
            self._count_conflicts(item, own)
        self._merge(item.rows)
        self.vector[item.origin] = item.sequence
        self.backlog.add(item, rows.size_of(item.rows))

    def _take_copy(self, copied: Copied) -> None:
        self._merge([(key, row) for key, row in copied.rows if self.is_news(key, row)])
        for key, header in copied.removed:
            if (self.store.get(key) or b"").startswith(header):
                self.store.delete(key)
        advance(self.vector, copied.vector.items())
        advance(self.purged, copied.purged.items())
        self.summary.stamp = max(self.summary.stamp, self.purged.get(SEEN_STAMP, 0))

    def _count_conflicts(self, item: Writes, own: int) -> None:
        """Each is counted once in the cluster, by the node whose write loses."""
        incoming = dict(item.rows)
        for key, row in incoming.items():
            stored = self.store.get(key)
            if stored is None or cells.base_of(key) != key or rows.includes(item.knew, stored):
                continue
            stamp, origin = rows.rank(stored)
            self.summary.conflicts += origin == own and (stamp, origin) < rows.rank(row)

    def _merge(self, incoming: Rows) -> None:
        store, highest = self.store, self.summary.stamp
        prefix, dropped = b"-", False
        for key, row in incoming:
            if not key.startswith(prefix):
                prefix = key[: keys.DATA_PREFIX_BYTES]
                dropped = self._catalog.was_dropped(keys.number_in(prefix))
            if dropped:
                continue
            if key.find(cells.SEPARATOR, keys.DATA_PREFIX_BYTES) > 0:
                self.summary.with_cells[prefix] = None
            origin, _, stamp, _ = HEADER.unpack_from(row)
            if stamp > highest:  # it beats every stored row, so there is no need to look
                highest = stamp
            elif (stored := store.get(key)) is not None and rows.rank(stored) > (stamp, origin):
                continue
            store.put(key, row)
        self.summary.stamp = highest


def was_deleted(row: bytes, vector: Vector, purged: Vector) -> bool:
    """Of a row that a replica lacks: whether it had the row, and then a tombstone that has gone."""
    return rows.includes(vector, row) and rows.stamp_of(row) <= purged.get(SEEN_STAMP, 0)
