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
from kvstore.state.effort import Examination
from kvstore.state.topics import access
from kvstore.state.topics.publishing import Ack, MessageStep, Publish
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
    steps: list[tuple[int, int, Step | MessageStep]] = []
    """Each with its table's or topic's id, and its writer's token id."""
    xid: str = ""
    """Of a branch, which is prepared in place of being committed."""


def apply(call: Call, commit: Commit) -> tuple[int | None, bytes | list[int]]:
    """The revision and the ids of the caller's messages; or None and an earlier use's result."""
    state, key = call.state, commit.idempotency_key
    if key is not None:
        earlier = deduplication.recall(state, call.caller.id, key, IDEMPOTENT_REQUEST)
        if earlier is not None:
            return None, earlier
    draft, published = work_out(call, commit)
    revision, _ = draft.write()
    if key is not None:
        result = commit.result or encode(None)
        deduplication.remember(state, call.caller.id, key, IDEMPOTENT_REQUEST, result)
    return revision, published


def work_out(call: Call, commit: Commit) -> tuple[Draft, list[int]]:
    """Raises whatever stands in its way, and changes nothing."""
    state, catalog = call.state, call.state.catalog
    if commit.refusal is not None:
        raise KVStoreError.from_code(*commit.refusal)
    written = (table_id for table_id, _, step in commit.steps if isinstance(step, Step))
    used = itertools.chain(commit.read_tables, written)
    if any(map(catalog.was_dropped, used)):
        raise TableNotFound("a table that the transaction used has been dropped")
    _validate(state, commit)

    draft, published = Draft(state), []
    for target_id, token_id, step in commit.steps:
        writer = catalog.callers_by_id.get(token_id)
        if writer is None:
            raise Aborted("a participant's token has been revoked")
        try:
            if isinstance(step, Publish):
                topic = access.reach_again_to_publish(state, writer, target_id)
                message_id = draft.publish(writer, topic, step)
                published += [message_id] if writer.id == call.caller.id else []
            elif isinstance(step, Ack):
                draft.acknowledge(writer, step)
            else:
                draft.add(writer, catalog.tables_by_id[target_id], step)
        except KVStoreError as error:
            name = catalog.tables_by_id[target_id].name if isinstance(step, Step) else writer.party
            if call.caller.reaches(name):
                raise
            # The reason would tell the initiator of another service's keys and values.
            namespace = name.partition(".")[0]
            raise type(error)(f"a write by the participant {namespace!r} was refused") from None
    return draft, published


def _validate(state: State, commit: Commit) -> None:
    examination = Examination(state)
    for key in commit.keys:
        examination.count(state.store.get(key))
        if state.changed_since(key, commit.snapshot):
            raise Contention("a key that the transaction used was changed by another")
    for read in commit.ranges:
        # An insert or an update leaves a later revision, and a delete leaves fewer rows.
        rows = itertools.islice(state.store.scan(read.low, read.high), read.count + 1)
        revisions = []
        for _, row in rows:
            examination.count(row)
            revisions.append(int.from_bytes(row[:8]))
        if len(revisions) != read.count or max(revisions, default=0) > commit.snapshot:
            raise Contention("a range that the transaction scanned was changed by another")
