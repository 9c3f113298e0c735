"""This store as a resource manager: a transaction that is worked out now and written later.

Every condition, bound and right is checked when it is prepared, and what is kept is the rows that
result. So its commit checks nothing and cannot fail. Its locks keep those checks true meanwhile.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from kvstore import protocol
from kvstore.protocol import Record, encode
from kvstore.state import commits, keys
from kvstore.state.atomic import Check, Draft
from kvstore.state.catalog import Caller
from kvstore.state.commits import Commit
from kvstore.state.core import Call, State, deadline_of
from kvstore.state.effort import Examination
from kvstore.state.locks import Locked
from kvstore.state.topics import access, chains
from kvstore.state.topics import rows as topic_rows
from kvstore.state.topics.publishing import Ack, Publish
from kvstore_client import wire
from kvstore_client.errors import Unsupported


class _Writes(Record):
    rows: list[tuple[bytes, bytes | None]]
    messages: list[tuple[int, Caller, Publish]]
    """Each with its topic's id, and its producer as that was: its token may since have gone."""


_decode = msgspec.msgpack.Decoder(_Writes).decode


def work_out(call: Call, commit: Commit) -> tuple[Locked, _Writes]:
    """Raises whatever stands in its way, and changes nothing."""
    state = call.state
    if any(isinstance(step, Ack) for *_, step in commit.steps):
        raise Unsupported("a prepared transaction cannot acknowledge: the delivery might time out")
    rows = commits.work_out(call, commit)[0].rows
    if any(deadline_of(row) & wire.LEASED for row in rows.values()):
        raise Unsupported("a prepared transaction cannot put a key on a lease: the lease might end")
    examination = Examination(state)
    for key in rows:  # one whose TTL passes while it is locked is read when the branch ends
        examination.count(state.store.get(key))
    messages, read = [], dict.fromkeys(commit.keys)
    for target_id, token_id, step in commit.steps:
        if isinstance(step, Publish):
            messages.append((target_id, state.catalog.callers_by_id[token_id], step))
        elif isinstance(step, Check):
            read[keys.DATA + keys.number(target_id) + step.key] = None
    locked = Locked(
        call.caller.id,
        list(rows),
        [key for key in read if key not in rows],
        list(dict.fromkeys((each.low, each.high) for each in commit.ranges)),
        list(dict.fromkeys(topic_id for topic_id, *_ in messages)),
    )
    state.locks.require_grantable(locked)
    return locked, _Writes(list(rows.items()), messages)


def prepare(call: Call, commit: Commit) -> None:
    locked, writes = work_out(call, commit)
    call.state.locks.take(commit.xid.encode(), locked)
    call.state.store.put(keys.PREPARED + commit.xid.encode(), encode(writes))


def finish(state: State, xid: str, commit: bool) -> None:
    key = keys.PREPARED + xid.encode()
    row = state.store.get(key)
    if row is None:
        return
    state.store.delete(key)
    state.locks.free(xid.encode())
    if commit:
        writes, draft = _decode(row), Draft(state)
        draft.rows.update(writes.rows)
        draft.write()
        for topic_id, producer, message in writes.messages:
            topic = topic_rows.topic_by_id(state, topic_id)
            assert topic is not None
            chains.append(state, producer, topic, message.body(state), message.delay_ms)
    state.expire_overdue()


def guarding(verb: str, run: Callable[[Call, Any], Any]) -> Callable[[Call, Any], Any]:
    """Refuses what would disturb a prepared transaction. A `Draft` guards its own steps."""

    def guarded(call: Call, operation: Any) -> Any:
        _guard(call, verb, operation)
        return run(call, operation)

    return guarded


def _guard(call: Call, verb: str, operation: Any) -> None:
    state, locks = call.state, call.state.locks
    if isinstance(operation, protocol.Put | protocol.Delete | protocol.Incr | protocol.Touch):
        locks.require_free([call.prefix + operation.key])
    elif isinstance(operation, protocol.PutMany):
        locks.require_free(call.prefix + key for key, _ in operation.pairs)
    elif verb == "drop_table":
        table = state.catalog.reachable_table(call.caller, operation.name, False)
        locks.require_table_unused(table.id)
    elif verb == "drop_topic":
        locks.require_topic_unused(access.reach(state, call.caller, operation.name, "own").id)
    elif verb == "drop_namespace":
        call.caller.require_admin()
        namespace = state.catalog.namespace(operation.name)
        for table in state.catalog.tables.values():
            if table.namespace_id == namespace.id:
                locks.require_table_unused(table.id)
        for topic in topic_rows.topics_named(state, f"{namespace.name}."):
            locks.require_topic_unused(topic.id)
