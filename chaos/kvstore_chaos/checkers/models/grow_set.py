"""A set for each key, empty at first: `add` and `read`.

The last read holds every element acknowledged before it began, and none that nobody added.
"""

from collections.abc import Hashable

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, combine
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key, refuse_unknown
from kvstore_chaos.history.values import freeze, show


def check_set(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a set", "add", "read", "final-read")
    groups = by_key(history.operations).values()
    return combine(*(_check_one(group, limits) for group in list(groups) or [[]]))


def _check_one(operations: list[Operation], limits: Limits) -> Verdict:
    adds, reads = [], []
    for operation in limits.watch(operations):
        if operation.f == "add":
            adds.append(operation)
        elif operation.outcome == "ok":
            reads.append(operation)
    if not reads:
        return Verdict("unknown", "The set was never read.")

    read = reads[-1]
    if not isinstance(read.result, list | tuple | set | None):
        raise read.malformed(f"a read returns a list, not {show(read.result)}", completion=True)
    present: dict[Hashable, None] = dict.fromkeys(map(freeze, read.result or ()))
    possible = {freeze(add.value) for add in adds if add.outcome != "fail" and add.start < read.end}
    lost = [
        add
        for add in adds
        if add.outcome == "ok" and add.end < read.start and freeze(add.value) not in present
    ]
    unexpected = [element for element in present if element not in possible]

    violations = []
    if lost:
        elements = show([add.value for add in lost])
        message = f"The last read lacks {elements}, acknowledged before it began."
        violations.append(Violation.among("lost-element", message, *lost[:3], read))
    if unexpected:
        attempts = [add for add in adds if freeze(add.value) == unexpected[0]]
        message = f"The last read holds {show(unexpected)}, which no add could have put there."
        violations.append(Violation.among("unexpected-element", message, *attempts[:3], read))
    return Verdict.of(violations, "The last read holds every acknowledged element and no stray.")
