"""Applying a write once: by session for a client's own retries, by idempotency key across clients.

Both keep the first outcome in an expiring row, and give it to whoever asks again.
"""

import hashlib
from collections.abc import Callable

import msgspec
from msgspec import Raw

from kvstore.protocol import NoArguments, Once, Outcome, Record, encode
from kvstore.state import keys
from kvstore.state.core import Call, State, deadline_of
from kvstore_client import limits, wire
from kvstore_client.errors import Invalid
from kvstore_client.wire import ROW_HEADER_BYTES

SESSION_IDLE_MS = limits.SESSION_IDLE_SECONDS * 1000
IDEMPOTENCY_MS = 24 * 60 * 60 * 1000


class _Session(Record):
    owner: int
    floor: int = 0
    outcomes: dict[int, Raw] = {}


_decode_session = msgspec.msgpack.Decoder(_Session).decode
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


def open_session(call: Call, _: NoArguments) -> int:
    state = call.state
    session_id = state.new_revision()
    key, row = keys.SESSION + keys.number(session_id), encode(_Session(call.caller.id))
    state.write(key, row, 0, state.deadline(2 * SESSION_IDLE_MS))
    return session_id


def once_per_session(state: State, owner: int, once: Once, run: Callable[[], Outcome]) -> Outcome:
    key = keys.SESSION + keys.number(once.session)
    row = state.store.get(key)
    session = None if row is None else _decode_session(row[ROW_HEADER_BYTES:])
    if session is None or session.owner != owner:
        return Outcome((wire.SESSION_EXPIRED, "the client's session has expired"))
    if once.sequence in session.outcomes:
        return _decode_outcome(session.outcomes[once.sequence])
    floor = max(session.floor, once.floor)
    if not floor <= once.sequence < floor + limits.MAX_UNFINISHED_BATCHES:
        return Outcome.refused(Invalid("the batch is outside its session's window"))

    outcome = run()
    outcomes = {number: kept for number, kept in session.outcomes.items() if number >= floor}
    outcomes[once.sequence] = Raw(encode(outcome))
    deadline_ms = deadline_of(row)
    if deadline_ms < state.deadline(SESSION_IDLE_MS):  # seldom, as it moves an index row
        deadline_ms = state.deadline(2 * SESSION_IDLE_MS)
    state.write(key, encode(_Session(owner, floor, outcomes)), 0, deadline_ms)
    return outcome


def once_per_key(
    state: State, scope: int, idempotency_key: bytes, request: bytes, run: Callable[[], Outcome]
) -> Outcome:
    """A request that failed changed nothing, so it is not remembered and may be tried again."""
    try:
        earlier = recall(state, scope, idempotency_key, request)
    except Invalid as error:
        return Outcome.refused(error)
    if earlier is not None:
        return _decode_outcome(earlier)
    outcome = run()
    if not outcome.failures:
        remember(state, scope, idempotency_key, request, encode(outcome))
    return outcome


def recall(state: State, scope: int, idempotency_key: bytes, request: bytes) -> bytes | None:
    row = state.store.get(keys.IDEMPOTENCY + keys.number(scope) + idempotency_key)
    if row is None:
        return None
    fingerprint = hashlib.sha256(request).digest()
    if not row.startswith(fingerprint, ROW_HEADER_BYTES):
        raise Invalid("this idempotency key was used for a different request")
    return row[ROW_HEADER_BYTES + len(fingerprint) :]


def remember(
    state: State, scope: int, idempotency_key: bytes, request: bytes, answer: bytes
) -> None:
    key = keys.IDEMPOTENCY + keys.number(scope) + idempotency_key
    state.write(key, hashlib.sha256(request).digest() + answer, 0, state.deadline(IDEMPOTENCY_MS))
