"""Drivers give the dispatcher its sockets and its clock."""

from collections.abc import Awaitable, Coroutine
from typing import Any, Protocol

from kvstore_client.dispatch.batch import Route


class Background(Protocol):
    """Work that goes on beside the caller's: a task, or a thread."""

    def cancel(self) -> object:
        """Ends it, with a BaseException from its current or next call or sleep."""

    def done(self) -> bool:
        """Also true in a forked child, where the work no longer runs."""


class Signal(Protocol):
    """Lets one caller wait for another, once."""

    def set(self) -> None: ...

    def wait(self, seconds: float) -> Awaitable[object]:
        """Returns once it is set, or after this long."""


class Driver(Protocol):
    """All that tables and clients ask of the world."""

    closed: bool

    def submit(self, route: Route, operation: Any, size_bytes: int) -> Awaitable[Any]: ...

    def now(self) -> float:
        """Monotonic seconds."""

    def random(self) -> float: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...

    def signal(self) -> Signal: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> Background:
        """Runs outside the caller's transaction. `work` must handle its own errors."""

    def close(self) -> None:
        """Fails the calls in progress, ends the background work, and refuses later calls."""
