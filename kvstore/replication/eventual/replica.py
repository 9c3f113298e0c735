"""This node's copy of the eventual tables.

Everything is logged and synced before it is applied, so nothing is ever read, shipped or counted
in the vector that a crash could take back. An origin never reuses a sequence number: a node that
may have lost records becomes a new origin.
"""

import logging

import msgspec

from kvstore.ports import Callback, Damaged, StorageError
from kvstore.protocol import Record, encode
from kvstore.replication.eventual import rows
from kvstore.replication.eventual.backlog import Backlog
from kvstore.replication.eventual.rows import HEADER, Copied, Vector, Writes
from kvstore.replication.plugin import Context
from kvstore.replication.transfer import NO_PEER_TO_REPAIR_FROM, Rows, Source
from kvstore.state import keys
from kvstore.state.catalog import Catalog
from kvstore.storage.segments import Health, Recovery, SegmentFiles
from kvstore.storage.store import Store
from kvstore.storage.wal import WriteAheadLog

logger = logging.getLogger(__name__)

_ENGINE = "engine"


class _Identity(Record):
    origin: int = 0
    incomplete: bool = False
    """Set from a loss of data until the node has caught up with a peer."""


class _Position(Record):
    item: int = 0
    """How many items of the log have been applied."""
    stamp: int = 0
    """No applied row has a higher one."""
    vector: Vector = {}


_decode_items = msgspec.msgpack.Decoder(list[tuple[int, Writes | Copied]]).decode
_decode_vector = msgspec.msgpack.Decoder(Vector).decode


class Replica:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._tuning = tuning = context.settings.tuning
        self.backlog = Backlog(tuning.retention_bytes)
        self.unsynced_bytes = self._unflushed_bytes = 0
        self._flushing = False
        files = SegmentFiles(context.volume, context.random, tuning.segment_bytes)
        self._wal = WriteAheadLog(files, context.volume, context.clock)
        self._recover(files.recover())
        files.start(encode(self._identity))
        self.origin = self._identity.origin
        self.logged = dict(self.vector)
        """Like `vector`, with what is still waiting for the disk."""
        self.last_stamp = self._position.stamp
        self.reclaim_dropped_tables()

    @property
    def vector(self) -> Vector:
        return self._position.vector

    @property
    def incomplete(self) -> bool:
        return self._identity.incomplete

    def _recover(self, recovery: Recovery) -> None:
        note = recovery.note
        self._identity = msgspec.msgpack.decode(note, type=_Identity) if note else _Identity()
        alone, volume = not self._context.settings.peers, self._context.volume
        try:
            engine = volume.open_engine(_ENGINE)
        except Damaged as error:
            if alone:
                raise StorageError(f"{error}; {NO_PEER_TO_REPAIR_FROM}") from None
            logger.error("%s; starting again from the log", error)
            volume.remove(_ENGINE)
            engine = volume.open_engine(_ENGINE)
        self.store = Store(engine, self._tuning)
        lost = self._replay(recovery) or recovery.health is Health.DAMAGED
        if lost and alone:
            raise StorageError(f"the eventual log is damaged; {NO_PEER_TO_REPAIR_FROM}")
        if lost or recovery.health or not note:
            origin = self._context.random.getrandbits(52) + 1
            self._identity = _Identity(origin, lost or self._identity.incomplete)

    def _replay(self, recovery: Recovery) -> bool:
        """Returns whether something is missing between the engine and the log."""
        stored = self.store.position()
        self._position = msgspec.msgpack.decode(stored, type=_Position) if stored else _Position()
        gap = False
        for _, payload in recovery.records:
            for number, item in _decode_items(payload):
                gap = gap or number > self._position.item + 1
                if number <= self._position.item:
                    if isinstance(item, Writes):
                        self.backlog.add(item, rows.size_of(item.rows))
                elif gap and not self._follows(item):
                    self._position.item = number
                else:
                    self._apply(number, item, rows.size_of(item.rows))
        self._last_item = self._position.item
        return gap

    def _follows(self, item: Writes | Copied) -> bool:
        return isinstance(item, Writes) and self.vector.get(item.origin, 0) + 1 == item.sequence

    def tick(self) -> None:
        if self.store.changed:
            self._commit()

    def become_complete(self) -> None:
        logger.info("the eventual tables have caught up with a peer")
        self._identity.incomplete = False
        self._wal.set_note(encode(self._identity))
        self._wal.sync(lambda: None)

    def reclaim_dropped_tables(self) -> None:
        low, end = keys.of_kind(keys.DATA)
        while first := next(self.store.scan(low, end), None):
            table_id = keys.number_in(first[0])
            if self._catalog.was_dropped(table_id):
                self.store.drop_range(keys.of_table(table_id))
            low = keys.of_table(table_id)[1]

    def open_source(self, peer_vector: bytes) -> Source:
        """The rows that a peer with this vector may lack."""
        has = _decode_vector(peer_vector)

        def wanted(row: bytes) -> bool:
            origin, sequence, _, _ = HEADER.unpack_from(row)
            return bool(sequence > has.get(origin, 0))

        return Source(self.store.scan(*keys.of_kind(keys.DATA)), encode(self.vector), wanted)

    def log(self, item: Writes | Copied, applied: Callback) -> None:
        self._last_item = number = self._last_item + 1
        size_bytes = rows.size_of(item.rows)
        self.unsynced_bytes += size_bytes
        _advance(self.logged, item)
        self._wal.append((number, item), number)

        def synced() -> None:
            self.unsynced_bytes -= size_bytes
            self._apply(number, item, size_bytes)
            self.last_stamp = max(self.last_stamp, self._position.stamp)
            self._checkpoint_if_due()
            applied()

        self._wal.sync(synced)

    def _apply(self, number: int, item: Writes | Copied, size_bytes: int) -> None:
        self._merge(item.rows)
        _advance(self.vector, item)
        if isinstance(item, Writes):
            self.backlog.add(item, size_bytes)
        self._position.item = number
        self._unflushed_bytes += size_bytes
        if self.store.full:
            self._commit()

    def _merge(self, incoming: Rows) -> None:
        store, highest = self.store, self._position.stamp
        prefix, dropped = b"-", False
        for key, row in incoming:
            if not key.startswith(prefix):
                prefix = key[: keys.DATA_PREFIX_BYTES]
                dropped = self._catalog.was_dropped(keys.number_in(prefix))
            if dropped:
                continue
            origin, _, stamp, _ = HEADER.unpack_from(row)
            if stamp > highest:  # it beats every stored row, so there is no need to look
                highest = stamp
            elif (stored := store.get(key)) is not None and rows.rank(stored) > (stamp, origin):
                continue
            store.put(key, row)
        self._position.stamp = highest

    def _commit(self) -> None:
        self.store.commit(encode(self._position))

    def _checkpoint_if_due(self) -> None:
        if self._unflushed_bytes >= self._tuning.checkpoint_bytes and not self._flushing:
            self._unflushed_bytes, self._flushing = 0, True
            self._commit()
            item = self._position.item

            def flushed() -> None:
                self._flushing = False
                # The last item stays, to show a later start if the engine has gone backwards.
                self._wal.trim(item - 1)

            self.store.engine.flush(flushed)


def _advance(vector: Vector, item: Writes | Copied) -> None:
    reached = {item.origin: item.sequence} if isinstance(item, Writes) else item.vector or {}
    for origin, sequence in reached.items():
        if sequence > vector.get(origin, 0):
            vector[origin] = sequence
