"""The verbs of an eventual table, and the session guarantees around them.

A client carries the positions of all that it has written and read. A node that lacks some of
them does not answer its reads, and stamps its writes above them whatever the clocks say.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Raw, Struct

from kvstore import protocol
from kvstore.protocol import Delete, Outcome, Put, PutMany
from kvstore.replication.eventual import rows
from kvstore.replication.eventual.replica import Replica
from kvstore.replication.eventual.rows import CLIENT_ROW_OFFSET, HEADER, Vector, Writes
from kvstore.replication.eventual.shipping import Shipper
from kvstore.replication.plugin import Batch, Context, Done, Traits
from kvstore.replication.transfer import Rows
from kvstore.state import keys, reading
from kvstore.state.catalog import Catalog, Table
from kvstore_client import wire
from kvstore_client.errors import KVStoreError, Unsupported

_STAMP = 0  # no origin has this id, so a client's positions hold its highest stamp under it
_MOST_STAMP_LEAD_MICROSECONDS = 24 * 3600 * 10**6
_WAIT_TICKS = 10
_NO_LATEST = "an eventual table has no single latest value to {}; use a strong table"


class EventualSettings(Struct, forbid_unknown_fields=True):
    cache_ttl: Annotated[float, Meta(ge=0, le=86_400)] = 5.0


@dataclass
class _Waiting:
    batch: Batch
    done: Done
    ticks_left: int = _WAIT_TICKS


class EventualMode:
    traits: ClassVar[Traits] = Traits(
        verbs={
            "get": protocol.GET,
            "get_many": protocol.GET_MANY,
            "scan": protocol.SCAN,
            "put": protocol.PUT,
            "put_many": protocol.PUT_MANY,
            "delete": protocol.DELETE,
        },
        table_settings=EventualSettings,
        uses_leader=False,
        checker="eventual",
        refusals={"incr": _NO_LATEST.format("add to"), "touch": _NO_LATEST.format("renew")},
    )

    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self.replica = Replica(context, catalog)
        self._shipper = Shipper(context, self.replica, self._resume_waiting)
        self._waiting: list[_Waiting] = []

    def execute(self, batch: Batch, done: Done) -> None:
        if batch.request.idempotency_key is not None:
            raise Unsupported("an eventual table cannot honour idempotency keys; use a strong one")
        if not self._can_serve(batch):
            self._waiting.append(_Waiting(batch, done))
        elif batch.writes:
            self._write(batch, done)
        else:
            done(self._read(batch))

    def receive(self, sender: str, message: Raw) -> None:
        self._shipper.receive(sender, message)

    def tick(self) -> None:
        self.replica.tick()
        self._shipper.tick()
        for waiting in self._waiting:
            waiting.ticks_left -= 1
        self._resume_waiting()

    def reconfigure(self) -> None:
        self.replica.reclaim_dropped_tables()

    def export(self, table: Table) -> Iterator[tuple[bytes, bytes]]:
        now_ms = self._now_ms()
        for key, row in self.replica.store.scan(*keys.of_table(table.id)):
            if rows.is_live(row, now_ms):
                yield key[keys.DATA_PREFIX_BYTES :], row[CLIENT_ROW_OFFSET:]

    def status(self) -> dict[str, Any]:
        return {
            "vector": {f"{origin:x}": last for origin, last in sorted(self.replica.vector.items())},
            "unshipped": self._shipper.unshipped(),
            "complete": not self.replica.incomplete,
            "copies_received": self._shipper.copies_received,
        }

    def _now_ms(self) -> int:
        return int(self._context.clock.wall() * 1000)

    # Waiting for what the client has seen

    def _can_serve(self, batch: Batch) -> bool:
        replica, seen = self.replica, batch.request.seen or {}
        if batch.writes:
            # One absurd stamp would drag every later one with it, so it must be one we have seen.
            plausible = self._now_ms() * 1000 + _MOST_STAMP_LEAD_MICROSECONDS
            return seen.get(_STAMP, 0) <= max(replica.last_stamp, plausible)
        vector = replica.vector
        return not replica.incomplete and all(
            vector.get(origin, 0) >= last for origin, last in seen.items() if origin != _STAMP
        )

    def _resume_waiting(self) -> None:
        all_waiting, self._waiting = self._waiting, []
        for waiting in all_waiting:
            if self._can_serve(waiting.batch):
                self.execute(waiting.batch, waiting.done)
            elif waiting.ticks_left > 0:
                self._waiting.append(waiting)
            elif self.replica.incomplete:
                waiting.done(Outcome.retry("the node is still copying its data from a peer"))
            else:
                waiting.done(Outcome.retry("the node lacks writes that this client has seen"))

    # Reads

    def _read(self, batch: Batch) -> Outcome:
        assert batch.table is not None
        store, prefix, now_ms = self.replica.store, batch.table.prefix, self._now_ms()
        seen: Vector = {_STAMP: 0}

        def shown(row: bytes | None) -> bytes | None:
            if row is None:
                return None
            origin, sequence, stamp, _ = HEADER.unpack_from(row)
            if sequence > seen.get(origin, 0):
                seen[origin] = sequence
            if stamp > seen[_STAMP]:
                seen[_STAMP] = stamp
            return row[CLIENT_ROW_OFFSET:] if rows.is_live(row, now_ms) else None

        def lookup(key: bytes) -> bytes | None:
            return shown(store.get(key))

        outcome, verb, first = Outcome(now_ms=now_ms), batch.request.verb, batch.operations[0]
        try:
            if verb == "get":
                outcome.results = reading.get(lookup, prefix, batch.operations)
            elif verb == "get_many":
                outcome.results = [reading.get_many(lookup, prefix, first)]
            else:
                outcome.results = [reading.scan(store, prefix, first, shown)]
        except KVStoreError as error:
            outcome.fail_next(error)
        if not rows.covers(batch.request.seen or {}, seen):
            outcome.seen = seen
        return outcome

    # Writes

    def _write(self, batch: Batch, done: Done) -> None:
        assert batch.table is not None
        replica, prefix = self.replica, batch.table.prefix
        if replica.unsynced_bytes > self._context.settings.tuning.queue_bytes:
            done(Outcome.retry("the node is overloaded"))
            return
        origin = replica.origin
        sequence = replica.logged.get(origin, 0) + 1
        now = self._context.clock.wall()
        stamp = max(int(now * 10**6), replica.last_stamp, (batch.request.seen or {}).get(_STAMP, 0))
        outcome = Outcome()
        written: Rows = []
        for operation in batch.operations:
            try:
                pairs, ttl_ms = _changes_of(operation)
            except KVStoreError as error:
                outcome.fail_next(error)
                continue
            stamp += 1
            header = HEADER.pack(origin, sequence, stamp, ttl_ms and int(now * 1000) + ttl_ms + 1)
            for key, value in pairs:
                written.append((prefix + key, header + value))
            outcome.results.append(stamp)
        if not written:
            done(outcome)
            return
        replica.last_stamp = stamp
        outcome.seen = {origin: sequence, _STAMP: stamp}

        def applied() -> None:
            done(outcome)
            self._shipper.push_soon()

        replica.log(Writes(origin, sequence, written), applied)


def _changes_of(operation: Put | PutMany | Delete) -> tuple[Rows, int]:
    if isinstance(operation, PutMany):
        return operation.pairs, operation.ttl_ms
    if operation.condition != wire.ALWAYS:
        raise Unsupported(_NO_LATEST.format("check a condition against"))
    if isinstance(operation, Delete):
        return [(operation.key, b"")], wire.NO_TTL
    if operation.ttl_ms == wire.KEEP_TTL:
        raise Unsupported(_NO_LATEST.format("keep the TTL of"))
    return [(operation.key, operation.value)], operation.ttl_ms
