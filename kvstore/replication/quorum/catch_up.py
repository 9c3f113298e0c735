"""Fetching what this node missed, and deciding when one that lost data may vote again.

Once a second a node asks each peer for its changes since the last time, less the batches that it
has itself. So the cost follows the difference, unless the peer has dropped those changes.

An acknowledged write is on a majority. A node that lost its copy therefore regains it from any
`members - majority + 1` sound peers. Failing that it needs every peer, and then has whatever
survives anywhere. That is how a cluster recovers by itself from a power cut that tore every log.
"""

import functools

import msgspec

from kvstore.plugin import (
    Callback,
    Chunk,
    Context,
    Health,
    Pull,
    Receiver,
    Record,
    Sender,
    Source,
    encode,
)
from kvstore.replication.quorum.messages import majority_of
from kvstore.replication.quorum.replica import Copied, Replica, Run

_PAUSE_TICKS = 20
_PAUSE_TICKS_WHILE_REFILLING = 4


class _Wanted(Record):
    after: bytes
    runs: list[Run]
    new_incarnation: int | None
    """Set by a node that is being refilled."""


class _Reached(Record):
    place: bytes
    health: Health


_decode_wanted = msgspec.msgpack.Decoder(_Wanted).decode
_decode_reached = msgspec.msgpack.Decoder(_Reached).decode


class CatchUp:
    def __init__(self, context: Context, replica: Replica) -> None:
        self._context = context
        self._replica = replica
        self._peers = context.settings.peers
        self._sender = Sender(context, self._open_source)
        self._receivers: dict[str, Receiver] = {}
        self._pause_ticks = dict.fromkeys(self._peers, 0)
        self._refilling = bool(replica.health)
        self._copied: dict[str, Health] = {}
        self.rows_fetched = 0
        self._judge_refill()

    def tick(self, has_tables: bool) -> None:
        self._sender.tick()
        for peer in self._peers:
            if receiver := self._receivers.get(peer):
                if not receiver.tick():
                    del self._receivers[peer]
            elif self._pause_ticks[peer]:
                self._pause_ticks[peer] -= 1
            elif has_tables or self._refilling:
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
        return Source(rows, encode(_Reached(place, self._replica.health)), bool)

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
            self._copied[peer] = reached.health
            self._judge_refill()
            pause_ticks = _PAUSE_TICKS_WHILE_REFILLING if self._refilling else _PAUSE_TICKS
            self._pause_ticks[peer] = pause_ticks

        self._replica.take(Copied(chunk.rows, peer, reached.place), finished)

    def _judge_refill(self) -> None:
        if self._refilling and self._is_refilled():
            self._refilling = False
            self._replica.become_sound()

    def _is_refilled(self) -> bool:
        members = len(self._peers) + 1
        majority = majority_of(members)
        healths = [self._replica.health, *self._copied.values()]
        if healths.count(Health.SOUND) > members - majority:
            return True
        return len(healths) == members and healths.count(Health.DAMAGED) < majority
