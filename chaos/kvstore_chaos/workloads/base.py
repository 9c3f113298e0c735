"""What every workload shares: its stage, its set-up, and how an operation is recorded."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar

from kvstore_chaos.checkers import Limits, Verdict
from kvstore_chaos.history import History, Recorder
from kvstore_client import AsyncClient, Conflict, OutcomeUnknown, Throttled, Unavailable

NAMESPACE = "chaos"
TABLE = f"{NAMESPACE}.data"


@dataclass
class Stage:
    """A cluster, real or simulated."""

    mode: str
    nodes: list[str]
    random: Random
    recorder: Recorder
    admin: AsyncClient
    connect: Callable[[str, str | None], AsyncClient]
    """A client with this token, tied to this node, or with None free to find the leader."""


@dataclass
class Process:
    """One sequential client."""

    number: int
    node: str | None
    client: AsyncClient
    memory: dict[Any, Any] = field(default_factory=dict)


@dataclass
class Attempt:
    """Fill this in with what a successful operation returned."""

    value: Any
    revision: int | None = None


class Workload(ABC):
    name: ClassVar[str]
    modes: ClassVar[tuple[str, ...]] = ("strong",)
    table_settings: ClassVar[dict[str, Any]] = {}

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.random = stage.random
        self.token = ""
        self._last_unique = 0

    async def set_up(self) -> None:
        self.token = await self.stage.admin.create_namespace(NAMESPACE)
        await self.stage.admin.create_table(TABLE, self.stage.mode, **self.table_settings)

    @abstractmethod
    async def step(self, process: Process) -> None:
        """One operation, or a few."""

    @abstractmethod
    async def finish(self, process: Process) -> None:
        """The last reads, on a healed cluster. Here an error fails the run."""

    @abstractmethod
    def check(self, history: History, limits: Limits) -> Verdict: ...

    def process(self, number: int, node: str | None) -> Process:
        return Process(number, node, self.stage.connect(self.token, node))

    def unique(self) -> int:
        self._last_unique += 1
        return self._last_unique

    @contextmanager
    def attempt(
        self, process: Process, f: str, value: Any = None, *, key: Any = None, must: bool = False
    ) -> Iterator[Attempt]:
        """Records the operation in the block. Errors that faults explain end it quietly."""
        recorder, attempt = self.stage.recorder, Attempt(value)
        recorder.invoke(process.number, f, value, key=key, node=process.node)
        try:
            yield attempt
        except (OutcomeUnknown, Unavailable, Conflict, Throttled) as error:
            complete = recorder.info if isinstance(error, OutcomeUnknown) else recorder.fail
            complete(process.number, error=error.code)
            if must:
                raise
        else:
            fields = {} if attempt.revision is None else {"revision": attempt.revision}
            recorder.ok(process.number, attempt.value, **fields)


def now() -> float:
    return asyncio.get_running_loop().time()


async def within(seconds: float, condition: Callable[[], Awaitable[bool]]) -> bool:
    """Whether the condition came true in time."""
    deadline = now() + seconds
    while not await condition():
        if now() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True
