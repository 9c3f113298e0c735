"""Decides a register whose written values are unique, in O(n log n) (Gibbons and Korach).

Each read names its write, so a value's write and reads must sit together in any legal order. A
successful compare-and-set joins the run of its new value to that of the old, making a chain.
A chain's *zone* lies between its first completion and its last invocation. If the completion
comes first, the chain must hold the register throughout: the zone is *forward*. An order exists
exactly when each chain is in order within itself, no two forward zones overlap, and no other
zone lies inside a forward one.
"""

from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Any

import msgspec

from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import NEVER, Operation
from kvstore_chaos.history.values import freeze, show

_START = Operation("", "initial", None, None, start=-2, outcome="ok", end=-1)


class Zone(msgspec.Struct, gc=False):
    """The operations that wrote or read one value, and later the whole chain that it begins."""

    first: Operation  # the first to complete
    last: Operation  # the last to be invoked
    writer: Operation | None

    @classmethod
    def initial(cls) -> "Zone":
        return cls(_START, _START, _START)


def find_violation(zones: dict[Hashable, Zone], swaps: list[Zone]) -> Violation | None:
    """`zones` has every value written or read; `swaps` are those written by compare-and-set."""
    for value, zone in zones.items():
        if zone.writer is None:
            return _unwritten(zone.first, value)
        if zone.first.end < zone.writer.start:
            message = f"{zone.first} finished before {zone.writer}, its only source, began."
            return _violation("future-read", message, zone.first, zone.writer)
    if swaps and (violation := _join_chains(zones, swaps)):
        return violation
    return _find_overlap(zones.values())


def _join_chains(zones: dict[Hashable, Zone], swaps: list[Zone]) -> Violation | None:
    """Folds each swapped-in value into the zone that begins its chain."""
    successors: dict[Hashable, tuple[Hashable, Operation]] = {}
    swapped_in = {}
    for zone in swaps:
        assert zone.writer is not None
        swapped_in[freeze(zone.writer.value[1])] = zone.writer

    # A swap of unknown outcome happened if its value was read, or replaced by one that happened.
    happened = [value for value in swapped_in if zones[value].first.end != NEVER]
    for value in happened:
        swap = swapped_in[value]
        expected = freeze(swap.value[0])
        if expected not in zones:
            return _unwritten(swap, expected)
        if expected in successors:
            rival = successors[expected][1]
            message = f"{rival} and {swap} both replaced {show(expected)}, which was written once."
            return _violation("lost-update", message, zones[expected].writer, rival, swap)
        successors[expected] = value, swap
        if expected in swapped_in and zones[expected].first.end == NEVER:
            happened.append(expected)

    for value in [value for value in successors if value not in swapped_in]:
        chain = zones[value]
        while value in successors:
            value, swap = successors.pop(value)
            zone = zones[value]
            if zone.first.end < chain.last.start:
                message = (
                    f"{zone.first} finished before {chain.last} began, "
                    "yet compare-and-set puts their values in the opposite order."
                )
                return _violation("stale-read", message, chain.last, swap, zone.first)
            if zone.first.end < chain.first.end:
                chain.first = zone.first
            if zone.last.start > chain.last.start:
                chain.last = zone.last
    if successors:
        circle = [swap for _, swap in successors.values()][:6]
        message = f"{circle[0]} needs a value that only a circle of compare-and-sets wrote."
        return _violation("unwritten-value", message, *circle)
    for value in swapped_in:
        del zones[value]
    return None


def _find_overlap(zones: Iterable[Zone]) -> Violation | None:
    """Sweeps by first completion. Until an overlap, only the latest forward zone can be open."""
    held, held_from, held_until = Zone.initial(), -1, -1
    for zone in sorted(zones, key=attrgetter("first.end")):
        first_end, last_start = zone.first.end, zone.last.start
        if first_end < held_until and held_from < last_start:
            return _overlap(held, zone)
        if first_end < last_start:
            held, held_from, held_until = zone, first_end, last_start
    return None


def _overlap(held: Zone, intruder: Zone) -> Violation:
    why = f"{intruder.first} had finished before this {held.last.f} began"
    if held.first is not _START:
        newer = "" if intruder.last is intruder.first else f"is newer, as {intruder.last} "
        why += f", and {newer}began after {held.first} had finished"
    message = f"{held.last} is stale: {why}."
    witnesses = held.writer, held.first, held.last, intruder.first, intruder.last
    return _violation("stale-read", message, *witnesses)


def _unwritten(reader: Operation, value: Any) -> Violation:
    message = f"{reader} saw {show(value)}, which no write could have put there."
    return _violation("unwritten-value", message, reader)


def _violation(name: str, message: str, *operations: Operation | None) -> Violation:
    return Violation.among(name, message, *(op for op in operations if op is not _START))
