"""Lays one group of operations out for the search: what is running at each completion."""

from bisect import insort
from collections import deque
from collections.abc import Hashable
from operator import attrgetter

import msgspec

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import Effect, Model
from kvstore_chaos.history import NEVER, Operation


class Call(msgspec.Struct, gc=False, eq=False):
    operation: Operation
    effect: Effect
    signature: Hashable
    end: int  # its completion, or its last use if the outcome is unknown
    bit: int = 0  # its slot, while it runs


class Moment(msgspec.Struct, gc=False):
    """What is running just before one completion."""

    due: Call
    invoked: int  # the slots newly owed since the previous completion
    reads: tuple[Call, ...]
    changes: tuple[Call, ...]  # the earliest to complete comes first
    blind: int  # the slots of the changes that an overwrite forgives
    unknown: tuple[tuple[Call, int], ...]  # one of each signature, and the bits of all
    unknown_bits: int


class _Unknown:
    """The operations of unknown outcome that have been invoked and may still matter."""

    def __init__(self) -> None:
        self.kinds: tuple[tuple[Call, int], ...] = ()
        self.bits = 0
        self._groups: dict[tuple[Hashable, int], tuple[Call, int]] = {}
        self._next_bit = 1
        self._next_expiry = NEVER

    def add(self, call: Call) -> None:
        first, bits = self._groups.get((call.signature, call.end), (call, 0))
        self._groups[call.signature, call.end] = first, bits | self._next_bit
        self._next_bit <<= 1
        self._next_expiry = -1

    def expire(self, position: int) -> None:
        if self._next_expiry < position:
            self._groups = {
                kind: group for kind, group in self._groups.items() if kind[1] >= position
            }
            self.kinds = tuple(self._groups.values())
            self.bits = sum(bits for _, bits in self.kinds)
            self._next_expiry = min((end for _, end in self._groups), default=NEVER)


def lay_out(
    model: Model, operations: list[Operation], limits: Limits, start: int, end: int
) -> tuple[list[Moment], int]:
    """One moment for each success up to position `end`, and the number of slots that they use.

    An operation invoked before position `start` is not owed, since it may have run already.
    """
    calls = [_call(model, operation) for operation in operations if operation.outcome != "fail"]
    completions = sorted(
        (c for c in calls if c.operation.outcome == "ok" and c.end <= end), key=attrgetter("end")
    )
    upcoming = deque(calls)
    moments = []
    reads: list[Call] = []
    changes: list[Call] = []
    unknown = _Unknown()
    taken = blind = slots = 0
    for due in limits.watch(completions):
        invoked = 0
        while upcoming and upcoming[0].operation.start < due.end:
            call = upcoming.popleft()
            if call.operation.outcome == "ok":
                call.bit = ~taken & (taken + 1)  # the lowest free slot
                taken |= call.bit
                invoked |= call.bit if call.operation.start >= start else 0
                if call.effect is Effect.READ:
                    reads.append(call)
                else:
                    insort(changes, call, key=attrgetter("end"))
                    blind |= 0 if call.effect is Effect.GENERAL else call.bit
            elif call.effect is not Effect.READ and call.end >= due.end:
                unknown.add(call)
        unknown.expire(due.end)

        running = tuple(reads), tuple(changes)
        moments.append(Moment(due, invoked, *running, blind, unknown.kinds, unknown.bits))
        slots = max(slots, taken.bit_length())
        (reads if due.effect is Effect.READ else changes).remove(due)
        taken &= ~due.bit
        blind &= ~due.bit
    return moments, slots


def _call(model: Model, operation: Operation) -> Call:
    effect = model.effect(operation)
    signature = None if effect is Effect.READ else model.signature(operation)
    last_use = None if operation.outcome == "ok" else model.last_use(operation)
    return Call(operation, effect, signature, operation.end if last_use is None else last_use)
