"""From a request to the mode that owns its table, or to the leader.

This node's catalog may be behind. So it never says on its own that a token or a table is
unknown: only a leader that has just confirmed its leadership does.
"""

from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from msgspec import Raw

from kvstore.api.forwarding import Forwarder
from kvstore.protocol import Outcome, Reply, Request, Verb, encode
from kvstore.replication.plugin import Batch, Mode
from kvstore.replication.strong.mode import StrongMode
from kvstore.settings import Settings
from kvstore.sharing.gate import Gate, require_reading
from kvstore.state import machine, restoration
from kvstore.state.administration import CreateTable
from kvstore.state.atomic import require_strong
from kvstore.state.catalog import ADMIN, Caller, Table
from kvstore_client import wire
from kvstore_client.errors import (
    Invalid,
    KVStoreError,
    TableNotFound,
    Unauthenticated,
    Unsupported,
)

OwnVerb = Callable[[Request, Caller, Reply], None]
"""Answers for the node that was asked, leader or not. It checks its caller's rights itself."""

_PLAIN_READS = ("get", "get_many", "scan")

# What a grant lets another namespace do.
_GRANTED_VERBS = frozenset({*_PLAIN_READS, "watch", "versions"})


class Router:
    def __init__(
        self,
        settings: Settings,
        strong: StrongMode,
        modes: Mapping[str, Mode],
        forwarder: Forwarder,
        own_verbs: Mapping[str, OwnVerb],
        gate: Gate,
    ) -> None:
        self._settings = settings
        self._strong = strong
        self._catalog = strong.state.catalog
        self._modes = modes
        self._forwarder = forwarder
        self._gate = gate
        self._own_verbs: dict[str, OwnVerb] = {
            "whoami": lambda _, caller, reply: reply(Outcome(results=[caller.describe()])),
            "list_quotas": lambda _, caller, reply: reply(Outcome(results=[gate.quotas(caller)])),
            **own_verbs,
        }

    def handle(
        self, request: Request, reply: Reply, confirmed: bool = False, paced: bool = False
    ) -> bool:
        """Calls `reply` exactly once. Returns whether its namespace's rate has put it off."""
        try:
            if request.verb == "ping":
                reply(Outcome())
                return False
            caller = self._authenticate(request.token)
            share = self._gate.share_of(caller)
            if share.rate and not paced:
                resume = partial(self.handle, request, confirmed=confirmed, paced=True)
                return share.pace(request, reply, resume)
            if caller.read_only:
                require_reading(request)
            if request.table:
                self._on_table(request, caller, reply, confirmed)
            else:
                self._on_cluster(request, caller, reply)
        except KVStoreError as error:
            if isinstance(error, Unauthenticated | TableNotFound) and not confirmed:
                self._ask_leader(request, reply)
            else:
                reply(Outcome.refused(error))
        return False

    def _authenticate(self, token: str) -> Caller:
        token_hash = wire.hash_token(token)
        if token_hash == self._settings.admin_token_hash:
            return ADMIN
        caller = self._catalog.callers_by_hash.get(token_hash)
        if caller is None:
            raise Unauthenticated("the token is not known to this cluster")
        return caller

    def _ask_leader(self, request: Request, reply: Reply) -> None:
        leadership = self._strong.raft.leadership
        if leadership is None:
            self._forwarder.forward(request, reply)
            return

        def confirmed(still_leading: bool) -> None:
            if still_leading:
                self.handle(request, reply, confirmed=True, paced=True)
            else:
                reply(Outcome.retry("the leader changed"))

        leadership.reads.confirm(confirmed)

    def _on_table(self, request: Request, caller: Caller, reply: Reply, confirmed: bool) -> None:
        table = self._catalog.reachable_table(caller, request.table, request.verb in _GRANTED_VERBS)
        if request.table_id > table.id and not confirmed:
            self._ask_leader(request, reply)  # the client knows a later table of this name
            return
        if table.uses_leader and (
            lost := restoration.refusal_of_lost_session(self._strong.state, request)
        ):
            reply(lost)
            return
        from_replica = table.uses_leader and self._replica_suffices(request)
        if table.uses_leader and not from_replica and self._strong.raft.leadership is None:
            self._forwarder.forward(request, reply)
            return
        mode = self._mode(table.mode)
        verb = mode.traits.verbs.get(request.verb)
        if verb is None:
            if request.verb.startswith("tx_"):
                require_strong(table)
            reason = mode.traits.refusals.get(request.verb)
            raise Unsupported(reason or f"a table of mode {table.mode} has no {request.verb!r}")
        if request.read is not None and request.read not in mode.traits.read_levels:
            reason = mode.traits.refusals.get(request.read)
            raise Unsupported(reason or f"a table of mode {table.mode} has no {request.read} reads")
        if table.uses_leader:
            reply = self._with_revision(reply)
        if request.table_id != table.id:
            reply = _describing(table, reply)
            if verb.writes:  # the client must know what it writes to, to know if it may retry
                reply(Outcome((wire.WRONG_TABLE_ID, "the table has been replaced")))
                return
        batch = self._batch(request, caller, table, verb)
        if from_replica:
            reply(self._read_replica(batch))
        elif request.verb == "watch" and not table.uses_leader:
            mode.execute(batch, self._while_allowed(request, reply))
        else:
            mode.execute(batch, reply)

    def _batch(self, request: Request, caller: Caller, table: Table | None, verb: Verb) -> Batch:
        batch = Batch(request, caller, table, verb.decode(request.operations), verb.writes)
        self._gate.admit(batch)
        return batch

    def _while_allowed(self, request: Request, reply: Reply) -> Reply:
        """A token or a grant may be revoked while a poll waits. The leader sees to its own."""

        def checked(outcome: Outcome | Raw) -> None:
            try:
                self._catalog.reachable_table(
                    self._authenticate(request.token), request.table, True
                )
            except KVStoreError as error:
                outcome = Outcome.refused(error)
            reply(outcome)

        return checked

    def _replica_suffices(self, request: Request) -> bool:
        """A session read that this node is behind goes to the leader, who is never behind."""
        if request.read in (None, wire.LINEARIZABLE) or request.verb not in _PLAIN_READS:
            return False
        seen = (request.seen or {}).get(wire.SEEN_REVISION, 0)
        return request.read == wire.LOCAL or seen <= self._strong.state.position.revision

    def _read_replica(self, batch: Batch) -> Outcome:
        strong, verb = self._strong, batch.request.verb
        outcome = machine.execute(strong.state, verb, batch.caller, batch.table, batch.operations)
        outcome.now_ms = strong.log.time.now_ms()
        return outcome

    def _with_revision(self, reply: Reply) -> Reply:
        def with_revision(outcome: Outcome | Raw) -> None:
            assert isinstance(outcome, Outcome)
            outcome.seen = {wire.SEEN_REVISION: self._strong.state.position.revision}
            reply(outcome)

        return with_revision

    def _on_cluster(self, request: Request, caller: Caller, reply: Reply) -> None:
        verb = self._strong.cluster_verbs.get(request.verb)
        if own := self._own_verbs.get(request.verb):
            own(request, caller, reply)
        elif verb is None:
            raise Invalid(f"unknown verb {request.verb!r}")
        elif self._strong.raft.leadership is None:
            self._forwarder.forward(request, reply)
        else:
            batch = self._batch(request, caller, None, verb)
            if request.verb == "create_table":
                self._settle_table(batch.operations[0])
                request.operations = Raw(encode(batch.operations))
            self._strong.execute(batch, reply)

    def _settle_table(self, operation: CreateTable) -> None:
        traits = self._mode(operation.mode).traits
        try:
            settings = msgspec.convert(operation.settings, traits.table_settings)
        except msgspec.ValidationError as error:
            known = ", ".join(traits.table_settings.__struct_fields__) or "no settings"
            raise Invalid(
                f"bad settings for a table of mode {operation.mode}, which takes {known}: {error}"
            ) from None
        operation.settings = msgspec.structs.asdict(settings)
        operation.uses_leader = traits.uses_leader

    def _mode(self, name: str) -> Mode:
        mode = self._modes.get(name)
        if mode is None:
            raise Invalid(f"unknown mode {name!r}; the modes are {', '.join(self._modes)}")
        return mode


def _describing(table: Table, reply: Reply) -> Reply:
    def with_description(outcome: Outcome | Raw) -> None:
        assert isinstance(outcome, Outcome)
        outcome.table = table.describe()
        reply(outcome)

    return with_description
