"""The strong verbs, and how a log entry's commands are applied."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw

from kvstore import protocol
from kvstore.protocol import Once, Outcome, Record, Verb, encode
from kvstore.state import (
    administration,
    atomic,
    audit,
    commits,
    deduplication,
    keys,
    leases,
    member_verbs,
    prepared,
    restoration,
    tables,
    tokens,
)
from kvstore.state.catalog import Caller, Table
from kvstore.state.core import Call, OnTimer, State
from kvstore.state.effort import SHARE_BYTES
from kvstore.state.room import NoRoom
from kvstore.state.topics import publishing
from kvstore.state.topics import verbs as topics
from kvstore.state.workflows import commit_verbs, progress
from kvstore.state.workflows import verbs as workflows
from kvstore_client.errors import KVStoreError, TableNotFound, Throttled, Unauthenticated


@dataclass(frozen=True)
class Handler:
    verb: Verb
    run: Callable[[Call, Any], Any]
    takes_batch: bool = False
    """Whether `run` takes all the operations at once, and cannot fail."""


def _single(operation: type, run: Callable[[Call, Any], Any], *, writes: bool) -> Handler:
    return Handler(Verb.of(operation, writes=writes, joins=False), run)


TABLE_HANDLERS = {
    "get": Handler(protocol.GET, tables.get, takes_batch=True),
    "get_many": Handler(protocol.GET_MANY, tables.get_many),
    "scan": Handler(protocol.SCAN, tables.scan),
    "put": Handler(protocol.PUT, tables.put),
    "put_many": Handler(protocol.PUT_MANY, tables.put_many),
    "delete": Handler(protocol.DELETE, tables.delete),
    "incr": Handler(protocol.INCR, tables.incr),
    "touch": Handler(protocol.TOUCH, tables.touch),
}
CLUSTER_HANDLERS = {
    run.__name__: _single(operation, run, writes=writes)
    for operation, run, writes in (
        (protocol.NoArguments, deduplication.open_session, True),
        (administration.IssueToken, administration.create_namespace, True),
        (administration.IssueToken, administration.rotate_token, True),
        (administration.DropNamespace, administration.drop_namespace, True),
        (protocol.NoArguments, administration.list_namespaces, False),
        (administration.CreateTable, administration.create_table, True),
        (administration.NamedTable, administration.drop_table, True),
        (administration.Grant, administration.grant, True),
        (administration.NamedTable, administration.list_grants, False),
        (administration.ListTables, administration.list_tables, False),
        (administration.SetQuota, administration.set_quota, True),
        (tokens.CreateToken, tokens.create_token, True),
        (tokens.NamedToken, tokens.revoke_token, True),
        (tokens.ListTokens, tokens.list_tokens, False),
        (audit.Action, audit.record_action, True),
        (audit.ListAudit, audit.list_audit, False),
        (member_verbs.ChangeMembers, member_verbs.change_members, True),
        (protocol.NoArguments, member_verbs.cancel_member_change, True),
        (protocol.NoArguments, member_verbs.list_members, False),
    )
} | {
    run.__name__: Handler(Verb.of(operation, writes=True, joins=True), run)
    for operation, run in (
        (atomic.Atomic, atomic.atomic),
        (leases.GrantLease, leases.grant_lease),
        (leases.NamedLease, leases.renew_lease),
        (leases.NamedLease, leases.revoke_lease),
    )
}
CLUSTER_HANDLERS |= {
    run.__name__: Handler(Verb.of(operation, writes=writes, joins=joins), run)
    for verbs, writes, joins in (
        (topics.JOINED_WRITES + workflows.JOINED_WRITES + commit_verbs.JOINED_WRITES, True, True),
        (topics.SINGLE_WRITES + workflows.SINGLE_WRITES, True, False),
        (topics.READS + workflows.READS + commit_verbs.READS, False, False),
    )
    for operation, run in verbs
}
# What the leader logs in place of a client's verb. No client can send these.
_LEADERS_HANDLERS = {
    commits.VERB: Handler(
        Verb.of(commits.Commit, writes=True, joins=True), commit_verbs.apply_commit
    )
}
HANDLERS = TABLE_HANDLERS | CLUSTER_HANDLERS | _LEADERS_HANDLERS
_TIMERS: dict[bytes, OnTimer] = {keys.TOPIC: topics.on_timer, keys.WORKFLOW: progress.on_timer}


class Command(Record):
    """One client's batch of writes, as logged. The leader has checked its operations' shape."""

    verb: str
    token_id: int
    table_id: int
    operations: Raw
    once: Once | None = None
    idempotency_key: bytes | None = None
    wall_ms: int = 0
    """The leader's wall clock, for the audit log alone."""
    no_room: NoRoom | None = None


