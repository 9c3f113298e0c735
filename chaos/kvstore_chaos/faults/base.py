"""The controls that faults have over a cluster."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from random import Random
from typing import Any, Literal, Protocol

from kvstore_client import AsyncClient, NewNode

Link = tuple[str, str]
"""From one node to another."""
Harm = Literal["tear", "truncate", "flip"]


class Target(Protocol):
    @property
    def nodes(self) -> list[str]: ...

    @property
    def minority(self) -> list[str]:
        """The only nodes whose files and clocks may be wronged: a majority must stay sound."""

    @property
    def replaceable(self) -> list[str]: ...

    @property
    def admin(self) -> AsyncClient: ...

    async def writes_alone(self) -> bool:
        """Whether a node may hold acknowledged writes that no other has."""

    def member_at(self, node: str) -> str:
        """The id of the member that is in this node's place now."""

    async def launch(self, node: str, stand_in: bool = False) -> NewNode:
        """Starts an empty node under a new id: in that vacant place, or as a stand-in beside it."""

    async def discard(self, member: str) -> None:
        """Ends the process of a member that has been removed."""

    async def leader(self) -> str | None: ...

    async def block(self, links: list[Link]) -> None:
        """Replaces the set of links that carry nothing."""

    async def delay(self, round_trip_ms: float) -> None: ...

    async def reset_connections(self, node: str) -> None: ...

    async def pause(self, node: str) -> None: ...

    async def resume(self, node: str) -> None: ...

    async def kill(self, nodes: list[str]) -> None: ...

    async def terminate(self, node: str) -> None:
        """Asks it to stop, and waits until it has."""

    async def restart(self, nodes: list[str]) -> None: ...

    async def shift_clock(self, node: str, seconds: float) -> None:
        """Sets how far the node's wall clock is from the truth."""

    async def kill_and_damage(self, node: str, harm: Harm, random: Random) -> str:
        """Names the file. It spares eventual data that no other node has yet."""


class SimulatedTarget(Target, Protocol):
    def mistreat_messages(self, loss: float, repetition: float, reordering: float) -> None: ...

    def cut_power(self, node: str, after_disk_operations: int = 0) -> None: ...

    def set_disk(self, node: str, state: Literal["sound", "slow", "full", "failing"]) -> None: ...

    async def next_leader(self) -> str:
        """Returns at the instant of an election, before the winner's first message arrives."""


@dataclass(frozen=True)
class Fault:
    name: str
    family: str
    inject: Callable[[Any, Random], AbstractAsyncContextManager[str]]
    """Gives a few words on what it did."""
    simulated_only: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        family: str,
        steps: Callable[[Any, Random], AsyncIterator[str]],
        simulated_only: bool = False,
    ) -> "Fault":
        return cls(name, family, asynccontextmanager(steps), simulated_only)


async def pick_node(target: Target, random: Random) -> str:
    """The leader as often as not, since that hurts most."""
    anyone, prefer_leader = random.choice(target.nodes), random.random() < 0.5
    return (await target.leader() if prefer_leader else None) or anyone


@asynccontextmanager
async def repeating(action: Callable[[], Any]) -> AsyncIterator[None]:
    """Awaits `action()` over and over while the block runs."""

    async def repeat() -> None:
        while True:
            await action()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        if not task.get_loop().is_closed():  # as when the simulator abandons a failed run
            await asyncio.gather(task, return_exceptions=True)
    if not task.cancelled():
        task.result()
