"""A simulated cluster, and the controls that faults have over it."""

import asyncio
from collections.abc import Mapping
from random import Random

from kvstore.node import Node
from kvstore.replication.plugin import ModeClass
from kvstore.settings import Settings, Tuning
from kvstore.state.members import Addresses
from kvstore_chaos.faults.base import Harm, Link
from kvstore_chaos.places import Places
from kvstore_chaos.simulator.damage import damage
from kvstore_chaos.simulator.invariants import RaftInvariants
from kvstore_chaos.simulator.loop import VirtualLoop
from kvstore_chaos.simulator.machine import Machine
from kvstore_chaos.simulator.network import Network, SimulatedDriver
from kvstore_client import AsyncClient, NewNode, wire

ADMIN_TOKEN = "simulated-admin"

_ADMIN_SECONDS = 2.0


class SimulatedCluster:
    def __init__(
        self,
        loop: VirtualLoop,
        random: Random,
        size: int,
        modes: Mapping[str, ModeClass],
        tuning: Tuning,
    ) -> None:
        self.loop = loop
        self._modes = modes
        self.nodes = [f"n{number}" for number in range(1, size + 1)]
        self.minority = random.sample(self.nodes, (size - 1) // 2)
        self.invariants = RaftInvariants()
        self.machines: dict[str, Machine] = {}
        self.network = Network(loop, random, self.machines)
        self._elections: list[asyncio.Future[str]] = []
        self._admins: dict[str | None, AsyncClient] = {}
        self._tuning = tuning
        self._places = Places(self.nodes)
        self.replaceable = self.nodes
        addresses = {node: Addresses(node, node) for node in self.nodes}
        for node in self.nodes:
            # Staggered, so that the nodes do not tick in step.
            loop.at(random.uniform(0, 0.05), self._build(node, addresses).start)

    @property
    def admin(self) -> AsyncClient:
        """An operator's. One whose URL names only removed nodes may never have heard of others."""
        address = self._successor()
        if address not in self._admins:
            self._admins[address] = self._client_at(
                address or self._shuffled_hosts(), ADMIN_TOKEN, _ADMIN_SECONDS
            )
        return self._admins[address]

    def _successor(self) -> str | None:
        """A newcomer's address, once the nodes at all the first addresses have been removed."""
        listening = self.network.listening
        for node in self.running():
            if all(listening[each].id in node.catalog.members.retired for each in self.nodes):
                address = node.settings.configured[node.settings.node_id].client
                if address not in self.nodes:
                    return address
        return None

    def _build(self, member: str, configured: dict[str, Addresses]) -> Machine:
        settings = Settings(member, dict(configured), wire.hash_token(ADMIN_TOKEN), self._tuning)
        machine = Machine(settings, self._modes, self.loop, self.network.random, self)
        self.machines[member] = self.network.listening[configured[member].client] = machine
        return machine

    def _at(self, *nodes: str) -> list[Machine]:
        return [self.machines[member] for member in self._places.at(*nodes)]

    def client(
        self,
        token: str = ADMIN_TOKEN,
        node: str | None = None,
        timeout: float = 10.0,
        first: str | None = None,
    ) -> AsyncClient:
        """Tied to `node` if that is named. Otherwise it starts at `first`, or anywhere."""
        everyone = self._shuffled_hosts(first)
        return self._client_at(f"{node}?discover=false" if node else everyone, token, timeout)

    def _shuffled_hosts(self, first: str | None = None) -> str:
        everyone = self.network.random.sample(self.nodes, len(self.nodes))
        return ",".join(sorted(everyone, key=lambda each: each != first))

    def _client_at(self, hosts: str, token: str, timeout: float) -> AsyncClient:
        return AsyncClient(
            f"kvstore://{token}@{hosts}",
            timeout=timeout,
            driver=lambda endpoint: SimulatedDriver(endpoint, self.network),
        )

    def running(self) -> list[Node]:
        return [machine.node for machine in self.machines.values() if machine.node is not None]

    def reveal_damage(self) -> None:
        """Has each node come upon any latent damage now, as some read of its own would."""
        for machine in self.machines.values():
            for volume in machine.disk.volumes.values():
                for engine in list(volume.engines.values()):
                    if engine.reads_until_damage:
                        engine.reads_until_damage = 1
                        machine.run(machine.life, engine.get, b"")

    # What machines report

    def send(self, sender: str, receiver: str, message: bytes) -> None:
        self.invariants.on_message(sender, receiver, message)
        self.network.send(sender, receiver, message)

    def on_event(self, machine: Machine, node: Node) -> None:
        if self.invariants.on_event(machine.id, node):
            waiting, self._elections = self._elections, []
            for election in waiting:
                if not election.done():
                    election.set_result(self._places.of(machine.id))

    def on_stopped(self, machine: Machine, power_lost: bool) -> None:
        if machine.disk.condemned is not None:
            self.invariants.on_alarm(machine.id, machine.disk.condemned)
        if not power_lost:  # a host without power sends no resets
            self.network.reset_streams(machine.id)
            self.network.report_down(machine.id)

    # Controls

    async def leader(self) -> str | None:
        leading = [node for node in self.running() if node.strong.raft.leadership]
        latest = max(leading, key=lambda node: node.strong.raft.term, default=None)
        return None if latest is None else self._places.of(latest.settings.node_id)

    async def next_leader(self) -> str:
        election: asyncio.Future[str] = self.loop.create_future()
        self._elections.append(election)
        return await election

    async def block(self, links: list[Link]) -> None:
        self._places.cut = links
        self.network.block(self._places.cut_members())

    async def delay(self, round_trip_ms: float) -> None:
        self.network.added_seconds = round_trip_ms / 2000

    def mistreat_messages(self, loss: float, repetition: float, reordering: float) -> None:
        network = self.network
        network.loss, network.repetition, network.reordering = loss, repetition, reordering

    async def reset_connections(self, node: str) -> None:
        for machine in self._at(node):
            self.network.reset_streams(machine.id)

    async def pause(self, node: str) -> None:
        for machine in self._at(node):
            machine.pause()

    async def resume(self, node: str) -> None:
        for machine in self._at(node):
            machine.resume()

    async def kill(self, nodes: list[str]) -> None:
        for machine in self._at(*nodes):
            machine.stop(power_lost=False)

    async def terminate(self, node: str) -> None:
        running = {machine: machine.life for machine in self._at(node) if machine.node is not None}
        for machine in running:
            assert machine.node is not None
            machine.run(machine.life, machine.node.stop)
        while any(machine.life == life for machine, life in running.items()):
            await asyncio.sleep(0.01)

    def cut_power(self, node: str, after_disk_operations: int = 0) -> None:
        for machine in self._at(node):
            if after_disk_operations:
                machine.disk.operations_until_power_cut = after_disk_operations
            else:
                machine.stop(power_lost=True)

    async def restart(self, nodes: list[str]) -> None:
        for machine in self._at(*nodes):
            if not machine.powered:
                self.network.reset_streams(machine.id)
            machine.start()

    async def writes_alone(self) -> bool:
        tables = [table for node in self.running() for table in node.catalog.tables.values()]
        return not tables or any(table.mode == "eventual" for table in tables)

    def member_at(self, node: str) -> str:
        return self._places.at_home(node)

    async def launch(self, node: str, stand_in: bool = False) -> NewNode:
        others = self._at(*self.nodes)
        member = self._places.add(node, stand_in)
        configured = {each.id: each.settings.configured[each.id] for each in others}
        configured[member] = own = Addresses(member if stand_in else node, member)
        for machine in others:
            if len(machine.settings.configured) == 1:  # other files are left to grow stale
                machine.settings.configured[member] = own
        self._build(member, configured).start()
        await self.block(self._places.cut)
        return NewNode(member, own.client, own.peer)

    async def discard(self, member: str) -> None:
        machine = self.machines[member]
        machine.discarded = True
        machine.stop(power_lost=False)
        machine.start()  # the host is there, to refuse connections
        self.network.reset_streams(member)
        self.invariants.forget(member)
        self._places.remove(member)

    async def shift_clock(self, node: str, seconds: float) -> None:
        for machine in self._at(node):
            machine.clock_shift = seconds

    def set_disk(self, node: str, state: str) -> None:
        for machine in self._at(node):
            machine.disk.state = state

    async def kill_and_damage(self, node: str, harm: Harm, random: Random) -> str:
        machine = self.network.listening[node]
        was_running = machine.node is not None
        volumes = ["strong-0", *(["eventual"] if self._eventual_data_is_safe(machine) else [])]
        # A linearizable mode has all that it acknowledged on a majority. Its data is the target.
        in_use = {table.mode for each in self.running() for table in each.catalog.tables.values()}
        for name, mode in self._modes.items():
            if mode.traits.checker == "linearizable" and name in in_use:
                volumes += [name] * 3
        machine.stop(power_lost=False)
        if not was_running:  # it has not yet recovered from the last fault
            return f"{node}: nothing"
        name = random.choice(volumes)
        harmed = damage(machine.disk.volumes[name], harm, random, latent=name != "eventual")
        return f"{node}: {name}/{harmed}"

    def _eventual_data_is_safe(self, machine: Machine) -> bool:
        # A member that is coming or going is no safe keeper.
        changing = any(node.catalog.members.change for node in self.running())
        if machine.node is None or changing or not self._places.settled:
            return False
        own = machine.node.modes["eventual"].status()["vector"]
        sound = [
            node
            for node in self.running()
            if self._places.of(node.settings.node_id) not in self.minority
        ]
        vectors = [node.modes["eventual"].status()["vector"] for node in sound]
        return all(
            any(vector.get(origin, 0) >= last for vector in vectors) for origin, last in own.items()
        )
