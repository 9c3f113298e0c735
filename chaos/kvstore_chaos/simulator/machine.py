"""One simulated host: a node's process, its clocks and its disk, under a supervisor."""

import logging
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, ClassVar, Protocol

from kvstore.node import Node
from kvstore.ports import Callback, Damaged, World
from kvstore.replication.plugin import ModeClass
from kvstore.settings import Settings
from kvstore_chaos.simulator.disk import Disk, InjectedError, PowerCut
from kvstore_chaos.simulator.loop import VirtualLoop

logger = logging.getLogger("kvstore.simulator")

_EPOCH_SECONDS = 1_800_000_000.0
_TURN_SECONDS = 0.00005
_SUPERVISOR_SECONDS = 0.3


class Surroundings(Protocol):
    def send(self, sender: str, receiver: str, message: bytes) -> None: ...
    def on_event(self, machine: "Machine", node: Node) -> None: ...
    def on_stopped(self, machine: "Machine", power_lost: bool) -> None: ...


class Machine:
    """Also the node's `Clock` and `Network`."""

    current: ClassVar["Machine | None"] = None
    """Whose code ran last, to label the nodes' log lines."""

    def __init__(
        self,
        settings: Settings,
        modes: Mapping[str, ModeClass],
        loop: VirtualLoop,
        random: Random,
        surroundings: Surroundings,
    ) -> None:
        self.id = settings.node_id
        self.settings = settings
        self.node: Node | None = None
        self.life = 0
        """Rises at each stop, so that events of an earlier process are dropped."""
        self.powered = True
        self.discarded = self.listening = False
        self.clock_shift = 0.0
        self.disk = Disk(random, loop.time, self.call_later)
        self._modes, self._loop, self._random = modes, loop, random
        self._surroundings = surroundings
        self._held: list[tuple[Callable[..., object], tuple[Any, ...]]] | None = None
        self._wall_offset = _EPOCH_SECONDS + random.uniform(-0.05, 0.05)
        self._monotonic_offset = 0.0

    def __str__(self) -> str:
        return f"{self._loop.now:9.4f} {self.id}"

    # The node's ports

    def monotonic(self) -> float:
        return self._loop.now + self._monotonic_offset

    def wall(self) -> float:
        return self._loop.now + self._wall_offset + self.clock_shift

    def call_soon(self, callback: Callback, /) -> None:
        self._loop.at(self._loop.now + _TURN_SECONDS, self.run, self.life, callback)

    def call_later(self, seconds: float, callback: Callback, /) -> None:
        self._loop.at(self._loop.now + seconds, self.run, self.life, callback)

    def send(self, peer: str, message: bytes) -> None:
        self._surroundings.send(self.id, peer, message)

    def meet(self, peers: Mapping[str, str]) -> None:
        """Here a name is an address."""

    # Its process

    def run(self, life: int, callback: Callable[..., object], *arguments: Any) -> None:
        """Every piece of the node's code runs through here."""
        if life != self.life:
            return
        if self._held is not None:
            self._held.append((callback, arguments))
            return
        Machine.current = self
        try:
            callback(*arguments)
        except PowerCut:
            self.stop(power_lost=True)
        except (InjectedError, Damaged):  # the invariants catch a false alarm of damage
            self.stop(power_lost=False)
            self._loop.at(self._loop.now + _SUPERVISOR_SECONDS, self.run, self.life, self._boot)
        else:
            if self.node is not None:
                self._surroundings.on_event(self, self.node)

    def start(self) -> None:
        self.powered = True
        self.run(self.life, self._boot)

    def stop(self, power_lost: bool) -> None:
        Machine.current = self
        logger.info("the power is cut" if power_lost else "the process ends")
        self.life += 1
        self.node = self._held = None
        if power_lost:
            self.powered, self.disk.operations_until_power_cut = False, 0
        self.disk.crash(power_lost)
        self._surroundings.on_stopped(self, power_lost)

    def pause(self) -> None:
        self._held = self._held or []

    def resume(self) -> None:
        held, self._held, life = self._held or [], None, self.life
        for callback, arguments in held:
            self.run(life, callback, *arguments)

    def _close_doors(self) -> None:
        self.listening = False

    def _exit(self) -> None:
        self.stop(power_lost=False)

    def _boot(self) -> None:
        if self.node is None and not self.discarded:
            self.listening = True
            self._monotonic_offset = self._random.uniform(0, 1000)
            world = World(
                self,
                Random(self._random.getrandbits(64)),
                self,
                self.disk.volume,
                self._close_doors,
                self._exit,
            )
            self.node = Node(self.settings, world, self._modes)
