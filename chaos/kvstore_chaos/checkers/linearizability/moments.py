"""Lays one group of operations out for the search: what is running at each completion."""

from bisect import insort
from collections import deque
from collections.abc import Hashable
from operator import attrgetter

import msgspec

from kvstore_chaos.checkers.linearizability.model import Effect, Model
from kvstore_chaos.history import NEVER, Operation


class Call(msgspec.Struct, gc=False, eq=False):
    operation: Operation
    effect: Effect
    signature: Hashable
    end: int  # its completion, or its last use if the outcome is unknown
    bit: int = 0  # its slot, or its own bit if the outcome is unknown


class Moment(msgspec.Struct, gc=False):
    """What is running just before one completion."""

    due: Call
    invoked: int  # the slots taken since the previous completion
    reads: tuple[Call, ...]
    changes: tuple[Call, ...]  # the earliest to complete comes first
    blind: int  # the slots of the changes that an overwrite forgives
    unknown: tuple[Call, ...]
    unknown_bits: int


def lay_out(model: Model, operations: list[Operation]) -> tuple[list[Moment], int]:
    """One moment for each successful operation, and the number of slots that they use."""
    calls = [_call(model, operation) for operation in operations if operation.outcome != "fail"]
    completions = sorted((c for c in calls if c.operation.outcome == "ok"), key=attrgetter("end"))
    upcoming = deque(calls)
    moments = []
    reads: list[Call] = []
    changes: list[Call] = []
    unknown: tuple[Call, ...] = ()
    taken = blind = unknown_bits = unknown_count = slots = 0
    next_expiry = NEVER
    for due in completions:
        invoked = 0
        while upcoming and upcoming[0].operation.start < due.end:
            call = upcoming.popleft()
            if call.operation.outcome == "ok":
                call.bit = ~taken & (taken + 1)  # the lowest free slot
                taken |= call.bit
                invoked |= call.bit
                if call.effect is Effect.READ:
                    reads.append(call)
                else:
                    insort(changes, call, key=attrgetter("end"))
                    blind |= 0 if call.effect is Effect.GENERAL else call.bit
            elif call.effect is not Effect.READ and call.end >= due.end:
                call.bit = 1 << unknown_count
                unknown_count += 1
                unknown += (call,)
                unknown_bits |= call.bit
                next_expiry = min(next_expiry, call.end)
        if next_expiry < due.end:
            unknown = tuple(call for call in unknown if call.end >= due.end)
            unknown_bits = sum(call.bit for call in unknown)
            next_expiry = min((call.end for call in unknown), default=NEVER)

        moments.append(
            Moment(due, invoked, tuple(reads), tuple(changes), blind, unknown, unknown_bits)
        )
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
