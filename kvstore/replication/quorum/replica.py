"""This node's rows, and its votes.

A vote speaks only of synced rows. A node that may have lost some does not vote until it is
refilled, and takes a new incarnation so that its earlier votes can be told from later ones.

Beside the rows is a list of changes, one entry a batch, from which peers fetch what they missed.
"""

import logging
import struct
from collections.abc import Callable, Iterator

import msgspec

from kvstore.plugin import (
    Callback,
    Catalog,
    Context,
    DurableStore,
    Group,
    Health,
    Record,
    Rows,
    Volume,
    encode,
    fill_store,
    keys,
    limits,
    log_bytes_to_keep,
)
from kvstore.replication.quorum.messages import (
    NEVER_WRITTEN,
    TAG,
    TAG_BYTES,
    AskHighest,
    Compare,
    Keep,
    ListKeys,
    Query,
    Question,
    Vote,
    size_of,
)

logger = logging.getLogger(__name__)

_CHANGES = b"j"
_PLACE = struct.Struct(">cQQ")  # _CHANGES, the incarnation, the number of the log's item
_MOST_RUNS = 32
_MOST_LISTED_BYTES = 256 * limits.KIB


class Copied(Record, tag="copied"):
    """Rows from a peer. The last part says how far into the peer's changes they reach."""

    rows: Rows
    peer: str
    place: bytes | None


class Run(Record):
    """Consecutive batches of one coordinator's life, all applied here."""

    life: int
    first: int
    last: int


class _Note(Record):
    """By default that of an empty directory, which may be a new node's or an emptied one's."""

    health: Health = Health.TORN
    incarnations: dict[str, int] = {}
    blank: bool = True


class _Summary(Record):
    highest: bytes = bytes(TAG_BYTES)
    """No row has a higher tag."""
    fetched: dict[str, bytes] = {}
    """For each peer, the place in its changes up to which this node has everything."""
    # The changes are kept in two halves, and the older is dropped when the newer is full.
    dropped: bytes = _CHANGES
    middle: bytes = _CHANGES
    newest: bytes = _CHANGES
    newer_half_bytes: int = 0
    shared: bytes = b""
    """The same for any other peer. Restored rows came before every change, and all have them."""


def restore(
    volume: Volume, rows: Iterator[tuple[bytes, bytes]], floor: int, done: Callback
) -> None:
    summary = _Summary(TAG.pack(floor, 0), shared=_CHANGES)

    def living() -> Iterator[tuple[bytes, bytes]]:
        for key, row in rows:
            summary.highest = max(summary.highest, row[:TAG_BYTES])
            if len(row) > TAG_BYTES:
                yield key, row

    fill_store(volume, living(), summary, done)


