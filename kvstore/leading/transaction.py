"""One open transaction: its participants, what they have read and written, and what each sees.

Writes wait here, unseen by others, until `seal` turns them into one log entry. What that entry
asks to be validated is all that tells the isolation levels apart:

    read_uncommitted, read_committed   nothing
    repeatable_read                    the keys written (first committer wins)
    serializable                       the keys and ranges read
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from kvstore.protocol import encode
from kvstore.state import keys, tables
from kvstore.state.atomic import Delete, Incr, Put, Step
from kvstore.state.catalog import Caller
from kvstore.state.commits import Commit, RangeRead
from kvstore.state.topics.publishing import MessageStep, Publish
from kvstore_client import limits
from kvstore_client.errors import Aborted, Invalid, TooLarge
from kvstore_client.wire import ROW_HEADER

Isolation = Literal["read_uncommitted", "read_committed", "repeatable_read", "serializable"]

OVERHEAD_BYTES = 200  # Python's own cost for one read or write
_MOST_KEYS_TOLD_APART = 100
_UNCOMMITTED = ROW_HEADER.pack(0, 0)


@dataclass(eq=False, slots=True)
class Participant:
    """The initiator, or one call to a service that joined."""

    id: bytes
    transaction: "Transaction"
    caller: Caller
    call: str | None = None
    state: Literal["inside", "left", "failed", "replaced"] = "inside"
    steps: list[tuple[bytes, Step | MessageStep]] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)
    """Of the writes received, since the network may repeat one."""
    hidden: list["Participant"] = field(default_factory=list)
    """Calls that may be attempts at this same one. It must not build on their writes."""
    keys_read: set[bytes] = field(default_factory=set)
    scanned: dict[bytes, tuple[bytes, bytes]] = field(default_factory=dict)
    """By table, the span of its scans. Both are kept only for an unnamed call that joined."""

    @property
    def keys_written(self) -> set[bytes]:
        return {key for key, step in self.steps if isinstance(step, Put | Delete | Incr)}

    def used_any(self, written: set[bytes]) -> bool:
        spans = self.scanned.values()
        return not (
            written.isdisjoint(self.keys_read) and written.isdisjoint(self.keys_written)
        ) or any(low <= key < high for low, high in spans for key in written)


class Transaction:
    def __init__(self, handle: bytes, isolation: Isolation, snapshot: int | None) -> None:
        self.handle = handle
        self.isolation = isolation
        self.snapshot = snapshot
        self.participants: list[Participant] = []
        self.joins: dict[tuple[int, int], Participant] = {}
        self.size_bytes = 0
        self._steps: list[tuple[Participant, bytes, Step | MessageStep]] = []
        self._steps_by_key: dict[bytes, list[tuple[Participant, Step]]] = {}
        self._payload_bytes = 0
        self._keys_read: dict[bytes, None] = {}
        self._ranges_read: list[RangeRead] = []
        self._rows_read = self._read_bytes = 0

    # Participants

    def join(self, participant: Participant) -> None:
        if len(self.participants) >= limits.MAX_PARTICIPANTS:
            raise TooLarge(f"a transaction can be joined at most {limits.MAX_PARTICIPANTS} times")
        for other in self.participants[1:]:
            if (other.caller.id, other.call) == (participant.caller.id, participant.call):
                if participant.call is not None:
                    other.state = "replaced"
                else:
                    participant.hidden.append(other)
                    other.hidden.append(participant)
        self.participants.append(participant)
        self.size_bytes += 4 * OVERHEAD_BYTES + 16 * len(participant.hidden)

    def leave(self, participant: Participant) -> None:
        """An unnamed call is a retry if it wrote just the same, and a new one if it kept clear."""
        finished = [other for other in participant.hidden if other.state == "left"]
        written = participant.keys_written if finished else set()
        if participant.steps and any(other.steps == participant.steps for other in finished):
            participant.state = "replaced"
        elif any(
            other.used_any(written) or participant.used_any(other.keys_written)
            for other in finished
        ):
            participant.state = "failed"
            raise Aborted(
                "another call to this service wrote keys that this one used, so a retry cannot "
                "be told from a new call; name each call with join(handle, call=...)"
            )
        else:
            participant.state = "left"

    # Writing

    def write(
        self, participant: Participant, prefix: bytes, steps: Sequence[Step | MessageStep]
    ) -> None:
        """`prefix` is the table's or the topic's."""
        payload_bytes = sum(map(_payload_bytes, steps))
        if len(self._steps) + len(steps) > limits.MAX_KEYS_PER_CALL:
            raise TooLarge(f"a transaction can make at most {limits.MAX_KEYS_PER_CALL} writes")
        if self._payload_bytes + payload_bytes > limits.MAX_REQUEST_BYTES:
            limit = limits.size_text(limits.MAX_REQUEST_BYTES)
            raise TooLarge(f"a transaction can write at most {limit}")
        self._payload_bytes += payload_bytes
        self.size_bytes += payload_bytes + (len(steps) + 1) * OVERHEAD_BYTES
        for step in steps:
            key = prefix + step.key if isinstance(step, Step) else prefix
            participant.steps.append((key, step))
            self._steps.append((participant, key, step))
            if isinstance(step, Put | Delete | Incr):
                self._fold(self._steps_by_key.setdefault(key, []), participant, step)

    @staticmethod
    def _fold(steps: list[tuple[Participant, Step]], writer: Participant, step: Step) -> None:
        """Keeps the same effect in few steps, so that reading a much-written key stays cheap."""
        if not isinstance(step, Incr):
            steps[:] = [each for each in steps if each[0] is not writer]
        elif steps and steps[-1][0] is writer and isinstance(last := steps[-1][1], Incr):
            step = structs.replace(step, by=last.by + step.by)
            steps.pop()
        steps.append((writer, step))

    # Reading

    def written_keys(self, low: bytes, high: bytes) -> list[bytes]:
        return [key for key in self._steps_by_key if low <= key < high]

    def steps_on(self, key: bytes, viewer: Participant) -> list[Step]:
        return [
            step
            for writer, step in self._steps_by_key.get(key, ())
            if writer.state != "replaced" and writer not in viewer.hidden
        ]

    def note_key(self, reader: Participant, key: bytes) -> None:
        if self.snapshot is not None and key not in self._keys_read and self._can_note(1, len(key)):
            self._keys_read[key] = None
        if self._may_be_a_retry(reader) and key not in reader.keys_read:
            if len(reader.keys_read) < _MOST_KEYS_TOLD_APART:
                reader.keys_read.add(key)
                self.size_bytes += len(key) + OVERHEAD_BYTES
            else:
                _widen(reader, key, key + b"\0")

    def note_range(self, reader: Participant, read: RangeRead) -> None:
        size_bytes = len(read.low) + len(read.high)
        if self.isolation == "serializable" and self._can_note(read.count + 1, size_bytes):
            self._ranges_read.append(read)
        if self._may_be_a_retry(reader):
            _widen(reader, read.low, read.high)

    def _may_be_a_retry(self, participant: Participant) -> bool:
        return participant.call is None and participant is not self.participants[0]

    def _can_note(self, rows: int, size_bytes: int) -> bool:
        """Past the limit it may read on, but can no longer commit a write."""
        self._rows_read += rows
        self._read_bytes += size_bytes
        if self._read_too_much:
            return False
        self.size_bytes += size_bytes + OVERHEAD_BYTES
        return True

    @property
    def _read_too_much(self) -> bool:
        most_rows, most_bytes = limits.MAX_TRANSACTION_READS, limits.MAX_REQUEST_BYTES // 2
        return self._rows_read > most_rows or self._read_bytes > most_bytes

    # Ending

    def seal(self, commit: Commit, expected: list[str]) -> None:
        """Fills in the entry, or raises why the transaction cannot commit."""
        joined = self.participants[1:]
        for participant in joined:
            if participant.state in ("inside", "failed"):
                what = "failed" if participant.state == "failed" else "has not finished"
                raise Aborted(f"the participant {participant.caller.party!r} {what}")
        for name in expected:
            if not any(participant.caller.party == name for participant in joined):
                raise Aborted(f"the expected participant {name!r} never joined")
        steps = [each for each in self._steps if each[0].state != "replaced"]
        commit.steps = [(keys.number_in(key), by.caller.token_id, step) for by, key, step in steps]
        # What only read did so at its snapshot, unless it is a branch of something that writes.
        if self.snapshot is None or not (steps or commit.xid):
            return
        if self._read_too_much:
            raise TooLarge(
                f"a transaction that writes can read at most {limits.MAX_TRANSACTION_READS} keys, "
                f"of {limits.size_text(limits.MAX_REQUEST_BYTES // 2)} in all"
            )
        commit.snapshot = self.snapshot
        if self.isolation == "serializable":
            commit.keys, commit.ranges = list(self._keys_read), self._ranges_read
            read = [*commit.keys, *(read.low for read in commit.ranges)]
            commit.read_tables = list(dict.fromkeys(map(keys.number_in, read)))
        else:
            # Increments commute, so they conflict only with a reader of the counter.
            commit.keys = [
                key
                for _, key, step in steps
                if isinstance(step, Put | Delete)
                or (isinstance(step, Incr) and key in self._keys_read)
            ]


def _widen(reader: Participant, low: bytes, high: bytes) -> None:
    table = low[: keys.DATA_PREFIX_BYTES]
    old_low, old_high = reader.scanned.get(table, (low, high))
    reader.scanned[table] = (min(low, old_low), max(high, old_high))


def _payload_bytes(step: Step | MessageStep) -> int:
    if isinstance(step, Publish):
        return step.size_bytes
    return len(getattr(step, "key", b"")) + len(getattr(step, "value", b""))


def overwrites(steps: list[Step]) -> bool:
    """Whether the steps decide the key's row whatever was there."""
    return any(isinstance(step, Put | Delete) for step in steps)


def after(row: bytes | None, steps: list[Step]) -> bytes | None:
    """The row as the steps would leave it. Their conditions and bounds are for the commit."""
    last_overwrite = max(
        (n for n, step in enumerate(steps) if not isinstance(step, Incr)), default=0
    )
    for step in steps[last_overwrite:]:
        if isinstance(step, Incr):
            total = (0 if row is None else tables.counter_in(row)) + step.by
            if not limits.MIN_INTEGER <= total <= limits.MAX_INTEGER:
                raise Invalid("the counter would not fit in a signed 64-bit integer")
            row = _UNCOMMITTED + encode(total)
        else:
            row = _UNCOMMITTED + step.value if isinstance(step, Put) else None
    return row
