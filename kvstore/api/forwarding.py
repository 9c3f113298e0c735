"""Passing a request to the leader over the peer links, and its outcome back.

Each forwarded request gets exactly one reply. When the leader's does not come, that reply says
that the request is in doubt, never that it was refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import msgspec
from msgspec import Raw

from kvstore.protocol import Outcome, Record, Request, encode
from kvstore.replication.plugin import Channel
from kvstore.replication.strong.raft import Raft

Reply = Callable[[Outcome | Raw], None]
"""Takes an outcome, which is still encoded if it came from another node."""

_PATIENCE_TICKS = 60


class Forwarded(Record, tag=1):
    boot: int
    number: int
    term: int
    request: Request


class Returned(Record, tag=2):
    boot: int
    number: int
    outcome: Raw


_decode = msgspec.msgpack.Decoder(Forwarded | Returned).decode


@dataclass(slots=True)
class _Pending:
    reply: Reply
    give_up_at_tick: int


class Forwarder:
    def __init__(
        self, raft: Raft, channel: Channel, random: Random, handle: Callable[[Request, Reply], None]
    ) -> None:
        self._raft = raft
        self._channel = channel
        self._handle = handle
        self._boot = random.getrandbits(63)
        self._last_number = 0
        self._pending: dict[int, _Pending] = {}
        self._last_served: dict[tuple[str, int], int] = {}
        self._ticks = 0

    def forward(self, request: Request, reply: Reply) -> None:
        leader = self._raft.leader_id
        if leader is None:
            reply(Outcome.retry("there is no leader: the node cannot reach a majority"))
            return
        self._last_number = number = self._last_number + 1
        self._pending[number] = _Pending(reply, self._ticks + _PATIENCE_TICKS)
        self._channel.send(leader, Forwarded(self._boot, number, self._raft.term, request))

    def receive(self, sender: str, raw: Raw) -> None:
        message = _decode(raw)
        if isinstance(message, Forwarded):
            self._serve(sender, message)
        elif message.boot == self._boot and (pending := self._pending.pop(message.number, None)):
            pending.reply(message.outcome)

    def tick(self) -> None:
        self._ticks += 1
        for number, pending in list(self._pending.items()):
            if pending.give_up_at_tick > self._ticks:
                break
            del self._pending[number]
            pending.reply(Outcome.in_doubt("the leader did not answer"))

    def on_leader_change(self) -> None:
        abandoned, self._pending = self._pending, {}
        for pending in abandoned.values():
            pending.reply(Outcome.in_doubt("the leader changed"))
        if self._raft.leadership is not None:
            self._last_served.clear()

    def _serve(self, sender: str, message: Forwarded) -> None:
        # A repeated message must not be refused, since its twin may have been executed.
        source = (sender, message.boot)
        leading = self._raft.leadership is not None and message.term == self._raft.term
        if not leading or message.number <= self._last_served.get(source, 0):
            return
        self._last_served[source] = message.number

        def reply(outcome: Outcome | Raw) -> None:
            returned = Returned(message.boot, message.number, Raw(encode(outcome)))
            self._channel.send(sender, returned)

        self._handle(message.request, reply)
