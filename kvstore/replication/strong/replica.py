"""The state on this node's disk: opening it, checkpoints, and snapshots in both directions.

The log on disk is trimmed only behind a position that the engine has flushed. A snapshot is
written to a new engine, which takes over in one durable step, so a crash leaves one or the other.
"""

import logging
from collections.abc import Callable, Collection
from weakref import WeakSet

from kvstore.ports import Callback, Damaged, Engine, StorageError
from kvstore.replication.plugin import Context
from kvstore.replication.strong.copying import Copy, store_part
from kvstore.replication.strong.leader import Progress
from kvstore.replication.strong.log import RaftLog
from kvstore.replication.transfer import (
    NO_PEER_TO_REPAIR_FROM,
    Chunk,
    Pull,
    Receiver,
    Sender,
    Source,
    log_bytes_to_keep,
)
from kvstore.state.core import State, read_position
from kvstore.storage.segments import Health
from kvstore.storage.store import Store

logger = logging.getLogger(__name__)

_ENGINE = "engine-"


class Replica:
    def __init__(self, context: Context, log: RaftLog, on_installed: Callable[[], None]) -> None:
        self._context = context
        self._tuning = context.settings.tuning
        self._log = log
        self._on_installed = on_installed
        self.state = self._open()
        self._last_engine = log.promises.engine
        self._unflushed_bytes = 0
        self._flushing = self._holding_log = False
        self._copies: WeakSet[Copy] = WeakSet()
        self._sender = Sender(context, self._open_snapshot)
        self._receiver: Receiver | None = None
        self._incoming: Engine | None = None
        self.snapshots_installed = 0

    def _open(self) -> State:
        volume, log = self._context.volume, self._log
        alone = log.promises.alone
        try:
            state = State(Store(volume.open_engine(engine_name(log.promises.engine)), self._tuning))
        except Damaged as error:
            if alone:
                raise StorageError(f"{error}; {NO_PEER_TO_REPAIR_FROM}") from None
            logger.error("%s; starting empty, to be refilled by the leader", error)
            log.promises.engine += 1
            log.promises.disputed_by = []
            if engine_name(log.promises.engine) in volume.names():
                volume.remove(engine_name(log.promises.engine))
            state = State(Store(volume.open_engine(engine_name(log.promises.engine)), self._tuning))
        log.join(state.position)
        if log.promises.health is Health.DAMAGED and alone:
            raise StorageError(f"the strong log is damaged; {NO_PEER_TO_REPAIR_FROM}")
        if log.promises.health and log.promises.knows_term:
            logger.warning("the log is %s; abstaining until refilled", log.promises.health.name)
        log.start()
        for name in volume.names():
            if name.startswith(_ENGINE) and name != engine_name(log.promises.engine):
                volume.remove(name)
        return state

    def tick(self, followers: Collection[Progress]) -> None:
        if self.state.store.changed:
            self.state.commit()
        if any(copy.outrun for copy in self._copies):
            self._sender.close()
        self._trim_memory(followers)
        self._sender.tick()
        if self._receiver is not None and not self._receiver.tick():
            self._abandon_snapshot()

    def _trim_memory(self, followers: Collection[Progress]) -> None:
        log = self._log
        # A follower keeps its entries too, in case it is the next to lead.
        unled = log.last if log.promises.alone else 0
        needed_after = min((each.durable for each in followers), default=unled)
        # A follower that is installing a snapshot will need all that is written meanwhile.
        oldest = log.oldest_within(self._tuning.retention_bytes)
        still_behind = any(each.is_live and each.durable < oldest for each in followers)
        self._holding_log = self._sender.just_finished or (self._holding_log and still_behind)
        if self._holding_log:
            oldest = log.oldest_within(log_bytes_to_keep(self._tuning, awaited=True))
        log.forget_through(min(max(needed_after, oldest), self.state.position.index))

    # Checkpoints

    def count_applied(self, size_bytes: int) -> None:
        self._unflushed_bytes += size_bytes
        if self._unflushed_bytes >= self._tuning.checkpoint_bytes and not self._flushing:
            self._unflushed_bytes, self._flushing = 0, True
            self.state.commit()
            index, store = self.state.position.index, self.state.store

            def flushed() -> None:
                self._flushing = False
                if store is self.state.store:
                    # The last entry stays, to show a later start if the engine has gone backwards.
                    self._log.wal.trim(index - 1)

            store.engine.flush(flushed)

    # Snapshots

    @property
    def fetching_snapshot(self) -> bool:
        return self._receiver is not None

    def on_transfer(self, peer: str, message: Pull | Chunk) -> None:
        if isinstance(message, Pull):
            self._sender.on_pull(peer, message)
        elif self._receiver is not None:
            self._receiver.on_chunk(message)

    def fetch_snapshot(self, peer: str) -> None:
        if self._receiver is None:
            logger.info("fetching a snapshot from %s", peer)
            self._last_engine += 1
            self._incoming = self._context.volume.open_engine(engine_name(self._last_engine))
            self._receiver = Receiver(self._context, peer, b"", self._take_chunk)

    def _open_snapshot(self, _: bytes) -> Source:
        # Applied state is committed state, so any node's is a valid snapshot in any term.
        self._copies.add(copy := Copy(self.state, self._tuning.message_bytes))
        return Source(copy.parts())

    def _take_chunk(self, chunk: Chunk, ask_for_more: Callback) -> None:
        assert self._incoming is not None
        for _, part in chunk.rows:
            store_part(self._incoming, part)
        if chunk.summary is None:
            ask_for_more()
        else:
            self._incoming.flush(self._install)

    def _install(self) -> None:
        assert self._incoming is not None
        log, store = self._log, Store(self._incoming, self._tuning)
        position = read_position(store)
        if position.index <= log.commit or log.has(position.index, position.term):
            self._abandon_snapshot()  # the log caught up meanwhile, and may hold more
            return
        logger.info("installing a snapshot at index %d", position.index)
        old_engine, old_number = self.state.store.engine, log.promises.engine
        self._sender.close()
        self._receiver = self._incoming = None
        self.state.load(store)
        log.promises.engine, log.promises.disputed_by = self._last_engine, []
        log.save_promises()
        log.commit = position.index
        log.time.follow(position.time_ms)
        log.append(position.index, position.term, [])
        log.sync(lambda: self._discard(old_engine, old_number))
        self.snapshots_installed += 1
        self._on_installed()

    def _abandon_snapshot(self) -> None:
        assert self._incoming is not None
        self._discard(self._incoming, self._last_engine)
        self._receiver = self._incoming = None

    def _discard(self, engine: Engine, number: int) -> None:
        volume = self._context.volume
        engine.close(lambda: volume.run(lambda: volume.remove(engine_name(number)), lambda: None))


def engine_name(engine_number: int) -> str:
    return f"{_ENGINE}{engine_number}"
