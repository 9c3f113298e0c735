"""Getting every record to every peer.

A node pushes its own records as soon as they are durable. It relays another origin's only to a
peer that has stopped making progress on them. A peer that is behind the backlog copies rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from kvstore.ports import Callback
from kvstore.protocol import Record, encode
from kvstore.replication.eventual.replica import Replica
from kvstore.replication.eventual.rows import (
    Copied,
    Gossip,
    Standing,
    Vector,
    Writes,
    covers,
    includes,
)
from kvstore.replication.plugin import Context
from kvstore.replication.transfer import Chunk, Pull, Receiver, Sender, Source, log_bytes_to_keep
from kvstore.state import keys

_GOSSIP_TICKS = 4
_STALLED_TICKS = 6
_LONGEST_STALL_TICKS = 40
_RELAY_TICKS = 20  # after a copy, for its sender to relay what was written meanwhile


class Receipt(Record, tag="receipt"):
    vector: Vector


class Shipment(Record, tag="shipment"):
    records: list[Writes]


_decode_summary = msgspec.msgpack.Decoder(tuple[Vector, Vector]).decode
_decode_vector = msgspec.msgpack.Decoder(Vector).decode


@dataclass
class _Peer:
    has: Vector = field(default_factory=dict)
    sent: Vector = field(default_factory=dict)
    """For the origins that are being shipped to it."""
    stalled_ticks: dict[int, int] = field(default_factory=dict)
    silent_ticks: int = _LONGEST_STALL_TICKS
    needs_copy: bool = False
    """Whether this node was behind the peer's backlog at its last gossip."""


