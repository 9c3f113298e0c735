"""One open transaction: its participants, what they have read and written, and what each sees.

Writes wait here, unseen by others, until `seal` turns them into one log entry. What that entry
asks to be validated is all that tells the isolation levels apart:

    read_uncommitted, read_committed   nothing
    repeatable_read                    the keys written (first committer wins)
    serializable                       the keys and ranges read
"""

from dataclasses import dataclass, field
from typing import Literal

from kvstore.protocol import encode
from kvstore.state import keys, tables
from kvstore.state.atomic import Check, Delete, Incr, Put, Step
from kvstore.state.catalog import Caller
from kvstore.state.commits import Commit, RangeRead
from kvstore_client import limits
from kvstore_client.errors import Aborted, Invalid, TooLarge
from kvstore_client.wire import ROW_HEADER

Isolation = Literal["read_uncommitted", "read_committed", "repeatable_read", "serializable"]

OVERHEAD_BYTES = 200  # Python's own cost for one read or write
_UNCOMMITTED = ROW_HEADER.pack(0, 0)


@dataclass(eq=False, slots=True)
class Participant:
    """The initiator, or one call to a service that joined."""

    id: bytes
    transaction: "Transaction"
    caller: Caller
    call: str | None = None
    state: Literal["inside", "left", "failed", "replaced"] = "inside"
    steps: list[tuple[bytes, Step]] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)
    """Of the writes received, since the network may repeat one."""
    hidden: list["Participant"] = field(default_factory=list)
    """Calls that may be attempts at this same one. It must not build on their writes."""
    met: set["Participant"] = field(default_factory=set)
    """Those of them that had written a key that this one used."""

    @property
    def namespace(self) -> str:
        return self.caller.namespace.name if self.caller.namespace else "(admin)"


class Transaction:
    def __init__(self, handle: bytes, isolation: Isolation, snapshot: int | None) -> None:
        self.handle = handle
        self.isolation = isolation
        self.snapshot = snapshot
        self.participants: list[Participant] = []
        self.joins: dict[tuple[int, int], Participant] = {}
        self.size_bytes = 0
        self._steps: list[tuple[Participant, bytes, Step]] = []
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
        if participant.steps and any(other.steps == participant.steps for other in finished):
            participant.state = "replaced"
        elif any(other in participant.met or participant in other.met for other in finished):
            participant.state = "failed"
            raise Aborted(
                "another call to this service wrote keys that this one used, so a retry cannot "
                "be told from a new call; name each call with join(handle, call=...)"
            )
        else:
            participant.state = "left"

    # Writing

    def write(self, participant: Participant, prefix: bytes, steps: list[Step]) -> None:
        payload_bytes = sum(len(each.key) + len(getattr(each, "value", b"")) for each in steps)
        if len(self._steps) + len(steps) > limits.MAX_KEYS_PER_CALL:
            raise TooLarge(f"a transaction can make at most {limits.MAX_KEYS_PER_CALL} writes")
        if self._payload_bytes + payload_bytes > limits.MAX_REQUEST_BYTES:
            limit = limits.size_text(limits.MAX_REQUEST_BYTES)
            raise TooLarge(f"a transaction can write at most {limit}")
        self._payload_bytes += payload_bytes
        self.size_bytes += payload_bytes + len(steps) * OVERHEAD_BYTES
        for step in steps:
            key = prefix + step.key
            participant.steps.append((key, step))
            self._steps.append((participant, key, step))
            if not isinstance(step, Check):
                if participant.hidden:
                    self.steps_on(key, participant)  # to note whom it meets
                self._steps_by_key.setdefault(key, []).append((participant, step))

    # Reading

    def written_keys(self, low: bytes, high: bytes) -> list[bytes]:
        return [key for key in self._steps_by_key if low <= key < high]

    def steps_on(self, key: bytes, viewer: Participant | None) -> list[Step]:
        steps = []
        for writer, step in self._steps_by_key.get(key, ()):
            if writer.state == "replaced":
                continue
            if viewer is not None and viewer.hidden and writer in viewer.hidden:
                viewer.met.add(writer)
            else:
                steps.append(step)
        return steps

    def note_key(self, key: bytes) -> None:
        if self.snapshot is not None and key not in self._keys_read and self._can_note(1, len(key)):
            self._keys_read[key] = None

    def note_range(self, read: RangeRead) -> None:
        size_bytes = len(read.low) + len(read.high)
        if self.isolation == "serializable" and self._can_note(read.count + 1, size_bytes):
            self._ranges_read.append(read)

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
                raise Aborted(f"the participant {participant.namespace!r} {what}")
        for name in expected:
            if not any(participant.namespace == name for participant in joined):
                raise Aborted(f"the expected participant {name!r} never joined")
        steps = [each for each in self._steps if each[0].state != "replaced"]
        commit.steps = [(keys.number_in(key), by.caller.token_id, step) for by, key, step in steps]
        if self.snapshot is None or not steps:  # what only read did so at its snapshot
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
