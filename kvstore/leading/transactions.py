"""The verbs of open transactions.

The handle lets a service join, and nothing more. Each participant gets a secret id of its own,
which works only with the token that it was given to. Only the initiator's can commit.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Annotated

from msgspec import Meta

from kvstore import protocol
from kvstore.leading.snapshots import Snapshots
from kvstore.leading.transaction import (
    OVERHEAD_BYTES,
    Isolation,
    Participant,
    Transaction,
    after,
    overwrites,
)
from kvstore.ports import Clock
from kvstore.protocol import IdempotencyKey, Key, Name, Natural, Record
from kvstore.state import commits, deduplication, prepared, reading
from kvstore.state.atomic import Step
from kvstore.state.commits import RangeRead
from kvstore.state.core import Call, State
from kvstore.state.topics import access
from kvstore.state.topics.publishing import MessageStep, Publish
from kvstore.state.topics.rows import prefix_of
from kvstore.storage.store import Rows, overlay
from kvstore_client import limits
from kvstore_client.errors import Aborted, Contention, Denied, Invalid, KVStoreError, Throttled

_ID_BYTES = 16
_EMPTY_TRANSACTION_BYTES = 10 * OVERHEAD_BYTES
_GONE = "the transaction is no longer open: it ended or timed out, or the leader changed"

Id = Annotated[bytes, Meta(max_length=_ID_BYTES)]


class Begin(Record):
    isolation: Isolation
    timeout_ms: Annotated[int, Meta(ge=1, le=limits.MAX_TRANSACTION_SECONDS * 1000)]
    idempotency_key: IdempotencyKey | None = None


class Join(Record):
    handle: Id
    number: Natural
    call: Name | None = None


class Leave(Record):
    participant: Id
    succeeded: bool


class Read(Record):
    participant: Id
    key: Key


class ReadMany(Record):
    participant: Id
    keys: protocol.Keys

    @property
    def weight(self) -> int:
        return len(self.keys)


class Scan(Record):
    participant: Id
    page: protocol.Scan


class Write(Record):
    participant: Id
    number: Natural
    steps: Annotated[list[Step], Meta(max_length=limits.MAX_KEYS_PER_CALL)]

    @property
    def weight(self) -> int:
        return len(self.steps)


class Message(Record):
    participant: Id
    number: Natural
    topic: Name
    step: MessageStep


class Commit(Record):
    participant: Id
    expected: Annotated[list[Name], Meta(max_length=limits.MAX_PARTICIPANTS)] = []
    idempotency_key: IdempotencyKey | None = None
    result: Annotated[bytes, Meta(max_length=limits.MAX_VALUE_BYTES)] = b""
    xid: Annotated[str, Meta(max_length=limits.MAX_XID_BYTES)] = ""


class Transactions:
    def __init__(self, state: State, clock: Clock, random: Random, max_bytes: int) -> None:
        self._state, self._clock, self._random, self._max_bytes = state, clock, random, max_bytes
        self._snapshots = Snapshots(state, self._limit_old_rows)
        self.open: dict[bytes, Transaction] = {}
        self._writers: dict[Transaction, None] = {}
        self._participants: dict[bytes, Participant] = {}
        self._deadlines: list[tuple[float, bytes]] = []
        self._bytes_by_initiator: defaultdict[int, int] = defaultdict(int)

    def tick(self) -> None:
        deadlines, now = self._deadlines, self._clock.monotonic()
        while deadlines and deadlines[0][0] <= now:
            if transaction := self.open.get(heapq.heappop(deadlines)[1]):
                self._end(transaction)
        if len(deadlines) > 2 * len(self.open) + 1000:  # most end long before their deadline
            self._deadlines = sorted(pair for pair in deadlines if pair[1] in self.open)

    def _limit_old_rows(self) -> None:
        """The oldest snapshots give way, so that a slow reader never holds writers back."""
        while self._snapshots.size_bytes > self._max_bytes:
            self._end(next(each for each in self.open.values() if each.snapshot is not None))

    def end_revoked(self) -> None:
        """Nobody can finish one whose initiator's token has gone."""
        for transaction in list(self.open.values()):
            if transaction.participants[0].caller.token_id not in self._state.catalog.callers_by_id:
                self._end(transaction)

    def close(self) -> None:
        for transaction in list(self.open.values()):
            self._end(transaction)

    def reads_latest(self, operations: list[Read | ReadMany | Scan]) -> bool:
        """A snapshot was confirmed when it was taken. Other reads need a confirmed leader."""
        found = (self._participants.get(operation.participant) for operation in operations)
        return any(each is None or each.transaction.snapshot is None for each in found)

    # Beginning and ending

    def begin(self, call: Call, operation: Begin) -> tuple[bytes, bytes, bytes | None]:
        """The handle and the initiator's id; or the result of the idempotency key's first use."""
        if (key := operation.idempotency_key) is not None:
            earlier = deduplication.recall(
                call.state, call.caller.id, key, commits.IDEMPOTENT_REQUEST
            )
            if earlier is not None:
                return b"", b"", earlier
        self._require_room(call.caller.id)
        secret = self._random.randbytes(2 * _ID_BYTES)
        handle, initiator_id = secret[:_ID_BYTES], secret[_ID_BYTES:]
        uses_snapshot = operation.isolation in ("repeatable_read", "serializable")
        snapshot = self._snapshots.open() if uses_snapshot else None
        transaction = self.open[handle] = Transaction(handle, operation.isolation, snapshot)
        initiator = self._participants[initiator_id] = Participant(
            initiator_id, transaction, call.caller
        )
        transaction.participants.append(initiator)
        transaction.size_bytes = _EMPTY_TRANSACTION_BYTES
        self._charge(transaction, 0)
        deadline = self._clock.monotonic() + operation.timeout_ms / 1000
        heapq.heappush(self._deadlines, (deadline, handle))
        return handle, initiator_id, None

    def join(self, call: Call, operation: Join) -> bytes:
        transaction = self.open.get(operation.handle)
        if transaction is None:
            raise Contention(_GONE)
        attempt, before = (call.caller.id, operation.number), transaction.size_bytes
        if attempt not in transaction.joins:
            participant_id = self._random.randbytes(_ID_BYTES)
            participant = Participant(participant_id, transaction, call.caller, operation.call)
            transaction.join(participant)
            self._participants[participant_id] = transaction.joins[attempt] = participant
            self._charge(transaction, before)
        return transaction.joins[attempt].id

    def leave(self, call: Call, operation: Leave) -> None:
        """The initiator's leaving is a rollback."""
        participant = self._find(call, operation.participant)
        transaction = participant.transaction
        if participant is transaction.participants[0]:
            if operation.succeeded:
                raise Invalid("the initiator does not leave: it commits or rolls back")
            self._end(transaction)
        elif not operation.succeeded:
            if participant.state != "replaced":
                participant.state = "failed"
        elif participant.state == "inside":
            transaction.leave(participant)
        elif participant.state == "failed":
            raise Aborted("this participant has failed")

    def seal(self, call: Call, operation: Commit) -> commits.Commit:
        """Whatever this returns is logged, a refusal too."""
        commit = commits.Commit(operation.idempotency_key, operation.result, xid=operation.xid)
        try:
            transaction = self._initiated(call, operation.participant)
            self._end(transaction)
            transaction.seal(commit, operation.expected)
        except KVStoreError as error:
            return commits.Commit(operation.idempotency_key, b"", (error.code, str(error)))
        return commit

    def check(self, call: Call, operation: Commit) -> None:
        """Whether a branch could be prepared at this moment. It logs and locks nothing."""
        commit = commits.Commit(None, b"", xid=operation.xid)
        self._initiated(call, operation.participant).seal(commit, operation.expected)
        prepared.work_out(call, commit)

    # Inside

    def write(self, call: Call, operation: Write) -> None:
        self._buffer(call, operation, call.prefix, operation.steps)

    def message(self, call: Call, operation: Message) -> None:
        topic_id = 0  # a receipt names its own
        if isinstance(operation.step, Publish):
            topic_id = access.reach_to_publish(call.state, call.caller, operation.topic).id
        self._buffer(call, operation, prefix_of(topic_id), [operation.step])

    def _buffer(
        self,
        call: Call,
        operation: Write | Message,
        prefix: bytes,
        steps: Sequence[Step | MessageStep],
    ) -> None:
        participant = self._find_inside(call, operation.participant)
        transaction = participant.transaction
        if operation.number not in participant.numbers:
            before = transaction.size_bytes
            self._require_room(transaction.participants[0].caller.id)
            transaction.write(participant, prefix, steps)
            participant.numbers.add(operation.number)
            self._writers[transaction] = None
            self._charge(transaction, before)

    def get(self, call: Call, operation: Read) -> bytes | None:
        return self._row(
            self._find_inside(call, operation.participant), call.prefix + operation.key
        )

    def get_many(self, call: Call, operation: ReadMany) -> list[bytes | None]:
        lookup = partial(self._row, self._find_inside(call, operation.participant))
        return reading.get_many(lookup, call.prefix, operation.keys)

    def _row(self, participant: Participant, key: bytes) -> bytes | None:
        transaction = participant.transaction
        steps = self._steps_seen(participant, key)
        if steps and overwrites(steps):
            return after(None, steps)
        before = transaction.size_bytes
        transaction.note_key(participant, key)
        self._charge(transaction, before)
        row = self._snapshots.get(key, transaction.snapshot)
        return after(row, steps) if steps else row

    def scan(self, call: Call, operation: Scan) -> reading.Page:
        participant, page = self._find_inside(call, operation.participant), operation.page
        transaction, prefix = participant.transaction, call.prefix
        low, high, snapshot = prefix + page.low, prefix + page.high, transaction.snapshot
        visible = self._visible_to(transaction)
        keys = {key for writer in visible for key in writer.written_keys(low, high)}
        written = (
            (key, after(self._snapshots.get(key, snapshot), self._steps_seen(participant, key)))
            for key in sorted(keys, reverse=page.reverse)
        )
        stored: list[bytes] = []

        def noting(rows: Rows) -> Rows:
            for pair in rows:
                stored.append(pair[0])
                yield pair

        rows = noting(self._snapshots.scan(low, high, page.reverse, snapshot))
        found, cursor = reading.page(overlay(rows, written, page.reverse), prefix, page.limit)
        if cursor is not None:  # only the part that was read must stay unchanged
            low, high = (prefix + cursor, high) if page.reverse else (low, prefix + cursor + b"\0")
        before = transaction.size_bytes
        transaction.note_range(
            participant, RangeRead(low, high, sum(low <= key < high for key in stored))
        )
        if transaction.isolation == "repeatable_read":
            for key, _ in found:  # in case it goes on to increment one
                transaction.note_key(participant, prefix + key)
        self._charge(transaction, before)
        return found, cursor

    # Helpers

    def _visible_to(self, transaction: Transaction) -> list[Transaction]:
        if transaction.isolation != "read_uncommitted":
            return [transaction]
        return [*(other for other in self._writers if other is not transaction), transaction]

    def _steps_seen(self, participant: Participant, key: bytes) -> list[Step]:
        own = participant.transaction
        if own.isolation != "read_uncommitted":
            return own.steps_on(key, participant)
        return [step for each in self._visible_to(own) for step in each.steps_on(key, participant)]

    def _find(self, call: Call, participant_id: bytes) -> Participant:
        participant = self._participants.get(participant_id)
        if participant is None or participant.caller.token_id != call.caller.token_id:
            raise Contention(_GONE)
        return participant

    def _initiated(self, call: Call, participant_id: bytes) -> Transaction:
        participant = self._find(call, participant_id)
        if participant is not participant.transaction.participants[0]:
            raise Denied("only the initiator can commit a transaction")
        return participant.transaction

    def _find_inside(self, call: Call, participant_id: bytes) -> Participant:
        participant = self._find(call, participant_id)
        if participant.state == "replaced":
            raise Aborted("a retry of this call has taken its place in the transaction")
        if participant.state != "inside":
            raise Invalid("this participant has left the transaction")
        return participant

    def _require_room(self, initiator: int) -> None:
        if self._bytes_by_initiator[initiator] > self._max_bytes:
            limit = limits.size_text(self._max_bytes)
            raise Throttled(f"the namespace's open transactions already hold {limit}")

    def _charge(self, transaction: Transaction, size_before: int) -> None:
        initiator = transaction.participants[0].caller.id
        self._bytes_by_initiator[initiator] += transaction.size_bytes - size_before

    def _end(self, transaction: Transaction) -> None:
        del self.open[transaction.handle]
        self._writers.pop(transaction, None)
        for participant in transaction.participants:
            del self._participants[participant.id]
        self._bytes_by_initiator[transaction.participants[0].caller.id] -= transaction.size_bytes
        if transaction.snapshot is not None:
            self._snapshots.close(transaction.snapshot)
