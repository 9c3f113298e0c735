"""A shop: every order is complete or fully undone, everything adds up, and nothing is stuck.

`place`, keyed by the order's id, gives its `way` and its `needs`: for each service, a source and
an amount. `outcome` is what a client was told of an order. The last `read` gives:

    orders      each one's state
    opening     each service's ledger at the start
    ledgers     the same at the end, where an order's share is under `used/ID` or `held/ID`
    couriers    whether each order's is booked, outside the store
    unfinished  the workflows and messages that are left
    traced      the orders that have a finished workflow or a whole chain
"""

from collections.abc import Iterator
from typing import Any, TypedDict

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import refuse_unknown


class _Order(TypedDict):
    way: str
    needs: dict[str, tuple[str, int]]


class _Final(TypedDict):
    orders: dict[str, str]
    opening: dict[str, dict[str, int]]
    ledgers: dict[str, dict[str, int]]
    couriers: dict[str, bool]
    unfinished: list[Any]
    traced: list[str]


def check_shop(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a shop", "place", "outcome", "read")
    reads = [each for each in history.operations if each.f == "read" and each.outcome == "ok"]
    if not reads:
        return Verdict("unknown", "The ledgers were not read at the end.")
    read = reads[-1]
    read.shaped(read.result, _Final)
    states, traced = read.result["orders"], frozenset(read.result["traced"])
    violations = list(_check_totals(read))
    for name in read.result["unfinished"]:
        violations.append(Violation.among("stuck", f"{name} never finished.", read))
    for each in limits.watch(history.operations):
        each.shaped(each.key, str | None)
        state = states.get(each.key, "cancelled")
        if each.f == "place":
            violations += _check_order(each, read, each.key in traced)
        elif each.f == "outcome" and each.outcome == "ok" and each.result not in (None, state):
            message = f"order {each.key} was reported {each.result}, and ended {state}."
            violations.append(Violation.among("decision-reversed", message, each, read))
    complete = sum(state == "complete" for state in states.values())
    valid = "Every order is complete or fully undone, and the ledgers add up."
    return Verdict.of(first_of_each(violations), valid, orders=len(states), complete=complete)


def _check_totals(read: Operation) -> Iterator[Violation]:
    for service, ledger in read.result["ledgers"].items():
        opening = read.result["opening"].get(service, {})
        before, after = sum(opening.values()), sum(ledger.values())
        if before != after:
            message = f"the {service} ledger began with {before} in all, and ended with {after}."
            yield Violation.among("wrong-total", message, read)
        if overdrawn := [source for source in opening if ledger.get(source, 0) < 0]:
            yield Violation.among("overdrawn", f"{overdrawn[0]} in {service} is negative.", read)


def _check_order(place: Operation, read: Operation, traced: bool) -> Iterator[Violation]:
    final: _Final = read.result
    place.shaped(place.value, _Order)
    order, way, state = place.key, place.value["way"], final["orders"].get(place.key)

    def found(name: str, what: str) -> Violation:
        message = f"order {order}, placed by {way}, is {state or 'absent'}, {what}."
        return Violation.among(name, message, place, read)

    if state == "pending":
        yield found("stuck", "long after the faults ended")
        return
    if place.outcome == "fail" and state is not None:
        yield found("refused-order-ran", "though placing it failed")
    if place.outcome == "ok" and not (state if way == "transaction" else traced):
        yield found("lost-order", "and the store has no whole record of it")
    for service, (_, amount) in place.value["needs"].items():
        ledger = final["ledgers"].get(service, {})
        used, held = ledger.get(f"used/{order}", 0), ledger.get(f"held/{order}", 0)
        if (used, held) != (amount if state == "complete" else 0, 0):
            yield found("half-done", f"but {service} used {used} and holds {held} of {amount}")
    booked = final["couriers"].get(order, False)
    if way in ("saga", "tcc") and booked != (state == "complete"):
        yield found("half-done", f"but its courier is {'booked' if booked else 'not booked'}")
