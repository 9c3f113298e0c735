"""The verbs that the leader serves from its own memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Raw

from kvstore.leading import transactions as tx
from kvstore.leading.consumers import AwaitMessages, Consumers
from kvstore.leading.pushes import Pushes, Submit
from kvstore.leading.transactions import Transactions
from kvstore.leading.watches import Watch, Watches
from kvstore.leading.workflows import AwaitWorkflow, WorkflowWaiters
from kvstore.protocol import Outcome, Verb, encode
from kvstore.replication.plugin import Batch, Context, Done
from kvstore.state import commits
from kvstore.state.core import Call, Change, State
from kvstore.state.history import History
from kvstore.state.topics import listing
from kvstore_client import limits
from kvstore_client.errors import Contention, KVStoreError

BEGIN = "tx_begin"
COMMIT = "tx_commit"
WATCH = "watch"
AWAIT_MESSAGES = "await_messages"
AWAIT_WORKFLOW = "await_workflow"
TAKE = "take"
_SHOWING_AGES = ("list_unfinished", "list_dead_letters")

_ANSWER_BYTES = 1 * limits.MIB
_MOST_ENTRY_ROWS = 30_000
_MOST_ENTRY_BYTES = 2 * limits.MAX_REQUEST_BYTES


@dataclass(frozen=True)
class _Handler:
    verb: Verb
    run: Callable[[Transactions, Call, Any], Any]


def _handler(operation: type, run: Any, joins: bool = True, writes: bool = False) -> _Handler:
    return _Handler(Verb.of(operation, writes=writes, joins=joins), run)


_ON_TABLES = {
    "tx_get": _handler(tx.Read, Transactions.get),
    "tx_get_many": _handler(tx.ReadMany, Transactions.get_many),
    "tx_scan": _handler(tx.Scan, Transactions.scan, joins=False),
    "tx_write": _handler(tx.Write, Transactions.write),
}
_ON_CLUSTER = {
    BEGIN: _handler(tx.Begin, Transactions.begin),
    "tx_join": _handler(tx.Join, Transactions.join),
    "tx_leave": _handler(tx.Leave, Transactions.leave),
    "tx_message": _handler(tx.Message, Transactions.message),
    "tx_check": _handler(tx.Commit, Transactions.check, joins=False),
    COMMIT: _handler(tx.Commit, Transactions.seal, writes=True),
}
_HANDLERS = _ON_TABLES | _ON_CLUSTER

TABLE_VERBS = {name: handler.verb for name, handler in _ON_TABLES.items()}
TABLE_VERBS[WATCH] = Verb.of(Watch, writes=False, joins=False)
CLUSTER_VERBS = {name: handler.verb for name, handler in _ON_CLUSTER.items()}
CLUSTER_VERBS[AWAIT_MESSAGES] = Verb.of(AwaitMessages, writes=False, joins=False)
CLUSTER_VERBS[AWAIT_WORKFLOW] = Verb.of(
    AwaitWorkflow, writes=False, joins=True, most=limits.MAX_JOINED_WAITS
)
VERBS = TABLE_VERBS | CLUSTER_VERBS


class Desk:
    def __init__(
        self,
        context: Context,
        state: State,
        history: History,
        now_ms: Callable[[], int],
        submit: Submit,
    ) -> None:
        self._state, self._now_ms, self._turns = state, now_ms, context.turns
        max_bytes = context.settings.tuning.transaction_bytes
        self.transactions = Transactions(state, context.clock, context.random, max_bytes)
        self._watches = Watches(state, history, context.turns)
        self._consumers = Consumers(state)
        self._workflows = WorkflowWaiters(state, context.turns)
        self._waiting = (self._watches, self._consumers, self._workflows)
        self.pushes = Pushes(state, submit)

    def needs_confirmation(self, batch: Batch) -> bool:
        """What only touches a transaction's buffer does not: a stale leader cannot commit it."""
        verb = batch.request.verb
        if verb in ("tx_get", "tx_get_many", "tx_scan"):
            return self.transactions.reads_latest(batch.operations)
        return verb not in ("tx_write", "tx_leave")

    def serve(self, batch: Batch, done: Done) -> None:
        verb, call = batch.request.verb, self._call(batch)
        if verb not in _HANDLERS:
            self._poll(verb, call, batch.operations, done)
            return
        outcome, run, size_bytes = Outcome(now_ms=self._now_ms()), _HANDLERS[verb].run, 0
        for operation in batch.operations:
            try:
                result = run(self.transactions, call, operation)
            except KVStoreError as error:
                outcome.fail_next(error)
                continue
            encoded = encode(result)
            if size_bytes + len(encoded) > _ANSWER_BYTES and outcome.results:
                break  # the client asks again for the rest, which is safe to repeat
            size_bytes += len(encoded)
            outcome.results.append(Raw(encoded))
        done(outcome)

    def seal(self, batch: Batch) -> Raw:
        """What to log for a batch of commits."""
        call, size_bytes, rows = self._call(batch), 0, 0
        sealed: list[Raw] = []
        for operation in batch.operations:
            commit = self.transactions.seal(call, operation)
            encoded = encode(commit)
            size_bytes += len(encoded)
            rows += (
                len(commit.steps) + len(commit.keys) + sum(each.count + 1 for each in commit.ranges)
            )
            if sealed and (size_bytes > _MOST_ENTRY_BYTES or rows > _MOST_ENTRY_ROWS):
                refusal = (Contention.code, "too many large transactions committed at once")
                encoded = encode(commits.Commit(operation.idempotency_key, b"", refusal))
            sealed.append(Raw(encoded))
        return Raw(encode(sealed))

    def completing(self, verb: str, done: Done) -> Done:
        """Adds what the log's outcomes do not hold: the bodies of messages, and the time."""
        if verb != TAKE and verb not in _SHOWING_AGES:
            return done

        lane = self._turns.current

        def complete(outcome: Outcome) -> None:
            if lane.expired:
                outcome = Outcome.in_doubt("the answer waited too long")
            elif not outcome.refusal and not outcome.failures:
                (result,) = outcome.results
                bodies = [listing.deliveries(self._state, result)] if verb == TAKE else []
                outcome = Outcome(results=[(*result, *bodies, self._now_ms())])
            done(outcome)

        return lambda outcome: lane.run(partial(complete, outcome))

    def on_applied(self, changes: dict[bytes, list[Change]]) -> None:
        self._watches.on_changes(changes)
        self._workflows.on_settled(self._state.settled_workflows)
        if self._state.readied:
            self._consumers.wake(self._state.readied)
            self.pushes.on_readied(self._state.readied)

    def on_catalog(self) -> None:
        # They come straight back, through the router, which checks their access afresh.
        for waiting in self._waiting:
            waiting.turn_away("the catalog changed")
        self.transactions.end_revoked()

    def tick(self) -> None:
        self.transactions.tick()
        for waiting in self._waiting:
            waiting.tick()

    def close(self, reason: str) -> None:
        self.transactions.close()
        for waiting in self._waiting:
            waiting.turn_away(reason)
        self.pushes.close()

    def _poll(self, verb: str, call: Call, operations: list[Any], done: Done) -> None:
        try:
            if verb == WATCH:
                self._watches.poll(call.prefix, operations[0], done)
            elif verb == AWAIT_WORKFLOW:
                self._workflows.poll(call, operations, done)
            else:
                self._consumers.poll(call, operations[0], done)
        except KVStoreError as error:
            done(Outcome.refused(error))

    def _call(self, batch: Batch) -> Call:
        table = batch.table
        return Call(self._state, batch.caller, table, b"" if table is None else table.prefix)
