"""Drivers give the dispatcher its sockets and its clock."""

from collections.abc import Awaitable
from typing import Any, Protocol

from kvstore_client.dispatch.batch import Route


class Driver(Protocol):
    """All that tables and clients ask of the world."""

    def submit(self, route: Route, operation: Any, size_bytes: int) -> Awaitable[Any]: ...

    def now(self) -> float:
        """Monotonic seconds."""

    def random(self) -> float: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...

    def close(self) -> None:
        """Fails the calls in progress, and refuses later ones."""