class Shipper:
    def __init__(self, context: Context, replica: Replica, on_progress: Callback) -> None:
        self._context = context
        self._tuning = context.settings.tuning
        self._replica = replica
        self._on_progress = on_progress
        self._peers = {peer: _Peer() for peer in replica.disk.peers}
        self._sender = Sender(context, self._open_source)
        self._receiver: Receiver | None = None
        self._ticks = self._next_copy_tick = 0
        self._push_scheduled = False
        self.copies_received = 0
        context.clock.call_soon(lambda: self.gossip(self._peers))

    def reconfigure(self) -> None:
        self._peers = {name: self._peers.get(name) or _Peer() for name in self._replica.disk.peers}

    def holders_of(self, vector: Vector) -> list[str]:
        return [name for name, peer in self._peers.items() if covers(peer.has, vector)]

    def unshipped(self) -> dict[str, int]:
        """How many applied records each peer is not known to have."""
        vector = self._replica.vector
        return {
            name: sum(max(last - peer.has.get(origin, 0), 0) for origin, last in vector.items())
            for name, peer in self._peers.items()
        }

    def gossip(self, peers: Iterable[str]) -> None:
        replica = self._replica
        bases = replica.backlog.bases(replica.vector)
        now_ms, epoch = replica.now_ms(), replica.disk.settled_epoch
        gossip = Gossip(replica.vector, bases, replica.standing, now_ms, epoch)
        for name in peers:
            self._context.channel.send(name, gossip)

    def push_soon(self) -> None:
        if not self._push_scheduled:
            self._push_scheduled = True
            self._context.clock.call_soon(self._push)

    def tick(self) -> None:
        if self._ticks % _GOSSIP_TICKS == 0:
            self.gossip(self._peers)
        self._ticks += 1
        for name, peer in self._peers.items():
            peer.silent_ticks += 1
            if peer.silent_ticks < _LONGEST_STALL_TICKS:
                self._resend_if_stalled(name, peer)
        self._sender.tick()
        if self._receiver is not None and not self._receiver.tick():
            self._receiver = None

    def trim_backlog(self) -> None:
        self._replica.backlog.trim(log_bytes_to_keep(self._tuning, bool(self._sender.summaries)))

    def receive(self, sender: str, message: Gossip | Receipt | Shipment | Pull | Chunk) -> None:
        if isinstance(message, Shipment):
            self._on_shipment(sender, message)
        elif isinstance(message, Receipt):
            self._on_vector(sender, message.vector)
        elif isinstance(message, Gossip):
            self._on_gossip(sender, message)
        elif isinstance(message, Pull):
            self._sender.on_pull(sender, message)
        elif self._receiver is not None:
            self._receiver.on_chunk(message)

    # Sending

    def _push(self) -> None:
        self._push_scheduled = False
        for name, peer in self._peers.items():
            self._ship(name, peer, self._replica.origin)

    def _resend_if_stalled(self, name: str, peer: _Peer) -> None:
        for origin, last in self._replica.vector.items():
            if peer.has.get(origin, 0) >= last:
                peer.stalled_ticks.pop(origin, None)
                continue
            ticks = peer.stalled_ticks[origin] = peer.stalled_ticks.get(origin, 0) + 1
            # Once soon, in case a message was lost. Then seldom, in case the peer is just slow.
            if ticks % _LONGEST_STALL_TICKS == _STALLED_TICKS:
                peer.sent.pop(origin, None)
                self._ship(name, peer, origin)

    def _ship(self, name: str, peer: _Peer, origin: int) -> None:
        backlog, has = self._replica.backlog, peer.has.get(origin, 0)
        sent = max(peer.sent.get(origin, 0), has)
        while (
            backlog.get(origin, sent + 1)
            and backlog.bytes_between(origin, has, sent) < self._tuning.window_bytes
        ):
            first, records = sent, []
            while (record := backlog.get(origin, sent + 1)) and (
                backlog.bytes_between(origin, first, sent) < self._tuning.message_bytes
            ):
                records.append(record)
                sent += 1
            self._context.channel.send(name, Shipment(records))
        peer.sent[origin] = sent

    # Receiving

    def _on_shipment(self, sender: str, shipment: Shipment) -> None:
        replica = self._replica
        if replica.disk.overloaded:
            return
        first = shipment.records[0]
        known = replica.logged.get(first.origin, 0) + 1 - first.sequence
        # After a gap nothing is taken: the sender sees no progress and starts again.
        fresh = shipment.records[known:] if known >= 0 else []

        def acknowledge() -> None:
            self._context.channel.send(sender, Receipt(replica.vector))
            self._on_progress()

        for record in fresh:
            replica.log(record, acknowledge if record is fresh[-1] else lambda: None)

    def _on_gossip(self, sender: str, gossip: Gossip) -> None:
        replica, peer = self._replica, self._peers[sender]
        self._on_vector(sender, gossip.vector)
        # Twice in a row, to give another peer's backlog the chance to do it more cheaply.
        was_behind, peer.needs_copy = peer.needs_copy, not covers(replica.logged, gossip.bases)
        may_copy = self._receiver is None and self._ticks >= self._next_copy_tick
        if was_behind and peer.needs_copy and may_copy:
            self._receiver = Receiver(
                self._context, sender, encode(replica.vector), self._take_chunk
            )

    def _on_vector(self, sender: str, vector: Vector) -> None:
        peer = self._peers[sender]
        previous, peer.has = peer.has, vector
        if peer.silent_ticks >= _LONGEST_STALL_TICKS:
            peer.stalled_ticks.clear()
        peer.silent_ticks = 0
        for origin, last in vector.items():
            if last != previous.get(origin, 0):
                peer.stalled_ticks.pop(origin, None)
                if origin == self._replica.origin or peer.sent.get(origin, 0) >= last:
                    self._ship(sender, peer, origin)

    # Copies

    def _open_source(self, peer_vector: bytes) -> Source:
        """The rows that a peer with this vector may lack."""
        replica, has = self._replica, _decode_vector(peer_vector)
        stored = replica.store.scan(*keys.of_kind(keys.DATA))
        summary = encode((replica.vector, replica.purged))
        return Source(stored, summary, lambda row: not includes(has, row))

    def _take_chunk(self, chunk: Chunk, ask_for_more: Callback) -> None:
        def finished() -> None:
            self._receiver, self._next_copy_tick = None, self._ticks + _RELAY_TICKS
            self.copies_received += 1
            self._on_progress()

        if chunk.summary is not None:
            vector, purged = _decode_summary(chunk.summary)
            if not covers(self._replica.vector, purged):  # tombstones that the copy cannot bring
                self._replica.set_standing(Standing.LOST)
            self._replica.log(Copied(chunk.rows, vector, purged), finished)
        elif chunk.rows:
            self._replica.log(Copied(chunk.rows), ask_for_more)
        else:
            ask_for_more()
