"""What the dispatcher carries: a batch of calls, and what is known about the table they name."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from kvstore_client.errors import KVStoreError, OutcomeUnknown, Unavailable
from kvstore_client.limits import MAX_BATCH_OPERATIONS
from kvstore_client.sessions import Positions, advance, without
from kvstore_client.wire import LINEARIZABLE


def fork_safe_lock() -> threading.Lock:
    """A lock that no thread holds at a fork. It lives as long as the process."""
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


_observing = fork_safe_lock()


@dataclass(frozen=True)
class TableInfo:
    name: str
    id: int
    mode: str
    settings: dict[str, Any]
    """The mode's own, such as `cache_ttl`."""
    uses_leader: bool
    """Whether the leader serves it, which also makes its writes safe to send twice."""

    @property
    def cache_ttl(self) -> float:
        return float(self.settings.get("cache_ttl", 0))


class TableView:
    """All that one client knows of one table. Threads share it, so fields are only replaced."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.info: TableInfo | None = None
        # None until known. Replacing the scope drops everything cached for the table.
        self.cache_ttl: float | None = None
        self.cache_scope = object()
        # How far this client has seen the table. A node that is behind it does not answer.
        self.seen: dict[int, int] = {}
        # The answering node's clock minus ours, to turn an expiry into a remaining time.
        self.clock_offset = 0.0
        # Whether the last fetch found no node, so that stale answers need not wait for one.
        self.unreachable = False
        # Set once the client may forget this view. What it has seen lives on there.
        self.heir: TableView | None = None
        # Lists all of its client's views.
        self.siblings: Callable[[], Iterable[TableView]] = tuple

    def describe(self, info: TableInfo | None) -> None:
        if self.info is not None and info != self.info:
            self.cache_scope, self.seen = object(), {}
        self.info = info
        self.cache_ttl = None if info is None else info.cache_ttl

    def observe(self, positions: dict[int, int]) -> None:
        with _observing:
            self.seen = advance(self.seen.copy(), positions.items())
        if self.heir is not None:
            self.heir.observe(positions)

    def forget(self, lost: dict[int, int]) -> None:
        """The cluster has been restored to before these positions."""
        for view in (self, *self.siblings()):
            with _observing:
                if (kept := without(view.seen, lost)) != view.seen:
                    view.cache_scope, view.seen = object(), kept


class Route(NamedTuple):
    """Calls with equal routes may share a batch."""

    verb: str
    table: TableView | None
    timeout: float
    writes: bool = False
    joins: bool = False
    any_node: bool = False
    idempotency_key: bytes | None = None
    read: str | None = None
    """A read level, or None for the mode's default."""
    session: Positions = ()
    """What another client had seen, which the answering node must have too."""
    most: int = MAX_BATCH_OPERATIONS
    """How many calls may join."""


class Waiter(Protocol):
    """The part of `asyncio.Future` that the dispatcher uses."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, error: BaseException, /) -> None: ...


class Session:
    """Numbers write batches so that the cluster applies each once, however often it is sent."""

    def __init__(self, session_id: int, now: float) -> None:
        self.id = session_id
        self.used_at = now
        self.last_sequence = 0
        self.unfinished: dict[int, None] = {}

    @property
    def floor(self) -> int:
        """No batch below this number will be sent again."""
        return next(iter(self.unfinished), self.last_sequence + 1)


class Batch:
    __slots__ = (
        "attempts",
        "in_doubt",
        "operations",
        "reason",
        "refusal",
        "retry_at",
        "route",
        "sent_at",
        "sequence",
        "session",
        "size_bytes",
        "started_at",
        "table_id",
        "waiters",
    )

    def __init__(self, route: Route, now: float) -> None:
        self.route = route
        self.operations: list[Any] = []
        self.waiters: list[Waiter] = []
        self.size_bytes = 0
        self.started_at = self.retry_at = self.sent_at = now
        self.attempts = 0
        self.table_id = 0
        self.session: Session | None = None
        self.sequence = 0
        self.in_doubt = False
        self.reason = "no node answered"
        self.refusal = ""
        """The last that a live node gave, which says more than a dead node's silence."""

    @property
    def deadline(self) -> float:
        return self.started_at + self.route.timeout

    @property
    def needs_leader(self) -> bool:
        table = self.route.table
        if table is None:
            return not self.route.any_node
        strict = self.route.read in (None, LINEARIZABLE)
        return strict and table.info is not None and table.info.uses_leader

    @property
    def abandoned(self) -> bool:
        """Whether every caller has been cancelled."""
        return self.waiters[0].done() and all(waiter.done() for waiter in self.waiters)

    def lose_attempt(self) -> None:
        """The attempt in flight will never be answered."""
        # Nodes execute no write that lacks its table's id, so such an attempt leaves no doubt.
        if self.route.writes and (self.table_id or self.route.table is None):
            self.in_doubt = True

    def leave_session(self) -> None:
        if self.session is not None:
            del self.session.unfinished[self.sequence]
            self.session = None

    def fail(self, error: KVStoreError) -> None:
        """After a doubtful attempt, no refusal of a later one proves that nothing happened."""
        self.leave_session()
        kind, message = type(error), str(error)
        if self.in_doubt:
            kind, message = OutcomeUnknown, f"the write may or may not be applied: {message}"
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_exception(kind(message))

    def time_out(self) -> None:
        self.fail(Unavailable(f"gave up after {self.route.timeout:.3g} s: {self.reason}"))
