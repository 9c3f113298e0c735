"""All that the node's logic may ask of the world.

`runtime/` supplies the real things. The simulator supplies seeded fakes and runs the same logic.
Callbacks run on the node's one logic thread, and never before the call that took them returns.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

Callback = Callable[[], None]
KeyRange = tuple[bytes, bytes]


class StorageError(Exception):
    """The node cannot use its data directory, and must not run."""


class Damaged(StorageError):
    """The node must start again, to be repaired. An engine that raised this does so when opened."""


class Space(NamedTuple):
    free_bytes: int
    total_bytes: int


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def wall(self) -> float:
        """Seconds since 1970. It may be wrong, and may jump either way."""

    def call_soon(self, callback: Callback, /) -> object:
        """Runs once the input that is already waiting has been handled."""

    def call_later(self, seconds: float, callback: Callback, /) -> object: ...


class Network(Protocol):
    def send(self, peer: str, message: bytes) -> None:
        """The message may be lost, repeated or overtaken, but never altered or forged."""

    def meet(self, peers: Mapping[str, str]) -> None:
        """Names the peers, with their addresses. Any other can be sent only answers."""


class Engine(Protocol):
    """An ordered map. A crash may undo the latest writes, whole and back to the last flush."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Waits for the disk for several at once."""

    def write(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange] = ()) -> None:
        """Atomically stores the rows, where an empty one deletes, then empties the ranges."""

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        """The rows with `low <= key < high`, as they are at this call."""

    def flush(self, done: Callback) -> None:
        """Makes the writes so far durable, in the background."""

    def compact(self, ranges: Sequence[KeyRange], done: Callback) -> None:
        """Gives the disk back what deleted rows in the ranges still take up, in the background."""

    def scratch_bytes(self) -> int:
        """How much room its own housekeeping may briefly need, beyond a fixed amount."""

    def close(self, done: Callback) -> None:
        """In the background, after any flush that is running."""

    def condemn(self, reason: str) -> Damaged:
        """Marks the data as damaged, though its checksums hold. The caller raises the result."""


class Volume(Protocol):
    """One directory. Its file operations block, so after start-up they belong in `run`."""

    def run(self, job: Callback, done: Callback) -> None:
        """Runs jobs in order, off the logic thread. A job that raises stops the node."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, offset: int, data: bytes) -> None:
        """Creates the file if need be. Until `sync`, a crash may keep any part of the data."""

    def sync(self, name: str) -> None: ...

    def remove(self, name: str) -> None:
        """Removes a file or a closed engine."""

    def open_engine(self, name: str) -> Engine: ...

    def space(self) -> Space:
        """Of the file system that holds it. This does not block."""


@dataclass(frozen=True)
class World:
    clock: Clock
    random: Random
    network: Network
    volume: Callable[[str], Volume]
    close_doors: Callback
    """Accepts no more connections from clients."""
    exit: Callback
