"""Fetching what this node missed, and deciding when one that lost data may vote again.

Once a second a node asks each peer for its changes since the last time, less the batches that it
has itself. So the cost follows the difference, unless the peer has dropped those changes, which it
puts off, within a bound, while the node keeps asking.

An acknowledged write is on a majority. A node that lost its copy therefore regains it from any
`members - majority + 1` sound peers. Failing that it needs every peer, and then has whatever
survives anywhere. That is how a cluster recovers by itself from a power cut that tore every log,
and how a new one starts. Only peers that know no later members than this node does can say so.
"""

import functools

import msgspec

from kvstore.plugin import (
    Callback,
    Chunk,
    Context,
    Group,
    Health,
    Pull,
    Receiver,
    Record,
    Sender,
    Source,
    can_vouch,
    encode,
    witnesses_of,
)
from kvstore.replication.quorum.replica import Copied, Replica, Run

_PAUSE_TICKS = 20
_PAUSE_TICKS_WHILE_AWAITED = 2


class _Wanted(Record):
    after: bytes
    runs: list[Run]
    new_incarnation: int | None
    """Set by a node that is being refilled."""


class _Reached(Record):
    place: bytes
    health: Health
    sealed_epoch: int


_decode_wanted = msgspec.msgpack.Decoder(_Wanted).decode
_decode_reached = msgspec.msgpack.Decoder(_Reached).decode


class CatchUp:
    def __init__(self, context: Context, replica: Replica) -> None:
        self._context = context
        self._replica = replica
        self._id = context.settings.node_id
        self._sender = Sender(context, self._open_source)
        self._receivers: dict[str, Receiver] = {}
        self._refilling = bool(replica.health)
        self.rows_fetched = 0
        replica.awaited_places = self._places_given
        self.reconfigure()

    def reconfigure(self) -> None:
        self._pause_ticks = dict.fromkeys(self._replica.disk.peers, 0)
        self._copied: dict[str, _Reached] = {}
        self._judge_refill()

    def sealed_sources(self) -> list[str]:
        """The sound members, this one included, all of whose rows of earlier epochs it has."""
        epoch = self._replica.disk.members.epoch
        return [
            name
            for name, each in self._held().items()
            if not each.health and each.sealed_epoch == epoch
        ]

    def _held(self) -> dict[str, _Reached]:
        """The members whose rows this node has."""
        return {**self._copied, self._id: self._own(b"")}

    @property
    def _awaited(self) -> bool:
        return self._refilling or self._replica.disk.members.change is not None

    def tick(self, has_tables: bool) -> None:
        self._sender.tick()
        self._receivers = {peer: each for peer, each in self._receivers.items() if each.tick()}
        for peer in self._replica.disk.peers:
            if peer in self._receivers:
                continue
            if self._pause_ticks[peer]:
                self._pause_ticks[peer] -= 1
            elif has_tables or self._awaited:
                self._fetch(peer)

    def on_pull(self, peer: str, pull: Pull) -> None:
        serve = functools.partial(self._sender.on_pull, peer, pull)
        incarnation = _decode_wanted(pull.argument).new_incarnation
        if incarnation is None or pull.number:
            serve()
        else:
            # What this node stores from now on is not in the copy, so its votes must void the
            # peer's earlier ones. Otherwise a write could complete on a vote that no longer holds.
            self._replica.note_incarnation(peer, incarnation, serve)

    def on_chunk(self, peer: str, chunk: Chunk) -> None:
        if receiver := self._receivers.get(peer):
            receiver.on_chunk(chunk)

    def _open_source(self, argument: bytes) -> Source:
        wanted = _decode_wanted(argument)
        rows, place = self._replica.changes_after(wanted.after, wanted.runs)
        return Source(rows, encode(self._own(place)), bool)

    def _places_given(self) -> list[bytes]:
        return [_decode_reached(summary).place for summary in self._sender.summaries]

    def _own(self, place: bytes) -> _Reached:
        return _Reached(place, self._replica.health, self._replica.disk.settled_epoch)

    def _fetch(self, peer: str) -> None:
        replica = self._replica
        incarnation = replica.incarnation if self._refilling else None
        wanted = encode(_Wanted(replica.fetched_from(peer), replica.runs, incarnation))
        consume = functools.partial(self._consume, peer)
        self._receivers[peer] = Receiver(self._context, peer, wanted, consume)

    def _consume(self, peer: str, chunk: Chunk, ask_for_more: Callback) -> None:
        self.rows_fetched += len(chunk.rows)
        if chunk.summary is None:
            self._replica.take(Copied(chunk.rows, peer, None), ask_for_more)
            return
        reached = _decode_reached(chunk.summary)

        def finished() -> None:
            del self._receivers[peer]
            self._copied[peer] = reached
            self._judge_refill()
            self._pause_ticks[peer] = _PAUSE_TICKS_WHILE_AWAITED if self._awaited else _PAUSE_TICKS

        self._replica.take(Copied(chunk.rows, peer, reached.place), finished)

    def _judge_refill(self) -> None:
        replica = self._replica
        if (
            self._refilling
            and replica.disk.members.epoch
            and all(map(self._has_all_of, replica.groups))
        ):
            self._refilling = False
            replica.become_sound()

    def _has_all_of(self, group: Group) -> bool:
        epoch = self._replica.disk.members.epoch
        healths = [
            each.health
            for name, each in self._held().items()
            if name in group and each.sealed_epoch <= epoch
        ]
        return can_vouch(healths, group, witnesses_of(group))
