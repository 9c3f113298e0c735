"""A transaction's one log entry: validate what it read, then apply what it wrote.

Validation looks only at the present rows and their revisions, so every replica reaches the same
verdict without keeping old versions. A refusal is logged too. So a new leader says "not
committed" only after everything that its predecessor might have committed has been applied.
"""

import itertools

from kvstore.protocol import Record, encode
from kvstore.state import deduplication
from kvstore.state.atomic import Draft, Step
from kvstore.state.core import Call, State
from kvstore_client.errors import Aborted, Contention, KVStoreError, TableNotFound

VERB = "apply_commit"
IDEMPOTENT_REQUEST = b"transaction"


class RangeRead(Record):
    low: bytes
    high: bytes
    count: int


class Commit(Record):
    idempotency_key: bytes | None
    result: bytes
    """The caller's own, kept for whoever repeats the idempotency key."""
    refusal: tuple[str, str] | None = None
    snapshot: int = 0
    keys: list[bytes] = []
    ranges: list[RangeRead] = []
    """Neither these nor `keys` may have changed since the snapshot."""
    read_tables: list[int] = []
    steps: list[tuple[int, int, Step]] = []
    """Each with its table's id and its writer's token id."""


def apply(call: Call, commit: Commit) -> tuple[int | None, bytes | None]:
    """The revision; or, if the idempotency key had been used, that use's result."""
    state, catalog, key = call.state, call.state.catalog, commit.idempotency_key
    if key is not None:
        earlier = deduplication.recall(state, call.caller.id, key, IDEMPOTENT_REQUEST)
        if earlier is not None:
            return None, earlier
    if commit.refusal is not None:
        raise KVStoreError.from_code(*commit.refusal)
    used = itertools.chain(commit.read_tables, (table_id for table_id, _, _ in commit.steps))
    if any(map(catalog.was_dropped, used)):
        raise TableNotFound("a table that the transaction used has been dropped")
    _validate(state, commit)

    draft = Draft(state)
    for table_id, token_id, step in commit.steps:
        writer, table = catalog.callers_by_id.get(token_id), catalog.tables_by_id[table_id]
        if writer is None:
            raise Aborted("a participant's token has been revoked")
        try:
            draft.add(writer, table, step)
        except KVStoreError as error:
            if call.caller.reaches(table.name):
                raise
            # The reason would tell the initiator of another service's keys and values.
            namespace = table.name.partition(".")[0]
            raise type(error)(f"a write by the participant {namespace!r} was refused") from None
    revision, _ = draft.write()
    if key is not None:
        result = commit.result or encode(None)
        deduplication.remember(state, call.caller.id, key, IDEMPOTENT_REQUEST, result)
    return revision, None


def _validate(state: State, commit: Commit) -> None:
    for key in commit.keys:
        if state.changed_since(key, commit.snapshot):
            raise Contention("a key that the transaction used was changed by another")
    for read in commit.ranges:
        # An insert or an update leaves a later revision, and a delete leaves fewer rows.
        rows = itertools.islice(state.store.scan(read.low, read.high), read.count + 1)
        revisions = [int.from_bytes(row[:8]) for _, row in rows]
        if len(revisions) != read.count or max(revisions, default=0) > commit.snapshot:
            raise Contention("a range that the transaction scanned was changed by another")
