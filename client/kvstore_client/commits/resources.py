"""What two-phase commit asks of a resource manager, and how its methods are called."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeVar

from kvstore_client.drivers import Driver
from kvstore_client.drivers.sockets import SocketDriver

W_co = TypeVar("W_co", covariant=True)
Decision = Literal["undecided", "commit", "abort", "unknown"]


class Branch(Protocol[W_co]):
    """One resource's share of one transaction. To vote no, raise."""

    @property
    def work(self) -> W_co:
        """What the application does its work on, such as a connection."""

    def can_commit(self) -> Any:
        """A forecast, which takes no lock and promises nothing."""

    def prepare(self) -> Any:
        """Once this returns, the branch can go either way, whatever crashes."""

    def finish(self, commit: bool) -> Any:
        """Commits or rolls back. A rollback may come at any point, before `prepare` too."""

    def close(self) -> Any:
        """Always comes last. A prepared branch must outlive it."""


class Recoverable(Protocol):
    """The side of a resource manager that any process may use, after any crash."""

    def in_doubt(self, prefix: str) -> Any:
        """The ids of its prepared branches that start with the prefix."""

    def finish(self, xid: str, commit: bool) -> Any:
        """Safe to repeat. Raises unless the branch is certainly no longer prepared."""


class Resource(Recoverable, Protocol[W_co]):
    """Its methods and its branches' may be plain or async."""

    name: str
    """It must mean the same database or service to the application and to recovery."""

    def branch(self, xid: str) -> Branch[W_co] | Awaitable[Branch[W_co]]:
        """Begins a branch."""


async def call(driver: Driver, method: Callable[..., Any], *arguments: Any) -> Any:
    """Under the async client a plain method runs in a thread, so that it may block."""
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    if isinstance(driver, SocketDriver):
        return method(*arguments)
    import asyncio  # slow to load, and the blocking client has no use for it

    return await asyncio.to_thread(method, *arguments)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
