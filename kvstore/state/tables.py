"""The verbs of a strong table."""

import msgspec

from kvstore.protocol import Delete, Incr, Put, PutMany, Scan, Touch, encode
from kvstore.state import reading
from kvstore.state.core import Call, deadline_of
from kvstore.state.effort import Examination
from kvstore_client import limits, wire
from kvstore_client.errors import ConditionFailed, Invalid
from kvstore_client.wire import ROW_HEADER, ROW_HEADER_BYTES

_decode_integer = msgspec.msgpack.Decoder(int).decode


def get(call: Call, keys: list[bytes]) -> list[bytes | None]:
    store, prefix = call.state.store, call.prefix
    return reading.get(store.get, prefix, store.reading_ahead(prefix, keys))


def get_many(call: Call, keys: list[bytes]) -> list[bytes | None]:
    store, prefix = call.state.store, call.prefix
    return reading.get_many(store.get, prefix, store.reading_ahead(prefix, keys))


def scan(call: Call, request: Scan) -> reading.Page:
    return reading.scan(call.state.store, call.prefix, request)


def put(call: Call, operation: Put) -> int:
    state, key = call.state, call.prefix + operation.key
    if operation.condition:
        check_condition(operation.condition, state.examine(key))
    deadline_ms = 0
    if operation.ttl_ms == wire.KEEP_TTL:
        deadline_ms = deadline_of(state.examine(key))
    elif operation.ttl_ms:
        deadline_ms = state.deadline(operation.ttl_ms)
    revision = state.new_revision()
    state.write(key, operation.value, revision, deadline_ms)
    return revision


def put_many(call: Call, operation: PutMany) -> int:
    state = call.state
    if operation.ttl_ms:  # each key's former deadline will be read
        examination = Examination(state)
        for key, _ in operation.pairs:
            examination.count(state.store.get(call.prefix + key))
    revision, deadline_ms = state.new_revision(), state.deadline(operation.ttl_ms)
    for key, value in operation.pairs:
        state.write(call.prefix + key, value, revision, deadline_ms)
    return revision


def delete(call: Call, operation: Delete) -> int | None:
    state, key = call.state, call.prefix + operation.key
    row = state.examine(key)
    check_condition(operation.condition, row)
    if row is None:
        return None
    revision = state.new_revision()
    state.write(key, None, revision)
    return revision


def incr(call: Call, operation: Incr) -> int:
    state, key = call.state, call.prefix + operation.key
    row = state.examine(key)
    total = add_within_bounds(0 if row is None else counter_in(row), operation)
    deadline_ms = state.deadline(operation.ttl_ms) if row is None else deadline_of(row)
    state.write(key, encode(total), state.new_revision(), deadline_ms)
    return total


def touch(call: Call, operation: Touch) -> int | None:
    state, key = call.state, call.prefix + operation.key
    row = state.examine(key)
    if row is None:
        return None
    state.allow_rewriting(len(row))
    revision = state.new_revision()
    state.write(key, row[ROW_HEADER_BYTES:], revision, state.deadline(operation.ttl_ms))
    return revision


def check_condition(condition: int, row: bytes | None) -> None:
    if condition == wire.ALWAYS:
        return
    if row is None:
        if condition != wire.IF_ABSENT:
            raise ConditionFailed("the key does not exist")
    elif condition == wire.IF_ABSENT:
        raise ConditionFailed("the key already exists")
    elif condition != wire.IF_EXISTS and condition != (revision := ROW_HEADER.unpack_from(row)[0]):
        raise ConditionFailed(f"the key is at revision {revision}, not {condition}")


def counter_in(row: bytes) -> int:
    try:
        return _decode_integer(row[ROW_HEADER_BYTES:])
    except ValueError:
        raise Invalid("incr needs an integer, and the key holds something else") from None


def add_within_bounds(current: int, operation: Incr) -> int:
    total = current + operation.by
    if operation.least is not None and total < operation.least:
        raise ConditionFailed(f"the counter would be {total}, below its min of {operation.least}")
    if operation.most is not None and total > operation.most:
        raise ConditionFailed(f"the counter would be {total}, above its max of {operation.most}")
    if not limits.MIN_INTEGER <= total <= limits.MAX_INTEGER:
        raise Invalid("the counter would not fit in a signed 64-bit integer")
    return total
