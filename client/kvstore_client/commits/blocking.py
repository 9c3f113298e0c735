"""The blocking forms of global transactions and their recovery."""

from collections.abc import Iterable
from typing import Any, TypeVar

from kvstore_client.blocking_scopes import BlockingScope, Transaction
from kvstore_client.commits import (
    DEFAULT_PAUSE,
    AsyncCommits,
    AsyncGlobalTransaction,
    AsyncRecovery,
    Recoverable,
    Resource,
)
from kvstore_client.transactions import DEFAULT_LIFETIME, Isolation
from kvstore_client.workflows.blocking import Workflows
from kvstore_client.wrapping import blocking, finish, same

W = TypeVar("W")


class GlobalTransaction(BlockingScope):
    name = same[str]()
    is_open = same[bool]()
    unfinished = same[list[str]]()
    commit = blocking(AsyncGlobalTransaction.commit)
    rollback = blocking(AsyncGlobalTransaction.rollback)

    def enlist(self, resource: Resource[W]) -> W:
        """Begins the resource's branch, and returns what to do its work on."""
        work: W = finish(self._inner.enlist(resource))
        return work

    def store(
        self, isolation: Isolation = "serializable", *, expect: Iterable[str] = ()
    ) -> Transaction:
        """Begins this store's branch: a transaction like any other, which services may join."""
        return Transaction(finish(self._inner.store(isolation, expect=expect)))


class Recovery(BlockingScope):
    run = blocking(AsyncRecovery.run)


class Commits(Workflows):
    """The part of `Client` that deals in transactions across resource managers."""

    recover = blocking(AsyncCommits.recover)
    decision = blocking(AsyncCommits.decision)

    def two_phase(
        self, name: str, *, lifetime: float = DEFAULT_LIFETIME, timeout: float | None = None
    ) -> GlobalTransaction:
        """`name` is a namespace, or a new workflow id. Undecided after `lifetime`, it aborts."""
        return GlobalTransaction(self._inner.two_phase(name, lifetime=lifetime, timeout=timeout))

    def three_phase(
        self, name: str, *, lifetime: float = DEFAULT_LIFETIME, timeout: float | None = None
    ) -> GlobalTransaction:
        """Adds a lock-free round first, and lets a participant that times out have it aborted."""
        return GlobalTransaction(self._inner.three_phase(name, lifetime=lifetime, timeout=timeout))

    def recovery(
        self,
        namespace: str,
        *resources: Resource[Any],
        every: float = DEFAULT_PAUSE,
        timeout: float | None = None,
    ) -> Recovery:
        """A worker that calls `recover` every so many seconds. Any number may run at once."""
        return Recovery(self._inner.recovery(namespace, *resources, every=every, timeout=timeout))

    def termination(
        self,
        participant: Recoverable,
        *,
        every: float = DEFAULT_PAUSE,
        timeout: float | None = None,
    ) -> Recovery:
        """A participant's own worker: it asks about each branch in doubt for `every` seconds."""
        return Recovery(self._inner.termination(participant, every=every, timeout=timeout))