class Replica:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._id = context.settings.node_id
        self._catalog = catalog
        self._tuning = context.settings.tuning
        self.runs: list[Run] = []
        self.awaited_places: Callable[[], list[bytes]] = list
        """Where peers' next fetches will start. Dropping those would make each copy everything."""
        self._syncing: set[tuple[int, int]] = set()
        self.disk: DurableStore[Keep | Copied, _Summary] = DurableStore(
            context, Keep | Copied, _Summary, self._apply
        )
        self.store, self._summary = self.disk.store, self.disk.summary
        note = self.disk.note
        self._note = msgspec.msgpack.decode(note, type=_Note) if note else _Note()
        self._incarnation = self._note.incarnations.get(self._id, 0)
        found = self.disk.replay()
        self._note.health = max(self._note.health, found)
        if self._note.health:
            # The clock matters only to a node whose directory was emptied, note and all.
            self._incarnation = max(self._incarnation + 1, int(context.clock.wall() * 1000))
            self._note.incarnations[self._id] = self._incarnation
        if self._note.health and not self._note.blank:
            logger.warning("the quorum log is %s; abstaining until refilled", self.health.name)
        if self._note.health is Health.DAMAGED:
            # Replay may have passed over a hole, so what it says of the whole is not to be trusted.
            self._summary.fetched.clear()
            self._summary.shared = b""
        self.disk.start(encode(self._note))

    @property
    def health(self) -> Health:
        return self._note.health

    @property
    def incarnation(self) -> int:
        return self._incarnation

    @property
    def groups(self) -> list[Group]:
        """Of each, a round needs a quorum."""
        members = self.disk.members
        return [members.before, members.after] if members.change else [members.before]

    def rows_of(self, table_id: int, wanted: list[bytes], budget_bytes: int) -> list[bytes]:
        """Stops after the row that passes the budget."""
        get, prefix, rows = self.store.get, _prefix(table_id), []
        for key in wanted:
            row = get(prefix + key) or NEVER_WRITTEN
            rows.append(row)
            budget_bytes -= len(key) + len(row)
            if budget_bytes < 0:
                break
        return rows

    # Voting

    def answer(self, epoch: int, question: Question, cast: Callable[[Vote], None]) -> None:
        """Casts a vote now, later or never. A coordinator asks again."""

        def cast_if_sound(vote: Vote | None) -> None:
            if vote is not None and not self._note.health:
                cast(vote)

        if epoch < self.disk.members.epoch:
            return
        if isinstance(question, Keep):
            vote = Vote(question.round, self._note.incarnations)
            self._keep(question, lambda: cast_if_sound(vote))
        else:
            cast_if_sound(self.opinion(question))

    def opinion(self, query: Query) -> Vote | None:
        """None where rows may be missing, which would pass for keys never written."""
        vote = Vote(query.round, self._note.incarnations)
        if isinstance(query, AskHighest):
            vote.highest = int.from_bytes(self._summary.highest[:8])
        elif self._lacks_rows or self._catalog.was_dropped(query.table_id):
            return None
        elif isinstance(query, Compare):
            self._compare(query, vote)
        else:
            self._list_keys(query, vote)
        return vote

    @property
    def _lacks_rows(self) -> bool:
        return self._note.blank or self._note.health is Health.DAMAGED

    def _compare(self, question: Compare, vote: Vote) -> None:
        rows = self.rows_of(question.table_id, question.keys, question.budget_bytes)
        vote.compared = len(rows)
        tags = [row[:TAG_BYTES] for row in rows]
        if tags != question.tags:
            for position, (own, theirs) in enumerate(zip(tags, question.tags, strict=False)):
                if own != theirs:
                    vote.differences[position] = rows[position] if own > theirs else b""

    def _list_keys(self, question: ListKeys, vote: Vote) -> None:
        """Deleted keys too: a reader may have to finish the deletion before it leaves one out."""
        prefix, page = _prefix(question.table_id), question.page
        live = size_bytes = 0
        for key, row in self.store.scan(prefix + page.low, prefix + page.high, page.reverse):
            vote.keys.append(key[len(prefix) :])
            live += len(row) > TAG_BYTES
            size_bytes += len(key) + len(row)
            full = len(vote.keys) == limits.MAX_BATCH_OPERATIONS or size_bytes > _MOST_LISTED_BYTES
            if full or live == page.limit:
                vote.more = True
                return

    def _keep(self, keep: Keep, kept: Callback) -> None:
        name = (keep.life, keep.sequence)
        if covers(self.runs, *name):
            kept()
            return
        if name in self._syncing or self.disk.overloaded:
            return
        self._syncing.add(name)

        def applied() -> None:
            self._syncing.remove(name)
            self._extend_runs(*name)
            kept()

        self.disk.log(keep, size_of(keep.rows), applied)

    def _extend_runs(self, life: int, sequence: int) -> None:
        for run in reversed(self.runs):
            if run.life == life and run.last + 1 == sequence:
                run.last = sequence
                return
        self.runs = [*self.runs[1 - _MOST_RUNS :], Run(life, sequence, sequence)]

    # Applying

    def _apply(self, item: Keep | Copied) -> None:
        if isinstance(item, Copied):
            self._note_change(0, 0, self._merge(b"", self._of_live_tables(item.rows)))
            if item.place is not None:
                self._summary.fetched[item.peer] = item.place
        elif not self._catalog.was_dropped(item.table_id):
            changed = self._merge(_prefix(item.table_id), item.rows)
            self._note_change(item.life, item.sequence, changed)

    def _merge(self, prefix: bytes, rows: Rows) -> list[bytes]:
        store, highest, changed = self.store, self._summary.highest, []
        for key, row in rows:
            key, tag = prefix + key, row[:TAG_BYTES]
            if tag > highest:  # it beats every stored row, so there is no need to look
                highest = tag
            elif row <= (store.get(key) or NEVER_WRITTEN):
                continue
            store.put(key, row)
            changed.append(key)
        self._summary.highest = highest
        return changed

    def _of_live_tables(self, rows: Rows) -> Rows:
        return [pair for pair in rows if not self._catalog.was_dropped(keys.number_in(pair[0]))]

    def _note_change(self, life: int, sequence: int, changed: list[bytes]) -> None:
        if not changed:
            return
        summary, entry = self._summary, encode((life, sequence, changed))
        summary.newest = _PLACE.pack(_CHANGES, self._incarnation, self.disk.applied)
        self.store.put(summary.newest, entry)
        summary.newer_half_bytes += _PLACE.size + len(entry)
        if summary.newer_half_bytes <= self._tuning.retention_bytes:
            return
        awaited = any(place < summary.middle for place in self.awaited_places())
        if summary.newer_half_bytes > log_bytes_to_keep(self._tuning, awaited):
            self.store.drop_range((_CHANGES, summary.middle))
            summary.dropped, summary.middle = summary.middle, summary.newest
            summary.newer_half_bytes = 0

    # Catching up

    def fetched_from(self, peer: str) -> bytes:
        return self._summary.fetched.get(peer, self._summary.shared)

    @property
    def newest_change(self) -> bytes:
        return self._summary.newest

    def changes_after(
        self, place: bytes, runs: list[Run]
    ) -> tuple[Iterator[tuple[bytes, bytes]], bytes]:
        """The rows that a peer may lack, among empty ones, and the place that they reach to."""
        summary = self._summary
        if place < summary.dropped:
            return self.store.scan(*keys.of_kind(keys.DATA)), summary.newest
        entries = self.store.scan(place + b"\0", keys.of_kind(_CHANGES)[1])
        return self._rows_changed(entries, runs), summary.newest

    def _rows_changed(
        self, entries: Iterator[tuple[bytes, bytes]], runs: list[Run]
    ) -> Iterator[tuple[bytes, bytes]]:
        for _, entry in entries:
            life, sequence, changed = _decode_change(entry)
            if covers(runs, life, sequence):
                yield b"", b""  # so that the sender counts it, and bounds its turn
            else:
                for key in _decode_keys(changed):
                    yield key, self.store.get(key) or b""

    def take(self, copied: Copied, taken: Callback) -> None:
        get = self.store.get
        copied.rows = [(key, row) for key, row in copied.rows if row > (get(key) or NEVER_WRITTEN)]
        if copied.rows or self.health or copied.place not in (None, self.fetched_from(copied.peer)):
            self.disk.log(copied, size_of(copied.rows), taken)
        else:
            taken()

    def note_incarnation(self, peer: str, incarnation: int, noted: Callback) -> None:
        known = self._note.incarnations
        known[peer] = max(known.get(peer, 0), incarnation)
        self.disk.save_note(encode(self._note), noted)

    def become_sound(self) -> None:
        def flushed() -> None:
            logger.info("the quorum tables are whole")
            self._note.health, self._note.blank = Health.SOUND, False
            self.disk.save_note(encode(self._note), lambda: None)

        # Or the next start would find the same hole between the engine and the log.
        self.disk.checkpoint(flushed)


_decode_change = msgspec.msgpack.Decoder(tuple[int, int, msgspec.Raw]).decode
_decode_keys = msgspec.msgpack.Decoder(list[bytes]).decode


def covers(runs: list[Run], life: int, sequence: int) -> bool:
    return any(run.life == life and run.first <= sequence <= run.last for run in runs)


def _prefix(table_id: int) -> bytes:
    return keys.DATA + keys.number(table_id)
