"""Conditions and writes over several keys and tables, applied all together or not at all.

The steps are first worked out on the side, in order, each seeing those before it. Only when all
have passed is anything written, under one revision.
"""

from collections import Counter
from typing import Annotated

from msgspec import Meta

from kvstore import protocol
from kvstore.protocol import Condition, Key, Name, Natural, Record, encode
from kvstore.state import tables
from kvstore.state.catalog import Caller, Table
from kvstore.state.core import Call, State, deadline_of
from kvstore.state.effort import Examination
from kvstore.state.leases import require_lease
from kvstore.state.topics import access, publishing
from kvstore.state.topics.publishing import Ack, MessageDraft, MessageStep, Publish
from kvstore.state.topics.rows import Topic
from kvstore_client import limits, wire
from kvstore_client.errors import ConditionFailed, TooLarge, Unsupported
from kvstore_client.wire import ROW_HEADER, ROW_HEADER_BYTES


class Check(Record, tag="check"):
    key: Key
    condition: Condition


class Put(protocol.Put, tag="put"):
    lease: Natural = 0


class Delete(protocol.Delete, tag="delete"):
    pass


class Incr(protocol.Incr, tag="incr"):
    pass


Step = Check | Put | Delete | Incr


class Atomic(Record):
    steps: Annotated[
        list[tuple[Name, Step | MessageStep]], Meta(max_length=limits.MAX_KEYS_PER_CALL)
    ]

    @property
    def weight(self) -> int:
        return len(self.steps)


Applied = tuple[int, list[int | None]]
"""The revision, and for each step what the plain write would have returned."""


def atomic(call: Call, operation: Atomic) -> Applied:
    draft, catalog = Draft(call.state), call.state.catalog
    for name, step in operation.steps:
        if isinstance(step, Publish):
            draft.publish(call.caller, access.reach_to_publish(call.state, call.caller, name), step)
        elif isinstance(step, Ack):
            draft.acknowledge(call.caller, step)
        else:
            table = catalog.reachable_table(call.caller, name, only_reading=isinstance(step, Check))
            draft.add(call.caller, require_strong(table), step)
    return draft.write()


def require_strong(table: Table) -> Table:
    if not table.uses_leader:
        raise Unsupported(
            f"{table.name} has mode {table.mode}, whose writes are not ordered in one log, so it "
            "cannot take part in a transaction or use a lease or a fence; use a strong table"
        )
    return table


class Draft:
    def __init__(self, state: State) -> None:
        self._state = state
        self._revision = state.position.revision + 1
        self.rows: dict[bytes, bytes | None] = {}
        self._results: list[int | None] = []
        self._messages = MessageDraft(state)
        self._examination = Examination(state)

    def add(self, caller: Caller, table: Table, step: Step) -> None:
        key = table.prefix + step.key
        if self._state.locks.held and not isinstance(step, Check):
            self._state.locks.require_free([key])
        if table.topic_id and not isinstance(step, Check):
            publishing.require_room_for_changes(self._state, table)
        plain = isinstance(step, Put) and not (step.condition or step.ttl_ms or step.lease)
        if not plain:
            self._examination.count(self._state.store.get(key))
        try:
            self._results.append(self._work_out(caller, key, step))
        except ConditionFailed as error:
            name = step.key.decode(errors="replace")
            raise ConditionFailed(f"{name!r:.200} in {table.name}: {error}") from None

    def publish(self, caller: Caller, topic: Topic, step: Publish) -> int:
        self._results.append(message_id := self._messages.publish(caller, topic, step))
        return message_id

    def acknowledge(self, caller: Caller, step: Ack) -> None:
        self._messages.acknowledge(caller, step)
        self._results.append(None)

    def write(self) -> Applied:
        state = self._state
        deadlines = [deadline_of(row) for row in self.rows.values()]
        if max(deadlines, default=0) & wire.LEASED:
            self._check_lease_sizes(deadlines)
        revision = state.new_revision()
        for (key, row), deadline_ms in zip(self.rows.items(), deadlines, strict=True):
            if row is not None:
                state.write(key, row[ROW_HEADER_BYTES:], revision, deadline_ms)
            elif state.store.get(key) is not None:
                state.write(key, None, revision)
        self._messages.write()
        return revision, self._results

    def _row(self, key: bytes) -> bytes | None:
        return self.rows[key] if key in self.rows else self._state.store.get(key)

    def _work_out(self, caller: Caller, key: bytes, step: Step) -> int | None:
        state = self._state
        if isinstance(step, Incr):
            row = self._row(key)
            total = tables.add_within_bounds(0 if row is None else tables.counter_in(row), step)
            deadline_ms = state.deadline(step.ttl_ms) if row is None else deadline_of(row)
            self.rows[key] = ROW_HEADER.pack(self._revision, deadline_ms) + encode(total)
            return total
        if step.condition:
            # A revision can only name what was stored before these steps.
            row = state.store.get(key) if step.condition > 0 else self._row(key)
            tables.check_condition(step.condition, row)
        if isinstance(step, Check):
            return None
        if isinstance(step, Delete):
            existed, self.rows[key] = self._row(key) is not None, None
            return self._revision if existed else None
        if step.lease:
            require_lease(state, caller, step.lease)
            deadline_ms = wire.LEASED | step.lease
        elif step.ttl_ms == wire.KEEP_TTL:
            deadline_ms = deadline_of(self._row(key))
        else:
            deadline_ms = state.deadline(step.ttl_ms)
        self.rows[key] = ROW_HEADER.pack(self._revision, deadline_ms) + step.value
        return self._revision

    def _check_lease_sizes(self, deadlines: list[int]) -> None:
        state = self._state
        added = Counter(
            deadline_ms ^ wire.LEASED
            for key, deadline_ms in zip(self.rows, deadlines, strict=True)
            if deadline_ms & wire.LEASED and deadline_ms != deadline_of(state.store.get(key))
        )
        for lease_id, count in added.items():
            if state.attachments.count(lease_id) + count > limits.MAX_KEYS_PER_LEASE:
                raise TooLarge(f"a lease can hold at most {limits.MAX_KEYS_PER_LEASE} keys")
