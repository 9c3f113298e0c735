"""The application's side of a global transaction.

Only this object ever asks for a commit, and only after every vote. So until it has asked it may
roll back on its own, and once it may have asked it does nothing that the coordinator has not said.
"""

import contextlib
import logging
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from kvstore_client import limits, steps
from kvstore_client.commits.resources import Branch, Decision, Resource, call, describe
from kvstore_client.dispatch.batch import Route
from kvstore_client.errors import Aborted, Invalid, KVStoreError, OutcomeUnknown, Unavailable
from kvstore_client.scope import Scope
from kvstore_client.transactions import AsyncTransaction, Isolation

if TYPE_CHECKING:
    from kvstore_client.client import AsyncClient

W = TypeVar("W")

logger = logging.getLogger("kvstore_client.commits")


class _StoreBranch(AsyncTransaction):
    """The decision itself commits or frees it, so it has nothing to finish."""

    xid = ""

    @property
    def work(self) -> AsyncTransaction:
        return self

    async def commit(self) -> int | None:
        raise Invalid("this is a branch; commit the global transaction")

    async def can_commit(self) -> None:
        await self.driver.submit(Route("tx_check", None, self._timeout), self._sealing(), 0)

    async def prepare(self) -> None:
        operation, self.is_open = self._sealing(), False
        route = Route("tx_commit", None, self._timeout, writes=True, joins=True)
        await self.driver.submit(route, operation, self._written_bytes)

    async def finish(self, commit: bool) -> None:
        if commit:
            steps.observe_revision(self._written_views, self.revision or 0)
        await self.rollback()  # of one that was never prepared

    async def close(self) -> None:
        self.is_open = False

    def _sealing(self) -> tuple[Any, ...]:
        self._require_open()
        self._require_sure()
        return self._id, self._expected, None, b"", self.xid


