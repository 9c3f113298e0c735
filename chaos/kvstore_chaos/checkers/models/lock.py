"""A leased lock for each key, with fencing tokens.

`acquire` returns a token. `write` has the token as its value and completes with a `revision`.
`release` has `[token, since, until]`: the seconds in which its holder was sure that it held the
lock. Unlike a mutex, it may pass on without a release.
"""

from collections.abc import Iterator
from itertools import pairwise

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key, refuse_unknown


def check_lock(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a lock", "acquire", "write", "release")
    groups = limits.watch(by_key(history.operations).values())
    found = (violation for group in groups for violation in _violations(group))
    return Verdict.of(first_of_each(found), "One holder at a time, and no stale fence got through.")


def _violations(operations: list[Operation]) -> Iterator[Violation]:
    # A release tells how long the lock was held, however the release itself ended.
    done = [op for op in operations if op.outcome == "ok" or op.f == "release"]
    for operation in done:
        if not _is_well_formed(operation):
            raise operation.malformed("a lock has acquire, write and release, each with its token")

    acquires = sorted((op for op in done if op.f == "acquire"), key=lambda op: op.result)
    last_begun = None  # of those with lower tokens
    for previous, higher in pairwise(acquires):
        if last_begun is None or previous.start > last_begun.start:
            last_begun = previous
        lower = previous if previous.result == higher.result else last_begun
        if lower.result == higher.result or higher.end < lower.start:
            message = f"{lower} came after {higher}, yet its token is no higher."
            yield Violation.among("token-regressed", message, lower, higher)

    holds = [op for op in done if op.f == "release" and op.value[1] < op.value[2]]
    for first, second in pairwise(sorted(holds, key=lambda op: op.value[1])):
        if second.value[1] < first.value[2]:
            message = f"{first} and {second} were both sure of the lock at {second.value[1]:.3f} s."
            yield Violation.among("two-holders", message, first, second)

    writes = sorted((op for op in done if op.f == "write"), key=lambda op: op.revision)
    for earlier, later in pairwise(writes):
        if later.value < earlier.value:
            message = f"{later} was applied after {earlier}, under an older token."
            yield Violation.among("stale-fence", message, earlier, later)


def _is_well_formed(operation: Operation) -> bool:
    given = operation.result if operation.f == "acquire" else operation.value
    match operation.f, given, operation.revision:
        case ("acquire", int(), _) | ("write", int(), int()):
            return True
        case "release", [int(), int() | float(), int() | float()], _:
            return True
    return False
