"""A local cluster of real nodes, and the controls that faults have over it."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from random import Random

from kvstore.launcher import LaunchError, LocalCluster
from kvstore.launcher.layout import config_path
from kvstore.launcher.survey import ANSWER_SECONDS, Status, leader_among
from kvstore.replication.registry import installed_modes
from kvstore_chaos.checkers import Violation
from kvstore_chaos.faults.base import Harm, Link
from kvstore_chaos.real import clock
from kvstore_chaos.real.clients import Clients
from kvstore_chaos.real.damage import damage, scrub
from kvstore_chaos.real.pacing import Gate
from kvstore_chaos.workloads.base import within
from kvstore_client import Unavailable

_STRONG_VOLUME = "strong-0"
_MOST_HOLD_SECONDS = 2.0
_CRASH = re.compile(r"Traceback \(most recent call last\)|panicked at")
_FOUND_DAMAGE = re.compile(r"is damaged|log is DAMAGED")


def writes_alone(mode: str) -> bool:
    """Whether a node of this mode acknowledges what no other node has yet."""
    return mode != "strong" and installed_modes()[mode].traits.checker != "linearizable"


class RealCluster:
    def __init__(self, local: LocalCluster, mode: str, random: Random) -> None:
        """`mode` is that of the tables in use. `local` runs its nodes through `clock`."""
        self.nodes = local.ids
        self.minority = random.sample(self.nodes, (len(self.nodes) - 1) // 2)
        self.clients = Clients(local, random)
        self.gate = Gate()
        self._local = local
        self._mode = mode
        self._harmed: set[str] = set()
        self._observers = [
            self.clients.binary(local.token, node, ANSWER_SECONDS) for node in self.nodes
        ]

    # Looking

    async def statuses(self) -> dict[str, Status]:
        """By id, from each node that answers promptly."""
        statuses = {}

        async def ask(index: int) -> None:
            with suppress(Unavailable):
                statuses[self.nodes[index]] = await self._observers[index].status()

        await asyncio.gather(*map(ask, range(len(self.nodes))))
        return statuses

    async def leader(self) -> str | None:
        return leader_among(await self.statuses())

    def require_running(self) -> None:
        """For when no fault has a node down. One that restarts itself keeps its process."""
        running = self._local.running()
        for node in self.nodes:
            if node not in running:
                last_words = self._log(node).strip().rpartition("\n")[2]
                raise LaunchError(f"{node} stopped by itself, after logging: {last_words}")

    def complaints(self) -> Iterator[Violation]:
        """What the logs hold that no fault explains."""
        for name in [*self.nodes, "proxy"]:
            log = self._log(name)
            if found := _CRASH.search(log):
                excerpt = log[found.start() :][:2000]
                yield Violation("node-crashed", f"{name}.log has a crash: {excerpt}", ())
            if name not in self._harmed and _FOUND_DAMAGE.search(log):
                message = f"{name}.log reports damage, but no file of that node was harmed."
                yield Violation("unexplained-damage", message, ())

    def _log(self, name: str) -> str:
        return (self._local.directory / f"{name}.log").read_text(errors="replace")

    # Controls. The launcher blocks, and clients must carry on meanwhile.

    async def block(self, links: list[Link]) -> None:
        await asyncio.to_thread(self._local.network.cut_only, links)

    async def delay(self, round_trip_ms: float) -> None:
        await asyncio.to_thread(self._local.network.delay, round_trip_ms)

    async def reset_connections(self, node: str) -> None:
        self.clients.reset(node)
        await asyncio.to_thread(self._local.network.reset, node)

    async def pause(self, node: str) -> None:
        self.require_running()
        self._local.pause(node)

    async def resume(self, node: str) -> None:
        self._local.resume(node)

    async def kill(self, nodes: list[str]) -> None:
        self.require_running()  # or the restart would hide a death
        await asyncio.to_thread(self._local.kill, *nodes)

    async def restart(self, nodes: list[str]) -> None:
        await asyncio.to_thread(self._local.start, *nodes, wait_for_leader=False)

    async def shift_clock(self, node: str, seconds: float) -> None:
        clock.set_shift(config_path(self._local.directory, node), seconds)

    async def kill_and_damage(self, node: str, harm: Harm, random: Random) -> str:
        alone = writes_alone(self._mode)
        async with self.gate.closed() if alone else nullcontext():
            spare = not alone or await within(_MOST_HOLD_SECONDS, lambda: self._can_spare(node))
            await self.kill([node])
        # Where the workload's rows are is the better target.
        volumes = [_STRONG_VOLUME, *[self._mode] * (3 if spare and self._mode != "strong" else 0)]
        self._harmed.add(node)
        data = self._local.directory / self._local.node(node).data
        path = await asyncio.to_thread(damage, [data / name for name in volumes], harm, random)
        if alone and path.parent.parent == data / self._mode:
            # Found later, it could take along writes that the node had accepted alone by then.
            await asyncio.to_thread(scrub, path.parent)
        return f"{node}: {path.relative_to(data)}"

    async def _can_spare(self, node: str) -> bool:
        """Whether nodes that are never harmed have all that this one does."""
        if self.gate.inside:
            return False
        statuses = await self.statuses()
        vectors = {name: each["modes"][self._mode]["vector"] for name, each in statuses.items()}
        sound = [vector for name, vector in vectors.items() if name not in self.minority]
        return node in vectors and all(
            any(vector.get(origin, 0) >= last for vector in sound)
            for origin, last in vectors[node].items()
        )