_decode_commands = msgspec.msgpack.Decoder(list[Command]).decode


def apply(state: State, index: int, term: int, time_ms: int, commands: bytes) -> list[Outcome]:
    position = state.position
    just_restored = restoration.is_pending(position)
    position.index, position.term, position.time_ms = index, term, time_ms
    state.changes, state.readied, state.settled_workflows = [], {}, []
    state.rewritten_bytes = state.examined_bytes = 0
    examined_by_caller: dict[int, int] = {}
    state.records.begin_entry()
    if just_restored:
        restoration.leap(state)
    state.expire(_TIMERS)
    captured, outcomes = _follow_up(state, 0), []
    for command in _decode_commands(commands):
        caller = state.catalog.callers_by_id.get(command.token_id)
        if caller is None:
            outcomes.append(Outcome.refused(Unauthenticated("the token has been revoked")))
            continue
        state.examined_bytes = examined_by_caller.get(caller.id, 0)
        outcomes.append(_apply_command(state, command, caller))
        examined_by_caller[caller.id] = state.examined_bytes
        captured = _follow_up(state, captured)
    state.records.end_entry()
    if state.store.full:
        state.commit()
    return outcomes


def execute(
    state: State,
    verb: str,
    caller: Caller,
    table: Table | None,
    operations: list[Any],
    no_room: NoRoom | None = None,
) -> Outcome:
    handler = HANDLERS[verb]
    call = Call(state, caller, table, b"" if table is None else table.prefix)
    if handler.takes_batch:
        return Outcome(None, handler.run(call, operations))
    outcome = Outcome()
    run, record = handler.run, outcome.results.append
    if state.locks.held:
        run = prepared.guarding(verb, run)
    if no_room is not None:
        run = no_room.guarding(run)
    for operation in operations:
        try:
            record(run(call, operation))
        except KVStoreError as error:
            outcome.fail_next(error)
        if state.examined_bytes > SHARE_BYTES:
            break  # the client sends the rest again
    return outcome


def _each_failing(operations: list[Any], error: KVStoreError) -> Outcome:
    """Unlike a refusal, this tells a client that has retried that nothing was applied."""
    outcome = Outcome()
    for _ in operations:
        outcome.fail_next(error)
    return outcome


def _follow_up(state: State, first: int) -> int:
    """Sends the messages that follow from what the entry has done since change number `first`."""
    answers, state.answers = state.answers, []
    for answer in answers:
        progress.on_answer(state, answer)
    if state.catalog.captures:
        publishing.capture_changes(state, first)
    return len(state.changes)


def _apply_command(state: State, command: Command, caller: Caller) -> Outcome:
    table = state.catalog.tables_by_id.get(command.table_id)

    def run() -> Outcome:
        operations = HANDLERS[command.verb].verb.decode(command.operations)
        if table is not None and table.topic_id:
            try:
                publishing.require_room_for_changes(state, table)
            except Throttled as error:
                return _each_failing(operations, error)
        version = state.catalog.version
        outcome = execute(state, command.verb, caller, table, operations, command.no_room)
        if command.verb in audit.VERBS:
            # Services ensure their tables at every start, which would crowd out the rest.
            idle = command.verb == "create_table" and state.catalog.version == version
            if outcome.failures or not idle:
                audit.record(state, command.wall_ms, caller, command.verb, operations, outcome)
        return outcome

    def run_unless_remembered() -> Outcome:
        if command.table_id and table is None:
            return Outcome.refused(TableNotFound("the table has been dropped"))
        if command.idempotency_key is None:
            return run()
        scope = caller.id if table is None else table.namespace_id
        request = encode((command.verb, command.table_id, command.operations))
        return deduplication.once_per_key(state, scope, command.idempotency_key, request, run)

    if command.once is None:
        return run_unless_remembered()
    if state.examined_bytes > SHARE_BYTES:
        return Outcome.retry("the namespace's writes are reading too many large values at once")
    return deduplication.once_per_session(state, caller.id, command.once, run_unless_remembered)
