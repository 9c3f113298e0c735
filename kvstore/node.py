"""One node's logic, assembled. It does no I/O of its own: see ports.py."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Raw

from kvstore.api.connection import Connection, Transport
from kvstore.api.crowd import Crowd
from kvstore.api.forwarding import Forwarder
from kvstore.api.router import OwnVerb, Router
from kvstore.backup import founding, source
from kvstore.departure import depart
from kvstore.monitoring import monitor
from kvstore.monitoring.syncs import TimedVolume
from kvstore.ports import World
from kvstore.protocol import Outcome, Reply, Request
from kvstore.replication import rollback
from kvstore.replication.plugin import Channel, Context, Mode, ModeClass
from kvstore.replication.strong.mode import StrongMode
from kvstore.roster import Roster
from kvstore.settings import TICK_SECONDS, Settings
from kvstore.sharing.gate import Gate, as_seen_by
from kvstore.sharing.meter import Meter
from kvstore.state.catalog import Caller
from kvstore.turns import Lane, Turns

logger = logging.getLogger(__name__)

# Today one Raft group holds every strong table. Paths and messages name it, to leave room for more.
_GROUP = 0
STRONG_VOLUME = f"strong-{_GROUP}"
_SNAPSHOTS = f"snapshot-{_GROUP}"
_FORWARDED = f"forward-{_GROUP}"
_DISKS = "disks"
_REMOVED = "removed"
_OPEN_TO_STRANGERS = (founding.CHANNEL, monitor.CHANNEL)

_decode_envelope = msgspec.msgpack.Decoder(tuple[str, Raw]).decode


class Node:
    def __init__(self, settings: Settings, world: World, plugins: Mapping[str, ModeClass]) -> None:
        """Recovers from the disk, or raises StorageError."""
        self.settings = settings
        self._world = world
        self.turns, self.crowd = Turns(world.clock), Crowd()
        self._volumes: dict[str, TimedVolume] = {}
        self._meter = Meter()
        self._departure: Iterator[None] | None = None
        self.modes: dict[str, Mode] = {}
        self.rollback = rollback.RollbackGuard(world)

        context = self._context(STRONG_VOLUME)

        def on(channel: str) -> Context:
            return replace(context, channel=Channel(world.network, channel))

        strong = StrongMode(context, on(_SNAPSHOTS), self.modes, self._on_catalog, self._on_leader)
        self.strong = self.modes["strong"] = strong
        self.catalog = strong.state.catalog
        self.roster = Roster(settings, strong.raft, world.network)
        self.gate = Gate(on(_DISKS), strong.state, self._meter, lambda: strong.raft.members)
        for name, mode_class in sorted(plugins.items()):
            own_context = replace(self._context(name), alone=strong.log.promises.alone)
            self.modes[name] = mode_class(own_context, self.catalog)
        self.rollback.start()

        self._forwarder = Forwarder(
            strong.raft, on(_FORWARDED).channel, world.random, self._handle, self.turns
        )
        self.monitor = monitor.Monitor(world, strong, self.modes, self._volumes, self.status)
        self.backups = source.Source(on(source.CHANNEL), strong, self.modes)
        self._founding = founding.Founding(on(founding.CHANNEL).channel, strong)
        self._receivers: dict[str, Callable[[str, Raw], None]] = {
            **{name: self.modes[name].receive for name in plugins},
            STRONG_VOLUME: strong.receive,
            _SNAPSHOTS: strong.receive_transfer,
            _FORWARDED: self._forwarder.receive,
            _DISKS: self.gate.disks.receive,
            monitor.CHANNEL: self.monitor.receive,
            source.CHANNEL: self.backups.receive,
            founding.CHANNEL: self._founding.receive,
        }
        own_verbs: dict[str, OwnVerb] = {
            source.BEGIN: self.backups.begin,
            source.READ: self.backups.read,
            "cluster_status": self.monitor.cluster_status,
            "status": self._answer_status,
        }
        self._router = Router(settings, strong, self.modes, self._forwarder, own_verbs, self.gate)
        self._on_catalog()
        world.clock.call_soon(self._tick)

    def connect(self, transport: Transport, in_process: bool = False) -> Connection:
        lane, crowd = Lane(self.turns, gathers=in_process), None if in_process else self.crowd
        hint, traffic = self.roster.hint, self.monitor.traffic
        connection = Connection(self._router, transport, hint, traffic, lane, crowd)
        if not in_process:
            self.roster.connections[connection] = None
        return connection

    def stop(self, reason: str = "stopping") -> None:
        """Leads to `world.exit` within a few seconds."""
        if self._departure is None:
            logger.info(reason)
            self._departure = depart(self.strong, self.roster.connections, self._world)

    def receive(self, sender: str, message: bytes) -> None:
        channel, body = _decode_envelope(message)
        if channel == _REMOVED:
            self.stop("stopping: this node has been removed from the cluster")
        elif sender in self.catalog.members.retired:
            Channel(self._world.network, _REMOVED).send(sender, None)
        elif channel == rollback.NAME:
            self.rollback.receive(sender, body)
        elif self._ignores(sender, channel, message):
            return
        elif receiver := self._receivers.get(channel):  # a peer may have a mode that this lacks
            receiver(sender, body)

    def on_peer_down(self, peer: str) -> None:
        """The peer closed its connection and refuses a new one."""
        self.strong.raft.on_peer_down(peer)

    def status(self) -> dict[str, Any]:
        raft = self.strong.raft
        return {
            "id": self.settings.node_id,
            "role": raft.role,
            "term": raft.term,
            "leader": raft.leader_id,
            "members": self.roster.client_addresses(),
            "change": self.strong.reconfiguration.status(),
            "stopping": raft.stopping,
            "restored": self._founding.status(),
            "connections": self.crowd.status(),
            "modes": {name: mode.status() for name, mode in self.modes.items()},
            **self.monitor.status(),
            **self.gate.status(),
        }

    def _ignores(self, sender: str, channel: str, message: bytes) -> bool:
        if not self.rollback.admits(sender):
            return True
        if channel not in _OPEN_TO_STRANGERS and not self._founding.admits(sender):
            return True
        return self.gate.disks.shuns(message) and channel != _FORWARDED

    def _context(self, name: str) -> Context:
        world = self._world
        channel = Channel(world.network, name)
        metered = self._meter.watching(name, world.volume(name))
        volume = self._volumes[name] = TimedVolume(metered, world.clock)
        ports = (world.clock, world.random, volume, channel, self.turns)
        return Context(name, self.settings, *ports, rolled_back=self.rollback.rolled_back)

    def _tick(self) -> None:
        self._world.clock.call_later(TICK_SECONDS, self._tick)
        for mode in self.modes.values():
            mode.tick()
        self._forwarder.tick()
        self.crowd.tick()
        self.gate.tick()
        self.backups.tick()
        self.rollback.tick(self.roster.peers())
        self.monitor.tick(self.roster.peers())
        if self.gate.disks.nearly_full:
            self.strong.comparison.give_way()
        self.roster.tell_of_changes()
        if self._departure is not None:
            next(self._departure, None)

    def _answer_status(self, _: Request, caller: Caller, reply: Reply) -> None:
        reply(Outcome(results=[as_seen_by(caller, self.status())]))

    def _handle(self, request: Request, reply: Reply) -> None:
        self._router.handle(request, reply)

    def _on_catalog(self) -> None:
        self.roster.tell_of_changes()
        for mode in self.modes.values():
            mode.reconfigure()

    def _on_leader(self) -> None:
        self._forwarder.on_leader_change()
