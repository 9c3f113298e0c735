"""Two-phase and three-phase commit: the client's entry points. See docs/commit-protocols.md.

The resource managers are in `databases`, `rest` and `participant`, and are loaded only if used.
"""

from functools import partial
from typing import Any

from kvstore_client import limits
from kvstore_client.commits import recovery
from kvstore_client.commits.recovery import AsyncRecovery, Recovered
from kvstore_client.commits.resources import Branch, Decision, Recoverable, Resource
from kvstore_client.commits.transaction import AsyncGlobalTransaction, check_resource_name
from kvstore_client.errors import Invalid
from kvstore_client.transactions import DEFAULT_LIFETIME
from kvstore_client.workflows import AsyncWorkflows

__all__ = [
    "AsyncCommits",
    "AsyncGlobalTransaction",
    "AsyncRecovery",
    "Branch",
    "Decision",
    "Recoverable",
    "Recovered",
    "Resource",
]

DEFAULT_PAUSE = 5.0


class AsyncCommits(AsyncWorkflows):
    """The part of `AsyncClient` that deals in transactions across resource managers."""

    def two_phase(
        self, name: str, *, lifetime: float = DEFAULT_LIFETIME, timeout: float | None = None
    ) -> AsyncGlobalTransaction:
        """`name` is a namespace, or a new workflow id. Undecided after `lifetime`, it aborts."""
        return AsyncGlobalTransaction(self._client, "2pc", name, lifetime, timeout)

    def three_phase(
        self, name: str, *, lifetime: float = DEFAULT_LIFETIME, timeout: float | None = None
    ) -> AsyncGlobalTransaction:
        """Adds a lock-free round first, and lets a participant that times out have it aborted."""
        return AsyncGlobalTransaction(self._client, "3pc", name, lifetime, timeout)

    async def recover(
        self, namespace: str, *resources: Resource[Any], timeout: float | None = None
    ) -> Recovered:
        """Finishes the namespace's branches in these resources, as they were decided."""
        return await recovery.recover(self._calls.within(timeout), *_checked(namespace, resources))

    def recovery(
        self,
        namespace: str,
        *resources: Resource[Any],
        every: float = DEFAULT_PAUSE,
        timeout: float | None = None,
    ) -> AsyncRecovery:
        """A worker that calls `recover` every so many seconds. Any number may run at once."""
        make_pass = partial(
            recovery.recover, self._calls.within(timeout), *_checked(namespace, resources)
        )
        return AsyncRecovery(self._calls.driver, make_pass, every)

    def termination(
        self,
        participant: Recoverable,
        *,
        every: float = DEFAULT_PAUSE,
        timeout: float | None = None,
    ) -> AsyncRecovery:
        """A participant's own worker: it asks about each branch in doubt for `every` seconds."""
        look = recovery.Termination(self._calls.within(timeout), participant).look
        return AsyncRecovery(self._calls.driver, look, every)

    async def decision(
        self, xid: str, *, timed_out: bool = False, timeout: float | None = None
    ) -> Decision:
        """Any token may ask. With `timed_out`, an undecided three-phase commit is aborted."""
        limits.encode_key(xid, "branch's id", limits.MAX_XID_BYTES)
        decision: Decision
        if timed_out:
            decision = await self._calls.within(timeout).write("time_out_branch", xid)
        else:
            decisions: list[Decision] = await self._calls.within(timeout).read(
                "decisions_of", [xid]
            )
            (decision,) = decisions
        return decision


def _checked(
    namespace: str, resources: tuple[Resource[Any], ...]
) -> tuple[str, tuple[Resource[Any], ...]]:
    if len({check_resource_name(each.name) for each in resources}) < len(resources):
        raise Invalid("two resources have the same name")
    return limits.check_namespace_name(namespace), resources
