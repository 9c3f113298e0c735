"""The verbs of an eventual table, and the session guarantees around them.

A client carries the positions of all that it has written and read. A node that lacks some of
them does not answer its reads, and stamps its writes above them whatever the clocks say.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from kvstore import protocol
from kvstore.protocol import Key, Outcome, Verb, encode
from kvstore.replication.eventual import cells
from kvstore.replication.eventual.admission import Admission
from kvstore.replication.eventual.collection import Collector
from kvstore.replication.eventual.feed import Feed, Watch
from kvstore.replication.eventual.reads import Reading
from kvstore.replication.eventual.reconciliation import Compare, Comparison, Reconciler
from kvstore.replication.eventual.replica import Replica, restore
from kvstore.replication.eventual.rows import (
    Gossip,
    Standing,
    Vector,
    Writes,
    covers,
    of_other_eras,
)
from kvstore.replication.eventual.shipping import Receipt, Shipment, Shipper
from kvstore.replication.eventual.writes import (
    KEEPS_NO_VERSIONS,
    NO_LATEST,
    Members,
    Resolve,
    Writing,
    keeps_versions,
)
from kvstore.replication.plugin import Batch, Context, Done, Traits
from kvstore.replication.transfer import Chunk, Pull
from kvstore.state import keys, restoration
from kvstore.state.catalog import Catalog, Table
from kvstore.state.members import Membership, Quorum
from kvstore.turns import Lane
from kvstore_client import wire
from kvstore_client.errors import KVStoreError, Unsupported
from kvstore_client.wire import SEEN_CELLS, SEEN_STAMP

_MOST_STAMP_LEAD_MICROSECONDS = 24 * 3600 * 10**6
_WAIT_TICKS = 10
_ONLY_ADDS = ("incr", "add")

_decode = msgspec.msgpack.Decoder(
    Gossip | Receipt | Shipment | Pull | Chunk | Compare | Comparison
).decode


class EventualSettings(Struct, forbid_unknown_fields=True):
    cache_ttl: Annotated[float, Meta(ge=0, le=86_400)] = 5.0
    conflicts: Literal["last", "keep"] = "last"


@dataclass
class _Waiting:
    batch: Batch
    done: Done
    lane: Lane
    ticks_left: int = _WAIT_TICKS


class EventualMode:
    traits: ClassVar[Traits] = Traits(
        verbs={
            "get": protocol.GET,
            "get_many": protocol.GET_MANY,
            "scan": protocol.SCAN,
            "versions": Verb.of(Key, writes=False, joins=False),
            "watch": Verb.of(Watch, writes=False, joins=False),
            "put": protocol.PUT,
            "put_many": protocol.PUT_MANY,
            "delete": protocol.DELETE,
            "incr": protocol.INCR,
            "add": Verb.of(Members, writes=True, joins=False),
            "discard": Verb.of(Members, writes=True, joins=False),
            "resolve": Verb.of(Resolve, writes=True, joins=False),
        },
        table_settings=EventualSettings,
        uses_leader=False,
        checker="eventual",
        read_levels=(wire.SESSION, wire.LOCAL),
        refusals={wire.LINEARIZABLE: NO_LATEST.format("read"), "touch": NO_LATEST.format("renew")},
    )

    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._id = context.settings.node_id
        self._catalog = catalog
        self.replica = replica = Replica(context, catalog)
        self._shipper = Shipper(context, replica, self._resume_waiting)
        self._reconciler = Reconciler(context, replica)
        self._admission = Admission(replica, self._reconciler)
        self._collector = Collector(replica)
        self._feed = Feed(replica, context.turns)
        self._turns = context.turns
        self._waiting: list[_Waiting] = []
        self._unapplied: dict[bytes, cells.Group] = {}
        self._to_hand_over = dict(replica.vector)
        """All that this node took before it knew of the present members."""
        self._admission.reconfigure()

    def execute(self, batch: Batch, done: Done) -> None:
        assert batch.table is not None
        if batch.request.idempotency_key is not None:
            raise Unsupported("an eventual table cannot honour idempotency keys; use a strong one")
        if batch.request.verb == "versions" and not keeps_versions(batch.table):
            raise Unsupported(KEEPS_NO_VERSIONS)
        if not self.replica.complete:
            done(Outcome.retry("the node is still copying its data from a peer"))
        elif batch.writes and not self._takes_writes:
            done(Outcome.retry("the node is joining or leaving the cluster"))
        elif lost := self._lost_positions(batch):
            done(restoration.lost_session(lost))
        elif not self._can_serve(batch):
            self._waiting.append(_Waiting(batch, done, self._turns.current))
        elif batch.writes:
            self._write(batch, batch.table, done)
        elif batch.request.verb == "watch":
            self._feed.poll(batch.table.prefix, batch.operations[0], done)
        else:
            done(self._read(batch, batch.table))

    def receive(self, sender: str, raw: Raw) -> None:
        if sender not in self.replica.disk.peers:
            return
        message = _decode(raw)
        if isinstance(message, Compare):
            self._reconciler.on_compare(sender, message)
        elif isinstance(message, Comparison):
            self._reconciler.on_comparison(message)
        else:
            self._shipper.receive(sender, message)
        if isinstance(message, Gossip):
            self._collector.on_gossip(sender, message)
            self._admission.on_gossip(sender, message)
            if message.standing is Standing.NEW and self.replica.complete:
                self._shipper.gossip([sender])  # it may be waiting only to hear this

    def tick(self) -> None:
        self._collector.tick()
        self.replica.disk.tick()
        self._shipper.tick()
        self._reconciler.tick()
        self._feed.tick()
        self._shipper.trim_backlog()
        for waiting in self._waiting:
            waiting.ticks_left -= 1
        self._resume_waiting()

    def reconfigure(self) -> None:
        replica = self.replica
        replica.reclaim_dropped_tables()
        if replica.disk.follow(self._catalog.members, self._on_settled):
            self._shipper.reconfigure()
            self._collector.reconfigure()
            self._admission.reconfigure()
        # Any other may be gone before its writes have reached a second node.
        self._takes_writes = replica.disk.members.is_staying(self._id)

    def _on_settled(self) -> None:
        self._to_hand_over = dict(self.replica.vector)
        self._shipper.gossip(self.replica.disk.peers)

    def objection(self, members: Membership) -> str | None:
        return None

    def ready_for(self, members: Membership) -> bool:
        replica = self.replica
        if replica.disk.settled_epoch != members.epoch:
            return False
        if self._id in members.after:
            return replica.complete
        return Quorum(members.after).is_met_by(self._shipper.holders_of(self._to_hand_over))

    def export(self, table: Table) -> Iterator[tuple[bytes, bytes]]:
        now_ms = self.replica.now_ms()
        for base, group in cells.grouped(self.replica.store.scan(*keys.of_table(table.id))):
            if (row := cells.client_row(group, now_ms)) is not None:
                yield cells.unescape(base), row

    def mark(self) -> bytes | None:
        return encode(self.replica.vector) if self.replica.complete else None

    def has_reached(self, peer: str, mark: bytes) -> bool:
        return covers(self.replica.vector, msgspec.msgpack.decode(mark, type=Vector))

    def dump(self) -> Iterator[tuple[bytes, bytes]]:
        return self.replica.store.scan(*keys.of_kind(keys.DATA))

    restore = staticmethod(restore)

    def status(self) -> dict[str, Any]:
        replica = self.replica
        return {
            "vector": {f"{origin:x}": last for origin, last in sorted(replica.vector.items())},
            "unshipped": self._shipper.unshipped(),
            "complete": replica.complete,
            "conflicts": replica.summary.conflicts,
            "copies_received": self._shipper.copies_received,
            "rows_purged": self._collector.rows_purged,
            "reconciliations": self._reconciler.passes,
            "rows_compared": self._reconciler.rows_received,
            "rows_repaired": self._reconciler.rows_repaired,
        }

    def _lost_positions(self, batch: Batch) -> Vector:
        """Those that the client saw before a restore."""
        request = batch.request
        seen = {} if request.read == wire.LOCAL else request.seen or {}
        if request.verb == "watch":
            seen = seen | batch.operations[0].position()
        return of_other_eras(seen, self.replica.era)

    def _can_serve(self, batch: Batch) -> bool:
        replica, request, seen = self.replica, batch.request, batch.request.seen or {}
        if request.verb == "watch" and not covers(replica.vector, batch.operations[0].position()):
            return False
        if not batch.writes:
            return request.read == wire.LOCAL or covers(replica.vector, seen)
        # One absurd stamp would drag every later one with it, so it must be one we have seen.
        plausible = replica.now_ms() * 1000 + _MOST_STAMP_LEAD_MICROSECONDS
        if seen.get(SEEN_STAMP, 0) > max(replica.last_stamp, plausible):
            return False
        # A stamp beats a plain row unseen, but only a node that holds a cell can delete it.
        return SEEN_CELLS not in seen or request.verb in _ONLY_ADDS or covers(replica.vector, seen)

    def _resume_waiting(self) -> None:
        all_waiting, self._waiting = self._waiting, []
        for waiting in all_waiting:
            if self._can_serve(waiting.batch):
                waiting.lane.run(partial(self._resume, waiting))
            elif waiting.ticks_left > 0:
                self._waiting.append(waiting)
            else:
                waiting.done(Outcome.retry("the node lacks writes that this client has seen"))

    def _resume(self, waiting: _Waiting) -> None:
        if waiting.lane.expired:
            waiting.done(Outcome.retry("the node is overloaded"))
        else:
            self.execute(waiting.batch, waiting.done)

    def _read(self, batch: Batch, table: Table) -> Outcome:
        reading, verb = Reading(self.replica, table.prefix), batch.request.verb
        outcome = Outcome(now_ms=reading.now_ms)
        try:
            if verb == "get":
                outcome.results = reading.get(batch.operations)
            else:
                outcome.results = [getattr(reading, verb)(batch.operations[0])]
        except KVStoreError as error:
            outcome.fail_next(error)
        known = batch.request.seen or {}
        if any(position > known.get(key, 0) for key, position in reading.seen.items()):
            outcome.seen = reading.seen
        return outcome

    def _write(self, batch: Batch, table: Table, done: Done) -> None:
        replica, seen = self.replica, batch.request.seen or {}
        if replica.disk.overloaded:
            done(Outcome.retry("the node is overloaded"))
            return
        writing = Writing(replica, table, self._unapplied, seen.get(SEEN_STAMP, 0))
        outcome, run = Outcome(), getattr(writing, batch.request.verb)
        for operation in batch.operations:
            try:
                outcome.results.append(run(operation))
            except KVStoreError as error:
                outcome.fail_next(error)
        if not writing.rows:
            done(outcome)
            return
        outcome.seen = {replica.origin: writing.sequence, SEEN_STAMP: writing.stamp}
        if writing.wrote_cells:  # its result and its deletions rest on what this node has
            outcome.seen = {**replica.vector, **outcome.seen, SEEN_CELLS: 1}

        def applied() -> None:
            writing.on_applied()
            done(outcome)
            self._shipper.push_soon()

        knew = dict(replica.vector)
        replica.log(Writes(replica.origin, writing.sequence, writing.rows, knew), applied)