class AsyncGlobalTransaction(Scope):
    """Commits everywhere when its block ends, and rolls back everywhere if the block raises."""

    def __init__(
        self, client: "AsyncClient", kind: str, name: str, lifetime: float, timeout: float | None
    ) -> None:
        self._client, self._calls, self._driver = (
            client,
            client._calls.within(timeout),
            client._driver,
        )
        self._kind, self._lifetime = kind, lifetime
        self._lifetime_ms = limits.milliseconds(
            lifetime, "lifetime", limits.MAX_TRANSACTION_SECONDS
        )
        self._nonce = "".join(f"{int(self._driver.random() * 2**48):012x}" for _ in range(3))
        if not isinstance(name, str) or "." not in name:
            name = f"{limits.check_namespace_name(name)}.{kind}-{self._nonce[:16]}"
        self.name = limits.check_workflow_name(name)
        """Its id as a workflow."""
        self.is_open = False
        self.unfinished: list[str] = []
        """The resources that could not be told the outcome, and are left to recovery."""
        self._gid = ""
        self._branches: dict[str, tuple[str, Branch[Any]]] = {}
        self._numbers = 0
        self._store: _StoreBranch | None = None

    async def enlist(self, resource: Resource[W]) -> W:
        """Begins the resource's branch, and returns what to do its work on."""
        xid = self._new_xid(check_resource_name(resource.name))
        branch: Branch[W] = await call(self._driver, resource.branch, xid)
        self._branches[resource.name] = xid, branch
        return branch.work

    async def store(
        self, isolation: Isolation = "serializable", *, expect: Iterable[str] = ()
    ) -> AsyncTransaction:
        """Begins this store's branch: a transaction like any other, which services may join."""
        xid, client = self._new_xid(limits.STORE_RESOURCE), self._client
        options = (isolation, self._lifetime, expect, None)
        store = await _StoreBranch(self._driver, client.table, self._calls.timeout, *options)
        store.xid, self._store = xid, store
        self._branches[limits.STORE_RESOURCE] = xid, store
        return store

    async def commit(self) -> None:
        """Any error but OutcomeUnknown means that nothing was or will be committed."""
        self._require_open()
        self.is_open = False
        try:
            await self._collect_votes()
            decision = await self._ask_to_commit()
            await self._report(await self._finish(commit=decision == "commit"))
        finally:
            await self._close()
        if decision != "commit":
            raise Aborted(f"{self.name} was aborted first, by its deadline or by a participant")

    async def rollback(self) -> None:
        if self.is_open:
            self.is_open = False
            try:
                await self._abort("", "the application rolled back")
            finally:
                await self._close()

    async def _start(self) -> None:
        if not self._gid:
            operation = (self.name, self._kind, self._nonce, self._lifetime_ms)
            try:
                self._gid = await self._calls.join("open_global", operation, 400)
            except OutcomeUnknown as error:
                raise Unavailable(f"could not open {self.name}: {error}") from None
            self.is_open = True

    async def _stop(self, failed: bool) -> None:
        if self.is_open:
            await (self.rollback() if failed else self.commit())

    def _require_open(self) -> None:
        if not self.is_open:
            raise Invalid("the transaction has ended" if self._gid else "use it in a `with` block")

    def _new_xid(self, resource: str) -> str:
        self._require_open()
        if resource in self._branches:
            raise Invalid(f"{resource!r} is enlisted already; give each resource its own name")
        if self._numbers == limits.MAX_WORKFLOW_STEPS:
            raise Invalid(f"a transaction has at most {limits.MAX_WORKFLOW_STEPS} branches")
        self._numbers += 1
        return f"{self._gid}-{self._numbers}"

    async def _collect_votes(self) -> None:
        voter = ""
        try:
            if self._kind == "3pc":
                for voter in self._branches:
                    await call(self._driver, self._branches[voter][1].can_commit)
            voter = ""
            # Before any prepares, so that the coordinator knows of all that can be in doubt.
            enlisted = [(name, xid) for name, (xid, _) in self._branches.items()]
            await self._calls.join("enlist_branches", (self.name, enlisted), 400 * len(enlisted))
            for voter in self._branches:
                await call(self._driver, self._branches[voter][1].prepare)
        except BaseException as error:
            await self._abort(voter, describe(error))
            is_plain = isinstance(error, KVStoreError) and not isinstance(error, OutcomeUnknown)
            if is_plain or not isinstance(error, Exception):
                raise
            who = voter or "the coordinator"
            raise Aborted(f"{who} did not vote to commit: {describe(error)}") from error

    async def _ask_to_commit(self) -> Decision:
        try:
            decision, revision = await self._decide("commit", "", "")
        except Unavailable:  # it certainly did not hear, and never will
            await self._finish(commit=False)
            raise
        if self._store is not None and decision == "commit":
            self._store.revision = revision
        return decision

    def _decide(self, wish: Decision, voter: str, why: str) -> Awaitable[tuple[Decision, int]]:
        operation = (self.name, wish, voter, limits.error_text(why))
        return self._calls.join("decide_global", operation, 400 + 4 * len(operation[-1]))

    async def _abort(self, voter: str, why: str) -> None:
        outcomes = await self._finish(commit=False)
        with contextlib.suppress(KVStoreError):  # the deadline will say the same
            await self._decide("abort", voter, why)
            await self._report(outcomes)

    async def _finish(self, commit: bool) -> list[tuple[str, str]]:
        outcomes = []
        for name, (xid, branch) in self._branches.items():
            try:
                await call(self._driver, branch.finish, commit)
            except Exception as error:
                logger.warning("%s of %s is left to recovery: %s", name, self.name, error)
                self.unfinished.append(name)
                outcomes.append((xid, limits.error_text(describe(error))))
            else:
                outcomes += [] if branch is self._store else [(xid, "")]
        return outcomes

    async def _report(self, outcomes: list[tuple[str, str]]) -> None:
        if outcomes:
            size_bytes = sum(100 + 4 * len(error) for _, error in outcomes)
            with contextlib.suppress(KVStoreError):  # recovery will find them finished
                await self._calls.join("report_branches", (outcomes,), size_bytes)

    async def _close(self) -> None:
        for _, branch in self._branches.values():
            with contextlib.suppress(Exception):  # the outcome stands
                await call(self._driver, branch.close)


def check_resource_name(name: str) -> str:
    limits.encode_key(name, "resource's name", 256)
    if name == limits.STORE_RESOURCE:
        raise Invalid(f"the name {name!r} is kept for this store's own branch")
    return name
