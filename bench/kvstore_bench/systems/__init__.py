"""The systems under test. Each but DBOS is three nodes on loopback, and all are run alike."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from kvstore_chaos.real.etcd.members import Leader as Leader
from kvstore_client import AsyncClient

NODES = 3
CALL_SECONDS = 10

Operation = Literal["put", "get"]
Change = Callable[[bytes, bytes], tuple[bytes, bytes]]


class BenchError(Exception):
    """One line that says why a row could not be measured."""


@dataclass(frozen=True)
class Connection:
    put: Callable[[str, bytes], Awaitable[object]]
    get: Callable[[str], Awaitable[bytes | None]]
    transfer: Callable[[str, str, Change], Awaitable[object]] | None = None
    """Replaces two keys' values by a function of both, serializably."""
    client: AsyncClient | None = None
    """For the rows that only kvstore runs."""


@dataclass(frozen=True)
class HttpPlan:
    """Whole requests. What the Lua `pattern` finds in each response must be among `expected`."""

    address: str
    requests: list[bytes]
    pattern: str
    expected: list[bytes]


class System(Protocol):
    name: ClassVar[str]

    def __init__(self, directory: Path) -> None: ...

    @staticmethod
    def missing() -> list[str]:
        """What is not installed, each with the command that installs it."""

    def start(self) -> None:
        """Starts the nodes that are not running, and returns once all follow one leader."""

    def stop(self) -> None: ...

    def leader(self) -> Leader: ...

    def kill(self, node: int) -> None:
        """SIGKILL. Returns once it is dead."""

    def connect(self, node: int) -> AbstractAsyncContextManager[Connection]:
        """A connection of its own, to this node alone."""

    def http_plan(
        self, node: int, operation: Operation, values: Mapping[str, bytes]
    ) -> HttpPlan: ...


def http_request(line: str, address: str, body: bytes = b"", *headers: str) -> bytes:
    head = [f"{line} HTTP/1.1", f"Host: {address}", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body
